"""Stand-ins for `franky.Robot` and `franky.Gripper`, with the behaviour reported of real arms."""

import time
from types import SimpleNamespace

import numpy as np

HOME = np.array([0, -0.5, 0, -2, 0, 1.5, 0.8])
LIBRARY_LIMITS = {
    "joint": (
        [2.175] * 4 + [2.61] * 3,
        [15, 7.5, 10, 12.5, 15, 20, 20],
        [7500, 3750, 5000, 6250, 7500, 1e4, 1e4],
    ),
    "translation": (1.7, 13, 6500),
    "rotation": (2.5, 25, 12500),
    "elbow": (2.175, 10, 5000),
}
"""franky 2.0 has the Panda's table, whatever the arm."""


class DynamicsLimit:
    def __init__(self, maximum):
        self.max = self.value = np.array(maximum, float)

    def set(self, value):
        if (np.array(value) > self.max).any():
            raise RuntimeError("The limit exceeds its maximum.")
        self.value = np.array(value)


class ArmStandIn:
    """Reaches each target at once. A reflex rejects every motion until `recover_from_errors`.

    Args:
        urdf_name: The model in its description, or None for a libfranka older than 0.15.
    """

    def __init__(self, urdf_name="fr3"):
        if urdf_name:
            joint = "<joint type='revolute'><limit lower='-2.9' upper='2.9'/></joint>"
            self.model_urdf = f"<robot name='{urdf_name}'>{joint * 7}</robot>"
        for group, limits in LIBRARY_LIMITS.items():
            for derivative, limit in zip(("velocity", "acceleration", "jerk"), limits, strict=True):
                setattr(self, f"{group}_{derivative}_limit", DynamicsLimit(limit))
        self.joints, self.targets = HOME, []
        self.tool_pose = SimpleNamespace(translation=[0.4, 0, 0.3], quaternion=[1, 0, 0, 0])
        self.errors, self.is_recoverable, self.is_in_control = set(), True, False

    def connect(self, address, **parameters):
        self.parameters = parameters
        return self

    @property
    def state(self):
        return SimpleNamespace(
            q=self.joints,
            dq=np.zeros(7),
            O_T_EE=self.tool_pose,
            O_T_EE_d=self.tool_pose,
            time=SimpleNamespace(to_sec=time.monotonic),
            current_errors=SimpleNamespace(**dict.fromkeys(self.errors, True)),
        )

    def recover_from_errors(self):
        if self.is_recoverable:
            self.errors.clear()
        return not self.errors

    def move(self, motion, asynchronous):
        self.is_in_control = not self.errors and hasattr(motion, "waypoints")
        if self.errors:
            raise RuntimeError(f"libfranka: motion aborted by reflex! {sorted(self.errors)}")
        if self.is_in_control:
            target = motion.waypoints[0].target
            if hasattr(target, "pose"):
                self.tool_pose = target.pose.end_effector_pose
                self.targets.append(
                    np.append(self.tool_pose.translation, self.tool_pose.quaternion)
                )
            else:
                self.joints = np.array(target.position)
                self.targets.append(self.joints)

    def join_motion(self, timeout):
        return not self.is_in_control


class HandStandIn:
    """Raises where a real hand fails or blocks.

    Args:
        object_width: The width of the object between the fingers, or 0.
        closes_to_contact: Whether a grasp ignores its width and closes until it meets something.
    """

    def __init__(self, object_width, closes_to_contact=False):
        self.object_width, self.closes_to_contact = object_width, closes_to_contact
        self.width, self.is_grasped, self.commands = 0.08, False, []

    @property
    def state(self):
        return SimpleNamespace(width=self.width, max_width=0.08, is_grasped=self.is_grasped)

    def grasp(self, width, speed, force, epsilon_inner, epsilon_outer):
        self.commands.append("grasp")
        if self.is_grasped:
            raise RuntimeError("a grasp while grasping fails")
        self.width = max(0 if self.closes_to_contact else width, self.object_width)
        self.is_grasped = width - epsilon_inner <= self.width <= width + epsilon_outer

    def move(self, width, speed):
        self.commands.append("move")
        if width < self.object_width:
            raise RuntimeError("a move into an object blocks for minutes")
        self.width, self.is_grasped = width, False

    def stop(self):
        self.commands.append("stop")
        if not self.is_grasped:
            raise RuntimeError("a stop without a grasp disables later stops")
        self.is_grasped = False
