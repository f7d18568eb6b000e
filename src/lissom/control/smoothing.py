"""Smooth a plan over time. It holds both its past and its future, so this adds no lag."""

import torch
from torch import Tensor, nn

from lissom.nets.blocks import constant


class Smoothing(nn.Module):
    """A Gaussian of `width` ticks, cut evenly on both sides so that a steady speed is kept."""

    def __init__(self, scale: Tensor, width: float) -> None:
        super().__init__()
        ticks = torch.arange(len(scale))
        gaps = (ticks[:, None] - ticks).abs()
        weights = torch.exp(-0.5 * (gaps / width) ** 2) * (
            gaps <= ticks.minimum(ticks.flip(0))[:, None]
        )
        self.weights, self.scale = constant(weights / weights.sum(1, keepdim=True)), constant(scale)

    def forward(self, plan: Tensor) -> Tensor:
        """Of (batch, tokens, dim) plans, each token in units of its own `scale`."""
        return self.weights @ (plan * self.scale) / self.scale
