"""Turn an episode into what a LeRobot dataset stores: videos, arrays and their statistics."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Self

import av
import numpy as np
from numpy.typing import NDArray

from lissom.data.store import Column

# Colour keeps its full resolution, since a small frame is all that a policy gets.
_CODEC, _PIXELS, _QUALITY = "libx264", "yuv444p", {"crf": "12", "g": "8", "preset": "veryfast"}
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}

Stats = dict[str, dict[str, Any]]
Names = Mapping[str, Sequence[str]]


class VideoEncoder:
    """Takes uint8 RGB frames one at a time, so that a long episode need not be in memory."""

    def __init__(self, size: Sequence[int], fps: float) -> None:
        self._content = io.BytesIO()
        self._container = av.open(self._content, "w", format="mp4")
        rate = Fraction(fps).limit_denominator(1001)
        stream = self._container.add_stream(_CODEC, rate, _QUALITY)
        assert isinstance(stream, av.VideoStream)
        stream.height, stream.width, stream.pix_fmt = size[0], size[1], _PIXELS
        stream.codec_context.thread_count = 1  # The same bytes on any machine.
        self._stream, self._count, self._stride = stream, 0, max(2, max(size) // 64)
        self._samples: list[NDArray[np.uint8]] = []
        info = {"height": size[0], "width": size[1], "channels": 3, "fps": fps}
        info |= {"codec": "h264", "pix_fmt": _PIXELS}  # type: ignore[dict-item]
        self.feature = {
            "dtype": "video",
            "shape": [*size, 3],
            "names": ["height", "width", "channels"],
            "info": {f"video.{key}": value for key, value in info.items()}
            | {"is_depth_map": False, "has_audio": False},
        }

    def add(self, frame: NDArray[np.uint8]) -> None:
        self._container.mux(self._stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        if self._count % 4 == 0:
            self._samples.append(frame[:: self._stride, :: self._stride].copy())
        self._count += 1

    def finish(self) -> tuple[bytes, dict[str, Any]]:
        """The file, and the statistics of its colours."""
        self._container.mux(self._stream.encode())
        self._container.close()
        colours = np.stack(self._samples).reshape(-1, 3, 1, 1) / 255
        return self._content.getvalue(), describe(colours, self._count)


@dataclass(frozen=True)
class EncodedEpisode:
    """An episode with its videos made. That is the slow part, so any process may do it."""

    arrays: dict[str, NDArray[Any]]
    videos: dict[str, bytes]
    features: dict[str, dict[str, Any]]
    stats: Stats
    task: str
    names: Names
    """For some of the arrays, the name of each value."""

    @classmethod
    def encode(
        cls, episode: Mapping[str, NDArray[Any]], task: str, fps: float, names: Names | None = None
    ) -> Self:
        """From arrays with time first. Cameras are uint8 RGB with their channels last."""
        encoders = {}
        for name, array in episode.items():
            if size := Column(array.shape[1:], array.dtype).image_size:
                encoders[name] = VideoEncoder(size, fps)
                for frame in array:
                    encoders[name].add(frame)
        arrays = {k: v for k, v in episode.items() if k not in encoders}
        return cls.join(arrays, encoders, task, names or {})

    @classmethod
    def join(
        cls,
        arrays: Mapping[str, NDArray[Any]],
        encoders: Mapping[str, VideoEncoder],
        task: str,
        names: Names,
    ) -> Self:
        finished = {name: encoder.finish() for name, encoder in encoders.items()}
        return cls(
            {k: v.astype(np.float32) if v.dtype.kind == "f" else v for k, v in arrays.items()},
            {name: video for name, (video, _) in finished.items()},
            {name: encoder.feature for name, encoder in encoders.items()},
            {name: stats for name, (_, stats) in finished.items()},
            task,
            names,
        )

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))


def describe(values: NDArray[Any], count: int | None = None) -> dict[str, Any]:
    values = values.astype(np.float64)
    stats = {key: getattr(values, key)(0).tolist() for key in ("min", "max", "mean", "std")}
    quantiles = np.quantile(values, list(QUANTILES.values()), axis=0).tolist()
    return stats | {"count": [count or len(values)]} | dict(zip(QUANTILES, quantiles, strict=True))
