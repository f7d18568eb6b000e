"""Find the place that every demonstration brings the things in its state to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.demonstrations import Demonstrations
from lissom.data.responses import closest
from lissom.data.statistics import Goal, Response
from lissom.rotations import Respeller

_FEWEST = 10  # Episodes.
_MOST = 0.9  # Share of them that must agree.
_MOVED = 0.5  # Spreads between a column's start and its end.
_MISS = 0.15  # How far from the place it may end, as a share of how far it starts.
_LEVELS = 20  # A column with no more values than this is a flag or a count.
_TOLD = 0.6  # Correlation from which another column says where one will end.


def find_goals(
    demos: Demonstrations, responses: Sequence[Response], scale: NDArray[Any]
) -> list[Goal]:
    """One for each column that is moved, or none: a part of a goal is no sign of success.

    There are also none where a sensor, a task or another column may say where to go.
    """
    spec, windows = demos.spec, demos.training
    first, last = np.unique(windows.first), np.unique(windows.last)
    if spec.sensors or spec.tasks or len(last) < _FEWEST:
        return []
    states = demos.states[windows.now]
    centre = spec.state_rotations.centre(states)
    spelling = Respeller(spec.state_rotations, spec.state_dim)
    starts, ends = (spelling.nearest(demos.states[frames], centre) for frames in (first, last))
    places = np.median(ends, axis=0)
    travel, way, miss = np.quantile(
        np.abs([ends - starts, starts - places, ends - places]), _MOST, 1
    )
    things = np.array([not (r.gain or r.follows) for r in responses], bool)
    moved = things & (travel > _MOVED * scale)
    cues = np.hstack([starts[:, things], ends[:, things & ~moved]])
    goals = []
    for column in np.flatnonzero(moved).tolist():
        if len(np.unique(states[:, column])) <= _LEVELS:
            continue
        if miss[column] > _MISS * way[column] or closest(cues, ends[:, column])[1] > _TOLD:
            return []
        goals.append(Goal(column=column, place=places[column]))
    return goals
