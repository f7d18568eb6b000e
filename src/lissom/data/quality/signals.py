"""What the checks share: unit-free trajectories, robust statistics and the `Finding` type."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.noise import ColumnNoise
from lissom.data.recordings import Recording
from lissom.rotations import Rotations
from lissom.spec import Feature, Spec, task_key

Array = NDArray[np.float64]

MIN_PEER_COUNT = 8
"""Fewer episodes than this do not show what is typical."""

_ASSUMED_FPS = 20.0
_MOTION_WINDOW_S = 0.25
_MAD_TO_STD = 1.4826


@dataclass(frozen=True)
class Finding:
    """A fault in the episode at `index`.

    Attributes:
        severity: The measured value as a multiple of the threshold at which it is reported.
        first_frame: Set if only the frames from this one on are affected.
    """

    index: int
    kind: str
    text: str
    severity: float
    first_frame: int | None = None


class Signals:
    """Each episode's states and actions, with rotations made continuous.

    Attributes:
        lows: A low quantile of each column of the joined states and actions.
        ranges: From there to a high quantile.
        columns: The indices among those of the columns in `poses`.
        poses: For each episode, (frames, columns) of everything that describes a pose and does
            more than jitter, in units of each column's range.
        pose_names: The names of those columns.
        is_discrete: Whether each of them is a gripper, or has few values.
    """

    def __init__(self, recordings: Sequence[Recording], spec: Spec) -> None:
        self.recordings, self.spec, self.fps = recordings, spec, spec.fps or _ASSUMED_FPS
        self.states = [
            _unwrap(spec.state_rotations, r.states, recordings[0].states) for r in recordings
        ]
        self.actions = [
            _unwrap(spec.action_rotations, r.actions, recordings[0].actions) for r in recordings
        ]
        schemas = spec.state_schema, spec.action_schema
        paths = [np.hstack(pair) for pair in zip(self.states, self.actions, strict=True)]
        noise = ColumnNoise.estimate(paths)
        is_gripper = np.concatenate([schema.get_mask("quantity", "gripper") for schema in schemas])
        is_gripper[spec.state_dim :] |= ~spec.is_smooth
        is_pose = np.concatenate([schema.get_mask("mode", "position") for schema in schemas])
        is_pose[spec.state_dim :] |= not spec.state_dim
        is_informative = ~(noise.is_noise | noise.is_coarse) & is_pose
        self.columns = np.flatnonzero((is_informative | is_gripper) & (noise.ranges > 0))
        low, high = np.quantile(np.concatenate(paths), [0.005, 0.995], axis=0)
        self.lows = low
        self.ranges = np.where(high > low, high - low, np.maximum(noise.ranges, 1e-30))
        self.poses = [((path - low) / self.ranges)[:, self.columns] for path in paths]
        features = spec.inputs + spec.actions
        self.names = [name for feature in features for name in _name_columns(feature)]
        self.short_names = [name for f in features for name in f.names or f.labels]
        self.pose_names = [self.names[column] for column in self.columns]
        self.is_discrete = is_gripper[self.columns]

    def select_joint_columns(self) -> NDArray[np.intp]:
        """Return the continuous columns of `poses`: the state's, or else the action's."""
        is_state = self.columns < self.spec.state_dim
        return np.flatnonzero(~self.is_discrete & (is_state | ~is_state.any()))

    def count_frames(self, seconds: float) -> int:
        return max(round(seconds * self.fps), 1)

    def compute_travel(self, pose: Array) -> Array:
        """Return each frame's largest change of a column over a short window around it."""
        frames, reach = np.arange(len(pose)), self.count_frames(_MOTION_WINDOW_S / 2)
        later, earlier = (frames + reach).clip(max=len(pose) - 1), (frames - reach).clip(min=0)
        return abs(pose[later] - pose[earlier]).max(1, initial=0)

    def iterate_peer_groups(self, min_count: int = MIN_PEER_COUNT) -> Iterator[list[int]]:
        """Yield the indices of each task's episodes, for the tasks with `min_count` of them."""
        groups = defaultdict(list)
        for index, recording in enumerate(self.recordings):
            groups[task_key(recording.tasks[0]) if recording.tasks else ""].append(index)
        yield from (group for group in groups.values() if len(group) >= min_count)


def _unwrap(rotations: Rotations, values: NDArray[Any], reference: NDArray[Any]) -> Array:
    """Make rotations continuous, and near `reference` in sign and turn count at the start.

    A recorder's first frame is often left over from the episode before, so the second replaces it.
    """
    unwrapped = rotations.continuous(np.concatenate([reference[:1], values]))[1:]
    unwrapped[0] = unwrapped[min(1, len(unwrapped) - 1)]
    return unwrapped


def _name_columns(feature: Feature) -> list[str]:
    return [f"{name} in {feature.name}" for name in feature.names] or feature.labels


def compute_robust_scores(values: Array, min_deviation: float | Array) -> Array:
    """Return z-scores along the first axis, from the median and the median absolute deviation."""
    return (values - np.median(values, 0)) / compute_robust_deviation(values, min_deviation)


def compute_robust_deviation(values: Array, minimum: float | Array) -> Array:
    return np.maximum(_MAD_TO_STD * np.median(abs(values - np.median(values, 0)), 0), minimum)


def find_runs(mask: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the (count, 2) starts and stops of the runs of true values in `mask`."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
