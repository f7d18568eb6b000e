"""GroupKAN: layers with a learned spline on every edge."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.config import KAN_GROUPS
from lissom.nets.blocks import constant

KNOTS, REACH = 8, 2.5
"""A spline has a coefficient for each knot. They are evenly spread from −REACH to REACH."""

_SPACING = 2 * REACH / (KNOTS - 1)
_SQUEEZE = 4


def cubic_bases(values: Tensor, knots: Tensor) -> Tensor:
    """The cubic B-spline that is centred on each knot: ((2 − d)₊³ − 4·(1 − d)₊³) / 6.

    d is the distance from the knot, in steps between knots.
    """
    outer = (2 - (values / _SPACING - knots).abs()).relu_()
    inner = (outer - 1).relu_()
    return torch.sub(outer**3, inner**3, alpha=4).div_(6)


class SplineLayer(nn.Module):
    """y_q = Σ_p (w_qp·silu(x_p) + spline_qp(x_p)), with p and q in the same group."""

    def __init__(self, width: int) -> None:
        super().__init__()
        size = width // KAN_GROUPS
        self.knots = constant(torch.arange(KNOTS)[:, None] - (KNOTS - 1) / 2)
        weight = torch.randn(KAN_GROUPS, 1 + KNOTS, size, size) * size**-0.5
        weight[:, 1:] *= 0.1
        self.weight = nn.Parameter(weight.flatten(1, 2))

    def forward(self, tokens: Tensor) -> Tensor:
        groups = tokens.flatten(0, 1).unflatten(1, (KAN_GROUPS, 1, -1)).transpose(0, 1)
        terms = torch.cat([functional.silu(groups), cubic_bases(groups, self.knots)], dim=2)
        return (terms.flatten(2) @ self.weight).transpose(0, 1).reshape(tokens.shape)


class GroupKan(nn.Module):
    """X + LN(a ⊙ splines(X)). The channel affinity a comes from the mean of the tokens."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.before, self.splines = nn.LayerNorm(width), SplineLayer(width)
        self.affinity = nn.Sequential(
            nn.Linear(width, width // _SQUEEZE),
            nn.SiLU(),
            nn.Linear(width // _SQUEEZE, width),
            nn.Sigmoid(),
        )
        self.after = nn.LayerNorm(width)
        nn.init.constant_(self.after.weight, 0.1)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.before(tokens)  # It keeps values among the knots.
        affinity = self.affinity(normed.mean(1, keepdim=True))
        return tokens + self.after(affinity * self.splines(normed))
