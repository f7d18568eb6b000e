"""Commands that follow targets under limits on range, speed, acceleration and jerk."""

from collections.abc import Sequence

import numpy as np
import ruckig
from numpy.typing import NDArray

from lissom.robots.robot import Motion, Vector

_CREEP = 1e-3  # The least cap on a speed, as a share of its limit.
_ROUNDING = 1e-9


class Interpolator:
    """Starts at rest at a pose, and gives a command for each period.

    It only ever follows a trajectory that stays in range and ends at rest. A target that
    has none, NaN included, leaves it on the one that it was following.

    Ruckig is given no waypoints, since it would send those to its maker's server.

    Args:
        coupled_axes: Axes with one speed limit, which applies to the norm of their velocity.
    """

    def __init__(self, motion: Motion, pose: Vector, coupled_axes: Sequence[slice] = ()) -> None:
        self._coupled_axes = coupled_axes
        # Ruckig's tolerances are absolute, so it works in seconds at full speed.
        self._origin, self._scale, self._period = pose.copy(), motion.speed, motion.period
        self._low, self._high = np.minimum(motion.low, pose), np.maximum(motion.high, pose)
        self._ends = self._scaled(self._low), self._scaled(self._high)
        self._solver, self._input = ruckig.Ruckig(len(pose)), ruckig.InputParameter(len(pose))
        self._input.max_acceleration = (motion.acceleration / motion.speed).tolist()
        self._input.max_jerk = (motion.jerk / motion.speed).tolist()
        self._state = ([0.0] * len(pose),) * 3
        self._trajectory = None
        self._time, self._duration, self._braking = 0.0, 0.0, False
        self.command = pose.copy()

    @property
    def resting(self) -> bool:
        return self._time >= self._duration

    def follow(self, targets: NDArray[np.float64], seconds: float) -> None:
        """Pass the first of (steps, dim) targets in `seconds`. The rest say where to stop.

        Aiming past it keeps the arm from braking at every target.
        """
        targets = self._scaled(targets)
        gap = targets[0] - self._state[0]
        farthest = np.where(gap > 0, targets.max(0), targets.min(0))
        speed = (abs(gap) / seconds).clip(_CREEP, 1)
        target = targets[0] + (farthest - targets[0]).clip(-speed, speed)  # A second's way.
        self._move(target, speed, ruckig.Synchronization.No)

    def travel(self, target: Vector) -> None:
        """Go there in a straight line."""
        target, speed = self._scaled(target), np.ones(len(target))
        for axes in self._coupled_axes:
            distances = abs(target - self._state[0])[axes]
            speed[axes] = (distances / max(distances.max(), _ROUNDING)).clip(min=_CREEP)
        self._move(target, speed, ruckig.Synchronization.Phase)

    def brake(self) -> None:
        """Come to rest as soon as the limits allow."""
        self._input.control_interface = ruckig.ControlInterface.Velocity
        self._input.synchronization = ruckig.Synchronization.No
        self._braking = not (self.resting or self._adopt())

    def step(self) -> Vector:
        """Time advances by one period, however late the call, so no command is a leap."""
        if self._braking:
            self.brake()
        if self._trajectory and not self.resting:
            self._time += self._period
            self._state = self._trajectory.at_time(min(self._time, self._duration))
            position = self._origin + self._scale * self._state[0]
            self.command = np.minimum(np.maximum(position, self._low), self._high)
        return self.command

    def _scaled(self, positions: Vector) -> Vector:
        return (positions - self._origin) / self._scale

    def _move(self, target: Vector, speed: Vector, together: object) -> None:
        if np.isfinite(target).all() and np.isfinite(speed).all():
            self._input.control_interface = ruckig.ControlInterface.Position
            self._input.synchronization = together
            self._input.target_position = target.clip(*self._ends).tolist()
            self._input.max_velocity = self._share_speed_limits(speed).tolist()
            self._braking &= not self._adopt()

    def _share_speed_limits(self, speed: Vector) -> Vector:
        """Lower the caps `speed` of coupled axes, so that their norm stays within the limit.

        An axis keeps the share that its present velocity and acceleration commit it to.
        """
        speed = speed.copy()
        for axes in self._coupled_axes:
            velocity, acceleration = (np.array(values[axes]) for values in self._state[1:])
            overrun = acceleration * abs(acceleration) / (2 * np.array(self._input.max_jerk[axes]))
            committed = np.maximum(abs(velocity), abs(velocity + overrun))
            requested = speed[axes] / max(float(np.linalg.norm(speed[axes])), 1)
            extra = (requested - committed).clip(min=0)
            if extra.any():
                # Solve |committed + fraction · extra| = 1.
                a, b, c = extra @ extra, committed @ extra, max(1 - committed @ committed, 0)
                fraction = min((np.sqrt(b * b + a * c) - b) / a, 1)
                requested = np.minimum(requested, committed + fraction * extra)
            speed[axes] = requested.clip(min=_CREEP)
        return speed

    def _adopt(self) -> bool:
        if not self._origin.size:  # Ruckig crashes on zero degrees of freedom.
            return True
        given, trajectory = self._input, ruckig.Trajectory(len(self._origin))
        given.current_position, given.current_velocity, given.current_acceleration = self._state
        try:
            if self._solver.calculate(given, trajectory) != ruckig.Result.Working:
                return False
        except (ruckig.RuckigError, ValueError):  # The latter is a result that it cannot name.
            return False
        extrema = zip(trajectory.position_extrema, *self._ends, strict=True)
        if not all(
            low - _ROUNDING <= e.min and e.max <= high + _ROUNDING for e, low, high in extrema
        ):
            return False
        self._trajectory, self._time, self._duration = trajectory, 0.0, trajectory.duration
        return True
