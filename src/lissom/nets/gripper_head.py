"""Grippers, as switches that are classified and not denoised.

A gripper with n levels has n − 1 switches, and rests at the level that counts those
that are on. The head gives the chance that each is on, at each token of a plan, for
each state that it may have been left in.

Taking the likelier state would lock a gripper: where the arm pauses for N ticks before
a release, each tick's chance of switching is only 1/N. So those chances add up as a
*charge*, and the switch is thrown when it has more likely than not been due.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.config import TrainConfig
from lissom.nets.blocks import GatedBlock, constant
from lissom.spec import ASSUMED_FPS, Spec

CASES = (-1.0, 1.0, 0.0)
"""What a switch was a tick ago: off, on, or unknown."""
LEAK = 0.1
"""Charge lost in a second. A switch that is due less often than this is never thrown."""

_DUE = math.log(2)  # The charge at which staying is less likely than not.


def remembered_ticks(spec: Spec, config: TrainConfig) -> int:
    return math.ceil(config.gripper_memory * (spec.fps or ASSUMED_FPS))


class GripperHead(nn.Module):
    def __init__(self, spec: Spec, config: TrainConfig) -> None:
        super().__init__()
        self._past, self._leak = config.past, LEAK / (spec.fps or ASSUMED_FPS)
        self.remembered = remembered_ticks(spec, config)
        self.cases = constant(CASES)
        self._shape = len(CASES), config.tokens, spec.switches
        grippers = spec.grippers
        owners = [gripper.dim for gripper in grippers for _ in gripper.thresholds]
        self.owners = constant(np.eye(spec.action_dim)[:, owners])
        self.thresholds = constant([t for gripper in grippers for t in gripper.thresholds])
        # A table of all levels, and where each action dimension's own begin in it.
        firsts = np.zeros(spec.action_dim)
        firsts[[g.dim for g in grippers]] = np.cumsum([0] + [len(g.levels) for g in grippers])[:-1]
        self.levels, self.firsts = (
            constant([x for g in grippers for x in g.levels]),
            constant(firsts),
        )
        self.discrete = constant(~spec.is_smooth, torch.bool)
        if spec.switches and not config.gripper_weight:
            told = spec.switches * (1 + bool(self.remembered))
            self.to_arm = nn.Linear(told, config.width, bias=False)
            self.layers = nn.Sequential(
                GatedBlock(config.width),
                nn.LayerNorm(config.width),
                nn.Linear(config.width, math.prod(self._shape)),
            )

    def switches(self, actions: Tensor) -> Tensor:
        """1 for each switch that is on in these actions, and −1 for each that is off."""
        return torch.where(actions @ self.owners > self.thresholds, 1.0, -1.0)

    def forward(self, context: Tensor) -> Tensor:
        """(batch, cases, tokens, switches) logits."""
        return self.layers(context).unflatten(1, self._shape)

    def tell(self, last: Tensor, ages: Tensor) -> Tensor:
        """What the arm hears of each switch: its state, and for how many ticks it has had it.

        Demonstrators pause while a gripper closes. An arm that cannot tell how long it has
        paused may do so for ever.
        """
        if not self.remembered:
            return self.to_arm(last)
        fresh = (1 - (ages - 1) / self.remembered).relu()
        return self.to_arm(torch.cat([last, 2 * last * fresh], dim=-1))

    def aged(self, last: Tensor, earlier: Tensor) -> Tensor:
        """Ages, from those a tick ago signed by the switches then. A first state is old."""
        return torch.where(earlier == 0, self.remembered + 1, (earlier * last).relu() + 1)

    def decide(self, logits: Tensor, last: Tensor, charge: Tensor) -> tuple[Tensor, Tensor]:
        """Which switches are on at each token, and the next charge.

        A charge is signed towards the other state, so it lapses once its switch is thrown.
        """
        logits = (logits * (last[:, None] == self.cases[:, None])[:, :, None]).sum(1)
        towards = torch.where(last > 0, -1.0, 1.0)
        held = (towards * charge - self._leak).relu()
        # softplus(logit) = −log(1 − p), which adds up over ticks.
        charges = held[:, None] + functional.softplus(towards[:, None] * logits)
        on = (charges > _DUE) ^ (last > 0)[:, None]
        return on, towards * charges[:, self._past]

    def command(self, actions: Tensor, on: Tensor | None) -> Tensor:
        """The actions, with each gripper at the level that its switches count."""
        index = self.firsts if on is None else self.firsts + on.float() @ self.owners.T
        return torch.where(self.discrete, self.levels[index.long()], actions)
