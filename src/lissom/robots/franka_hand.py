"""Translate a stream of width targets into the discrete commands of a Franka Hand.

The hand rejects a grasp while it is grasping, and a move that meets an object blocks for
minutes and cannot be interrupted. So it closes only by grasping and opens only by moving.
"""

import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_SPEED_M_S = 0.1
_TOLERANCE_M = 0.004
_POLL_INTERVAL_S = 0.005
_JOIN_TIMEOUT_S = 2.0


class _HandState(NamedTuple):
    width: float
    is_grasped: bool
    request_time: float
    """When the read began. The state was measured after that."""


class FrankaHand:
    """Drives a `franky.Gripper`. Its reads and its commands both block, so each has a thread.

    Args:
        gripper: The connected `franky.Gripper`.
        force: The grasping force, in newtons.
    """

    def __init__(self, gripper: Any, force: float) -> None:
        self._gripper, self._force = gripper, force
        self._max_width: float = gripper.state.max_width
        if not self._max_width > 0:
            raise RuntimeError("the hand has not been homed. Initialise it in Desk.")
        self._read_state()
        self._target_width: float | None = None
        self._commanded_width, self._command_end_time = 0.0, 0.0
        self.reset_target()
        self._failure: Exception | None = None
        self._closed = threading.Event()
        self._threads = [
            threading.Thread(target=self._run_periodically, args=[step], daemon=True)
            for step in (self._read_state, self._follow_target)
        ]
        for thread in self._threads:
            thread.start()

    def get_opening(self) -> tuple[float, float]:
        """Return the opening, from 0 to 1, and the `time.monotonic()` of its measurement."""
        if self._failure:
            raise self._failure
        return self._state.width / self._max_width, self._state_time

    def set_opening(self, opening: float) -> None:
        """Set the target, from 0 for closed to 1 for open, without waiting."""
        self._target_width = opening * self._max_width

    def reset_target(self) -> None:
        """Clear the target. The fingers may have been moved by hand since the last command."""
        self._target_width = None
        if not self._state.is_grasped:
            self._commanded_width = self._state.width

    def close(self) -> None:
        self._closed.set()
        for thread in self._threads:
            thread.join(_JOIN_TIMEOUT_S)

    def _run_periodically(self, step: Callable[[], None]) -> None:
        try:
            while not self._closed.wait(_POLL_INTERVAL_S):
                step()
        except Exception as error:
            self._failure = error

    def _read_state(self) -> None:
        request_time, state = time.monotonic(), self._gripper.state
        self._state = _HandState(state.width, state.is_grasped, request_time)
        self._state_time = time.monotonic()

    def _follow_target(self) -> None:
        target, commanded, state = self._target_width, self._commanded_width, self._state
        if target is None or state.request_time < self._command_end_time:
            return
        holds_object = state.is_grasped and state.width > commanded + _TOLERANCE_M
        if target > max(commanded, state.width) + _TOLERANCE_M:
            self._gripper.move(target, _SPEED_M_S)
        elif target < min(commanded, state.width) - _TOLERANCE_M and not holds_object:
            if state.is_grasped:
                self._gripper.stop()
            # With these tolerances the grasp succeeds, and keeps its force, at any width.
            self._gripper.grasp(target, _SPEED_M_S, self._force, self._max_width, self._max_width)
        else:
            return
        self._commanded_width, self._command_end_time = target, time.monotonic()
