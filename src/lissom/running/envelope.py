"""The motion limits of one policy on one robot: the demonstrations', inside the robot's own."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lissom.config import Limits
from lissom.control.limits import FREE, Bounds
from lissom.deployment import RunConfig
from lissom.errors import ConfigError, RobotError
from lissom.folder.manifest import Manifest
from lissom.robots.robot import Arm, Motion, Vector
from lissom.running.layout import Channel, CommandLayout
from lissom.schema.groups import FeatureGroup

ACCELERATION_TIME_S = 0.1
"""From rest to full speed."""
DERIVATIVES = ("speed", "acceleration", "jerk")

_JERK_TIME_S = 0.02  # From rest to full acceleration.
_START_SPEED_FRACTION = 0.2
_MIN_START_ANGULAR_SPEED = 0.25  # rad/s, for a rotation that the demonstrations barely change.
_MIN_SPEED_FRACTION = 0.05  # Of the fastest dimension in the same unit group.
_MIN_SPEED = 1e-9
_FLOOR_CLEARANCE_M = 0.01  # How far below the demonstrations an end effector may go.
_RANGE_TOLERANCE = 0.1  # The fraction of a robot's range by which demonstrations may exceed it.
_STATE_RANGE_STDS = 3  # Stands in for the state's range in formats 1 to 7.
_UNITS_PER_METRE = {"m": 1.0, "cm": 100.0, "mm": 1000.0}


@dataclass(frozen=True)
class Envelope:
    """Each array has one value for each value of a command, except those of `bounds`.

    Attributes:
        bounds: The limits of each control step's action.
        motion: The limits of the commands.
        start_motion: Those of the move to the start pose.
        demonstrated: (2, size), the demonstrations' range, or infinite if it is unknown.
        allowed: (2, size), the range of the targets, in the demonstrations' representation.
        wrap_low: For an angle whose range on the robot is one period, its lower end; else NaN.
        geodesic_groups: The 3D rotations that are interpolated on their manifold. The others
            have an unknown axis order, or limits on single values.
        is_stationary: Whether the demonstrations and the robot give it no speed to move at.
    """

    bounds: Bounds
    motion: Motion
    start_motion: Motion
    demonstrated: Vector
    allowed: Vector
    wrap_low: Vector
    geodesic_groups: tuple[FeatureGroup, ...]
    is_stationary: NDArray[np.bool_]

    @classmethod
    def from_manifest(
        cls,
        manifest: Manifest,
        limits: Limits,
        arm: Arm,
        layout: CommandLayout,
        config: RunConfig,
        rate: float,
    ) -> Self:
        """Combine the policy's `limits`, the `arm`'s own and `config`, at `rate` steps a second."""
        schema, policy_bounds = layout.command_schema, Bounds.of(manifest, limits)
        demonstrated, allowed = np.empty((2, 2, len(arm.names)))
        steps = np.empty(len(arm.names))
        for channel in layout.channels:
            indices = list(channel.command.indices)
            if channel.is_integrated:
                measures = _measure_integrated_channel(manifest, limits, channel, rate)
            else:
                measures = _measure_copied_channel(manifest, policy_bounds, layout, channel)
            demonstrated[:, indices], allowed[:, indices], steps[indices] = measures
        low, high, wrap_low = _get_robot_range(arm, layout)
        if arm.rate:
            _check_robot_range(arm, low, high, demonstrated)
        _narrow_to_workspace(low, high, demonstrated[0], layout, limits, config)
        if (is_disjoint := np.maximum(allowed[0], low) > np.minimum(allowed[1], high)).any():
            raise ConfigError(
                f"The range of {arm.names[is_disjoint.argmax()]} lies wholly outside the robot's "
                "or the workspace."
            )
        allowed = allowed.clip(low, high)
        # The robot may report an angle a period away, where the demonstrated range does not apply.
        is_rotation = ~schema.get_mask("rotation", None)
        low, high = np.where(is_rotation, [low, high], allowed)
        declared = _get_declared_limits(arm, layout)
        is_position = ~(layout.is_gripper | layout.is_incremental)
        speed = np.where(is_position, steps * rate, 0)
        speed = np.maximum(speed, _MIN_SPEED_FRACTION * schema.compute_unit_maxima(speed))
        is_idle = is_position & (speed < _MIN_SPEED)
        fallback = np.nan_to_num(_MIN_SPEED_FRACTION * declared[0], posinf=0)
        speed = np.where(is_idle, np.maximum(fallback, _MIN_SPEED), speed)
        period = 1 / max(config.servo_rate or arm.rate or rate, rate)
        motion = _build_motion(low, high, np.where(is_position, speed, math.inf), declared, period)
        return cls(
            _narrow_bounds(policy_bounds, layout, allowed, declared / rate, declared[0]),
            motion,
            _build_start_motion(motion, layout, declared),
            demonstrated,
            allowed,
            wrap_low,
            tuple(c.command for c in layout.channels if _is_geodesic(c, motion, declared)),
            is_idle & (fallback == 0) & ~_find_spatial_rotations(layout),
        )


def compute_step_displacement(channel: Channel, manifest: Manifest, rate: float) -> Vector:
    """Return how far one action unit moved the demonstrations' robot in one control step."""
    action = channel.action
    duration_s = 1 / (manifest.spec.fps or rate) if action.mode == "velocity" else 1
    return np.array(action.scale) * (action.tracking_gain or 1) * duration_s


