"""Which frames make up each training sample."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Frames = NDArray[np.int64]


@dataclass(frozen=True)
class Windows:
    """Frames to learn from, each with the first and last frame of its episode."""

    now: Frames
    first: Frames
    last: Frames

    @classmethod
    def over(cls, ends: Frames, episodes: Frames, idle: Frames, padded: Frames) -> Self:
        """The frames of these episodes, less each one's `idle` first and `padded` last.

        An episode keeps at least half of its frames that are not idle.
        """
        lengths = np.diff(ends, prepend=0)[episodes]
        first, last, idle = ends[episodes] - lengths, ends[episodes] - 1, idle[episodes]
        kept = lengths - idle - np.clip(padded[episodes], 0, (lengths - idle) // 2)
        now = np.arange(kept.sum()) + np.repeat(first + idle - (kept.cumsum() - kept), kept)
        return cls(now, np.repeat(first, kept), np.repeat(last, kept))

    def __len__(self) -> int:
        return len(self.now)

    def frames(self, offsets: Frames, samples: Frames | slice = slice(None)) -> Frames:
        """(samples, offsets) frame numbers. An episode's end frames repeat beyond it."""
        now, first, last = (a[samples, None] for a in (self.now, self.first, self.last))
        return np.clip(now + offsets, first, last)
