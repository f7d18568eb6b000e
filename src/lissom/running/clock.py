"""Keep a rate, and keep count of how well."""

import gc
import sys
import time
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

LATE = 0.5
"""A tick is late if it starts this share of a period after it was due."""


@dataclass(frozen=True)
class Timing:
    """`late` is a share of the ticks, and `missed` counts whole periods that had none."""

    target_hz: float
    rate_hz: float
    ticks: int
    late: float
    missed: int
    lateness_p50_ms: float
    lateness_p99_ms: float
    lateness_max_ms: float

    def __str__(self) -> str:
        return (
            f"{self.rate_hz:.1f} of {self.target_hz:g} Hz, {self.late:.2%} late, "
            f"{self.missed} missed; lateness p99 {self.lateness_p99_ms:.2f} ms, "
            f"max {self.lateness_max_ms:.1f} ms"
        )


class Clock:
    """It never hurries to make up for lost time, so nothing plays faster than its rate."""

    def __init__(self, rate: float) -> None:
        self.rate, self.period = rate, 1 / rate
        self._lateness, self._seconds = array("f"), 0.0
        self.restart()

    def restart(self) -> None:
        """Count this moment as a tick."""
        self._last = time.monotonic()
        self.due = self._last + self.period

    def wait(self) -> None:
        if (early := self.due - time.monotonic()) > 0:
            time.sleep(early)
        now = time.monotonic()
        lateness = now - self.due
        self._lateness.append(lateness)
        self._seconds, self._last = self._seconds + now - self._last, now
        self.due = (now if lateness > LATE * self.period else self.due) + self.period

    def timing(self) -> Timing | None:
        if not self._lateness:
            return None
        lateness = np.array(self._lateness, float).clip(min=0)
        return Timing(
            self.rate,
            len(lateness) / self._seconds,
            len(lateness),
            float(np.mean(lateness > LATE * self.period)),
            int((lateness // self.period).sum()),
            *np.percentile(1000 * lateness, [50, 99, 100]).tolist(),
        )


@contextmanager
def punctual() -> Iterator[None]:
    """Keep the interpreter from making a thread wait for milliseconds at a time."""
    interval, frozen = sys.getswitchinterval(), gc.get_freeze_count()
    sys.setswitchinterval(1e-4)
    gc.freeze()  # A full collection would visit every object of every library.
    try:
        yield
    finally:
        sys.setswitchinterval(interval)
        if not frozen:
            gc.unfreeze()
