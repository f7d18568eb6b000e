"""Find the actions that are position targets, and the state dimensions that measure them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.rotations import Rotations
from lissom.schema.geometry import canonicalize, to_rotation
from lissom.schema.groups import FeatureGroup, Schema
from lissom.schema.names import get_stem
from lissom.schema.rotation_detection import describe_rotation, list_open_columns

TRACKING = 0.5
"""Largest root-mean-square error of a tracked target, as a fraction of the action's deviation."""

_MAX_FRAMES = 50_000
_SAME_ORIENTATION = 0.2  # Radians.
_MIN_CORRELATION = 0.7


class PairedFrames:
    """A sample of the frames, as (frames, dim) `states` and `actions`."""

    def __init__(self, states: Sequence[NDArray[Any]], actions: Sequence[NDArray[Any]]) -> None:
        stride = 1 + sum(map(len, actions)) // _MAX_FRAMES
        self.states = np.concatenate(states)[::stride].astype(np.float64)
        self.actions = np.concatenate(actions)[::stride].astype(np.float64)


def share_rotations(state: Schema, action: Schema, frames: PairedFrames) -> tuple[Schema, Schema]:
    """Give a 3D rotation's representation to the undescribed columns that track it."""
    action = _copy_rotations(state, frames.states, action, frames.actions)
    return _copy_rotations(action, frames.actions, state, frames.states), action


def match_names(state: Schema, action: Schema) -> dict[int, int]:
    """Map each action dimension to the state position that has the same stem, if any."""
    columns: dict[tuple[str, ...], int] = {}
    for column in np.flatnonzero(state.get_mask("mode", "position")).tolist():
        columns.setdefault(get_stem(state.names[column]), column)
    stems = {dim: get_stem(name) for dim, name in enumerate(action.names)}
    # A bare index, as in `action[3]`, identifies nothing.
    return {
        dim: columns[stem]
        for dim, stem in stems.items()
        if stem in columns and not "".join(stem).isdigit() and stem
    }


def find_tracked_columns(state: Schema, action: Schema, frames: PairedFrames) -> dict[int, int]:
    """Map each action dimension to the state column that stays close to it, if one does."""
    state_rotations, rotations = Rotations.from_schema(state), Rotations.from_schema(action)
    spreads = rotations.centred(frames.actions).std(0)
    coupled = {column for columns in state_rotations.coupled_groups for column in columns}
    columns = [column for column in range(len(state.names)) if column not in coupled]
    state_periods = np.array([state_rotations.angles.get(column, 0.0) for column in columns])
    named = match_names(state, action)
    tracked: dict[int, int] = {}
    candidates = frames.states[:, columns]
    for group in action.groups if state.names else ():
        if group.is_spatial_rotation:
            errors = {
                other.indices: _compute_tracking_error(
                    group, frames.actions[:, group.indices], frames.states[:, indices]
                )
                for other in state.groups
                if other.rotation == group.rotation and (indices := other.indices)
            }
            if errors and errors[best := min(errors, key=errors.__getitem__)] < TRACKING:
                tracked |= dict(zip(group.indices, best, strict=True))
                continue
        for dim in group.indices if columns and group.rotation in (None, "angle", "euler") else ():
            values = frames.actions[:, dim]
            gaps = candidates - values[:, None]
            periods = np.full(len(columns), rotations.angles.get(dim, 0.0))
            periods = np.where(periods > 0, periods, state_periods)
            for i in np.flatnonzero(periods):
                gaps[:, i] = (gaps[:, i] + periods[i] / 2) % periods[i] - periods[i] / 2
                # An action that counts whole turns needs a state that does too.
                gaps[:, i] += np.inf if np.ptp(values) > 1.001 * periods[i] else 0
            distances = np.sqrt(np.einsum("ij,ij->j", gaps, gaps) / len(gaps))
            close = [columns[i] for i in distances.argsort(kind="stable")]
            close = close[: np.count_nonzero(distances < TRACKING * spreads[dim])]
            if close:
                tracked[dim] = named[dim] if named.get(dim) in close else close[0]
    return tracked


def align_dimensions(
    measured: Mapping[int, int], dim_count: int, column_count: int
) -> dict[int, int]:
    """Extend the index offset that most of `measured` share to the other action dimensions."""
    offsets = Counter(column - dim for dim, column in measured.items())
    offset, count = offsets.most_common(1)[0] if offsets else (0, 0)
    if 2 * count <= len(measured) and (measured or dim_count != column_count):
        return {}
    free = set(range(column_count)) - set(measured.values())
    dims = (dim for dim in range(dim_count) if dim not in measured)
    return {dim: dim + offset for dim in dims if dim + offset in free}


