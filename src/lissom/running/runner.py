"""Set a run up, and take it from one episode to the next."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, closing
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lissom.cache import cache_folder
from lissom.config import Limits
from lissom.control.buffers import StepBuffers
from lissom.control.names import short_name
from lissom.control.observations import ObservationWriter
from lissom.deployment import RunConfig
from lissom.errors import ConfigError, RobotError
from lissom.folder.manifest import Manifest
from lissom.guard.guard import Guard
from lissom.progress import say
from lissom.robots.robot import Reading, Robot, Simulation, Vector
from lissom.running import checks
from lissom.running.descriptions import describe_channel, describe_limits
from lissom.running.envelope import Envelope
from lissom.running.layout import match_layout
from lissom.running.link import Link, Source
from lissom.running.loop import Loop
from lissom.running.operator import Operator
from lissom.running.results import Check, EpisodeRun, Run, format_checklist
from lissom.running.scene import Frames, draw_views, load_thumbnails
from lissom.running.sensors import Observation, Sensors
from lissom.running.timeouts import CallWatchdog, defer_interrupts

if TYPE_CHECKING:
    from lissom.robots.cameras import LiveCamera
    from lissom.running.recorder import Recorder


class _UncommandedRobot(Robot):
    """The robot of a dry run."""

    def __init__(self, robot: Robot) -> None:
        self._robot, self.arm = robot, robot.arm

    def observe(self) -> Reading:
        return self._robot.observe()

    def send(self, command: Vector) -> None:
        pass


class Runner:
    """What it opens is closed with `stack`. Nothing moves before `run`."""

    def __init__(
        self,
        stack: ExitStack,
        manifest: Manifest,
        views: Frames,
        source: Source,
        robot: Robot,
        config: RunConfig,
        limits: Limits,
        rate: float,
        quiet: bool,
        guard: Guard | None,
    ) -> None:
        self._stack, self._manifest, self._views, self._robot = stack, manifest, views, robot
        self._config, self._rate, self._quiet = config, rate, quiet
        self._watchdog = watchdog = stack.enter_context(CallWatchdog())
        arm = robot.arm
        has_pose = watchdog.call(robot.observe, "observe", arm.start_timeout).pose is not None
        if arm.rate and not has_pose:
            raise ConfigError("A robot with a rate must give its pose, which commands start from.")
        self._layout = layout = match_layout(manifest.spec, arm, has_pose)
        self._envelope = envelope = Envelope.from_manifest(
            manifest, limits, arm, layout, config, rate
        )
        cameras = {name: self._open_camera(name, source) for name, source in config.camera.items()}
        self._thumbnails = load_thumbnails(manifest, views)
        self._sensors = sensors = Sensors(
            robot, watchdog, cameras, manifest, self._thumbnails, layout, envelope, config, rate
        )
        self._link = link = Link(source, 1 / rate, manifest.config.horizon, config.timeout)
        driven = _UncommandedRobot(robot) if config.dry_run else robot
        self._loop = Loop(
            driven, watchdog, manifest, layout, envelope, sensors, link, config, rate, guard
        )
        self._recorder: Recorder | None = None
        self._episodes: list[EpisodeRun] = []
        self._checklist: list[Check] = []

    def prepare(self) -> None:
        """Check the sensors, open the recording and warm the policy up."""
        config = self._config
        limits = describe_limits(self._layout, self._envelope)
        say("limits    " + "\n          ".join(limits), self._quiet)
        observation = self._sensors.wait_for_reading()
        self._start = self._find_start_pose(observation.pose)
        self._checklist = list(self._run_checks(observation))
        failures = [check.text for check in self._checklist if not check.passed]
        if failures and not config.unchecked:
            say(format_checklist(self._checklist), self._quiet or not config.dry_run)
            raise RobotError(f"{' '.join(failures)} If that is right, pass --unchecked.")
        if config.record:
            from lissom.running.recorder import Recorder

            spec, name = self._manifest.spec, type(self._robot).__name__.lower()
            recorder = Recorder(config.record, spec, self._rate, name, observation.inputs)
            self._recorder = self._stack.enter_context(closing(recorder))
        self._link.warm_up(self._loop.build_request(observation))

    def run(self, operator: Operator) -> Run:
        """Run every episode. After an error, report the episodes so far."""
        try:
            for number in range(self._config.episodes):
                self._move_to_start(number, operator)
                self._run_episode(EpisodeRun(self._config.seed + number), operator)
                say(f"episode   {number + 1}: {self._episodes[-1]}", self._quiet)
        except BaseException:
            if self._episodes:
                say(f"stopped   the arm is no longer driven\n{self._build_result()}", self._quiet)
            raise
        return self._build_result()

    def _find_start_pose(self, pose: Vector | None) -> Vector:
        """Return the start as a command. What the policy does not store stays at `pose`."""
        layout, values = self._layout, np.array(self._config.start)
        if values.size:
            schema = layout.command_schema if layout.integrated_channels else layout.action_schema
            if len(values) != len(schema.names):
                raise ConfigError(f"--start needs a value for each of {list(schema.names)}.")
            return values if layout.integrated_channels else values[layout.action_indices]
        pose = np.zeros(len(layout.action_indices)) if pose is None else pose
        if (start := self._manifest.get_start(self._config.task)) is None:
            return pose
        target = np.where(layout.is_integrated, pose, np.take(start.action, layout.action_indices))
        for channel in layout.integrated_channels:
            if channel.measured and start.state:
                target[list(channel.command.indices)] = channel.convert_state(np.array(start.state))
        return target

    def _run_checks(self, observation: Observation) -> Iterator[Check]:
        manifest, layout, pose = self._manifest, self._layout, observation.pose
        buffers, cameras = StepBuffers(manifest, 1), manifest.spec.cameras
        ObservationWriter(manifest, buffers, 0).write(observation.inputs)
        for channel in layout.channels:
            yield Check("schema", describe_channel(layout, channel), True)
        if pose is not None:
            yield from checks.check_pose(pose, self._start, manifest, layout, self._envelope)
            yield from checks.check_counterparts(buffers.state[0], pose, manifest, layout)
        yield from checks.check_state(buffers.state[0], pose, manifest)
        for camera in cameras:
            height, width = np.shape(observation.inputs[camera.name])[:2]
            yield Check("camera", f"'{camera.name}' gives fresh {width}×{height} px frames", True)
        if cameras:
            live, path = (
                [frames[0] for frames in buffers.frames],
                cache_folder("views") / "live.png",
            )
            draw_views(cameras, self._views, live, path)
            say(f"cameras   training and live frames are in {path}", self._quiet)
            yield from checks.check_scenes(cameras, self._thumbnails, live, path)

    def _move_to_start(self, number: int, operator: Operator) -> None:
        robot = self._robot
        if isinstance(robot, Simulation):
            reset = partial(robot.reset, self._config.seed + number)
            self._watchdog.call(reset, "reset", robot.arm.start_timeout)
        elif not self._config.dry_run:
            if robot.arm.rate:
                operator.confirm("move the arm slowly to its start")
                self._loop.move_to(self._start)
            operator.confirm(f"begin episode {number + 1}, and again to end it")

    def _run_episode(self, episode: EpisodeRun, operator: Operator) -> None:
        config, data, robot = self._config, self._manifest.data, self._robot
        steps = config.seconds * self._rate if config.seconds else 2 * data.frames / data.episodes
        if isinstance(robot, Simulation) and not (config.seconds or config.dry_run):
            steps = math.inf
        self._episodes.append(episode)
        try:
            self._loop.run_episode(episode, steps, operator.wants_to_end, self._recorder)
            if isinstance(robot, Simulation):
                episode.score = self._watchdog.call(robot.score, "score", robot.arm.start_timeout)
            elif episode.success is None and not config.dry_run:
                episode.success = operator.mark()
        finally:  # An episode that was cut short is kept too.
            if self._recorder:
                with defer_interrupts():
                    self._recorder.save(config.task or "", episode.success, seed=episode.seed)

    def _open_camera(self, name: str, source: str) -> "LiveCamera":
        from lissom.robots.cameras import LiveCamera

        shapes = {short_name(camera.name): camera.shape for camera in self._manifest.spec.cameras}
        camera = LiveCamera(name, source, shapes.get(short_name(name)))
        return self._stack.enter_context(closing(camera))

    def _build_result(self) -> Run:
        latencies, loop, config = 1000 * np.array(self._link.latencies), self._loop, self._config
        p50, p99 = np.percentile(latencies, [50, 99]).tolist() if latencies.size else (None, None)
        return Run(
            self._episodes,
            loop.clock.timing(),
            loop.servo_clock.timing(),
            p50,
            p99,
            self._link.delay,
            config.dry_run,
            config.record if self._recorder and self._recorder.saved_count else None,
            self._checklist,
        )
