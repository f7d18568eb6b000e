"""The part of a dataset that one policy learns from."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lissom.config import TrainConfig
from lissom.data.meaning import adapt_spec, infer_spec
from lissom.data.motion import idle_starts
from lissom.data.outcomes import without_failures
from lissom.data.recordings import Loader, Recording
from lissom.data.selection import choose_actions, choose_inputs
from lissom.data.store import Episodes
from lissom.data.visual_cue import find_visual_cue
from lissom.data.windows import Frames, Windows
from lissom.errors import ConfigError
from lissom.spec import Spec, find_task_index, task_key


@dataclass(frozen=True)
class Demonstrations:
    """Episodes joined over time. Numbers are in memory, and pictures in the frame cache."""

    spec: Spec
    recordings: list[Recording]
    states: NDArray[np.float32]
    actions: NDArray[np.float32]
    tasks: NDArray[np.int64]
    """Each frame's place in `spec.tasks`; empty for a single task."""
    ends: Frames
    idle: Frames
    """Frames at the start of each episode that are not learned from."""
    failed: int
    """Episodes that were left out because the dataset marks them as failures."""
    held_out: tuple[int, ...]
    training: Windows
    validation: Windows
    cue_camera: str | None = None
    """The camera that shows what the demonstrator waits for, if any. Idle starts are then kept."""

    @classmethod
    def select(
        cls, data: Episodes, config: TrainConfig, known: Spec | None = None, quiet: bool = True
    ) -> Self:
        """Read the dataset as a `known` policy would, or else work out what it means."""
        if data.fps and config.fps and data.fps != config.fps:
            raise ConfigError(
                f"--fps is {config.fps:g}, but {data.source} was recorded at {data.fps:g}."
            )
        if known:
            check_rate(known, data.fps or config.fps, data)
            commanded, inputs, sensors = known.actions, known.inputs, known.sensors
        else:
            commanded = choose_actions(data, config.action or config.action_from_state)
            inputs, sensors = choose_inputs(data, config, commanded)
        loader = Loader(data, config.skip_damaged, quiet)
        recordings = loader.read_numbers(inputs, commanded, sensors, config.episodes)
        taken = recordings if config.keep_failed else without_failures(recordings)
        failed, recordings = len(recordings) - len(taken), loader.read_frames(taken, sensors)
        trained, held_out = _split(recordings, config)
        taught = [recordings[i] for i in trained]
        if known:
            spec = adapt_spec(known, config, taught)
        else:
            spec = infer_spec(data, config, inputs, commanded, sensors, taught)
        ends = np.cumsum([len(r.actions) for r in recordings])
        idle, cue_camera = np.zeros_like(ends), None
        if not config.keep_idle:
            idle[:], idle[trained] = idle_starts(recordings, spec), idle_starts(taught, spec)
        if config.wait_for_cue and (
            cue_camera := find_visual_cue(taught, idle[trained].tolist(), spec)
        ):
            idle[:] = 0
        padded = np.array([_padded(r, spec, config.horizon) for r in recordings])
        return cls(
            spec,
            recordings,
            np.concatenate([r.states for r in recordings]),
            np.concatenate([r.actions for r in recordings]),
            _task_numbers(recordings, spec),
            ends,
            idle,
            failed,
            tuple(held_out.tolist()),
            Windows.over(ends, trained, idle, padded),
            Windows.over(ends, held_out, idle, padded),
            cue_camera,
        )

    def pictures(self, sensor: int, frames: Frames) -> list[NDArray[Any]]:
        """Views of those frames of one of the spec's sensors."""
        episodes = np.searchsorted(self.ends, frames, side="right")
        places = zip(episodes.tolist(), (frames - self.ends[episodes]).tolist(), strict=True)
        return [self.recordings[episode].frames[sensor][from_end] for episode, from_end in places]

    def points(self, cloud: int, frames: Frames) -> NDArray[np.float32]:
        """(frames, size, 3) of one of the spec's clouds."""
        return np.stack(self.pictures(len(self.spec.cameras) + cloud, frames))

    def samples_at(self, episodes: Frames, frames: Frames) -> Frames:
        """The training windows at these frames of the dataset's own numbered episodes.

        Frames that are not learned from are left out, unless that leaves none.
        """
        ends = zip(self.recordings, self.ends.tolist(), strict=True)
        firsts = {recording.episode.number: end - len(recording.actions) for recording, end in ends}
        wanted = np.array([firsts.get(episode, -self.ends[-1]) for episode in episodes]) + frames
        samples = np.searchsorted(self.training.now, wanted).clip(max=len(self.training) - 1)
        learned = self.training.now[samples] == wanted
        return samples[learned] if learned.any() else samples

    def typical_start(self, task_index: int | None = None) -> int:
        """Return the first training frame of the episode whose first action is most typical.

        With `task_index`, only that task's frames count. For delta and velocity actions, the
        first states are compared too, since a delta says nothing about the pose.
        """
        windows, spec = self.training, self.spec
        selected = slice(None) if task_index is None else self.tasks[windows.now] == task_index
        firsts = windows.now[selected][np.unique(windows.first[selected], return_index=True)[1]]
        values = spec.action_rotations.centred(self.actions[firsts])
        if any(group.is_incremental for group in spec.action_schema.groups):
            values = np.hstack([values, spec.state_rotations.centred(self.states[firsts])])
        distances = abs(values - np.median(values, 0)) / (values.std(0) + 1e-9)
        return int(firsts[distances.sum(1).argmin()])

    def views(self) -> tuple[NDArray[np.uint8], ...]:
        """What each camera saw at that start."""
        frame = np.array([self.typical_start()])
        return tuple(self.pictures(i, frame)[0] for i in range(len(self.spec.cameras)))

    def digest(self) -> str:
        pictures = np.array([r.checksums for r in self.recordings], np.int64)
        sha256 = hashlib.sha256()
        for array in (self.ends.astype(np.int64), self.states, self.actions, self.tasks, pictures):
            sha256.update(array.tobytes())
        return sha256.hexdigest()