def is_correlated_in_one_unit(actions: NDArray[Any], states: NDArray[Any]) -> bool:
    """Whether a state column reports an action, despite an offset or a lag."""
    spreads = actions.std(), states.std()
    is_comparable = max(spreads) <= 3 * min(spreads)
    return is_comparable and compute_correlation(actions, states) > _MIN_CORRELATION


def is_held_in_place(actions: NDArray[Any], states: NDArray[Any], unit_deviation: float) -> bool:
    """Whether a presumed position barely moves, and a state column stays near it.

    Args:
        unit_deviation: The largest standard deviation in the action's unit group.
    """

    def is_noise(values: NDArray[Any]) -> bool:
        return bool(np.diff(values, prepend=values[0]).std() >= 0.5 * values.std())

    error = np.sqrt(np.mean((actions - states) ** 2))
    tolerance = max(
        0.1 * abs(actions.mean()), unit_deviation * (unit_deviation > 2 * actions.std())
    )
    return bool(
        error <= tolerance or not np.ptp(actions) or (is_noise(actions) and is_noise(states))
    )


def compute_correlation(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Compute Pearson's correlation, which is 0 for a constant column."""
    if not (np.ptp(first) and np.ptp(second)):
        return 0.0
    return float(np.corrcoef(first, second)[0, 1])


def find_same_orientation(
    group: FeatureGroup, state: Schema, frames: PairedFrames
) -> FeatureGroup | None:
    """Find the state's rotation, in any representation, that stays close to the target `group`."""
    stride = 1 + len(frames.actions) // 1000
    targets = to_rotation(group, frames.actions[::stride, group.indices])
    if group.mode is None and not is_far_from_identity(group, frames):
        return None
    best, best_error = None, _SAME_ORIENTATION
    for other in (other for other in state.groups if other.is_spatial_rotation):
        for candidate in list_orders(other):
            measured = to_rotation(candidate, frames.states[::stride, other.indices])
            if (error := np.median((targets * measured.inv()).magnitude())) < best_error:
                best, best_error = other if other.rotation == group.rotation else candidate, error
    return best


def is_far_from_identity(group: FeatureGroup, frames: PairedFrames) -> bool:
    """Whether a rotation is too large to be a delta. A normalized increment may be any size."""
    angles = to_rotation(group, frames.actions[:, group.indices]).magnitude()
    return bool(np.quantile(angles, 0.1) > 2 * _SAME_ORIENTATION)


def list_orders(group: FeatureGroup) -> list[FeatureGroup]:
    """List `group` with each order that it may have, the most common first."""
    orders = {"quaternion": ("xyzw", "wxyz"), "6d": ("columns", "rows"), "euler": ("xyz", "ZYX")}
    if group.order or group.rotation not in orders:
        return [group]
    return [group.replace(order=order) for order in orders[group.rotation]]


def _copy_rotations(
    source: Schema, source_values: NDArray[Any], target: Schema, target_values: NDArray[Any]
) -> Schema:
    stride = 1 + len(source_values) // 1000
    for group in source.groups:
        if not group.is_spatial_rotation or group.is_incremental:
            continue
        values = source_values[::stride, group.indices]
        errors = {
            columns: _compute_tracking_error(group, values, target_values[::stride, columns])
            for columns in list_open_columns(target, len(group.indices))
        }
        if errors and errors[best := min(errors, key=errors.__getitem__)] < TRACKING:
            fields = group.model_dump(include={"rotation", "order", "period"})
            target = describe_rotation(target, best, **fields)
    return target


def _compute_tracking_error(
    group: FeatureGroup, values: NDArray[Any], others: NDArray[Any]
) -> float:
    """Compute the root-mean-square distance to `others`, relative to the deviation of `values`."""
    gaps = canonicalize(group, others, values) - values
    local = group.replace(indices=range(len(group.indices)), measured=None)
    rotations = Rotations.from_schema(Schema(names=("",) * len(group.indices), groups=(local,)))
    spread = np.linalg.norm(rotations.centred(values).std(0))
    return float(np.sqrt((gaps**2).sum(1).mean()) / spread) if spread else np.inf
