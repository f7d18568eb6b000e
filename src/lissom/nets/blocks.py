"""Layers that encoders and heads share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom import draws
from lissom.rotations import Respeller, Rotations


class GatedBlock(nn.Module):
    """x + W·(silu(a) ⊙ b), with a and b linear in LayerNorm(x).

    The product expresses a change of frame, such as a rotation, in one layer.
    """

    def __init__(self, width: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, 2 * width)
        self._dropout = dropout
        self.project = nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.expand(self.norm(x)).chunk(2, dim=-1)
        hidden = functional.silu(gate) * value
        if self.training and self._dropout:
            kept = draws.uniform(*hidden.shape).ge_(self._dropout)
            hidden = hidden * kept.div_(1 - self._dropout)
        return x + self.project(hidden)


def zeroed(layer: nn.Linear) -> nn.Linear:
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def velocity(offset: Tensor, gate: Tensor, noisy: Tensor, starts: Tensor) -> Tensor:
    """u = (x̂ − z) / (1.02 − S), from a head's pair (a, g) read as x̂ = a + (g + S)⊙z.

    The gate g lets a narrow network cancel noise exactly; the 0.02 keeps u finite at S = 1.
    """
    return (offset + (gate + (starts - 1)) * noisy) / (1.02 - starts)


def constant(values: object, dtype: torch.dtype = torch.float32) -> Tensor:
    """A buffer that is rebuilt from `policy.json`, so is not among the weights."""
    return nn.Buffer(torch.as_tensor(values, dtype=dtype), persistent=False)


class TensorRespeller(Respeller, nn.Module):
    def __init__(self, rotations: Rotations, dim: int) -> None:
        nn.Module.__init__(self)
        Respeller.__init__(self, rotations, dim, constant)