def check_rate(spec: Spec, fps: float | None, data: Episodes) -> None:
    if spec.fps and fps and spec.fps != fps:
        raise ConfigError(
            f"The policy runs at {spec.fps:g} Hz, and {data.source} was recorded at {fps:g}."
        )


def split_episodes(
    tasks: Sequence[set[str]], share: float, seed: int, marked: Sequence[int] = ()
) -> tuple[Frames, Frames]:
    """Training and held-out episodes, given each one's tasks. Every task is trained on.

    From five episodes up, any share holds one out. `marked` ones take the place of a draw.
    """
    count = len(tasks)
    wanted = len(marked) or max(round(share * count), int(share > 0 and count >= 5))
    left = Counter(task for own in tasks for task in own)
    held_out: list[int] = []
    for episode in marked or np.random.default_rng(seed).permutation(count).tolist():
        if len(held_out) < min(wanted, count - 1) and all(left[t] > 1 for t in tasks[episode]):
            held_out.append(episode)
            left.subtract(tasks[episode])
    return np.setdiff1d(range(count), held_out), np.sort(np.array(held_out, np.int64))


def _split(recordings: Sequence[Recording], config: TrainConfig) -> tuple[Frames, Frames]:
    tasks = [set() if config.ignore_task else set(map(task_key, set(r.tasks))) for r in recordings]
    marked = [i for i, r in enumerate(recordings) if r.episode.held_out and config.holdout]
    return split_episodes(tasks, config.holdout, config.seed, marked)


def _padded(recording: Recording, spec: Spec, horizon: int) -> int:
    """Last frames whose plans are mostly padding, which would teach stopping short.

    They are kept if a gripper moves in them, as it does in a final release, and where
    velocities steer through a cloud: no other frames show the hand arrive.
    """
    if spec.clouds and all(anchor is None for anchor in spec.anchors):
        return 0
    for gripper in spec.grippers:
        ending = recording.actions[-horizon - 1 :, gripper.dim]
        if np.ptp(np.digitize(ending, gripper.thresholds)):
            return 0
    return horizon - 2


def _task_numbers(recordings: Sequence[Recording], spec: Spec) -> NDArray[np.int64]:
    if not spec.tasks:
        return np.empty(0, np.int64)
    numbers = {text: find_task_index(spec.tasks, text) for r in recordings for text in set(r.tasks)}
    return np.array([numbers[text] for r in recordings for text in r.tasks], np.int64)
