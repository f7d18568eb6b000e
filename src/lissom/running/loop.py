"""The control loop: read the sensors, request a plan, limit the action that is due, and send it."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from lissom.control.limits import Limiter
from lissom.control.planner import Actions
from lissom.deployment import RunConfig
from lissom.folder.manifest import Manifest
from lissom.guard.guard import Guard
from lissom.robots.robot import Motion, Robot, Vector
from lissom.running.clock import LATE, Clock, punctual
from lissom.running.envelope import ACCELERATION_TIME_S, Envelope
from lissom.running.layout import CommandLayout
from lissom.running.link import Link
from lissom.running.results import EpisodeRun
from lissom.running.sensors import Observation, Sensors, get_call_timeout
from lissom.running.servo import Servo, stop_after_failure
from lissom.running.targets import TargetGenerator
from lissom.running.timeouts import CallWatchdog, defer_interrupts
from lissom.running.trajectory import CommandTrajectory

if TYPE_CHECKING:
    from lissom.running.recorder import Recorder

SendTargets = Callable[[Vector], None]
"""Takes the (steps, size) targets from this control step on."""


@dataclass
class Loop:
    """However a movement ends, the robot has been stopped by the time that it returns."""

    robot: Robot
    watchdog: CallWatchdog
    manifest: Manifest
    layout: CommandLayout
    envelope: Envelope
    sensors: Sensors
    link: Link
    config: RunConfig
    rate: float
    guard: Guard | None

    def __post_init__(self) -> None:
        self.clock, self.servo_clock = Clock(self.rate), Clock(1 / self.envelope.motion.period)
        self._limiter = Limiter(self.manifest, self.envelope.bounds)
        self._lookahead_steps = 2 + math.ceil(ACCELERATION_TIME_S * self.rate)
        self._call_timeout_s = get_call_timeout(self.robot, self.config)
        self._is_zero_at_rest = np.zeros(self.manifest.spec.action_dim, bool)
        is_incremental = self.layout.is_incremental | self.layout.is_integrated
        self._is_zero_at_rest[self.layout.action_indices] = is_incremental
        self._last_command: Vector | None = None

    def move_to(self, target: Vector) -> None:
        """Move slowly to the pose `target`, in a straight line."""
        motion, pose = self.envelope.start_motion, np.asarray(self.sensors.wait_for_reading().pose)
        target = np.where(self.envelope.is_stationary, pose, target.clip(*self.envelope.allowed))
        with self._open_servo(motion, pose, Clock(1 / motion.period)) as servo:
            self.sensors.wait_for_reading()
            servo.travel(target, self.sensors.read)

    def run_episode(
        self,
        episode: EpisodeRun,
        max_steps: float,
        should_end: Callable[[], bool],
        recorder: "Recorder | None",
    ) -> None:
        """Run one episode, and count its steps in `episode`."""
        sensors, link, clock = self.sensors, self.link, self.clock
        pose = sensors.wait_for_reading().pose
        generator = TargetGenerator(self.manifest, self.layout, self.envelope, self.rate, pose)
        with self._control_robot(pose) as send_targets:
            observation = sensors.wait_for_reading()  # Taking control may have taken a while.
            link.begin(self.build_request(observation), episode.seed)
            if self.guard:
                self.guard.reset(episode.seed)
            last = link.due(0)[0].clip(self._limiter.low, self._limiter.high)
            if pose is not None:
                last = self.layout.copy_to_action(pose, last)
            clock.restart()
            while True:
                actions = self._get_due_actions(episode, observation, last)
                targets = generator.generate(actions, observation.pose)
                send_targets(targets)
                sensors.record_target(targets[0])
                last, episode.ticks = actions[0], episode.ticks + 1
                if recorder:
                    with defer_interrupts():  # A frame is recorded for all cameras or for none.
                        recorder.add(observation.inputs, last)
                link.collect(clock.due - 1e-3)  # A socket waits in whole milliseconds.
                clock.wait()
                observation = sensors.read()
                episode.success = observation.success
                if observation.is_done or episode.ticks >= max_steps or should_end():
                    return
                # A policy refuses a last action far out of range, as a velocity at rest may be.
                link.ask(self.build_request(observation), episode.ticks, self._limiter.clip(last))
                deadline = min(time.monotonic() + LATE * clock.period, clock.due)
                link.collect(deadline, through=episode.ticks - link.delay)

    def build_request(self, observation: Observation) -> Mapping[str, Any]:
        """Return what a plan is requested with. An agent may need more than its guard's inputs."""
        extras = self.sensors.binding.extras if self.guard else {}
        return extras | observation.inputs

    def _get_due_actions(
        self, episode: EpisodeRun, observation: Observation, last: Actions
    ) -> Actions:
        planned = self.link.due(episode.ticks)
        if not len(planned):
            episode.held += 1
            return np.where(self._is_zero_at_rest, np.float32(0), last)[None]
        if guard := self.guard:
            verdict = guard(observation.inputs, planned[: guard.manifest.config.horizon])
            planned, episode.edited = verdict.actions, episode.edited + verdict.edited
        actions = self._limiter.apply(planned[None, : self._lookahead_steps], last[None])[0]
        episode.limited += bool((actions[0] != planned[0]).any())
        return actions

    @contextmanager
    def _control_robot(self, pose: Vector | None) -> Iterator[SendTargets]:
        if pose is None or self.robot.arm.rate is None:
            with self._step_robot() as send_targets:
                yield send_targets
        else:
            with self._open_servo(self.envelope.motion, pose, self.servo_clock) as servo:
                yield lambda targets: servo.follow(targets, self.clock.period)

    @contextmanager
    def _step_robot(self) -> Iterator[SendTargets]:
        """Send each target as it is, to a robot that takes one command in each control step."""
        is_velocity = self.robot.arm.build_schema().get_mask("mode", "velocity")
        hold_command: Vector | None = None

        def send(command: Vector) -> None:
            nonlocal hold_command
            if is_velocity.any():
                hold_command = np.where(self.layout.is_incremental, 0, command)
            self.watchdog.call(partial(self.robot.send, command), "send", self._call_timeout_s)

        try:
            yield lambda targets: send(targets[0].copy())
            if hold_command is not None:
                send(hold_command)
        except BaseException:
            with defer_interrupts():
                stop_after_failure(self.robot, hold_command, self.config.timeout)
            raise

    @contextmanager
    def _open_servo(self, motion: Motion, pose: Vector, clock: Clock) -> Iterator[Servo]:
        if self._last_command is not None:
            # A gripper that holds an object reads wider than its command, and must not relax.
            pose = np.where(self.layout.is_gripper, self._last_command, pose)
        trajectory = CommandTrajectory(self.layout, self.envelope, motion, pose)
        timing = clock, self._call_timeout_s, self.clock.period
        servo = Servo(self.robot, self.watchdog, self.layout, trajectory, motion, *timing)
        with punctual(), servo:
            yield servo
        self._last_command = servo.command
