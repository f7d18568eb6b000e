"""Find rotations from their values: unit norms, orthonormal axes and representation jumps.

Only evidence counts, since treating a plain column as a rotation merges distinct values.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.schema.geometry import canonicalize, from_rotation, to_rotation
from lissom.schema.groups import ROTATION_SIZES, FeatureGroup, Representation, Schema
from lissom.schema.overrides import assign_fields

_PERIODS = (math.tau, 360.0)
_NORM_TOLERANCE = 0.01
_MIN_DISTINCT_VALUES = 9  # Fewer are a code, not an angle.


class _Trajectories:
    """The frames of all episodes, and each pair of consecutive frames within one."""

    def __init__(self, episodes: Sequence[NDArray[Any]]) -> None:
        self.values = np.concatenate(episodes)
        self.before = np.concatenate([episode[:-1] for episode in episodes])
        self.after = np.concatenate([episode[1:] for episode in episodes])
        self.largest_steps = abs(self.after - self.before).max(0, initial=0)
        self.magnitudes = abs(self.values).max(0)

    def compute_jump_residual(self, group: FeatureGroup) -> float:
        """Compute the largest step that remains at a jump once `group` is canonicalized.

        It is infinite unless there are jumps, and they become ordinary steps.
        """
        period, columns = group.period or math.tau, list(group.indices)
        if self.largest_steps[columns].max() < 0.2 * period:
            return math.inf
        before, after = self.before[:, columns], self.after[:, columns]
        raw = np.linalg.norm(after - before, axis=1)
        steps = np.linalg.norm(canonicalize(group, after, before) - before, axis=1)
        jumps = raw > steps + 1e-3 * period
        distinct_count = len(np.unique(self.values[:, columns], axis=0))
        if not jumps.any() or jumps.all() or distinct_count < _MIN_DISTINCT_VALUES:
            return math.inf
        ordinary = min(2 * steps[~jumps].max() + 0.01 * period, 0.2 * period)
        return float(steps[jumps].max()) if steps[jumps].max() <= ordinary else math.inf


def detect_rotations(schema: Schema, episodes: Sequence[NDArray[Any]]) -> Schema:
    """Check the rotations that names suggest against `episodes`, and add those without names."""
    data = _Trajectories(episodes)
    for group in schema.groups:
        if group.is_spatial_rotation and group.source != "user":
            schema = _check_named_rotation(schema, group, data)
    for representation in ("6d", "quaternion"):
        errors = {
            columns: _compute_constraint_error(data.values[:, columns])
            for columns in list_open_columns(schema, ROTATION_SIZES[representation])
        }
        for columns in sorted(errors, key=errors.__getitem__):
            is_valid = errors[columns] <= _NORM_TOLERANCE and _are_open(schema, columns)
            if is_valid and _rotates_freely(data, columns):
                schema = describe_rotation(schema, columns, rotation=representation)
    for period in _PERIODS:
        fits = [
            (*_fit_triple(data, columns, period), columns)
            for columns in list_open_columns(schema, 3)
        ]
        for _, found, columns in sorted(fits, key=lambda fit: fit[0]):
            if found and _are_open(schema, columns):
                schema = describe_rotation(schema, columns, rotation=found, period=period)
        for group in schema.groups:
            if _may_wrap(group) and any(_wraps(data, i, period) for i in group.indices):
                found = "angle" if len(group.indices) == 1 else "euler"
                schema = describe_rotation(schema, group.indices, rotation=found, period=period)
    return schema


def find_gimbals(schema: Schema, episodes: Sequence[NDArray[Any]]) -> list[tuple[int, ...]]:
    """Find the Euler angles that switch between their two solutions in `episodes`."""
    groups = [g for g in schema.groups if g.rotation == "euler" and not g.is_incremental]
    if not groups:
        return []
    data = _Trajectories(episodes)
    return [group.indices for group in groups if _switches_solution(data, group)]


def list_open_columns(schema: Schema, size: int) -> Iterator[tuple[int, ...]]:
    """List each run of `size` undescribed columns, and each rotation of no representation."""
    is_open = np.array(schema.get_mask("quantity", None) & schema.get_mask("rotation", None))
    for group in schema.groups:
        if group.is_incremental and len(group.indices) == 1:
            is_open[group.indices] = False
        if (group.quantity, group.rotation, len(group.indices)) == ("rotation", None, size):
            yield group.indices
    for start in range(len(is_open) - size + 1):
        if is_open[start : start + size].all():
            yield tuple(range(start, start + size))


def describe_rotation(schema: Schema, columns: Sequence[int], **fields: Any) -> Schema:
    """Return `schema` with the inferred rotation `fields` on `columns`."""
    source = schema.get_group(columns[0]).source
    return assign_fields(schema, list(columns), {"source": source, **fields})


def _are_open(schema: Schema, columns: Sequence[int]) -> bool:
    return all(schema.get_group(column).rotation is None for column in columns)


def _may_wrap(group: FeatureGroup) -> bool:
    is_scalar = len(group.indices) == 1 and group.quantity in (None, "joint", "rotation")
    is_triple = len(group.indices) == 3 and group.quantity == "rotation"
    return (is_scalar or is_triple) and not group.rotation and not group.is_incremental


def _check_named_rotation(schema: Schema, group: FeatureGroup, data: _Trajectories) -> Schema:
    """Drop a representation that the values contradict, and tell degrees from radians."""
    values = data.values[:, group.indices]
    if group.rotation in ("quaternion", "6d"):
        if np.median(_compute_constraint_errors(values)) <= 5 * _NORM_TOLERANCE:
            return schema
        undescribed = {"quantity": None, "rotation": None, "source": "inferred"}
        return assign_fields(schema, group.indices, undescribed)
    if group.is_incremental or abs(values).max() <= 1.01 * (group.period or math.tau):
        return schema
    if abs(values).max() <= 1.01 * 360:
        return describe_rotation(schema, group.indices, period=360)
    return describe_rotation(schema, group.indices, quantity="rotation", rotation=None)


def _compute_constraint_errors(values: NDArray[Any]) -> NDArray[Any]:
    """Compute each frame's distance from a unit quaternion, or from two orthonormal axes."""
    axes = values.reshape(len(values), -1, 4 if values.shape[1] == 4 else 3)
    return abs(axes @ axes.swapaxes(1, 2) - np.eye(axes.shape[1])).max((1, 2)) / 2


