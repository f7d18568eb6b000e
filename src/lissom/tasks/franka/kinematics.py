"""Between the arm's joints and the pose of the point between its fingertips."""

import math
from typing import Any

import mink
import numpy as np
from numpy.typing import NDArray

from lissom.tasks.franka.model import compiled

Vector = NDArray[Any]

JOINTS = 7
OPEN, CLOSED = 0.08, 0.0
"""The gripper's width, in metres."""

_HOME = (0, -0.3, 0, -2.3, 0, 2.0, -0.785, OPEN / 2, OPEN / 2)
_SIDEWAYS = math.pi / 2  # At a yaw of 0 the fingers open along x.
_CLOSE_ENOUGH, _ITERATIONS = 2e-4, 20


def orientation(yaw: float, tilt: float = 0.0) -> NDArray[np.float64]:
    """The hand's axes, as columns. It points down until it is tilted about its fingers' axis."""
    rotation = mink.SO3.from_rpy_radians(math.pi, -tilt, _SIDEWAYS + yaw)
    return rotation.as_matrix()


def yaw_of(axes: NDArray[Any]) -> float:
    return math.atan2(axes[1, 1], axes[0, 1])


class Kinematics:
    """Each solution starts from the one before, so a smooth path gives smooth joints."""

    def __init__(self) -> None:
        model = compiled()
        self._configuration = mink.Configuration(model, np.array(_HOME))
        self._tool = mink.FrameTask("tool", "site", position_cost=1, orientation_cost=0.3)
        self._posture = mink.PostureTask(model, cost=1e-3)
        self._posture.set_target(np.array(_HOME))
        self._limits = [mink.ConfigurationLimit(model)]

    def place(self, joints: Vector | None = None) -> None:
        """Put the arm at those joints, or at home."""
        self._configuration.update(
            np.array(_HOME if joints is None else [*joints, *_HOME[JOINTS:]])
        )

    def forward(self, joints: Vector) -> tuple[Vector, Vector]:
        """The tool's position and axes."""
        self.place(joints)
        pose = self._configuration.get_transform_frame_to_world("tool", "site")
        return pose.translation(), pose.rotation().as_matrix()

    def inverse(self, position: Vector, axes: Vector) -> Vector:
        """The joints that reach a pose, or that come closest."""
        configuration = self._configuration
        pose = mink.SE3.from_rotation_and_translation(mink.SO3.from_matrix(axes), position)
        self._tool.set_target(pose)
        for _ in range(_ITERATIONS):
            tasks = [self._tool, self._posture]
            step = mink.solve_ik(configuration, tasks, 1, "daqp", 1e-3, limits=self._limits)
            configuration.integrate_inplace(step, 1)
            if abs(self._tool.compute_error(configuration)).max() < _CLOSE_ENOUGH:
                break
        return configuration.q[:JOINTS]
