"""Keep actions finite, in range and in small steps."""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lissom.config import Limits
from lissom.errors import ConfigError, ObservationError
from lissom.folder.manifest import Manifest
from lissom.rotations import Respeller, Rotations, Values

FREE = 1e30
"""Stands for no limit. Unlike infinity, it is safe in arithmetic."""

_REACH = 3  # Spreads of the demonstrations' gap between a target and the pose.
_GRIPPER_TOLERANCE = 1000  # Times its largest value.
_LONE_MAGNITUDES = 5  # Less than the factor between any two usual units.
_MIN_RELATIVE_STEP = 0.05  # As a fraction of the largest step limit in the unit group.


@dataclass(frozen=True)
class Bounds:
    """For each action dimension, in the dataset's units."""

    low: NDArray[np.float64]
    high: NDArray[np.float64]
    step: NDArray[np.float64]
    """Largest change in one tick. For a quaternion, a rotation vector or 6D, its norm."""
    rotations: Rotations

    @classmethod
    def of(cls, manifest: Manifest, limits: Limits) -> Self:
        """The demonstrations' own, with room to generalise."""
        spec, statistics = manifest.spec, manifest.statistics
        low, high = np.array(statistics.action_low), np.array(statistics.action_high)
        margin = limits.margin * (high - low)
        step = np.maximum(limits.speed * np.array(statistics.action_step), 1e-12)
        schema = spec.action_schema
        rotations = Rotations.from_schema(schema, spec.action_rotations.gimbals)
        # A joint that never moves in the data must still be able to return to its position.
        floor = _MIN_RELATIVE_STEP * schema.compute_unit_maxima(step)
        step = np.where(np.equal(statistics.action_step, 0), np.maximum(step, floor), step)
        # An angle that wraps in the data, like a quaternion, has no ends.
        endless = [i for i, turn in rotations.angles.items() if high[i] - low[i] > 0.75 * turn]
        margin[endless + rotations.quaternion_columns] = FREE
        for columns in rotations.gimbals:
            margin[list(columns)] = FREE
        for columns in rotations.coupled_groups:
            step[list(columns)] = np.linalg.norm(step[list(columns)])
        margin[~spec.is_smooth] = 0
        step[~spec.is_smooth & schema.get_mask("quantity", "gripper")] = FREE
        low, high = low - margin, high + margin
        for name, (least, most) in limits.ranges.items():
            if name not in spec.action_names:
                known = ", ".join(spec.action_names)
                raise ConfigError(f"There is no action '{name}' to limit. The policy has: {known}.")
            if (dim := spec.action_names.index(name)) in rotations.quaternion_columns:
                raise ConfigError(f"'{name}' is part of a quaternion, which cannot have a range.")
            low[dim], high[dim] = least, most
        return cls(low, high, step, rotations)

    def within(self, low: NDArray[Any], high: NDArray[Any], step: NDArray[Any]) -> Self:
        return replace(
            self,
            low=self.low.clip(low, high),
            high=self.high.clip(low, high),
            step=np.minimum(self.step, step),
        )


