"""Diffusion with a cosine schedule, written on the straight path.

A diffusion's αx + σe, divided by α + σ, is the point at time α / (α + σ) of that path.
A DDIM step is then an Euler step.
*Progress* runs from 0 at the noisiest level to 1 at the data.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor

from lissom import draws
from lissom.flow.paths import Field, endpoints

LEVELS = 100
_OFFSET = 0.008


def cosine_times(progress: Tensor) -> Tensor:
    """ᾱ = cos²(π/2 · (1 − progress + 0.008) / 1.008), scaled to reach 1."""
    quarter = math.pi / 2 / (1 + _OFFSET)
    signal = (torch.sin(quarter * progress) / math.sin(quarter)).clamp(max=1)
    return signal / (signal + (1 - signal * signal).sqrt())


def staircase(past: int, horizon: int, done: Tensor | float) -> Tensor:
    """Progress that falls by 1/horizon with each token, when a tick is `done` from 0 to 1.

    At 1 the present action is clean, and each token is as its predecessor was at 0.
    """
    ahead = torch.arange(-past, horizon).clamp(min=0)[:, None]
    return (horizon - 1 - ahead + done) / horizon


def draw_levels(batch: int, past: int, horizon: int, stairs: float) -> Tensor:
    """Training times, (batch, tokens, 1). That share form a staircase, and the rest are flat."""
    done, kind = draws.uniform(batch, 1, 1), draws.uniform(batch, 1, 1)
    progress = torch.where(kind < stairs, staircase(past, horizon, done), done)
    return cosine_times((progress * LEVELS).floor() / LEVELS)


def denoise(
    field: Field, noisy: Tensor, starts: Tensor, ends: Tensor, steps: int
) -> tuple[Tensor, Tensor]:
    """DDIM between two progresses. Returns the last estimates of the noise and the data."""
    shares = torch.arange(steps + 1.0).view(-1, 1, 1, 1) / steps
    times = cosine_times(starts + shares * (ends - starts)).unbind()
    for now, then in pairwise(times):
        velocity = field(noisy, now, now)
        noisy = noisy + (then - now) * velocity
    return endpoints(noisy, times[-1], velocity)


def sample_ddim(field: Field, noisy: Tensor, start_times: Tensor, steps: int) -> Tensor:
    """From pure noise, where `start_times` is 0, to the data."""
    return denoise(field, noisy, start_times, torch.ones_like(start_times), steps)[1]
