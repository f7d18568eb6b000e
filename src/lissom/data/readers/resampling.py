"""Resample streams of different rates to one, from past samples only. Times are nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lissom.data.store import MAX_EPISODE_FRAMES
from lissom.errors import DatasetError

Times = NDArray[np.int64]
SECOND = 10**9

_MIN_GAP, _MIN_GAP_PERIODS = SECOND // 4, 4
_MAX_TRIMMED = 2 * SECOND  # A recorder subscribes to its topics one after another.
_MIN_PERIODIC_SAMPLES, _MAX_PERIOD_VARIATION = 10, 4


@dataclass(frozen=True)
class Stream:
    """The rising arrival `times` of one topic's samples."""

    topic: str
    times: Times
    is_command: bool = False

    @property
    def start(self) -> int:
        return int(self.times[0])

    @property
    def stop(self) -> int:
        return int(self.times[-1])

    @property
    def period(self) -> float:
        return float(np.median(np.diff(self.times))) if len(self.times) > 1 else 0.0

    @property
    def is_continuous(self) -> bool:
        """False for commands that are published only when they change."""
        if not self.is_command:
            return True
        if len(self.times) < _MIN_PERIODIC_SAMPLES:
            return False
        return bool(np.quantile(np.diff(self.times), 0.9) < _MAX_PERIOD_VARIATION * self.period)

    def find_latest(self, ticks: Times) -> NDArray[np.intp]:
        """Return the index of the newest sample at or before each tick."""
        return np.searchsorted(self.times, ticks, side="right") - 1


def compute_ticks(streams: Sequence[Stream], rate: float) -> Times:
    """Return ticks at `rate` Hz, from when all streams have begun until the first of them ends.

    Raises:
        DatasetError: A stream has a gap, begins late or ends early.
    """
    origin = min(stream.start for stream in streams)
    _check_coverage(streams, origin)
    continuous = [stream for stream in streams if stream.is_continuous] or streams
    latest, earliest = max(streams, key=lambda s: s.start), min(continuous, key=lambda s: s.stop)
    start, stop = latest.start, earliest.stop
    if stop < start:
        raise DatasetError(f"{earliest.topic} ends before {latest.topic} begins")
    for stream in (stream for stream in streams if stream.is_continuous):
        before, after = stream.times[:-1], stream.times[1:]
        limit = max(_MIN_GAP, _MIN_GAP_PERIODS * stream.period)
        for index in np.flatnonzero((after - before > limit) & (after > start) & (before < stop)):
            raise _create_gap_error(stream, before[index] - origin, after[index] - origin)
    if (count := int((stop - start + 1) * rate / SECOND) + 1) > MAX_EPISODE_FRAMES:
        raise DatasetError(f"it has {count} frames; the limit is {MAX_EPISODE_FRAMES}")
    return start + np.round(np.arange(count) * (SECOND / rate)).astype(np.int64)


def _check_coverage(streams: Sequence[Stream], origin: int) -> None:
    """The demonstration lasts while commands are sent, or else for the whole recording."""
    spanning = [stream for stream in streams if stream.is_command] or streams
    start, stop = min(s.start for s in spanning), max(s.stop for s in spanning)
    for stream in streams:
        if stream.start - start > _MAX_TRIMMED:
            raise _create_gap_error(stream, start - origin, stream.start - origin)
        if stream.is_continuous and stop - stream.stop > _MAX_TRIMMED:
            raise _create_gap_error(stream, stream.stop - origin, stop - origin)


def _create_gap_error(stream: Stream, start: int, stop: int) -> DatasetError:
    return DatasetError(
        f"{stream.topic} has a gap: no message from {start / SECOND:.2f} s to {stop / SECOND:.2f} s"
    )
