"""One episode as it is shown: what was seen, planned and measured at each tick."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.report.style import largest
from lissom.spec import Spec

_SHOWN_ACTIONS = 16


@dataclass(frozen=True)
class Sight:
    """One camera at one tick. Points are rows and columns, with the frame's edges at 0 and 1."""

    frame: NDArray[np.uint8]
    keypoints: NDArray[Any] | None = None
    focus: NDArray[Any] | None = None
    """For each keypoint, from 0 if its map is flat to 1 if it is all in one place."""
    attention: float | None = None
    path: NDArray[Any] | None = None
    """Of the plan, where a simulator can tell. A point out of view may be NaN."""


@dataclass(frozen=True)
class Tick:
    sights: Mapping[str, Sight]
    plan: NDArray[np.float32]
    latency_ms: float
    gauges: Mapping[str, float | None] = field(default_factory=dict)


@dataclass(frozen=True)
class ShownEpisode:
    title: str
    spec: Spec
    ticks: Sequence[Tick]
    recorded: NDArray[np.float32] | None
    """The demonstrator's action at each tick. None in a rollout."""
    outcome: Mapping[str, float | bool | None]

    @property
    def actions(self) -> NDArray[np.float32]:
        """The policy's."""
        return np.array([tick.plan[0] for tick in self.ticks])

    @property
    def dims(self) -> list[int]:
        """The action dimensions to plot: the grippers, and those that move most."""
        travel = np.ptp(self.actions if self.recorded is None else self.recorded, axis=0)
        travel[[gripper.dim for gripper in self.spec.grippers]] = np.inf
        return largest(travel, _SHOWN_ACTIONS)
