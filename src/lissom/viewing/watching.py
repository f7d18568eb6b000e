"""Run a policy through one episode, and keep what the HUD shows."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.config import Limits, Replanning
from lissom.control.buffers import Binder, StepBuffers
from lissom.control.controller import Controller
from lissom.control.onnx_backend import open_onnx
from lissom.data.recordings import Recording
from lissom.evaluation.replay import observations, placed
from lissom.folder.files import PolicyFiles
from lissom.images import fitted, resize
from lissom.report.hud import TILE
from lissom.report.shown import ShownEpisode, Sight, Tick
from lissom.rotations import Respeller
from lissom.spec import TASK
from lissom.tasks.catalog import Env, Task, figures_in, success_in
from lissom.tasks.lerobot_names import CAMERAS


def watch_task(
    files: PolicyFiles, task: Task, seed: int, replanning: Replanning, limits: Limits | None
) -> ShownEpisode:
    watcher, ticks = _Watcher(files, seed, replanning, limits), []
    rewards: list[float] = []
    spec = files.manifest.spec
    filmed = not task.cameras and not spec.cameras and "rgb_array" in task.render_modes()
    cameras = task.get_camera_sizes(spec) or True
    with task.make(render=filmed, cameras=cameras, points=bool(spec.clouds)) as env:
        (observation, info), success, done = env.reset(seed=seed), None, False
        while not done:
            tick = watcher.step(observation)
            sights = tick.sights or _unused_views(env, observation, filmed)
            if trace := getattr(env.unwrapped, "trace", None):
                sights = {
                    name: replace(sight, path=trace(tick.plan, name.removeprefix(CAMERAS)))
                    for name, sight in sights.items()
                }
            gauges = {"score": task.score(rewards or [0.0]), **figures_in(info, "gauges")}
            ticks.append(replace(tick, sights=sights, gauges=gauges))
            observation, reward, terminated, truncated, info = env.step(tick.plan[0].copy())
            rewards.append(float(reward))
            success, done = success_in(info, success), terminated or truncated
    outcome = {"success": success, "score": task.score(rewards), **figures_in(info, "metrics")}
    return ShownEpisode(f"{task.name}, seed {seed}", spec, ticks, None, outcome)


def watch_recording(
    files: PolicyFiles, recording: Recording, start: int, seed: int, replanning: Replanning
) -> ShownEpisode:
    """From frame `start` on. Nothing is executed, so there is nothing for limits to step from."""
    manifest, spec = files.manifest, files.manifest.spec
    watcher, recorded = _Watcher(files, seed, replanning, None), recording.actions[start:]
    spelling = Respeller(spec.action_rotations, spec.action_dim)
    ranges = np.subtract(manifest.statistics.action_high, manifest.statistics.action_low)
    moving = [dim for dim in spec.smooth_dims if ranges[dim] > 0]
    ticks, errors, texts = [], [], set()
    for frame, observation in observations(recording, spec, start):
        with placed(recording, frame):
            tick = watcher.step(observation)
        due = recording.actions[frame : frame + len(tick.plan)]
        gaps = abs(spelling.nearest(tick.plan[: len(due)], due) - due)[:, moving] / ranges[moving]
        errors.append(100 * float(gaps.sum()) / max(gaps.size, 1))
        ticks.append(replace(tick, gauges={"plan_error_percent": errors[-1]}))
        texts.add(observation.get(TASK))
    title = ": ".join([f"episode {recording.episode.number}", *sorted(filter(None, texts))[:1]])
    return ShownEpisode(
        title, spec, ticks, recorded, {"plan_error_percent": float(np.mean(errors))}
    )


class _Watcher:
    """The policy acts on its usual back end, and is timed. A probe then repeats its step."""

    def __init__(
        self, files: PolicyFiles, seed: int, replanning: Replanning, limits: Limits | None
    ) -> None:
        self._cameras, self._probe = files.manifest.spec.cameras, None
        self._inputs: dict[str, NDArray[Any]] = {}
        if self._cameras:
            from lissom.viewing.probe import Probe  # It needs PyTorch.

            self._probe = Probe(files)
        self._controller = Controller(files, [seed], replanning, self._backend, limits)

    def step(self, observation: Mapping[str, Any]) -> Tick:
        began = time.perf_counter()
        self._controller.observe(0, observation)
        plan = self._controller.tick()[0]
        milliseconds = 1000 * (time.perf_counter() - began)
        frames = [resize(np.asarray(observation[c.name]), c.size) for c in self._cameras]
        sights = self._probe.look(self._inputs, frames) if self._probe else []
        return Tick(
            {c.name: s for c, s in zip(self._cameras, sights, strict=True)}, plan, milliseconds
        )

    def _backend(self, files: PolicyFiles, batch: int, threads: int) -> Binder:
        def bind(buffers: StepBuffers) -> Callable[[], None]:
            run = open_onnx(files, batch, threads)(buffers)

            def keep_and_run() -> None:
                self._inputs = {name: array.copy() for name, array in buffers.inputs.items()}
                run()

            return keep_and_run

        return bind


def _unused_views(env: Env, observation: Mapping[str, Any], filmed: bool) -> dict[str, Sight]:
    """For a policy that has no cameras: the task's own, or else its picture of itself."""
    frames: Mapping[str, Any] = {"scene": env.render()} if filmed else observation
    return {
        name: Sight(resize(frame, fitted(frame.shape[:2], TILE)))
        for name, frame in frames.items()
        if np.shape(frame)[2:] == (3,) and frame.dtype == np.uint8 and not name.startswith(CAMERAS)
    }
