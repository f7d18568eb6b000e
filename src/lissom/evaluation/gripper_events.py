"""Match a gripper's openings and closings with those of a recording."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Events:
    """A gripper's moves in one direction."""

    recorded: int = 0
    matched: int = 0
    """Recorded moves that the policy made too, at about that time."""
    extra: int = 0
    """The policy's moves that match none."""

    def __add__(self, other: "Events") -> "Events":
        return Events(
            self.recorded + other.recorded, self.matched + other.matched, self.extra + other.extra
        )

    def __str__(self) -> str:
        return f"{self.matched} of {self.recorded}, and {self.extra} extra"


def dividing_value(values: NDArray[Any]) -> float:
    """The value half-way between the means of those below and above it."""
    value = float(values.mean(dtype=np.float64))
    for _ in range(20):
        if (above := values > value).all() or not above.any():
            break
        value = float(values[above].mean() + values[~above].mean()) / 2
    return value


def match_events(recorded: NDArray[np.bool_], made: NDArray[np.bool_], tolerance: int) -> Events:
    """Compare the ticks at which each turns true. One move of the policy's matches one at most."""
    wanted, free = (np.flatnonzero(a[1:] & ~a[:-1]).tolist() for a in (recorded, made))
    matched = 0
    for tick in wanted:
        if near := [other for other in free if abs(other - tick) <= tolerance]:
            free.remove(near[0])
            matched += 1
    return Events(len(wanted), matched, len(free))
