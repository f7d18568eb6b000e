"""Detect a camera that delivers fresh but useless frames: blank or frozen ones."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.robots.robot import Vector

_BLANK_CONTRAST = 3.0  # Grey levels.
_BLANK_CONTRAST_FRACTION = 0.25  # Of the lowest contrast in training.
_NOISY_PIXEL_FRACTION = 0.5
_GRID_SIDE, _SAMPLES_PER_CELL = 12, 4


def measure_contrast(frame: NDArray[Any]) -> float:
    """Return the largest standard deviation of a channel, over a grid of cell means."""
    side = _GRID_SIDE * _SAMPLES_PER_CELL
    rows, columns = (np.arange(side) * size // side for size in frame.shape[:2])
    cells = frame[rows[:, None], columns].reshape(*(_GRID_SIDE, _SAMPLES_PER_CELL) * 2, -1)
    return float(cells.mean((1, 3)).std((0, 1)).max())


class FrameMonitor:
    """Monitors the frames of one camera, or the point clouds of one sensor.

    A stream is frozen if it stays identical for `timeout_s` while the robot moves. A simulator
    renders identical frames of whatever the motion leaves unchanged, so this is a fault only of
    a stream that is known to change.

    Args:
        references: Training frames, if any. They say how low the contrast may be.
        changes_with_motion: Whether the training frames always changed when the robot moved. If
            False, a live stream must first have shown sensor noise. If None, any change will do.
    """

    def __init__(
        self,
        references: Sequence[NDArray[np.uint8]],
        changes_with_motion: bool | None,
        timeout_s: float,
    ) -> None:
        lowest_contrast = min(map(measure_contrast, references), default=0.0)
        self._min_contrast = min(_BLANK_CONTRAST, _BLANK_CONTRAST_FRACTION * lowest_contrast)
        self._changes_with_motion, self._timeout_s = changes_with_motion, timeout_s
        self._must_change = bool(changes_with_motion)
        self._frame: NDArray[Any] | None = None
        self._change_time = self._contrast_time = -math.inf
        self._odometry: Vector | None = None

    def find_fault(self, frame: ArrayLike, now: float, odometry: Vector | None) -> str | None:
        """Record `frame`, and describe the stream's fault if it has one.

        Args:
            odometry: The robot's position, in units of its largest step. None if a frozen
                stream is no fault.
        """
        frame = np.asarray(frame)
        if self._frame is None or not np.array_equal(frame, self._frame):
            self._record_change(frame)
            self._change_time, self._odometry = now, odometry
        is_image = frame.ndim == 3 and frame.size and self._min_contrast
        if not is_image or measure_contrast(frame) >= self._min_contrast:
            self._contrast_time = now
        elif now - self._contrast_time > self._timeout_s:
            return f"gives blank frames, of mean level {frame.mean():.0f} of 255"
        if (
            self._must_change
            and now - self._change_time > self._timeout_s
            and odometry is not None
            and self._odometry is not None
            and abs(odometry - self._odometry).max(initial=0) > 1
        ):
            return (
                f"is frozen: no change in {now - self._change_time:.2f} s, though the robot moved"
            )
        return None

    def _record_change(self, frame: NDArray[Any]) -> None:
        previous = self._frame
        if previous is not None and previous.shape == frame.shape and not self._changes_with_motion:
            is_noisy = np.mean(frame != previous) > _NOISY_PIXEL_FRACTION
            self._must_change = bool(is_noisy) or self._changes_with_motion is None
        self._frame = frame.copy()  # A driver may reuse its buffer.
