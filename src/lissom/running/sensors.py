"""Read a robot and its cameras, and refuse readings that cannot be acted on."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from lissom.deployment import RunConfig
from lissom.errors import RobotError
from lissom.folder.manifest import Manifest
from lissom.robots.robot import Robot, Simulation, Vector
from lissom.running.binding import Binding
from lissom.running.envelope import Envelope
from lissom.running.frame_monitor import FrameMonitor
from lissom.running.layout import CommandLayout
from lissom.running.scene import Frames
from lissom.running.timeouts import POLL_INTERVAL_S, CallWatchdog

if TYPE_CHECKING:
    from lissom.robots.cameras import LiveCamera


class _SensorFaultError(RobotError):
    """A reading is stale, blank or frozen. A later one may not be."""


@dataclass(frozen=True)
class Observation:
    """A validated `Reading`, with `inputs` under the policy's keys."""

    pose: Vector | None
    inputs: dict[str, Any]
    is_done: bool
    success: bool | None


def get_call_timeout(robot: Robot, config: RunConfig) -> float:
    """Return the timeout of `observe` and `send`. A `Simulation` waits, so it may be slow."""
    is_simulation = isinstance(robot, Simulation)
    return max(config.timeout, robot.arm.start_timeout) if is_simulation else config.timeout


class Sensors:
    """The robot's `observe` and the `cameras`, as the source of a policy's inputs.

    Args:
        references: Each camera's training thumbnails.
    """

    def __init__(
        self,
        robot: Robot,
        watchdog: CallWatchdog,
        cameras: Mapping[str, "LiveCamera"],
        manifest: Manifest,
        references: Sequence[Frames],
        layout: CommandLayout,
        envelope: Envelope,
        config: RunConfig,
        rate: float,
    ) -> None:
        self._robot, self._watchdog, self._cameras = robot, watchdog, cameras
        self._timeout_s, self._call_timeout_s = config.timeout, get_call_timeout(robot, config)
        self.binding = Binding(manifest, layout, config)
        is_simulation = isinstance(robot, Simulation)
        spec, statistics = manifest.spec, manifest.statistics.cameras
        self._monitors = {
            camera.name: FrameMonitor(
                () if is_simulation else references[i],
                statistics[i].changes_with_motion if statistics else None,
                config.timeout,
            )
            for i, camera in enumerate(spec.cameras)
        } | {cloud.name: FrameMonitor((), False, config.timeout) for cloud in spec.clouds}
        self._is_physical = bool(robot.arm.rate) and not is_simulation
        is_position = ~(layout.is_gripper | layout.is_incremental | envelope.is_stationary)
        self._steps_per_unit = np.where(is_position, rate / envelope.motion.speed, 0)
        largest_velocity = abs(envelope.demonstrated).max(0).clip(min=1e-9)
        self._steps_per_velocity = np.where(layout.is_incremental, 1 / largest_velocity, 0)
        self._velocity_steps = np.zeros(len(is_position))

    def record_target(self, target: Vector) -> None:
        """Count the motion that the velocities in `target` cause, which no pose shows."""
        self._velocity_steps = self._velocity_steps + target * self._steps_per_velocity

    def read(self) -> Observation:
        """Read all sensors, or raise a `RobotError` that names the faulty one."""
        reading = self._watchdog.call(self._robot.observe, "observe", self._call_timeout_s)
        names, pose = self._robot.arm.names, None
        if reading.pose is not None:
            pose = np.array(reading.pose, float)
            if pose.shape != (len(names),) or not np.isfinite(pose).all():
                raise RobotError(
                    f"The robot's pose is {pose}; expected a number for each of {names}."
                )
        elif self._robot.arm.rate:
            raise RobotError("The robot's pose is None, which only Arm(rate=None) allows.")
        values = dict(reading.observation)
        self._check_timestamp("The robot's reading", reading.time)
        for name, camera in self._cameras.items():
            values[name], timestamp = camera.newest
            self._check_timestamp(f"The camera '{name}'", timestamp)
        inputs, odometry = self.binding.build_inputs(values, pose), None
        if self._is_physical and pose is not None:
            odometry = pose * self._steps_per_unit + self._velocity_steps
        for name, monitor in self._monitors.items():
            if fault := monitor.find_fault(inputs[name], time.monotonic(), odometry):
                raise _SensorFaultError(f"The camera '{name}' {fault}.")
        return Observation(pose, inputs, reading.done, reading.success)

    def wait_for_reading(self) -> Observation:
        """As `read`, for a robot at rest: a fault must last for the timeout.

        A driver's `start` or `stop` may have held the GIL, and so stalled every camera thread.
        """
        deadline = time.monotonic() + self._timeout_s
        while True:
            is_last_attempt = time.monotonic() > deadline
            try:
                return self.read()
            except _SensorFaultError:
                if is_last_attempt:
                    raise
            time.sleep(POLL_INTERVAL_S)

    def _check_timestamp(self, source: str, timestamp: float) -> None:
        age_s = time.monotonic() - timestamp
        if age_s < -self._timeout_s:
            raise RobotError(
                f"{source} is stamped {-age_s:.3g} s in the future. Reading.time must come from "
                "time.monotonic(), not from the wall clock."
            )
        if not age_s <= self._timeout_s:
            raise _SensorFaultError(f"{source} is stale: it is {age_s:.2f} s old.")
