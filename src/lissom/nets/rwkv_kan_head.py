"""KAN-We-Flow's head: a U of RWKV and GroupKAN blocks, with one token for each action."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.config import STAGES, TrainConfig
from lissom.nets.blocks import GatedBlock, velocity, zeroed
from lissom.nets.kan import GroupKan
from lissom.nets.rwkv import ChannelMixing, TimeMixing


class RwkvKanHead(nn.Module):
    """The average velocity u(context, z, S, R).

    Each stage down has half the tokens and twice the channels, and the last has `width`.
    """

    def __init__(self, config: TrainConfig, action_dim: int) -> None:
        super().__init__()
        widths = [config.width >> stage for stage in reversed(range(STAGES))]
        self.embed = nn.Linear(action_dim + 2, widths[0])
        self.places = nn.Parameter(0.3 * torch.randn(config.tokens, widths[0]))
        self.clock = nn.Linear(2 * config.tokens, config.width)
        self.down = nn.ModuleList(_Stage(config, width) for width in widths)
        self.up = nn.ModuleList(_Stage(config, width) for width in widths)
        # Two tokens side by side are as wide as one of the next stage.
        self.joins = nn.ModuleList(nn.Linear(width, width) for width in widths[1:])
        self.splits = nn.ModuleList(nn.Linear(width, width) for width in widths[1:])
        self.output = nn.Sequential(
            nn.LayerNorm(widths[0]), zeroed(nn.Linear(widths[0], 2 * action_dim))
        )

    def forward(self, context: Tensor, noisy: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        times = torch.cat([starts, ends - starts], dim=-1)
        condition = functional.silu(context + self.clock(times.flatten(1)))[:, None]
        tokens = self.embed(torch.cat([noisy, times], dim=-1)) + self.places
        offset, gate = self.output(self._through(0, tokens, condition)).chunk(2, dim=-1)
        return velocity(offset, gate, noisy, starts)

    def _through(self, stage: int, tokens: Tensor, condition: Tensor) -> Tensor:
        tokens = self.down[stage](tokens, condition)
        if stage < STAGES - 1:
            count, width = tokens.shape[1:]
            even = torch.cat([tokens, tokens[:, -1:]], dim=1) if count % 2 else tokens
            pairs = self.joins[stage](even.unflatten(1, (-1, 2)).flatten(2))
            pairs = self.splits[stage](self._through(stage + 1, pairs, condition))
            tokens = tokens + pairs.unflatten(2, (2, width)).flatten(1, 2)[:, :count]
        return self.up[stage](tokens, condition)


class _Stage(nn.Module):
    """The condition scales and shifts the tokens, and then blocks mix them."""

    def __init__(self, config: TrainConfig, width: int) -> None:
        super().__init__()
        layers: list[type[nn.Module]] = [
            *[ChannelMixing] * config.channel_mixing,
            *[TimeMixing] * config.time_mixing,
            GroupKan if config.kan else GatedBlock,
        ]
        self.modulation = nn.Linear(config.width, 2 * width)
        self.blocks = nn.Sequential(*(layer(width) for layer in layers * config.head_blocks))

    def forward(self, tokens: Tensor, condition: Tensor) -> Tensor:
        scale, shift = self.modulation(condition).chunk(2, dim=-1)
        return self.blocks(tokens * (1 + scale) + shift)