def _compute_constraint_error(values: NDArray[Any]) -> float:
    if abs(values).max() > 1 + _NORM_TOLERANCE:
        return math.inf
    return float(_compute_constraint_errors(values).max())


def _rotates_freely(data: _Trajectories, columns: Sequence[int]) -> bool:
    """Whether unit vectors are more than a one-hot code, or a planar direction beside zeros."""
    values = data.values[:, columns]
    varying_count = np.count_nonzero(abs(values).std(0) > 1e-3)
    steps = data.after[:, columns] - data.before[:, columns]
    flips = len(columns) == 4 and (np.linalg.norm(steps, axis=1) > 1.9).any()
    return bool(not np.isin(values, (-1, 0, 1)).all() and varying_count >= (2 if flips else 4))


def _wraps(data: _Trajectories, column: int, period: float) -> bool:
    """Whether the column stays within one period, and its jumps are steps less a period."""
    if data.largest_steps[column] <= period / 2:
        return False
    low, high = data.values[:, column].min(), data.values[:, column].max()
    is_within = high - low < 1.001 * period and -0.501 * period < low < high < 1.001 * period
    angle = FeatureGroup(indices=(column,), rotation="angle", period=period)
    return bool(is_within and data.compute_jump_residual(angle) < math.inf)


def _fit_triple(
    data: _Trajectories, columns: tuple[int, ...], period: float
) -> tuple[float, Representation | None]:
    """Return the representation that explains jumps which wrapping each column cannot.

    The first value ranks overlapping candidates: lower is better.
    """
    magnitudes = data.magnitudes[list(columns)]
    if not 0.2 * period < magnitudes.max() < 1.001 * period:
        return math.inf, None
    vector, euler = (
        FeatureGroup(indices=columns, rotation=rotation, period=period)
        for rotation in ("rotvec", "euler")
    )
    if _is_rotation_vector(data, vector):
        # An adjacent triple that omits one component has a smaller norm.
        return -float(np.linalg.norm(data.values[:, columns], axis=1).mean()), "rotvec"
    if magnitudes[1] < 0.251 * period and _switches_solution(data, euler):
        return 0.0, "euler"
    return math.inf, None


def _is_rotation_vector(data: _Trajectories, group: FeatureGroup) -> bool:
    period, columns = group.period or math.tau, group.indices
    values = data.values[:, columns]
    norms = np.linalg.norm(values, axis=1)
    if norms.max() < 0.47 * period or norms.max() > 1.001 * period:
        return False
    if (residual := data.compute_jump_residual(group)) < math.inf:
        # One wrapping angle beside two small columns also resembles a vector that flips.
        before, after = data.before[:, columns], data.after[:, columns]
        jumps = np.linalg.norm(after - before, axis=1) > period / 2
        scale = abs(after - before)[~jumps].mean(0) + 1e-9 * period
        flipped = canonicalize(group, after[jumps], before[jumps]) - before[jumps]
        wrapped = _wrap(after[jumps] - before[jumps], period)
        errors = [np.log1p(abs(steps) / scale).sum() for steps in (flipped, wrapped)]
        return bool(residual < math.inf and errors[0] < errors[1])
    # Without a jump, episodes may still use opposite vectors for the same orientation.
    if norms.max() > 0.5001 * period or norms.min() < 0.4 * period:
        return False
    centre = from_rotation(group, to_rotation(group, values).mean())
    spreads = canonicalize(group, values, centre).std(0), values.std(0)
    is_coupled = np.count_nonzero(spreads[0] < 0.5 * spreads[1]) >= 2
    return bool(is_coupled and np.linalg.norm(spreads[0]) < 0.5 * np.linalg.norm(spreads[1]))


def _switches_solution(data: _Trajectories, group: FeatureGroup) -> bool:
    """Whether both outer angles jump by about half a period while the middle one is at ±90°."""
    period, columns = group.period or math.tau, group.indices
    before, after = data.before[:, columns], data.after[:, columns]
    jumps = (abs(_wrap(after - before, period))[:, ::2] > 0.3 * period).all(1)
    is_singular = abs(np.sin(math.tau * before[jumps, 1] / period)) > 0.95
    return bool(jumps.any() and is_singular.all() and jumps.mean() < 0.2)


def _wrap(differences: NDArray[Any], period: float) -> NDArray[Any]:
    return differences - period * np.round(differences / period)