class Limiter:
    """The arithmetic, written once for NumPy and for an exported policy."""

    def __init__(
        self, manifest: Manifest, bounds: Bounds, convert: Callable[[Any], Any] = np.asarray
    ) -> None:
        spec, statistics, now = manifest.spec, manifest.statistics, manifest.config.past
        anchored = np.array([anchor is not None for anchor in spec.anchors])
        gap = np.abs(statistics.plan_mean[now]) + _REACH * np.array(statistics.plan_scale[now])
        reach = np.where(anchored, gap, _compute_absolute_reach(manifest, bounds))
        reach[~spec.measured_matrix.any(0)] = FREE
        middle = np.add(statistics.action_low, statistics.action_high) / 2
        spans = bounds.high - bounds.low
        spans = spec.action_schema.compute_unit_maxima(np.where(spans < FREE, spans, 0))
        magnitudes = np.maximum(abs(bounds.low), abs(bounds.high))
        far = magnitudes + spans
        # A dimension alone in its unit group may have a narrow range, and no wider one to go by.
        lone = [dims[0] for dims in spec.action_schema.list_unit_groups() if len(dims) == 1]
        far[lone] = _LONE_MAGNITUDES * magnitudes[lone]
        far[~anchored] = FREE
        far[bounds.rotations.vector_columns] = FREE
        for columns in map(list, bounds.rotations.coupled_groups):
            # The norm of a rotation's change is limited, and its columns share that limit.
            reach[columns] = reach[columns].max()
        values = bounds.low, bounds.high, bounds.step, reach, middle, far
        self._names = spec.action_names
        self._plausible_range = _compute_plausible_range(manifest, bounds)
        self.low, self.high, self.step, self.reach, self.middle, self.far = (
            convert(array.astype(np.float32)) for array in values
        )
        self.measured = convert(spec.measured_matrix)
        self._rotates = bool(bounds.rotations.columns)
        self.spelling = Respeller(bounds.rotations, spec.action_dim, convert)
        self._tiled = lru_cache(4)(self._tile)

    def clip(self, action: Values) -> Values:
        """Return the closest action that is in range. One that is in range is unchanged."""
        spelling = self.spelling
        if spelling.groups is None:
            return action.clip(self.low, self.high)
        centred = spelling.wrap_vectors(action, self.middle)
        clipped = centred.clip(self.low, self.high)
        is_clipped = self._compute_norms(clipped - centred) > 0
        return is_clipped * spelling.unit(clipped) + ~is_clipped * action

    def hold(self, action: Values, last: Any, step: Any) -> Values:
        """The nearest action that is in range and within a step of the last.

        If the last is out of range, the step comes first, so the way back is never a leap.
        """
        action = self.clip(action)
        if not self._rotates:
            return action.clip(last - step, last + step)
        spelling = self.spelling
        change = spelling.nearest(action, last) - last
        size = self._compute_norms(change)
        excess = size > step
        held = spelling.unit(last + change * (step / size.clip(min=step)))
        # Both Euler solutions differ in all three angles, so they cannot be mixed.
        if spelling.gimbal_blocks is not None:
            excess = excess | ((size - step).clip(min=0) @ spelling.gimbal_blocks > 0)
        return excess * spelling.wrap_angles(held, self.middle) + ~excess * action

    def _compute_norms(self, change: Values) -> Values:
        """Compute the norm of each coupled rotation's change, and the magnitude of any other."""
        spelling = self.spelling
        if spelling.groups is None:
            return abs(change)
        return ((change * change) @ spelling.groups) ** 0.5 + spelling.others * abs(change)

    def origin(self, action: Values, state: Any) -> Values:
        """What an episode's first action steps from: itself, held near the measured pose."""
        return self.hold(action, state @ self.measured, self.reach)

    def strays(self, state: Values) -> Values:
        """For each action dimension, whether its pose is too large to start from."""
        return abs(state @ self.measured) > self.far

    def start(self, plans: NDArray[np.float32], state: NDArray[np.float32]) -> NDArray[np.float32]:
        """`origin` for an episode's first plans, if the robot may be led in from its pose."""
        if (strays := self.strays(state)).any():
            row, dim = np.argwhere(strays)[0]
            raise ObservationError(
                f"The pose of {self._names[dim]} is {(state @ self.measured)[row, dim]:.4g}, far "
                f"outside its range of {self.low[dim]:.4g} to {self.high[dim]:.4g}. Check the "
                "sensor and its units, or widen the limits."
            )
        return self.origin(plans[:, 0], state)

    def check_last_action(self, last: NDArray[np.float32], state: NDArray[np.float32]) -> None:
        """Refuse a caller's (batch, dim) actions that are far from both the range and the pose.

        The next action steps from `last`, so it would be as far out of range.
        """
        low, high, tolerance, is_measured = self._plausible_range
        pose = np.where(is_measured, (state @ self.measured).clip(-self.far, self.far), low)
        excess = np.maximum(np.minimum(low, pose) - last, last - np.maximum(high, pose))
        if (is_implausible := excess > tolerance).any():
            row, dim = np.argwhere(is_implausible)[0]
            raise ObservationError(
                f"last_action has {self._names[dim]} = {last[row, dim]:.4g}, far outside its "
                f"range of {low[dim]:.4g} to {high[dim]:.4g}. Pass the action that was executed."
            )

    def apply(self, plans: NDArray[np.float32], last: NDArray[np.float32]) -> NDArray[np.float32]:
        """A limited copy of (batch, steps, dim) plans that follow (batch, dim) actions."""
        path = np.concatenate([last[:, None], plans], axis=1)
        tiled = self._tiled(plans.shape)
        kept = tiled.hold(plans, path[:, :-1], tiled.step) == plans  # False for NaN too.
        if not kept.item(kept.argmin()):  # Quicker than `all`.
            check_finite(plans)
            for i in range(kept.all((0, 2)).argmin(), plans.shape[1]):
                path[:, i + 1] = self.hold(plans[:, i], path[:, i], self.step)
        return path[:, 1:]

    def _tile(self, shape: tuple[int, ...]) -> Self:
        """A twin for plans of one shape. On arrays this small, broadcasting is most of the time."""
        twin = copy(self)
        twin.low, twin.high, twin.step = (
            np.resize(bound, shape) for bound in (self.low, self.high, self.step)
        )
        return twin


def _compute_plausible_range(manifest: Manifest, bounds: Bounds) -> tuple[NDArray[Any], ...]:
    """Return a finite low and high, a tolerance beyond them, and which dimensions are measured."""
    spec, statistics = manifest.spec, manifest.statistics
    low = np.where(bounds.low > -FREE / 2, bounds.low, statistics.action_low)
    high = np.where(bounds.high < FREE / 2, bounds.high, statistics.action_high)
    tolerance = spec.action_schema.compute_unit_maxima(high - low) / 2
    for group in spec.action_schema.groups:
        indices = list(group.indices)
        magnitude = max(abs(low[indices]).max(), abs(high[indices]).max(), 1)
        if group.rotation and not group.is_incremental:  # Any equivalent representation is valid.
            tolerance[indices] = 2 * (group.period or 1)
        elif bounds.step[indices[0]] >= FREE:  # A gripper's next value does not depend on it.
            tolerance[indices] = _GRIPPER_TOLERANCE * magnitude
        elif not tolerance[indices].any():
            tolerance[indices] = magnitude
    return low, high, tolerance, np.asarray(spec.measured_matrix.any(0))


def _compute_absolute_reach(manifest: Manifest, bounds: Bounds) -> NDArray[np.float64]:
    """Compute how far from the pose a target may start if it is not learned as relative."""
    statistics = manifest.statistics
    if statistics.tracking_error:
        return np.maximum(statistics.tracking_error, 1e-12)
    # Formats 1 to 7 store only the mean of that distance.
    poses = np.array(statistics.state_mean) @ manifest.spec.measured_matrix
    return abs(statistics.plan_mean[manifest.config.past] - poses) + bounds.step


def check_finite(plans: NDArray[Any]) -> None:
    if not np.isfinite(plans).all():
        raise ObservationError("The policy gives no finite plan for this observation.")
