"""Settings that the Franka and the UR share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from lissom.records import Record
from lissom.robots.robot import Arm
from lissom.robots.tool import Orientation, Tool
from lissom.schema.groups import FeatureGroup


class ArmOptions(Record, frozen=True):
    """What the values of a command mean.

    Attributes:
        space: Joint angles in radians, or the pose of the tool.
        orientation: How a Cartesian command spells the tool's. It has no default,
            since a wrong guess would turn the wrist.
        gripper: The dataset's values for closed and for open, if the last is a gripper.
    """

    space: Literal["joints", "cartesian"] = "joints"
    orientation: Orientation | None = None
    gripper: tuple[float, float] | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.space == "cartesian") != bool(self.orientation):
            raise ValueError(
                "space=cartesian goes with an orientation: xyzw, wxyz, euler, rotvec or fixed"
            )
        if self.gripper and self.gripper[0] == self.gripper[1]:
            raise ValueError("The gripper's closed and open values must differ")
        return self

    @property
    def tool(self) -> Tool | None:
        return Tool(self.orientation) if self.orientation else None

    def to_opening(self, value: float) -> float:
        """From 0 for closed to 1 for open."""
        closed, opened = self.gripper or (0, 1)
        return min(max((value - closed) / (opened - closed), 0), 1)

    def to_gripper_value(self, opening: float) -> float:
        closed, opened = self.gripper or (0, 1)
        return closed + opening * (opened - closed)

    def build_arm(self, joints: Arm, tool_limits: Sequence[tuple[float, float]]) -> Arm:
        """The arm in these terms, from that in joints and its tool's limits.

        Those are linear and angular pairs, for speed, acceleration and jerk.
        """
        arm = replace(
            joints,
            groups=[
                FeatureGroup(indices=(index,), quantity="joint", unit="rad")
                for index in range(len(joints.names))
            ],
        )
        if tool := self.tool:
            speed, acceleration, jerk = (tool.limits(*pair) for pair in tool_limits)
            arm = replace(
                joints,
                names=tool.names,
                low=-np.inf,
                high=np.inf,
                speed=speed,
                acceleration=acceleration,
                jerk=jerk,
                tool=tool,
            )
        if not self.gripper:
            return replace(arm, grippers=())
        ends = {"low": min(self.gripper), "high": max(self.gripper)}
        limits: dict[str, Any] = {
            name: np.append(arm.limit(name), ends.get(name, np.inf))
            for name in ("low", "high", "speed", "acceleration", "jerk")
        }
        return replace(arm, names=[*arm.names, "gripper"], grippers=[len(arm.names)], **limits)
