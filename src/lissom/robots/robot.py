"""What the control loop needs of a robot."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import monotonic
from typing import Any, Protocol, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.errors import ConfigError, LissomError, RobotError, one_line
from lissom.robots.tool import Tool
from lissom.schema.groups import FeatureGroup, Schema

Vector = NDArray[np.float64]


@dataclass(frozen=True)
class Arm:
    """What a robot is commanded with. A limit is one number, or one for each name.

    Attributes:
        names: One for each value of a command, which is a position unless declared otherwise.
        rate: Commands a second. None for a simulation that takes one in each control step.
        low, high, speed, acceleration, jerk: Its own limits, in its units and seconds. For a 3D
            rotation, the last three limit the rotation angle. For a velocity, they limit the
            value and its first two derivatives.
        grippers: The indices of all grippers. None leaves that to the policy's schema.
        velocities: The indices of velocities. They are zero whenever it stops.
        tool: For a Cartesian arm, how the first values give the pose of its end effector.
        groups: The feature schema of any values, which `run` compares with the policy's.
        start_timeout: Seconds that `start`, and the first `observe`, may take.
        stop_timeout: Seconds that `stop` may take.
    """

    names: Sequence[str]
    rate: float | None = 100.0
    low: ArrayLike = -math.inf
    high: ArrayLike = math.inf
    speed: ArrayLike = math.inf
    acceleration: ArrayLike = math.inf
    jerk: ArrayLike = math.inf
    grippers: Sequence[int] | None = None
    velocities: Sequence[int] = ()
    tool: Tool | None = None
    groups: Sequence[FeatureGroup] = ()
    start_timeout: float = 10.0
    stop_timeout: float = 2.0

    def limit(self, name: str) -> Vector:
        return np.broadcast_to(np.asarray(getattr(self, name), float), len(self.names))

    def build_schema(self) -> Schema:
        """Combine `groups`, `tool`, `grippers` and `velocities` into one schema."""
        declared = {index for group in self.groups for index in group.indices}
        implied = [
            *(self.tool.groups if self.tool else ()),
            *(FeatureGroup(indices=(i,), quantity="gripper") for i in self.grippers or ()),
            *(FeatureGroup(indices=(i,), mode="velocity") for i in self.velocities),
        ]
        groups = [*self.groups, *(g for g in implied if declared.isdisjoint(g.indices))]
        try:
            schema = Schema.from_groups(tuple(self.names), groups, source="inferred")
        except ConfigError as error:
            raise ConfigError(f"The Arm's declaration is invalid: {error}") from None
        if conflicts := [i for i in self.velocities if schema.get_group(i).mode != "velocity"]:
            raise ConfigError(
                f"The Arm lists {self.names[conflicts[0]]} in `velocities`, but its group has "
                f"mode={schema.get_group(conflicts[0]).mode}."
            )
        return schema


@dataclass(frozen=True)
class Reading:
    """The sensors at one moment.

    Attributes:
        pose: Where the arm is, in the terms of a command. A simulation may give None.
        observation: Further values and uint8 RGB frames, by name.
        time: When the oldest of them was measured, by `time.monotonic`.
        done: Whether the episode is over.
        success: Whether it succeeded, if the robot can tell.
    """

    pose: ArrayLike | None
    observation: Mapping[str, Any] = field(default_factory=dict)
    time: float = field(default_factory=lambda: monotonic())
    done: bool = False
    success: bool | None = None


@dataclass(frozen=True)
class Motion:
    """The limits that the commands of one movement keep to, in the order of a command.

    They have the meaning of the `Arm`'s limits.
    """

    low: Vector
    high: Vector
    speed: Vector
    acceleration: Vector
    jerk: Vector
    period: float
    """Seconds from one command to the next."""


class Robot(Protocol):
    """Subclass it, and write `observe` and `send`. They run in different threads."""

    arm: Arm

    @abstractmethod
    def observe(self) -> Reading: ...

    @abstractmethod
    def send(self, command: Vector) -> None:
        """Pass a command on, without waiting for the arm to get there."""

    def start(self, motion: Motion) -> None:
        """Take control, before the first command of a movement."""
        return

    def stop(self) -> None:
        """Give it up and hold still. The commands have come to rest, unless one failed."""
        return

    def close(self) -> None:
        """Disconnect."""
        return


@runtime_checkable
class Simulation(Protocol):
    """A robot that is put at its start, and that ends and scores its own episodes."""

    fps: float | None

    def reset(self, seed: int) -> None: ...

    def score(self) -> float | None: ...


@contextmanager
def talking_to(name: str) -> Iterator[None]:
    """Name the robot in whatever its library raises. Each has exceptions of its own."""
    try:
        yield
    except LissomError:
        raise
    except Exception as error:
        reason = one_line(error) or type(error).__name__
        raise RobotError(f"{name}: {reason}") from error


@contextmanager
def needing(what: str, install: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise RobotError(f"{what} cannot load ({error}). Install it: {install}") from error


class Freshness:
    """Turns a robot's own clock into the moment at which it last advanced."""

    def __init__(self) -> None:
        self._stamp, self._time = math.nan, 0.0

    def __call__(self, stamp: float) -> float:
        if stamp != self._stamp:
            self._stamp, self._time = stamp, monotonic()
        return self._time
