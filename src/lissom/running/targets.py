"""Convert actions into a robot's targets, integrating deltas and velocities."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from lissom.folder.manifest import Manifest
from lissom.robots.robot import Vector
from lissom.running.envelope import (
    Envelope,
    compute_step_displacement,
    get_largest_action,
    get_units_per_radian,
)
from lissom.running.layout import Channel, CommandLayout
from lissom.schema.geometry import canonicalize, from_rotation, to_rotation
from lissom.schema.groups import FeatureGroup

_MAX_TRACKING_LAG_S = 0.25
_MIN_COMPLIANT_LAG_STEPS = 2  # A source with less executed its actions about as commanded.
_MIN_MOTION = 0.1  # For an estimate of the lag, as a fraction of the largest step.
_STATIC_ERROR_S = 0.025  # The tolerated steady-state error, as a duration at the largest speed.


@dataclass
class _Integrator:
    """The state of one integrated channel. A 3D rotation's vectors are in radians.

    Attributes:
        displacement: For each action dimension, the demonstrated change per unit and step.
        largest_step: The largest demonstrated change per step in the channel's unit group.
        static_error: The tracking error that friction or gravity may leave at rest.
        recent_increments: The newest first.
    """

    channel: Channel
    displacement: Vector
    largest_step: float
    static_error: float
    recent_increments: deque[Vector]

    def compute_steps(self, increments: Vector, error: Vector, lag_steps: float | None) -> Vector:
        """Return the changes of a target that is `error` ahead of an arm with `lag_steps`."""
        # A free arm trails by no more than the recent increments add up to. The rest of the
        # error comes from an obstacle, and is dropped so that the target does not wind up.
        recent = list(self.recent_increments)[
            : None if lag_steps is None else math.ceil(lag_steps) + 1
        ]
        sums = np.cumsum([np.zeros_like(error), *recent], axis=0)
        kept_error = error.clip(sums.min(0) - self.static_error, sums.max(0) + self.static_error)
        self.recent_increments.appendleft(increments[0])
        steps = increments.copy()
        steps[0] += kept_error - error
        source_lag_steps = 1 / (self.channel.action.tracking_gain or 1)
        if source_lag_steps < _MIN_COMPLIANT_LAG_STEPS or lag_steps is None or lag_steps <= 1:
            return steps
        lead_steps = min(lag_steps, source_lag_steps) - 1
        relative_steps = increments + lead_steps * np.diff(increments, axis=0, prepend=0)
        relative_steps[0] -= error
        return steps + lead_steps / (source_lag_steps - 1) * (relative_steps - steps)


class TargetGenerator:
    """Generates the targets of one episode, which begins at `pose`.

    robosuite and DROID add a scaled action to the measured pose, and their compliant controllers
    cover only `tracking_gain` of it in a step. The same rule would move a stiff arm several times
    as fast, so there the previous target advances by the demonstrated displacement instead. The
    two rules are blended by the arm's lag, which is estimated from its motion in this episode.
    """

    def __init__(
        self,
        manifest: Manifest,
        layout: CommandLayout,
        envelope: Envelope,
        rate: float,
        pose: Vector | None,
    ) -> None:
        self._layout, channels = layout, layout.integrated_channels
        self._target = self._pose = np.zeros(len(layout.action_indices)) if pose is None else pose
        self._low = np.minimum(envelope.motion.low, self._target)
        self._high = np.maximum(envelope.motion.high, self._target)
        self._max_steps = envelope.motion.speed / rate
        displacements = [compute_step_displacement(c, manifest, rate) for c in channels]
        largest_steps = np.zeros(len(self._target))
        for channel, displacement in zip(channels, displacements, strict=True):
            largest_step = abs(displacement * get_largest_action(channel, manifest)).max()
            largest_steps[list(channel.command.indices)] = largest_step
        # A joint that barely moves in the demonstrations sags as far as any other.
        largest_steps = layout.command_schema.compute_unit_maxima(largest_steps)
        self._integrators = [
            _Integrator(
                channel,
                displacement,
                largest_step := largest_steps[channel.command.indices[0]],
                _STATIC_ERROR_S * rate * largest_step,
                deque(maxlen=math.ceil(_MAX_TRACKING_LAG_S * rate) + 1),
            )
            for channel, displacement in zip(channels, displacements, strict=True)
        ]
        # Sums for the least-squares fit of offset = lag · motion.
        self._offset_motion_sum = self._motion_square_sum = 0.0

    def generate(self, actions: NDArray[Any], pose: Vector | None) -> Vector:
        """Return (steps, size) targets for (steps, action_dim) `actions`, and commit the first."""
        targets = actions[:, self._layout.action_indices].astype(float)
        if pose is None:
            return targets
        lag_steps = self._estimate_lag(pose)
        for integrator in self._integrators:
            channel = integrator.channel
            indices = list(channel.command.indices)
            increments = self._convert_to_base_frame(
                channel, actions[:, channel.action.indices] * integrator.displacement
            )
            error = _subtract(channel.command, self._target, pose)
            steps = integrator.compute_steps(self._limit(channel, increments), error, lag_steps)
            positions = _accumulate(channel.command, self._target, self._limit(channel, steps))
            targets[:, indices] = positions.clip(self._low[indices], self._high[indices])
        self._target, self._pose = targets[0], pose
        return targets

    def _estimate_lag(self, pose: Vector) -> float | None:
        """Estimate the control steps by which the arm trails its target, once it has moved.

        A step in which the arm is stalled has no weight.
        """
        for integrator in self._integrators:
            group, scale = integrator.channel.command, integrator.largest_step or math.inf
            offset = _subtract(group, self._target, self._pose) / scale
            motion = _subtract(group, pose, self._pose) / scale
            self._offset_motion_sum += float(offset @ motion)
            self._motion_square_sum += float(motion @ motion)
        if self._motion_square_sum < _MIN_MOTION**2:
            return None
        return max(self._offset_motion_sum / self._motion_square_sum, 0)

    def _convert_to_base_frame(self, channel: Channel, increments: Vector) -> Vector:
        """Return `increments` as translations or rotation vectors in the base frame."""
        tool = self._layout.find_tool_rotation(channel)
        if channel.action.is_spatial_rotation:
            # The schema's scale has converted them to radians.
            in_radians = channel.action.model_copy(update={"period": None})
            increments, tool = to_rotation(in_radians, increments).as_rotvec(), channel.command
        if channel.action.frame == "tool" and tool:
            return to_rotation(tool, self._target[list(tool.indices)]).apply(increments)
        return increments

    def _limit(self, channel: Channel, steps: Vector) -> Vector:
        max_steps = self._max_steps[list(channel.command.indices)]
        if not channel.command.is_spatial_rotation:
            return steps.clip(-max_steps, max_steps)
        max_angle = max_steps[0] / get_units_per_radian(channel.command)
        return steps * max_angle / np.linalg.norm(steps, axis=1, keepdims=True).clip(min=max_angle)


def _subtract(group: FeatureGroup, command: Vector, origin: Vector) -> Vector:
    """Return the shortest displacement of `group` from `origin` to `command`."""
    end, start = command[list(group.indices)], origin[list(group.indices)]
    if group.is_spatial_rotation:
        return (to_rotation(group, end) * to_rotation(group, start).inv()).as_rotvec()
    return canonicalize(group, end, start) - start


def _accumulate(group: FeatureGroup, origin: Vector, steps: Vector) -> Vector:
    """Return the values of `group` after each of `steps` from the command `origin`."""
    start = origin[list(group.indices)]
    if not group.is_spatial_rotation:
        return start + steps.cumsum(0)
    # Only the first is committed, so the others may ignore that rotations do not commute.
    rotations = Rotation.from_rotvec(steps.cumsum(0)) * to_rotation(group, start)
    return from_rotation(group, rotations, start)
