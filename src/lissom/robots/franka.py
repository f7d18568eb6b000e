"""A Franka arm and hand, through franky."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import PositiveFloat
from scipy.spatial.transform import Rotation

from lissom.errors import RobotError, one_line
from lissom.robots.franka_hand import FrankaHand
from lissom.robots.franka_models import LimitGroup, ModelName, get_rating
from lissom.robots.options import ArmOptions
from lissom.robots.robot import Arm, Freshness, Motion, Reading, Robot, Vector, needing, talking_to

with needing("franky", 'in a clone of Lissom, pip install ".[franka]"'):
    import franky

_NAME = "The Franka"
_DERIVATIVES = ("velocity", "acceleration", "jerk")
_COMMAND_RATE_HZ = 50.0  # Each command replaces the previous motion; higher rates track worse.
_RATING_FRACTION = 0.5  # The rated velocity also falls towards the ends of a joint's range.
_JOINT_MARGIN_RAD = 0.02
_BRAKING_TIMEOUT_S = 5.0
_REMEDIES = {
    "IncompatibleVersionException": "Install the franky build for this arm's system version.",
    "RealtimeException": "Use a real-time kernel, or --set realtime=false.",
    "joint_reflex": "If the contact is intended, raise --set collision_torque.",
    "cartesian_reflex": "If the contact is intended, raise --set collision_force.",
    "User stopped": "Release the user stop.",
}
"""Keyed by text in the type or message of libfranka's exception."""


class FrankaOptions(ArmOptions, frozen=True):
    """The Franka's further settings.

    Attributes:
        force: The hand's grasping force, in newtons.
        realtime: Whether to require a real-time kernel.
        model: The arm's model, for a libfranka that is too old to report it.
        collision_torque: External joint torque that triggers a reflex, in newton-metres.
        collision_force: External force on the end effector that triggers a reflex, in newtons.
    """

    force: PositiveFloat = 20.0
    realtime: bool = True
    model: ModelName | None = None
    collision_torque: PositiveFloat = 20.0
    collision_force: PositiveFloat = 30.0


