"""The servo loop: a thread that commands the robot, and stops it whatever else happens."""

import math
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Self

import numpy as np

from lissom.errors import RobotError
from lissom.robots.robot import Motion, Robot, Vector
from lissom.running.clock import Clock
from lissom.running.layout import CommandLayout
from lissom.running.timeouts import (
    POLL_INTERVAL_S,
    CallTimeoutError,
    CallWatchdog,
    call_in_thread,
    defer_interrupts,
)
from lissom.running.trajectory import CommandTrajectory

_SETTLING_TIME_S = 0.5  # For the arm and its grippers to catch up with a move.
_SEND_ATTEMPTS = 3


def stop_after_failure(robot: Robot, hold_command: Vector | None, timeout_s: float) -> None:
    """Try to send `hold_command` and then to stop a robot whose `send` has failed or blocks.

    Each gets half of `timeout_s`. Their errors are dropped, since the first one is reported.
    """
    deadline = time.monotonic() + timeout_s / 2
    while hold_command is not None and (remaining_s := deadline - time.monotonic()) > 0:
        with suppress(Exception):
            call_in_thread(partial(robot.send, hold_command.copy()), "send", remaining_s)
            break
        time.sleep(POLL_INTERVAL_S)
    with suppress(Exception):
        call_in_thread(robot.stop, "stop", timeout_s / 2)


class Servo:
    """One movement, from a measured pose to rest. Use it in a `with` block.

    One thread sends the commands. A second one times each `send` out, and stops the robot.

    Args:
        timeout_s: How long `send` may block, and how late a new target may be.
        target_period_s: The expected time between targets.
    """

    def __init__(
        self,
        robot: Robot,
        watchdog: CallWatchdog,
        layout: CommandLayout,
        trajectory: CommandTrajectory,
        motion: Motion,
        clock: Clock,
        timeout_s: float,
        target_period_s: float,
    ) -> None:
        self._robot, self._watchdog, self._layout = robot, watchdog, layout
        self._trajectory, self._motion, self._clock = trajectory, motion, clock
        self._timeout_s, self._target_timeout_s = timeout_s, timeout_s + 2 * target_period_s
        self.command = trajectory.command
        """The last command that the robot accepted."""
        # Only the servo thread changes the trajectory. It applies the newest update.
        self._updates: deque[Callable[[], None]] = deque(maxlen=1)
        self._heartbeat_time = math.inf  # It holds still until its first target.
        self._send_deadline = math.inf
        self._should_stop = self._has_braked = self._is_abandoned = self._has_ended = False
        self._failure: BaseException | None = None

    def __enter__(self) -> Self:
        robot = self._robot
        try:
            self._watchdog.call(lambda: robot.start(self._motion), "start", robot.arm.start_timeout)
        except BaseException:
            with defer_interrupts(), suppress(Exception):
                call_in_thread(robot.stop, "stop", robot.arm.stop_timeout)
            raise
        try:
            with defer_interrupts():
                sender = threading.Thread(target=self._send_commands, name="servo", daemon=True)
                sender.start()
                supervise = partial(self._supervise, sender)
                threading.Thread(target=supervise, name="servo supervisor", daemon=True).start()
        except KeyboardInterrupt:
            self.__exit__(KeyboardInterrupt)
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self._should_stop = True
        with defer_interrupts():  # A second Ctrl-C must not cut the stop short.
            while not self._has_ended:
                time.sleep(self._motion.period)
        if self._failure and error_type is None:
            raise self._failure

    def follow(self, targets: Vector, duration_s: float) -> None:
        """Execute the first of (steps, size) `targets` in `duration_s`."""
        self._send_heartbeat()
        self._updates.append(lambda: self._trajectory.follow(targets, duration_s))

    def travel(self, target: Vector, read_sensors: Callable[[], object]) -> None:
        """Move to `target`, calling `read_sensors` on the way. Grippers move only on arrival."""
        target = np.where(self._layout.is_incremental, 0, target)
        self._travel_to(np.where(self._layout.is_gripper, self.command, target), read_sensors)
        self._travel_to(target, read_sensors)
        settled_time = time.monotonic() + _SETTLING_TIME_S
        self._wait_until(lambda: time.monotonic() > settled_time, read_sensors)

    def _travel_to(self, target: Vector, read_sensors: Callable[[], object]) -> None:
        has_begun = threading.Event()

        def begin_travel() -> None:
            self._trajectory.travel(target)
            has_begun.set()

        self._updates.append(begin_travel)
        self._wait_until(lambda: has_begun.is_set() and self._trajectory.is_resting, read_sensors)

    def _wait_until(self, is_done: Callable[[], bool], read_sensors: Callable[[], object]) -> None:
        while not is_done():
            self._send_heartbeat()
            read_sensors()
            time.sleep(min(POLL_INTERVAL_S, self._timeout_s / 4))

    def _send_heartbeat(self) -> None:
        if self._failure:
            raise self._failure
        self._heartbeat_time = time.monotonic()

    def _record_failure(self, error: BaseException) -> None:
        self._failure = self._failure or error

    def _send_commands(self) -> None:
        try:
            self._clock.restart()
            self._clock.wait()
            while not (self._should_stop or self._failure):
                if self._updates:
                    self._updates.pop()()
                self._send_next_command()
                if time.monotonic() - self._heartbeat_time > self._target_timeout_s:
                    message = (
                        f"The arm was stopped, as it got no target for {self._target_timeout_s:.2f}"
                        " s. A sensor has hung, or the machine is overloaded."
                    )
                    self._record_failure(RobotError(message))
            self._trajectory.brake()
            self._send_next_command()
            while not self._trajectory.is_resting:
                self._send_next_command()
            self._has_braked = True
        except BaseException as error:
            self._record_failure(error)

    def _send_next_command(self) -> None:
        """Send one command. After an error it is repeated, so that braking skips none."""
        command = self._trajectory.step()
        for attempts_left in reversed(range(_SEND_ATTEMPTS)):
            self._send_deadline = time.monotonic() + self._timeout_s
            try:
                self._robot.send(command.copy())
                self.command = command
            except Exception as error:
                self._record_failure(error)
                if not attempts_left:
                    raise
            finally:
                self._send_deadline = math.inf
            if self._is_abandoned:  # This command may have arrived after the stop.
                if (hold_command := self._get_hold_command()) is not None:
                    self._robot.send(hold_command)
                raise CallTimeoutError("send", self._timeout_s)
            self._clock.wait()
            if self.command is command:
                return

    def _get_hold_command(self) -> Vector | None:
        """Return the last command with zero velocities, or None if there are no velocities."""
        is_incremental = self._layout.is_incremental
        return np.where(is_incremental, 0, self.command) if is_incremental.any() else None

    def _supervise(self, sender: threading.Thread) -> None:
        try:
            while sender.is_alive() and not self._is_abandoned:
                sender.join(POLL_INTERVAL_S)
                if time.monotonic() > self._send_deadline:
                    self._record_failure(CallTimeoutError("send", self._timeout_s))
                    self._is_abandoned = True
            if self._has_braked:
                call_in_thread(self._robot.stop, "stop", self._robot.arm.stop_timeout)
            else:
                timeout_s = self._timeout_s if self._is_abandoned else self._robot.arm.stop_timeout
                stop_after_failure(self._robot, self._get_hold_command(), timeout_s)
        except BaseException as error:
            self._record_failure(error)
        finally:
            self._has_ended = True
