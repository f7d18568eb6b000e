"""The transformer head: one token for each action of a plan."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.config import ATTENTION_HEADS, TrainConfig
from lissom.nets.blocks import velocity, zeroed


class TransformerHead(nn.Module):
    """The average velocity u(context, z, S, R).

    A token's own times reach it by `conditioning`:

    - `adaln`: they shift, scale and gate it in every block (AdaLN-Zero).
    - `start-only`: the same, without R.
    - `concat`: they are joined to its action at the input.
    - `add`: their embedding is added to it at the input.
    """

    def __init__(self, config: TrainConfig, action_dim: int) -> None:
        super().__init__()
        width, self._conditioning = config.width, config.conditioning
        self._adaptive = config.conditioning in ("adaln", "start-only")
        self.embed = nn.Linear(action_dim + 2 * (config.conditioning == "concat"), width)
        self.places = nn.Parameter(0.3 * torch.randn(config.tokens, width))
        if config.conditioning != "concat":
            times = 1 if config.conditioning == "start-only" else 2
            self.clock = nn.Sequential(nn.Linear(times, width), nn.SiLU(), nn.Linear(width, width))
        self.blocks = nn.ModuleList(
            _Block(width, self._adaptive) for _ in range(config.head_blocks)
        )
        self.output = nn.Sequential(nn.LayerNorm(width), zeroed(nn.Linear(width, 2 * action_dim)))

    def forward(self, context: Tensor, noisy: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
        times = starts
        if self._conditioning != "start-only":
            times = torch.cat([starts, ends - starts], dim=-1)
        if self._conditioning == "concat":
            tokens, clock = self.embed(torch.cat([noisy, times], dim=-1)), None
        elif self._conditioning == "add":
            tokens, clock = self.embed(noisy) + self.clock(times), None
        else:
            tokens, clock = self.embed(noisy), functional.silu(self.clock(times))
        tokens = tokens + self.places
        for block in self.blocks:
            tokens = block(tokens, context, clock)
        offset, gate = self.output(tokens).chunk(2, dim=-1)
        return velocity(offset, gate, noisy, starts)


class _Block(nn.Module):
    """Add the observation, then self-attention, then an MLP.

    The observation is one token, and attention to one token is a linear map of it.
    """

    def __init__(self, width: int, adaptive: bool) -> None:
        super().__init__()
        self.observe = nn.Linear(width, width)
        self.norms = nn.ModuleList(
            nn.LayerNorm(width, elementwise_affine=not adaptive) for _ in range(2)
        )
        self.branches = nn.ModuleList(
            [
                _Attention(width),
                nn.Sequential(nn.Linear(width, 4 * width), nn.SiLU(), nn.Linear(4 * width, width)),
            ]
        )
        if adaptive:
            self.modulations = nn.ModuleList(zeroed(nn.Linear(width, 3 * width)) for _ in range(2))

    def forward(self, tokens: Tensor, context: Tensor, clock: Tensor | None) -> Tensor:
        tokens = tokens + self.observe(context)[:, None]
        for i, (norm, branch) in enumerate(zip(self.norms, self.branches, strict=True)):
            if clock is None:
                tokens = tokens + branch(norm(tokens))
            else:
                shift, scale, gate = self.modulations[i](clock).chunk(3, dim=-1)
                tokens = tokens + gate * branch(norm(tokens) * (1 + scale) + shift)
        return tokens


class _Attention(nn.Module):
    """Spelt out, since the fused kernel's gradient cannot be exported."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.expand, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, tokens: Tensor) -> Tensor:
        parts = self.expand(tokens).unflatten(2, (3, ATTENTION_HEADS, -1))
        queries, keys, values = parts.permute(2, 0, 3, 1, 4).unbind()
        weights = (queries @ keys.mT * keys.shape[-1] ** -0.5).softmax(-1)
        return self.project((weights @ values).transpose(1, 2).flatten(2))