class Franka(Robot):
    """franky's own 1 kHz thread follows each command, and holds the last if commands cease."""

    def __init__(self, address: str, **options: Any) -> None:
        self._options = config = FrankaOptions.parse(options)
        realtime = franky.RealtimeConfig
        with _wrap_franka_errors():
            self._robot = franky.Robot(
                address,
                relative_dynamics_factor=1.0,  # The default is 0.05 from franky 2.1.
                default_torque_threshold=config.collision_torque,
                default_force_threshold=config.collision_force,
                realtime_config=realtime.Enforce if config.realtime else realtime.Ignore,
            )
            self._rating = get_rating(getattr(self._robot, "model_urdf", None), config.model)
            self.arm = self._describe_arm()
            self._hand = (
                FrankaHand(franky.Gripper(address), config.force) if config.gripper else None
            )
        self._freshness, self._fixed_rotation = Freshness(), Rotation.identity()
        self._target: Vector = np.empty(0)

    def observe(self) -> Reading:
        with _wrap_franka_errors():
            state = self._robot.state
            tool_pose, timestamp = state.O_T_EE, self._freshness(state.time.to_sec())
            observation = {
                "joints": np.array(state.q),
                "velocities": np.array(state.dq),
                "position": np.array(tool_pose.translation),
                "quaternion": np.array(tool_pose.quaternion),
            }
            pose = observation["joints"]
            if self.arm.tool:
                rotation = Rotation.from_quat(observation["quaternion"])
                pose = self.arm.tool.join(observation["position"], rotation)
            if self._hand:
                opening, hand_timestamp = self._hand.get_opening()
                observation["gripper"] = np.array([self._options.to_gripper_value(opening)])
                pose = np.append(pose, observation["gripper"])
                timestamp = min(timestamp, hand_timestamp)
        return Reading(pose, observation, timestamp)

    def start(self, motion: Motion) -> None:
        """Clear a reflex that an earlier run left. A reflex during this movement ends the run."""
        with _wrap_franka_errors():
            if not self._robot.recover_from_errors():
                raise RobotError(
                    f"{_NAME} still reports errors after automatic recovery: "
                    f"{self._list_errors()}. Clear them in Desk."
                )
            self._fixed_rotation = Rotation.from_quat(
                np.array(self._robot.state.O_T_EE_d.quaternion)
            )
            if tool := self.arm.tool:
                linear_speed, angular_speed = tool.combine_limits(motion.speed)
                self._set_limits("translation", linear_speed)
                self._set_limits("rotation", angular_speed or np.inf)
                self._set_limits("elbow", np.inf)
            else:
                self._set_limits("joint", motion.speed[:7])
        if self._hand:
            self._hand.reset_target()

    def send(self, command: Vector) -> None:
        target = command[:-1] if self._hand else command
        with _wrap_franka_errors():
            # franky's planner can fail when it replans to the target that it has almost reached.
            if not (self._robot.is_in_control and np.array_equal(target, self._target)):
                # This raises the previous motion's error.
                self._robot.move(self._create_motion(target), asynchronous=True)
                self._target = target.copy()
        if self._hand:
            self._hand.set_opening(self._options.to_opening(command[-1]))

    def _create_motion(self, target: Vector) -> Any:
        if not self.arm.tool:
            return franky.JointMotion(target, return_when_finished=False)
        quaternion = self.arm.tool.rotation(target, self._fixed_rotation).as_quat()
        pose = franky.Affine(target[:3], quaternion)
        return franky.CartesianMotion(pose, return_when_finished=False)

    def stop(self) -> None:
        self._target = np.empty(0)
        with _wrap_franka_errors():
            if self._robot.is_in_control:
                stop_motion: Any = (
                    franky.CartesianStopMotion if self.arm.tool else franky.JointStopMotion
                )
                self._robot.move(stop_motion(), asynchronous=True)
            if not self._robot.join_motion(_BRAKING_TIMEOUT_S):
                self._robot.stop()
                raise RuntimeError("it did not come to rest, so its motion was aborted.")

    def close(self) -> None:
        if self._hand:
            self._hand.close()
        del self._robot  # The arm accepts one client at a time.

    def _list_errors(self) -> list[str]:
        errors = self._robot.state.current_errors
        return [name for name in dir(errors) if getattr(errors, name) is True]

    def _compute_limits(self, group: LimitGroup) -> Vector:
        """Return the velocity, acceleration and jerk limits. franky refuses any above its own."""
        library_limits = [getattr(self._robot, f"{group}_{d}_limit").max for d in _DERIVATIVES]
        return np.minimum(_RATING_FRACTION * np.array(self._rating.dynamics[group]), library_limits)

    def _set_limits(self, group: LimitGroup, speed: ArrayLike) -> None:
        """franky replans at each command, so only `speed` is narrowed to the movement's."""
        limits = self._compute_limits(group)
        limits[0] = np.minimum(limits[0], speed)
        for derivative, limit in zip(_DERIVATIVES, limits.tolist(), strict=True):
            getattr(self._robot, f"{group}_{derivative}_limit").set(limit)

    def _describe_arm(self) -> Arm:
        speed, acceleration, jerk = self._compute_limits("joint")
        joint_arm = Arm(
            [f"franka_joint{i}" for i in range(1, 8)],
            _COMMAND_RATE_HZ,
            low=np.add(self._rating.low, _JOINT_MARGIN_RAD),
            high=np.subtract(self._rating.high, _JOINT_MARGIN_RAD),
            speed=speed,
            acceleration=acceleration,
            jerk=jerk,
            stop_timeout=_BRAKING_TIMEOUT_S + 1,
        )
        linear, angular = self._compute_limits("translation"), self._compute_limits("rotation")
        return self._options.build_arm(joint_arm, list(zip(linear, angular, strict=True)))


@contextmanager
def _wrap_franka_errors() -> Iterator[None]:
    """Raise libfranka's exceptions as `RobotError`, with a remedy where one is known."""
    try:
        with talking_to(_NAME):
            yield
    except RobotError as error:
        cause = f"{type(error.__cause__).__name__} {one_line(error.__cause__)}"
        if remedies := [remedy for text, remedy in _REMEDIES.items() if text in cause]:
            raise RobotError(" ".join([str(error), *remedies])) from error.__cause__
        raise
