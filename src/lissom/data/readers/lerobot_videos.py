"""Find the video frame of each row of a LeRobot dataset."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.readers.lerobot_meta import Metadata
from lissom.data.readers.video import Video
from lissom.data.store import Column, Episode, Track, reading
from lissom.errors import DatasetError

_DEPTH_PIXELS, _DEPTH_CODES = "gray12le", 2**12
_TIMESTAMP_TOLERANCE = 0.25  # Fraction of the frame period.
_RATE_MISMATCH = 1.25  # Frames for each row, which in every episode cannot be leftovers.

_Span = tuple[float | None, float | None]
"""An episode's declared start and end in its video file, in seconds."""


class _VideoFile:
    """One video file, and the range of its frames that each of its episodes has.

    Args:
        lengths: The row count of each episode, by its number.
        spans: The declared span of each.
        has_unused_sibling: Whether the camera has a file that no episode refers to.
    """

    def __init__(
        self,
        path: Path,
        lengths: Mapping[int, int],
        spans: Mapping[int, _Span],
        has_unused_sibling: bool,
    ) -> None:
        self.video, self._spans, self._has_unused_sibling = Video(path), spans, has_unused_sibling
        order = sorted(lengths, key=lambda number: spans[number][0] or 0)
        self._lengths = {number: lengths[number] for number in order}
        *starts, self._row_count = accumulate(self._lengths.values(), initial=0)
        self._counted_starts = dict(zip(order, starts, strict=True))

    def describe_position(self, number: int) -> object:
        """Return what determines the episode's frames, for the frame cache's key."""
        return (self._counted_starts[number], self._row_count), self._spans[number]

    def get_window(self, number: int) -> range:
        windows, problems = self._layout
        if number in problems:
            raise DatasetError(f"{self.video.path} {problems[number]}")
        return windows[number]

    @cached_property
    def _layout(self) -> tuple[dict[int, range], dict[int, str]]:
        """Return the episodes' windows, and the reasons why some cannot be trusted.

        Timestamps drift in a long file, so they are used only where counting rows fails.
        """
        video, lengths = self.video, self._lengths
        if len(video) == self._row_count and self._are_durations_proportional():
            return {n: range(i, i + lengths[n]) for n, i in self._counted_starts.items()}, {}
        with reading(video.path):
            windows = {
                number: range(
                    video.frame_at(start or 0), len(video) if end is None else video.frame_at(end)
                )
                for number, (start, end) in ((n, self._spans[n]) for n in lengths)
            }
        # In a truncated file the first episodes are still right. After a faulty merge they are not.
        may_hold_last_episodes = len(video) in accumulate(reversed(lengths.values()))
        is_overrun = len(video) < self._row_count and len(lengths) > 1
        if is_overrun and (may_hold_last_episodes or self._has_unused_sibling):
            problem = (
                f"has {len(video)} frames for the {self._row_count} rows of the {len(lengths)} "
                "episodes that meta/episodes assigns to it, so its frames may be of other episodes"
            )
            return windows, dict.fromkeys(lengths, problem)
        problems: dict[int, str] = {}
        for first, second in pairwise(lengths):
            if (
                windows[second]
                and windows[second].start < windows[first].start + lengths[first] - 1
            ):
                problem = f"has the same frames assigned to episodes {first} and {second}"
                problems |= dict.fromkeys((first, second), problem)
        return windows, problems

    def _are_durations_proportional(self) -> bool:
        """Whether each declared duration matches its row count, at some frame rate."""
        spans = np.array([self._spans[number] for number in self._lengths], float)
        durations = spans[:, 1] - spans[:, 0]
        if not durations.sum() > 0:  # They are absent.
            return True
        frame_counts = durations * self._row_count / durations.sum()
        return bool((abs(frame_counts - list(self._lengths.values())) < 1.5).all())


