"""Temporal ensembling: each action is the mean of all that were planned for its tick."""

import torch
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.control.planners import overlap
from lissom.nets.blocks import constant


class Ensemble(nn.Module):
    """A plan weighs exp(−k·age). Each token keeps only its running mean and their total."""

    def __init__(self, config: TrainConfig, decay: float) -> None:
        super().__init__()
        elapsed = torch.arange(config.horizon + 1).view(-1, 1, 1)
        self.kept = constant(overlap(config) * torch.exp(-decay * elapsed))

    def forward(
        self, plan: Tensor, means: Tensor, totals: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The new means and totals, from the old ones shifted to this plan's ticks."""
        totals = 1 + self.kept.index_select(0, elapsed) * totals
        return plan + (means - plan) * (1 - 1 / totals), totals
