"""The sequence of a robot's commands, from one target to the next, within its motion limits."""

import math

import numpy as np
from scipy.spatial.transform import Rotation

from lissom.robots.robot import Motion, Vector
from lissom.running.envelope import DERIVATIVES, Envelope, get_units_per_radian
from lissom.running.interpolation import Interpolator
from lissom.running.layout import CommandLayout
from lissom.schema.geometry import from_rotation, to_rotation

_ROUNDING_ERROR = 1e-6


class CommandTrajectory:
    """Starts at rest at `pose`, and gives one command for each period of `motion`.

    The `Interpolator`'s coordinates are the scalar values of a command, then three for each
    geodesic rotation. Those three are the integral of its angular velocity, so their limits are
    exactly the physical ones, and no orientation is singular. A gripper or a velocity is
    interpolated only if the robot limits how fast it changes.
    """

    def __init__(
        self, layout: CommandLayout, envelope: Envelope, motion: Motion, pose: Vector
    ) -> None:
        self._layout, self._motion, self._wrap_low = layout, motion, envelope.wrap_low
        self._groups = envelope.geodesic_groups
        self._periods = np.array(layout.command_schema.get_field("period"), float)
        self._command = np.where(layout.is_incremental, 0, pose)
        self._rotations = [to_rotation(g, pose[list(g.indices)]) for g in self._groups]
        self._is_stepwise = layout.is_gripper | layout.is_incremental
        limits = _compute_coordinate_limits(layout, motion)
        self._is_direct = np.isinf(limits[0])
        self._is_scalar = ~self._is_direct
        for group in self._groups:
            self._is_scalar[list(group.indices)] = False
        rows = [np.array([motion.low, motion.high, *limits])[:, self._is_scalar]]
        for group in self._groups:
            angular = limits[:, group.indices[0]] / get_units_per_radian(group)
            angular[0] *= math.sqrt(3)  # The interpolator limits the norm of the velocity.
            rows.append(np.tile([-math.inf, math.inf, *angular], (3, 1)).T)
        low, high, speed, acceleration, jerk = np.hstack(rows)
        self._scalar_count = int(self._is_scalar.sum())
        self._coordinates = np.append(self._command[self._is_scalar], [0, 0, 0] * len(self._groups))
        self._interpolator = Interpolator(
            Motion(low, high, speed, acceleration, jerk, motion.period),
            self._coordinates,
            [slice(i, i + 3) for i in range(self._scalar_count, len(self._coordinates), 3)],
        )
        self._is_braking = False

    @property
    def command(self) -> Vector:
        """The latest command, with angles wrapped into the robot's range."""
        command, wraps = self._command.copy(), np.isfinite(self._wrap_low)
        for group in self._layout.command_schema.groups if wraps.any() else ():
            indices = list(group.indices)
            if group.rotation == "rotvec" and wraps[indices].all():
                command[indices] = from_rotation(group, to_rotation(group, command[indices]))
            elif group.rotation != "rotvec":
                low = self._wrap_low[indices]
                wrapped = low + (command[indices] - low) % self._periods[indices]
                command[indices] = np.where(wraps[indices], wrapped, command[indices])
        return command

    @property
    def is_resting(self) -> bool:
        return self._interpolator.resting and not self._must_ramp_velocities()

    def follow(self, targets: Vector, duration_s: float) -> None:
        """Execute the first of (steps, size) `targets` in `duration_s`.

        In the demonstrations each action was held for a whole control step. The commands average
        to it if they pass it half-way; reaching it only at the end would add a delay.
        """
        path = self._accept_targets(np.where(self._is_stepwise, targets[0], targets))
        self._interpolator.follow((path + np.vstack([path[1:], path[-1:]])) / 2, duration_s)

    def travel(self, target: Vector) -> None:
        """Move to `target` in a straight line, and along the shortest rotation."""
        self._interpolator.travel(self._accept_targets(target[None])[0])

    def brake(self) -> None:
        """Come to rest, with every velocity at zero, as soon as the limits allow."""
        self._command[self._is_direct & self._layout.is_incremental] = 0
        self._interpolator.brake()
        self._is_braking = True

    def step(self) -> Vector:
        """Advance by one period, and return the command."""
        is_incremental = self._layout.is_incremental
        if self._interpolator.resting and self._must_ramp_velocities():
            self.travel(np.where(is_incremental, 0, self._command))
        coordinates = self._interpolator.step()
        increments = (coordinates - self._coordinates)[self._scalar_count :].reshape(-1, 3)
        self._coordinates = coordinates
        self._command[self._is_scalar] = coordinates[: self._scalar_count]
        if self._is_braking and self._interpolator.resting:
            self._command[is_incremental & (abs(self._command) < _ROUNDING_ERROR)] = 0
        for i, (group, increment) in enumerate(zip(self._groups, increments, strict=True)):
            if increment.any():
                indices = list(group.indices)
                self._rotations[i] = Rotation.from_rotvec(increment) * self._rotations[i]
                previous = self._command[indices]
                self._command[indices] = from_rotation(group, self._rotations[i], previous)
        return self.command

    def _must_ramp_velocities(self) -> bool:
        return self._is_braking and bool(self._command[self._layout.is_incremental].any())

    def _accept_targets(self, targets: Vector) -> Vector:
        """Adopt the first of `targets` where it is not interpolated, and return coordinates."""
        self._command[self._is_direct] = targets[0, self._is_direct]
        nearest = self._layout.canonicalize(targets, self._command)
        # An angle takes the long way if the robot's range excludes the short one.
        is_excluded = (nearest < self._motion.low) | (nearest > self._motion.high)
        for group in self._layout.command_schema.groups:
            is_excluded[:, group.indices] = is_excluded[:, group.indices].any(1, keepdims=True)
        path = [np.where(is_excluded, targets, nearest)[:, self._is_scalar]]
        origins = self._coordinates[self._scalar_count :].reshape(-1, 3)
        for group, rotation, origin in zip(self._groups, self._rotations, origins, strict=True):
            offsets = to_rotation(group, targets[:, group.indices]) * rotation.inv()
            path.append(origin + offsets.as_rotvec())
        return np.hstack(path)


def _compute_coordinate_limits(layout: CommandLayout, motion: Motion) -> Vector:
    """Return finite (3, size) limits on three derivatives, or infinity for a direct value."""
    limits = np.array([getattr(motion, name) for name in DERIVATIVES])
    for group in layout.command_schema.groups:
        if group.is_incremental:  # The value is itself the first derivative.
            limits[:, group.indices] = np.roll(limits[:, group.indices], -1, axis=0)
            limits[2, group.indices] = math.inf
        elif group.is_spatial_rotation:  # Three axes share the limit on the angle.
            limits[:, group.indices] /= math.sqrt(3)
    # Where only some derivatives are limited, the others allow a full change in one period.
    ceiling = np.where(np.isfinite(limits).any(0), motion.high - motion.low, math.inf)
    for row in limits:
        row[:] = ceiling = np.where(np.isinf(row), (ceiling + 1e-9) / motion.period, row)
    return limits
