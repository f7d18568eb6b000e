"""The residual MLP head."""

import torch
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.nets.blocks import GatedBlock, velocity, zeroed


class MlpHead(nn.Module):
    """The average velocity u(context, z, S, R), from the whole plan flattened."""

    def __init__(self, config: TrainConfig, action_dim: int) -> None:
        super().__init__()
        width = config.width
        self.embed = nn.Linear(config.tokens * (action_dim + 2), width)
        self.layers = nn.Sequential(
            *(GatedBlock(width) for _ in range(config.head_blocks)), nn.LayerNorm(width)
        )
        self.output = zeroed(nn.Linear(width, 2 * config.tokens * action_dim))

    def forward(self, context: Tensor, noisy: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        tokens = torch.cat([noisy, starts, ends - starts], dim=-1)
        pairs = self.output(self.layers(context + self.embed(tokens.flatten(1))))
        offset, gate = pairs.unflatten(1, (-1, noisy.shape[-1])).chunk(2, dim=1)
        return velocity(offset, gate, noisy, starts)
