"""A video file whose frames are addressed by number."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from numpy.typing import NDArray

from lissom.data.store import reading
from lissom.errors import DatasetError

# FFmpeg would also follow a playlist to other files and hosts.
_PLAIN_FILES = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
# Keyed by FFmpeg's AVColorSpace.
_COLOR_MATRICES = {1: Colorspace.ITU709, 4: Colorspace.FCC, 7: Colorspace.SMPTE240M}


class Video:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __len__(self) -> int:
        return len(self._index[0])

    def shape(self) -> tuple[int, int, int]:
        with self._open() as (_, stream):
            return stream.height, stream.width, 3

    def frame_at(self, seconds: float) -> int:
        """The number of the frame nearest to that time, or the length if it is past the end."""
        stamps, tick = self._index
        half_frame = (stamps[-1] - stamps[0]) / max(len(stamps) - 1, 1) / 2
        return bisect_left(stamps, stamps[0] + seconds / tick - half_frame)

    def get_time(self, number: int) -> float:
        """Return the seconds from the first frame to frame `number`."""
        stamps, tick = self._index
        return (stamps[number] - stamps[0]) * tick

    def frames(self, start: int, count: int) -> Iterator[NDArray[Any]]:
        return self.read_frames(range(start, start + count))

    def read_frames(self, numbers: Sequence[int], pixels: str = "rgb24") -> Iterator[NDArray[Any]]:
        """Decode the frames with these increasing `numbers`, in the format `pixels`."""
        stamps, converter = self._index[0], VideoReformatter()
        start, requested = numbers[0], set(numbers)
        with self._open() as (container, stream):
            stream.codec_context.thread_count = 1  # Episodes are decoded side by side.
            if start:
                container.seek(stamps[start], stream=stream)
            decoded = (f for f in container.decode(stream) if (f.pts or 0) >= stamps[start])
            for number in range(start, numbers[-1] + 1):
                frame = next(decoded, None)
                if frame is None or frame.pts != stamps[number] or frame.is_corrupt:
                    raise DatasetError(f"frame {number} of {self.path} cannot be decoded")
                if number in requested:
                    options = _get_color_options(frame) if pixels == "rgb24" else {}
                    yield converter.reformat(frame, format=pixels, **options).to_ndarray()

    @cached_property
    def _index(self) -> tuple[list[int], float]:
        """The time stamp of each whole frame in the file, and the seconds in one unit."""
        with self._open() as (container, stream):
            whole = (p for p in container.demux(stream) if not (p.is_corrupt or p.is_discard))
            stamps = sorted(p.pts for p in whole if p.size and p.pts is not None)
            if not stamps:
                raise DatasetError(f"{self.path} has no frames")
            return stamps, float(stream.time_base or 1)

    @contextmanager
    def _open(self) -> Iterator[tuple[InputContainer, av.VideoStream]]:
        with (
            reading(self.path),
            av.open(str(self.path.absolute()), container_options=_PLAIN_FILES) as container,
        ):
            yield container, container.streams.video[0]


def _get_color_options(frame: av.VideoFrame) -> dict[str, Any]:
    """PyAV 15, which LeRobot installs, assumes limited-range BT.601 unless it is given these."""
    options: dict[str, Any] = {}
    if matrix := _COLOR_MATRICES.get(frame.colorspace):
        options |= {"src_colorspace": matrix, "dst_colorspace": Colorspace.DEFAULT}
    if frame.color_range == ColorRange.JPEG:
        options["src_color_range"] = ColorRange.JPEG
    return options
