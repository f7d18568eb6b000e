"""Scales and ranges of the training episodes, stored with the policy."""

from itertools import zip_longest
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveFloat

from lissom.records import Record

_STRETCH = 4  # How far outside its old scale a column may lie and keep it.
COASTING = 0.95
"""Inertia from which an action is a force, and not a velocity."""


class Response(Record, frozen=True):
    """How a state column moves. Its next change is

    inertia · its last change + gain · drive + bias + share · its carrier's acceleration
    """

    inertia: float = 0.0
    driver: NonNegativeInt = 0
    """The action dimension that is the drive."""
    follows: bool = False
    """Whether that action is a target, so that the drive is the gap to it."""
    gain: float = 0.0
    bias: float = 0.0
    carrier: NonNegativeInt = 0
    """The robot's state column that pushes or carries it."""
    share: float = 0.0
    moving: PositiveFloat = 1.0
    """The change from which the share applies in full. What is at rest is not carried."""

    @property
    def travel(self) -> float:
        """How far one tick of a unit velocity moves it in the end."""
        return self.gain / (1 - min(self.inertia, COASTING))


class Carried(Record, frozen=True):
    """A state column that moves as one with a column of the robot, whenever it is held."""

    column: NonNegativeInt
    carrier: NonNegativeInt
    offset: float
    """The usual difference between them then."""


class Goal(Record, frozen=True):
    """A state column that the demonstrations bring to about the same value."""

    column: NonNegativeInt
    place: float
    """The median of where they leave it."""
    reached: bool = True
    """False once the policy is fine-tuned on demonstrations that end elsewhere."""


class Scene(Record, frozen=True):
    """Where a point cloud lies."""

    centre: tuple[float, float, float]
    spread: PositiveFloat
    hand: NonNegativeInt | None = None
    """The first of three state columns that are the place of the robot's hand in it."""

    @property
    def columns(self) -> slice:
        return slice(0) if self.hand is None else slice(self.hand, self.hand + 3)


class Start(Record, frozen=True):
    """The first training frame of a typical episode."""

    action: tuple[float, ...]
    state: tuple[float, ...] | None = None
    """None in formats 3 to 7."""


class CameraStatistics(Record, frozen=True):
    """What `run` compares a live camera with."""

    thumbnails: tuple[str, ...]
    """Training frames, each as base64 of a square uint8 RGB image."""
    changes_with_motion: bool
    """Whether the frame changes whenever the state does."""


class Statistics(Record, frozen=True):
    state_mean: tuple[float, ...]
    state_scale: tuple[PositiveFloat, ...]
    motion_scale: tuple[PositiveFloat, ...]
    """Of the state's change in one tick."""
    plan_mean: tuple[tuple[float, ...], ...]
    plan_scale: tuple[tuple[PositiveFloat, ...], ...]
    """(tokens, action_dim), of actions less their anchors.

    Near tokens spread less than far ones, so a scale each makes them more precise.
    """
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    action_step: tuple[float, ...]
    """Largest change of each action dimension in one tick, apart from rare glitches."""
    jerk_mean: float | None
    jerk_max: float | None
    roughness: float | None = None
    """Mean jerk as a fraction of the present action's scale. None in formats 1 to 7."""
    pixel_mean: tuple[tuple[float, float, float], ...] = ()
    pixel_scale: tuple[PositiveFloat, ...] = ()
    """For each camera, of values from 0 to 255."""
    cameras: tuple[CameraStatistics, ...] = ()
    """For each camera. Empty in formats 1 to 7."""
    scenes: tuple[Scene, ...] = ()
    """For each point cloud."""
    carried: tuple[Carried, ...] = ()
    goals: tuple[Goal, ...] = ()
    pushed: tuple[Carried, ...] = ()
    """Goals' columns that move with one of the robot's, in its frame, and are not carried."""
    responses: tuple[Response, ...] | None = None
    """For each state column. None in formats 1 and 2, whose delays cannot be forecast."""
    starts: tuple[Start | None, ...] = ()
    """One for each of the spec's tasks, or one in all for a single task."""
    tracking_error: tuple[float, ...] = ()
    """For each position target, its largest usual distance from its measured counterpart."""
    state_low: tuple[float, ...] = ()
    state_high: tuple[float, ...] = ()
    state_step: tuple[float, ...] = ()
    """As `action_step`, but each dimension of a 3D rotation holds its angle in radians.

    These four are empty in formats 1 to 7.
    """

    def unreached(self) -> Self:
        """For learning from episodes that may end anywhere."""
        goals = tuple(goal.model_copy(update={"reached": False}) for goal in self.goals)
        return self.model_copy(update={"goals": goals})

    def extended(self, new: Self) -> Self:
        """For fine-tuning: the scales that the weights know, and the range of both datasets.

        A scale widens only where the new data lies far outside it, as when a joint that
        was still now moves.
        """

        def scale(name: str, offset: NDArray[Any] | float = 0.0) -> Any:
            known, needed = np.array(getattr(self, name)), np.hypot(getattr(new, name), offset)
            return np.where(needed > _STRETCH * known, needed, known).tolist()

        reached = {goal.column: goal for goal in new.goals}
        changes = {
            "goals": [reached.get(goal.column, goal) for goal in self.unreached().goals],
            "state_scale": scale("state_scale", np.subtract(new.state_mean, self.state_mean)),
            "motion_scale": scale("motion_scale"),
            "plan_scale": scale("plan_scale", np.subtract(new.plan_mean, self.plan_mean)),
            "action_low": np.minimum(self.action_low, new.action_low).tolist(),
            "action_high": np.maximum(self.action_high, new.action_high).tolist(),
            "action_step": np.maximum(self.action_step, new.action_step).tolist(),
        } | new.model_dump(include={"jerk_mean", "jerk_max", "roughness", "responses", "cameras"})
        # The parent's tasks come first. One that the new data lacks keeps its start.
        changes["starts"] = [b or a for a, b in zip_longest(self.starts, new.starts)]
        bounds = {"state_low": np.minimum, "state_high": np.maximum, "state_step": np.maximum}
        for name, combine in (bounds | {"tracking_error": np.maximum}).items():
            values = getattr(new, name)
            changes[name] = combine(getattr(self, name) or values, values).tolist()
        return self.parse(self.model_dump() | changes)
