"""Plant bad episodes in a real dataset, and count how many `lissom inspect`'s checks flag.

uv run benchmarks/suspect_episodes.py DATA --seed 1
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import cyclopts
import numpy as np
from numpy.random import Generator

import lissom
from lissom.config import TrainConfig
from lissom.data.demonstrations import Demonstrations
from lissom.data.meaning import infer_spec
from lissom.data.quality.ranking import rank_episodes
from lissom.data.quality.signals import Signals
from lissom.data.recordings import Recording
from lissom.data.store import Track
from lissom.spec import Spec


class Planter:
    """Each `plant_` method returns a recording with one fault, of a size drawn from `rng`."""

    def __init__(self, demos: Demonstrations, rng: Generator) -> None:
        self._spec: Spec = demos.spec
        self._rng, self._fps = rng, demos.spec.fps or 20
        self._ranges = np.ptp(demos.states, axis=0)
        # Joints that move in a typical episode, with the action dimensions that command them.
        travels = np.median([np.ptp(r.states[1:], axis=0) for r in demos.recordings], 0)
        self._joints = [
            (group.indices[0], group.measured[0], group.is_incremental)
            for group in self._spec.action_schema.groups
            if group.quantity == "joint" and group.measured
            if travels[group.measured[0]] > 0.3 * self._ranges[group.measured[0]]
        ]

    def _draw_joint(self) -> tuple[int, int, bool]:
        return self._joints[self._rng.integers(len(self._joints))]

    def _draw_span(self, recording: Recording) -> slice:
        """Return from a fifth of the episode to all of it."""
        length = round(self._rng.uniform(0.2, 1) * len(recording.states))
        start = self._rng.integers(len(recording.states) - length + 1)
        return slice(start, start + length)

    def _draw_shift(self, column: int, low: float, high: float) -> float:
        return self._rng.choice([-1, 1]) * self._rng.uniform(low, high) * self._ranges[column]

    def _take_frames(self, recording: Recording, indices: np.ndarray) -> Recording:
        episode = replace(recording.episode, length=len(indices), tracks={})
        frames = [frames[indices] for frames in recording.frames]
        states, actions = recording.states[indices], recording.actions[indices]
        return replace(recording, episode=episode, states=states, actions=actions, frames=frames)

    def _replace_times(self, recording: Recording, times: np.ndarray) -> Recording:
        episode = replace(recording.episode, tracks={"timestamp": Track.of(times)})
        return replace(recording, episode=episode)

    def plant_black_camera(self, recording: Recording) -> Recording:
        frames = recording.frames[self._rng.integers(len(recording.frames))]
        frames[self._draw_span(recording)] = self._rng.integers(12)
        return recording

    def plant_frozen_camera(self, recording: Recording) -> Recording:
        frames = recording.frames[self._rng.integers(len(recording.frames))]
        span = self._draw_span(recording)
        frames[span] = frames[span.start]
        return recording

    def plant_swapped_cameras(self, recording: Recording) -> Recording:
        return replace(recording, frames=recording.frames[::-1])

    def plant_wrong_rate(self, recording: Recording) -> Recording:
        period = self._rng.uniform(1.3, 3) / self._fps
        return self._replace_times(recording, period * np.arange(len(recording.states)))

    def plant_gap(self, recording: Recording) -> Recording:
        times = np.arange(len(recording.states)) / self._fps
        times[self._rng.integers(1, len(times)) :] += self._rng.uniform(0.4, 3)
        return self._replace_times(recording, times)

    def plant_repeated_rows(self, recording: Recording) -> Recording:
        count = self._rng.integers(2, 5)
        return self._take_frames(recording, np.arange(len(recording.states)) // count * count)

    def plant_jump(self, recording: Recording) -> Recording:
        dim, column, is_incremental = self._draw_joint()
        frame = self._rng.integers(2, len(recording.states))
        shift = self._draw_shift(column, 0.2, 0.6)
        recording.states[frame:, column] += shift
        recording.actions[frame:, dim] += 0 if is_incremental else shift
        return recording

    def plant_missing_action(self, recording: Recording) -> Recording:
        is_copy = recording.states.shape == recording.actions.shape and self._rng.random() < 0.5
        recording.actions[:] = recording.states if is_copy else 0
        return recording

    def plant_joint_offset(self, recording: Recording) -> Recording:
        dim, column, is_incremental = self._draw_joint()
        shift = self._draw_shift(column, 0.1, 0.4)
        recording.states[:, column] += shift
        recording.actions[:, dim] += 0 if is_incremental else shift
        return recording

    def plant_stuck_joint(self, recording: Recording) -> Recording:
        column, span = self._draw_joint()[1], self._draw_span(recording)
        recording.states[span.start :, column] = recording.states[span.start, column]
        return recording

    def plant_missing_grasp(self, recording: Recording) -> Recording:
        for group in self._spec.action_schema.groups:
            if group.quantity == "gripper":
                recording.actions[:, group.indices] = recording.actions[1, group.indices]
                measured = list(group.measured or ())
                recording.states[:, measured] = recording.states[1, measured]
        return recording

    def plant_idle_ending(self, recording: Recording) -> Recording:
        length, extra = len(recording.states), round(self._rng.uniform(4, 15) * self._fps)
        return self._take_frames(recording, np.arange(length + extra).clip(max=length - 1))

    def plant_detour(self, recording: Recording) -> Recording:
        """Add a smooth excursion of two joints, which the commands ask for."""
        span = self._draw_span(recording)
        bump = np.zeros(len(recording.states))
        bump[span] = np.hanning(span.stop - span.start)
        for index in self._rng.choice(len(self._joints), 2, replace=False):
            dim, column, is_incremental = self._joints[index]
            detour = self._draw_shift(column, 0.4, 0.8) * bump
            velocity = np.diff(detour, append=0) * self._fps
            recording.states[:, column] += detour
            recording.actions[:, dim] += velocity if is_incremental else detour
        return recording


def copy_recording(recording: Recording) -> Recording:
    states, actions = recording.states.copy(), recording.actions.copy()
    frames = [frames.copy() for frames in recording.frames]
    return replace(recording, states=states, actions=actions, frames=frames)


def main(data: str, *, seed: int = 0, rounds: int = 10) -> None:
    """Print a Markdown table. Each round plants one episode of each kind, after decoding.

    Args:
        data: A dataset with joint actions, a gripper and cameras.
        seed: Seed of the faults' sizes and episodes. Thresholds were tuned on seed 0.
        rounds: Episodes of each kind.
    """
    dataset, config = lissom.open_dataset(data), TrainConfig(holdout=0, keep_failed=True)
    demos = Demonstrations.select(dataset, config)
    spec, rng = demos.spec, np.random.default_rng(seed)

    def find_suspects(recordings: list[Recording]) -> dict[int, str]:
        inferred = infer_spec(dataset, config, spec.inputs, spec.actions, spec.sensors, recordings)
        episodes = replace(dataset, episodes=[recording.episode for recording in recordings])
        suspects = rank_episodes(Signals(recordings, inferred), episodes).values()
        return {suspect.episode: suspect.reasons[0].text for suspect in suspects}

    untouched = find_suspects(demos.recordings)
    clean = [i for i, r in enumerate(demos.recordings) if r.episode.number not in untouched]
    planter = Planter(demos, rng)
    faults: dict[str, Callable[[Recording], Recording]] = {
        name.removeprefix("plant_"): getattr(planter, name)
        for name in vars(Planter)
        if name.startswith("plant_") and (len(spec.cameras) > 1 or "swapped" not in name)
    }
    found, other_count = Counter(), 0
    for _ in range(rounds):
        recordings = list(demos.recordings)
        planted = dict(zip(faults, rng.choice(clean, len(faults), replace=False), strict=True))
        for name, index in planted.items():
            recordings[index] = faults[name](copy_recording(recordings[index]))
        suspects = find_suspects(recordings)
        numbers = {name: recordings[index].episode.number for name, index in planted.items()}
        found.update(name for name, number in numbers.items() if number in suspects)
        other_count += len(suspects.keys() - set(numbers.values()))
    print("| fault | flagged |\n|---|---|")
    for name in faults:
        print(f"| {name.replace('_', ' ')} | {found[name]} of {rounds} |")
    print(f"| all | {found.total() / (rounds * len(faults)):.1%} |")
    print(f"| untouched | {other_count / (rounds * (len(recordings) - len(faults))):.1%} |")
    print(f"\nWith nothing planted, {len(untouched)} of {len(recordings)} episodes are flagged:")
    for number, reason in untouched.items():
        print(f"- {number}: {reason}")


if __name__ == "__main__":
    cyclopts.run(main)