def get_largest_action(channel: Channel, manifest: Manifest) -> Vector:
    """Return the largest demonstrated magnitude of each of the channel's actions."""
    extremes = np.abs([manifest.statistics.action_low, manifest.statistics.action_high])
    return extremes.max(0)[list(channel.action.indices)]


def get_units_per_radian(group: FeatureGroup) -> float:
    """Return the factor from radians to the unit of a 3D rotation's limits."""
    return (group.period or math.tau) / math.tau


def _measure_copied_channel(
    manifest: Manifest, bounds: Bounds, layout: CommandLayout, channel: Channel
) -> tuple[Vector, Vector, Vector | float]:
    """Return the demonstrated range, the allowed range and the largest allowed step."""
    statistics, command = manifest.statistics, channel.command
    indices = layout.action_indices[list(command.indices)]
    demonstrated = np.array([statistics.action_low, statistics.action_high])[:, indices]
    allowed = np.array([bounds.low, bounds.high])[:, indices]
    allowed = np.where(abs(allowed) > FREE / 2, np.copysign(math.inf, allowed), allowed)
    steps = bounds.step[indices]
    steps = np.where(steps > FREE / 2, demonstrated[1] - demonstrated[0], steps)
    if not command.is_spatial_rotation:
        return demonstrated, allowed, steps
    is_joint_limit = manifest.spec.action_schema.get_group(indices[0]).is_spatial_rotation
    length = steps.max() if is_joint_limit and command.rotation != "euler" else math.hypot(*steps)
    return demonstrated, allowed, length / _get_change_per_angle(command)


def _measure_integrated_channel(
    manifest: Manifest, limits: Limits, channel: Channel, rate: float
) -> tuple[Vector, Vector, Vector | float]:
    """As `_measure_copied_channel`, for the positions that deltas or velocities lead to."""
    statistics, command, measured = manifest.statistics, channel.command, channel.measured
    displacement = compute_step_displacement(channel, manifest, rate)
    steps = limits.speed * abs(displacement) * get_largest_action(channel, manifest)
    unbounded = np.array([[-math.inf], [math.inf]])
    if command.is_spatial_rotation:
        return unbounded, unbounded, math.hypot(*steps) * get_units_per_radian(command)
    if measured is None:
        return unbounded, unbounded, steps
    if statistics.state_low:
        demonstrated = np.array([statistics.state_low, statistics.state_high])
    else:
        extent = _STATE_RANGE_STDS * np.array(statistics.state_scale)
        demonstrated = statistics.state_mean + np.array([-extent, extent])
    demonstrated = demonstrated[:, measured.indices]
    margin = limits.margin * (demonstrated[1] - demonstrated[0])
    allowed = unbounded if command.rotation else demonstrated + np.array([-margin, margin])
    return demonstrated, allowed, steps


def _get_change_per_angle(group: FeatureGroup) -> float:
    """Return the length by which a 3D rotation's values change for each unit of its angle."""
    return 0.5 if group.rotation == "quaternion" else 1.0


def _find_spatial_rotations(layout: CommandLayout) -> NDArray[np.bool_]:
    return ~layout.command_schema.get_mask("rotation", None, "angle") & ~layout.is_incremental


def _get_robot_range(arm: Arm, layout: CommandLayout) -> tuple[Vector, Vector, Vector]:
    """Return `low`, `high` and `wrap_low`. A range that admits every rotation is no limit."""
    low, high, schema = arm.limit("low"), arm.limit("high"), layout.command_schema
    periods = np.array(schema.get_field("period"), float)
    wraps = np.isclose(high - low, periods, rtol=0.01) & ~layout.is_incremental
    is_free = wraps | (schema.get_mask("rotation", "quaternion", "6d") & (low <= -1) & (high >= 1))
    wrap_low = np.where(wraps, low, math.nan)
    return np.where(is_free, -math.inf, low), np.where(is_free, math.inf, high), wrap_low


def _get_declared_limits(arm: Arm, layout: CommandLayout) -> Vector:
    """Return the (3, size) speed, acceleration and jerk. A 3D rotation has its lowest in all."""
    declared = np.array([arm.limit(name) for name in DERIVATIVES])
    for group in layout.command_schema.groups:
        if group.is_spatial_rotation and group.mode == "position":
            declared[:, group.indices] = declared[:, group.indices].min(1, keepdims=True)
    return declared


