"""Gaps between state columns, squashed so that small ones count."""

import math
from collections.abc import Mapping
from itertools import product

import torch
from torch import Tensor, nn

from lissom.data.statistics import Statistics
from lissom.nets.blocks import constant
from lissom.spec import Spec

# Distances, as shares of the robot's spread, or for a goal of the thing's own.
_HELD, _PUSHING, _AROUND, _ARRIVING = (0.1, 0.4), 0.4, (0.5, 1.5), 0.1


class Nearness(nn.Module):
    """Which way each thing lies from the robot and from its goal, and whether it is near.

    A grasp needs millimetres between two columns that each range over the whole table.
    """

    def __init__(self, spec: Spec, statistics: Statistics) -> None:
        super().__init__()
        columns, gaps, offsets = torch.eye(spec.state_dim), [], []
        things = *product(statistics.carried, _HELD), *product(statistics.pushed, [_PUSHING])
        for thing, share in things:
            unit = share * statistics.state_scale[thing.carrier]
            gaps.append((columns[thing.column] - columns[thing.carrier]) / unit)
            offsets.append(-thing.offset / unit)
        self.reached = constant([0] * len(gaps) + [g.reached for g in statistics.goals], torch.bool)
        for goal in statistics.goals:
            unit = _ARRIVING * statistics.state_scale[goal.column]
            gaps.append(columns[goal.column] / unit)
            offsets.append(-goal.place / unit)
        self.gaps, self.offsets = constant(torch.stack(gaps, dim=1)), constant(offsets)
        turned = {g.column for g in statistics.goals} & {*spec.state_rotations.angles}
        planar = len(turned) == 1 and len({thing.carrier for thing in statistics.pushed}) == 2
        self.bearing = (
            _Bearing(statistics, spec.state_rotations.angles, *turned) if planar else None
        )
        self.features = 2 * (len(gaps) + planar * 4 * len(_AROUND))

    def forward(self, state: Tensor, final: Tensor | None) -> Tensor:
        """In training, the goal is the episode's `final` state: no two end quite alike."""
        offsets = self.offsets
        if final is not None:
            offsets = torch.where(self.reached, -final @ self.gaps, offsets)
        gaps = torch.addmm(offsets, state, self.gaps)
        if self.bearing is not None:
            gaps = torch.cat([gaps, self.bearing(state)], dim=-1)
        near = 1.5 * (1 + gaps * gaps).rsqrt()
        return torch.cat([gaps * near, 2 * near - 1.5], dim=-1)


class _Bearing(nn.Module):
    """The gap to what is pushed in a plane, in that thing's own frame.

    Its angle may count either way round, so the gap is turned both ways.
    """

    def __init__(self, statistics: Statistics, turns: Mapping[int, float], angle: int) -> None:
        super().__init__()
        columns, things = torch.eye(len(statistics.state_scale)), statistics.pushed
        robot = sorted({thing.carrier for thing in things})
        x, y = (
            columns[[t.column for t in things if t.carrier == axis]].mean(0) - columns[axis]
            for axis in robot
        )
        self.gaps = constant(torch.stack([x, y, x, y], dim=1) / statistics.state_scale[robot[0]])
        self.radians = constant(columns[:, [angle] * 4] * 2 * math.pi / turns[angle])
        self.phases = constant([math.pi / 2, math.pi / 2, 0, 0])
        # From (x·cos, y·cos, x·sin, y·sin).
        turn = torch.tensor([[1, 0, 1, 0], [0, 1, 0, 1], [0, -1, 0, 1], [1, 0, -1, 0]])
        self.turn = constant(torch.cat([turn / share for share in _AROUND], dim=1))

    def forward(self, state: Tensor) -> Tensor:
        return (state @ self.gaps * torch.addmm(self.phases, state, self.radians).sin()) @ self.turn