class CameraVideos:
    """The video files of one `camera`, for the episodes with these `lengths`, by number."""

    def __init__(self, meta: Metadata, camera: str, lengths: Mapping[int, int]) -> None:
        self._meta, self._camera, self._lengths = meta, camera, lengths
        episodes_by_path: dict[Path, list[int]] = defaultdict(list)
        for number in lengths:
            with suppress(DatasetError):  # The episode's track raises it when it is read.
                episodes_by_path[meta.video_file(number, camera)].append(number)
        has_unused_file = meta.joined and bool(
            set(meta.list_videos(camera)) - set(episodes_by_path)
        )
        self._files: dict[int, _VideoFile] = {}
        for path, numbers in episodes_by_path.items():
            spans = {n: (self._get_seconds(n, "from"), self._get_seconds(n, "to")) for n in numbers}
            file = _VideoFile(path, {n: lengths[n] for n in numbers}, spans, has_unused_file)
            self._files |= dict.fromkeys(numbers, file)

    def column(self) -> Column:
        declared = self._meta.info.features[self._camera]
        shape = declared.shape
        for file in dict.fromkeys(self._files.values()):
            with suppress(DatasetError):
                shape = file.video.shape()
                break
        if declared.is_depth:
            return Column((*shape[:2], 1), np.dtype(np.float32))
        return Column(shape, np.dtype(np.uint8))

    def track(self, episode: Episode) -> Track:
        number = -1 if episode.number is None else episode.number

        def read() -> Iterator[NDArray[Any]]:
            frame_numbers, video = self._find_frames(number, episode), self._files[number].video
            if (declared := self._meta.info.features[self._camera]).is_depth:
                codes = video.read_frames(frame_numbers, _DEPTH_PIXELS)
                return map(_metres(declared.video).take, codes)
            return video.read_frames(frame_numbers)

        file = self._files.get(number)
        path = file.video.path if file else self._meta.root / "videos"
        position = file and file.describe_position(number)
        return Track(read, (path,), position, lambda: self._find_frames(number, episode))

    def _find_frames(self, number: int, episode: Episode) -> Sequence[int]:
        """Return the number of each row's frame."""
        if number not in self._files:
            self._meta.video_file(number, self._camera)
        file = self._files[number]
        window = file.get_window(number)
        surplus = len(window) - episode.length
        if surplus > 0 and (frame_numbers := _match_timestamps(episode, file.video, window)):
            is_contiguous = frame_numbers[-1] < window.start + episode.length
            if surplus == 1 or not (is_contiguous and self._has_rate_mismatch):
                return frame_numbers
        if surplus not in (0, 1):  # Many recorders capture one more frame after the last action.
            raise DatasetError(
                f"{file.video.path} has {len(window)} frames for its {episode.length} rows"
            )
        return window[: episode.length]

    @cached_property
    def _has_rate_mismatch(self) -> bool:
        """Whether the camera ran faster than its videos declare."""
        for number, file in self._files.items():
            with suppress(DatasetError):
                if len(file.get_window(number)) < _RATE_MISMATCH * self._lengths[number]:
                    return False
        return len(self._files) > 1

    def _get_seconds(self, number: int, end: str) -> float | None:
        value = self._meta.listed.get(number, {}).get(f"videos/{self._camera}/{end}_timestamp")
        return value if isinstance(value, int | float) else None


def _match_timestamps(episode: Episode, video: Video, window: range) -> list[int] | None:
    """Return the frames in `window` at the rows' timestamps, if each row has one of its own."""
    if "timestamp" not in episode.tracks:
        return None
    with suppress(TypeError, ValueError):  # The column does not hold numbers.
        timestamps = np.asarray(episode.tracks["timestamp"].read(), float).ravel()
        frame_times = np.array([video.get_time(n) for n in window]) - video.get_time(window.start)
        indices = np.searchsorted((frame_times[:-1] + frame_times[1:]) / 2, timestamps)
        tolerance = _TIMESTAMP_TOLERANCE * frame_times[-1] / (len(window) - 1)
        if (abs(frame_times[indices] - timestamps) <= tolerance).all() and (
            np.diff(indices) > 0
        ).all():
            return (window.start + indices).tolist()
    return None


def _metres(video: Mapping[str, Any]) -> NDArray[np.float32]:
    """The depth of each code in a depth video. A pixel with no depth gets the lowest."""
    try:
        low, high, shift = (float(video[key]) for key in ("depth_min", "depth_max", "shift"))
        spaced = np.geomspace if video["use_log"] else np.linspace
        metres = spaced(low + shift, high + shift, _DEPTH_CODES) - shift
    except (KeyError, TypeError, ValueError):
        raise DatasetError(
            "the depth video needs depth_min, depth_max, shift and use_log in its feature's info"
        ) from None
    return np.append(0, metres[1:]).astype(np.float32)