def _check_robot_range(arm: Arm, low: Vector, high: Vector, demonstrated: Vector) -> None:
    least, most = np.where(np.isfinite(demonstrated), demonstrated, np.clip(0, low, high))
    tolerance = _RANGE_TOLERANCE * np.where(np.isfinite(high - low), high - low, most - least)
    if (is_outside := (least < low - tolerance) | (most > high + tolerance)).any():
        i = int(is_outside.argmax())
        raise RobotError(
            f"The demonstrations move {arm.names[i]} from {least[i]:.4g} to {most[i]:.4g}, and the "
            f"robot's goes from {low[i]:.4g} to {high[i]:.4g}. They must be in the robot's units."
        )


def _narrow_to_workspace(
    low: Vector,
    high: Vector,
    demonstrated_low: Vector,
    layout: CommandLayout,
    limits: Limits,
    config: RunConfig,
) -> None:
    """Narrow `low` and `high` in place, to `--workspace` and to the demonstrations' lowest z."""
    channels = [
        channel
        for channel in layout.channels
        if (channel.command.quantity, channel.command.mode) == ("cartesian", "position")
        and len(channel.command.indices) == 3
    ]
    if config.workspace and not channels:
        raise ConfigError("--workspace needs a Cartesian arm. Limit joints with --ranges.")
    for channel in channels:
        indices = list(channel.command.indices)
        factor = _UNITS_PER_METRE.get(channel.command.unit or "")
        z_name = layout.action_schema.names[layout.action_indices[indices[2]]]
        if factor and (channel.is_integrated or z_name not in limits.ranges):
            floor = demonstrated_low[indices[2]] - factor * _FLOOR_CLEARANCE_M
            low[indices[2]] = max(low[indices[2]], floor)
        if config.workspace:
            corners = np.reshape(config.workspace, (2, 3)) * (factor or 1)
            low[indices] = np.maximum(low[indices], corners[0])
            high[indices] = np.minimum(high[indices], corners[1])


def _build_motion(
    low: Vector, high: Vector, speed: Vector, declared: Vector, period: float
) -> Motion:
    """Derive acceleration and jerk from `speed`, which is infinite where it is not derived."""
    is_derived = np.isfinite(speed)
    speed = np.minimum(speed, declared[0])
    acceleration = np.where(is_derived, speed / ACCELERATION_TIME_S, math.inf)
    acceleration = np.minimum(acceleration, declared[1])
    jerk = np.minimum(np.where(is_derived, acceleration / _JERK_TIME_S, math.inf), declared[2])
    return Motion(low, high, speed, acceleration, jerk, period)


def _build_start_motion(motion: Motion, layout: CommandLayout, declared: Vector) -> Motion:
    """Slow the positions down. Grippers and velocities keep their limits."""
    speed = motion.speed.copy()
    for group in layout.command_schema.groups:
        if group.is_spatial_rotation:
            least = _MIN_START_ANGULAR_SPEED * get_units_per_radian(group) / _START_SPEED_FRACTION
            speed[list(group.indices)] = max(speed[group.indices[0]], least)
    is_position = ~(layout.is_gripper | layout.is_incremental)
    speed = np.where(is_position, speed, math.inf)
    motion = _build_motion(motion.low, motion.high, speed, declared, motion.period)
    fraction = np.where(is_position, _START_SPEED_FRACTION, 1)
    return replace(
        motion,
        speed=fraction * motion.speed,
        acceleration=fraction**2 * motion.acceleration,
        jerk=fraction**3 * motion.jerk,
    )


def _narrow_bounds(
    bounds: Bounds, layout: CommandLayout, allowed: Vector, steps: Vector, speed: Vector
) -> Bounds:
    """Apply the robot's limits to the actions that are sent as they are.

    Args:
        steps: (3, size), the declared speed, acceleration and jerk times one control period.
        speed: The declared speed.
    """
    is_velocity = layout.command_schema.get_mask("mode", "velocity")
    largest = np.select([is_velocity, layout.is_incremental], [speed, steps[0]], math.inf)
    step = np.select([is_velocity, layout.is_incremental], [steps[1], math.inf], steps[0])
    for group in layout.command_schema.groups:
        step[list(group.indices)] *= _get_change_per_angle(group)
    unbounded = np.full(len(bounds.step), math.inf)
    low, high = allowed.clip(-largest, largest)
    return bounds.within(
        layout.copy_to_action(low, -unbounded),
        layout.copy_to_action(high, unbounded),
        layout.copy_to_action(step, unbounded),
    )


def _is_geodesic(channel: Channel, motion: Motion, declared: Vector) -> bool:
    group, indices = channel.command, list(channel.command.indices)
    if not group.is_spatial_rotation or group.mode != "position":
        return False
    if group.rotation in ("quaternion", "6d"):
        return True
    has_range = np.isfinite([motion.low[indices], motion.high[indices]]).any()
    has_rate_limit = not channel.is_declared and np.isfinite(declared[:, indices]).any()
    return bool(group.order or group.rotation == "rotvec") and not (has_range or has_rate_limit)
