"""Find the state columns of things that the robot carries or pushes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.statistics import Carried, Goal, Response
from lissom.rotations import Values
from lissom.spec import Spec

_RIGID = 0.1  # How far from 1 a column's share of the robot's acceleration may be.
_SLIP = 0.3
_MOVING = 0.3  # As a share of the spread of a column's change.
_PUSHED = 0.1  # Share of a pushed column's motion that matches the robot's.


def find_carried(
    spec: Spec, responses: Sequence[Response], states: NDArray[Any], motion: NDArray[Any]
) -> list[Carried]:
    """Those that accelerate as the robot does, or that mostly move as it does in three axes.

    The second finds what swings or slips in the hand. A push has at most two axes.
    """
    robot = [column for column, response in enumerate(responses) if response.gain]
    rigid = {c: r.carrier for c, r in enumerate(responses) if abs(r.share - 1) < _RIGID}
    loose, robot_motion = {}, motion[:, robot]
    for column in set(range(len(responses))) - {*robot, *spec.state_rotations.ambiguous_columns}:
        changes = motion[:, column].copy()
        is_moving = abs(changes) > _MOVING * changes.std()
        together = moves_with(changes[is_moving, None], robot_motion[is_moving]).sum(0)
        if together.max(initial=0) > is_moving.sum() / 2:
            loose[column] = robot[together.argmax()]
    found, carriers = [], (loose | rigid if len(set(loose.values())) > 2 else rigid)
    for column, carrier in sorted(carriers.items()):
        if (held := moves_with(motion[:, column], motion[:, carrier])).any():
            offset = np.median(states[held, column] - states[held, carrier])
            found.append(Carried(column=column, carrier=carrier, offset=offset))
    return found


def find_pushed(
    goals: Sequence[Goal], responses: Sequence[Response], states: NDArray[Any], motion: NDArray[Any]
) -> list[Carried]:
    """Those that often move one for one with a column of the robot, and lie within its range."""
    found = []
    for column in (goal.column for goal in goals if responses[goal.column].share > 0):
        pair = [column, carrier := responses[column].carrier]
        moving = motion[:, pair][abs(motion[:, column]) > _MOVING * motion[:, column].std()]
        near = abs(np.diff(states[:, pair]).mean()) < states[:, carrier].std()
        if near and moves_with(*moving.T).sum() > _PUSHED * len(moving):
            found.append(Carried(column=column, carrier=carrier, offset=0))
    return found


def moves_with(motion: Values, carrier: Values) -> Values:
    return abs(motion - carrier) < _SLIP * abs(carrier)
