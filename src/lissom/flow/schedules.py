"""Per-token start times S and end times R, for acting and for training."""

import torch
from torch import Tensor

from lissom import draws

ACTING_CURVE = 1.5
"""γ of the warm start when acting."""


def warm_start_times(
    past: int,
    horizon: int,
    near: Tensor | float,
    far: Tensor | float = 0.0,
    curve: Tensor | float = ACTING_CURVE,
) -> Tensor:
    """Times that hold at `near` (s_a) over past tokens, then fall to `far` (s_b).

        s_i = 1 − (1 − s_a)·((1 − s_b) / (1 − s_a))^λ(i)
        λ(i) = (max(i − past + 1, 0) / horizon)^γ

    It is the noise level 1 − s that moves geometrically, so s_b = 0 is allowed.
    Returns (tokens, 1), or (batch, tokens, 1) for arguments of shape (batch, 1, 1).
    """
    progress = (torch.arange(1 - past, horizon + 1).clamp(min=0) / horizon)[:, None]
    return 1 - (1 - near) * ((1 - far) / (1 - near)) ** progress**curve


def draw_intervals(
    batch: int, past: int, horizon: int, monotone: float, cold: float
) -> tuple[Tensor, Tensor]:
    """Training intervals with 0 ≤ S ≤ R ≤ 1, each (batch, tokens, 1).

    Args:
        monotone: Share that look like acting (p_m).
        cold: Share of those that start from noise alone.
    """

    def uniform(span: float = 1.0) -> Tensor:
        return draws.uniform(batch, 1, 1).mul_(span)

    # A warm or a cold start, and an end at or near 1.
    far = uniform(0.1) * (uniform() < 0.5)
    starts = warm_start_times(past, horizon, uniform(0.8), far, 0.5 + uniform(1.5))
    starts = starts * (uniform() >= cold)
    ends = torch.where(uniform() < 0.5, 1.0, torch.sigmoid(2.5 + draws.normal(batch, 1, 1)))
    # The rest draw each token's pair of times on its own.
    one, other = torch.sigmoid(0.4 + draws.normal(batch, 2, past + horizon, 1)).unbind(1)
    acting = uniform() < monotone
    starts = torch.where(acting, starts, one.minimum(other))
    ends = torch.where(acting, ends, one.maximum(other)).maximum(starts)
    # The identity ties u at S to u further along, so training must cover the whole way.
    return starts.lerp(ends, uniform()), ends


def draw_shared_intervals(batch: int, tokens: int) -> tuple[Tensor, Tensor]:
    """The same with one interval for a whole plan, and a cold start for half of the plans."""
    starts, ends = draw_intervals(batch, 1, 1, monotone=0.9, cold=0.5)
    return starts[:, :1].expand(-1, tokens, -1), ends[:, :1].expand(-1, tokens, -1)
