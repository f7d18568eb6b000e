"""Measures of motion, the same for demonstrations and for rollouts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from lissom.data.noise import ColumnNoise
from lissom.data.recordings import Recording
from lissom.rotations import Rotations
from lissom.schema.geometry import compute_distance
from lissom.spec import Spec

STALL_STEPS = 20
STALL_TRAVEL = 0.05
"""As a share of each column's spread in the demonstrations."""
IDLE_TRAVEL = 0.01
"""As a share of each column's range."""

_SUSTAINED = 3  # Steps in a row. A glitch makes two.
_NOISE_ROUGHNESS = 3
_SHORTEST_IDLE = 5  # Frames. Anything less is only a gentle start.


def jerk(actions: NDArray[Any], spec: Spec) -> NDArray[np.float64]:
    """Norm of each third difference of (steps, dim) actions, without the grippers."""
    smooth = spec.action_rotations.continuous(actions)[:, spec.smooth_dims]
    return np.linalg.norm(np.diff(smooth, 3, axis=0), axis=1)


def compute_roughness(
    episodes: Sequence[NDArray[Any]], spec: Spec, scales: NDArray[Any]
) -> float | None:
    """Compute the mean norm of the jerk, with each unit group normalized by its `scales`.

    A unit group that is far rougher than most holds only noise, and does not count.
    None if no episode has four frames.
    """
    paths = [spec.action_rotations.continuous(actions) for actions in episodes if len(actions) > 3]
    if not paths:
        return None
    jerks = [np.diff(path, 3, axis=0) for path in paths]
    norms, powers = np.ones((2, spec.action_dim))
    for unit_group in spec.action_schema.list_unit_groups():
        if dims := [dim for dim in unit_group if spec.is_smooth[dim]]:
            norms[dims] = np.sqrt(np.mean(scales[dims] ** 2))
            powers[dims] = np.mean([np.mean(jerk[:, dims] ** 2) for jerk in jerks])
    ratios = np.sqrt(powers) / norms
    if not (counts := spec.is_smooth & (powers > 0)).any():
        return 0.0
    counts &= ratios <= _NOISE_ROUGHNESS * np.median(ratios[counts])
    means = [np.sqrt(np.mean((jerk / norms)[:, counts] ** 2, axis=1)).mean() for jerk in jerks]
    return float(np.mean(means))


def largest_steps(episodes: Sequence[NDArray[Any]], spec: Spec) -> NDArray[np.float64]:
    """Each action dimension's top speed, in a tick. A rare leap does not count."""
    return _compute_largest_steps(_compute_steps(episodes, spec.action_rotations))


def compute_state_steps(episodes: Sequence[NDArray[Any]], spec: Spec) -> NDArray[np.float64]:
    """Compute `largest_steps` of the state, with each 3D rotation's as an angle in radians."""
    steps = _compute_steps(episodes, spec.state_rotations)
    for group in spec.state_schema.groups:
        if group.is_spatial_rotation and not group.is_incremental:
            paths = [path[len(path) > 2 :, group.indices] for path in episodes if len(path) > 1]
            angles = [compute_distance(group, path[1:], path[:-1]) for path in paths]
            steps[:, group.indices] = np.concatenate([[], *angles])[:, None]
    return _compute_largest_steps(steps)


def _compute_steps(episodes: Sequence[NDArray[Any]], rotations: Rotations) -> NDArray[np.float64]:
    # A recorder's first frame is often left over from the episode before.
    return abs(np.concatenate([rotations.compute_changes(e[len(e) > 2 :]) for e in episodes]))


def _compute_largest_steps(steps: NDArray[np.float64]) -> NDArray[np.float64]:
    steps = np.pad(steps, ((0, _SUSTAINED), (0, 0)))
    sustained = sliding_window_view(steps, _SUSTAINED, axis=0).min(-1).max(0)
    # Counted among its moves, so that a joint which seldom moves keeps its speed.
    common = [np.quantile(s[s > 0], 0.999, method="higher") if s.any() else 0 for s in steps.T]
    return np.maximum(sustained, common)


def idle_starts(recordings: Sequence[Recording], spec: Spec) -> list[int]:
    """Each episode's frames before anything moves, or 0 if nothing ever does.

    A joint that settles towards an unchanging target does not count as moving.
    """
    states, actions = spec.state_rotations.continuous, spec.action_rotations.continuous
    paths = [np.hstack([states(r.states), actions(r.actions)]) for r in recordings]
    noise = ColumnNoise.estimate(paths)
    # One step of a discrete action, a delta or a velocity is a command, not an encoder's count.
    is_command = ~spec.is_smooth | ~spec.action_schema.get_mask("mode", "position")
    is_at_rest = noise.is_coarse & np.append(np.ones(spec.state_dim, bool), ~is_command)
    tolerance = np.maximum(IDLE_TRAVEL * noise.ranges, noise.amplitudes)
    tolerance[is_at_rest] = np.inf
    tolerance[[column for column in spec.measured_columns if column is not None]] = np.inf
    counts = []
    for path in paths:
        # A recorder's first frame is often left over from the episode before.
        moved = (abs(path[1:] - path[1:2]) > tolerance).any(1)
        idle = int(moved.argmax()) if moved.any() else 0
        counts.append(idle * (idle >= _SHORTEST_IDLE))
    return counts


def stalled_steps(positions: NDArray[Any]) -> int:
    """Steps that lie in a stretch over which no column of scaled positions travels."""
    if len(positions) < STALL_STEPS:
        return 0
    travel = np.ptp(sliding_window_view(positions, STALL_STEPS, axis=0), axis=-1)
    still = travel.max(axis=1) <= STALL_TRAVEL
    return int(np.count_nonzero(np.convolve(still, np.ones(STALL_STEPS))))
