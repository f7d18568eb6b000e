"""RWKV's two mixing layers, with a scan in each direction."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.nets.blocks import zeroed

_EXPANSION = 4


def scan(keys: Tensor, values: Tensor, decay: Tensor, bonus: Tensor) -> Tensor:
    """Each token's mean of the values so far, for (batch, tokens, channels).

    Token i < t has the weight exp(k_i − (t − 1 − i)·w), and token t has exp(u + k_t).
    A run of tokens is held as its mean and the logarithm of its weight, so that no key
    can overflow. Runs double in length, which takes log₂(tokens) steps.
    """
    logs, means, span = keys[:, :-1], values[:, :-1], 1
    while span < keys.shape[1] - 1:
        older, newer = logs[:, :-span] - span * decay, logs[:, span:]
        lead = older - newer
        joined = older.maximum(newer) + functional.softplus(-lead.abs())
        mixed = _mixed(means[:, span:], means[:, :-span], lead)
        logs = torch.cat([logs[:, :span], joined], dim=1)
        means = torch.cat([means[:, :span], mixed], dim=1)
        span *= 2
    later = _mixed(values[:, 1:], means, logs - keys[:, 1:] - bonus)
    return torch.cat([values[:, :1], later], dim=1)


def _mixed(one: Tensor, other: Tensor, lead: Tensor) -> Tensor:
    """The mean of two, where the second's weight is exp(lead) times the first's."""
    return one + lead.sigmoid() * (other - one)


class TimeMixing(nn.Module):
    """W_o·(σ(r) ⊙ (forward scan + backward scan))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.expand = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.log_decay = nn.Parameter(torch.linspace(-3, 1, width))
        self.bonus = nn.Parameter(torch.zeros(width))
        self.project = zeroed(nn.Linear(width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        receptances, keys, values = self.expand(self.norm(tokens)).chunk(3, dim=-1)
        mixed = 2 * values
        if tokens.shape[1] > 1:
            keys, values = (torch.cat([x, x.flip(1)], dim=-1) for x in (keys, values))
            decay, bonus = self.log_decay.exp().repeat(2), self.bonus.repeat(2)
            forwards, backwards = scan(keys, values, decay, bonus).chunk(2, dim=-1)
            mixed = forwards + backwards.flip(1)
        return tokens + self.project(receptances.sigmoid() * mixed)


class ChannelMixing(nn.Module):
    """σ(r) ⊙ W_v·relu(k)², on each token."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm, self.receptance = nn.LayerNorm(width), nn.Linear(width, width)
        self.key = nn.Linear(width, _EXPANSION * width)
        self.value = zeroed(nn.Linear(_EXPANSION * width, width))

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.norm(tokens)
        return tokens + self.receptance(normed).sigmoid() * self.value(
            self.key(normed).relu().square()
        )
