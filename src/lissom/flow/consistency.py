"""Consistency Policy's two stages: an EDM teacher, and a student that learns to jump.

EDM's x + σe, for data of spread σ_d, is the point at time σ_d / (σ_d + σ) of the straight
path, divided by that time. A jump of the student is z + (R − S)·u(z, S, R).
"""

import torch
from torch import Tensor

from lissom import draws
from lissom.flow.paths import Field, endpoints, interpolate, jump

_LEAST, _MOST, _RHO, _BINS, _DATA = 0.02, 80.0, 7, 80, 0.5


def karras_times() -> Tensor:
    """Times at EDM's noise levels, from the highest down, and then the data's own."""
    sigmas = torch.linspace(_MOST ** (1 / _RHO), _LEAST ** (1 / _RHO), _BINS) ** _RHO
    return _DATA / (_DATA + torch.cat([sigmas, torch.zeros(1)]))


def denoising_errors(field: Field, data: Tensor, noise: Tensor) -> Tensor:
    """EDM's weighted squared error of the denoised plan.

    Half of the samples have EDM's ln σ ~ N(−1.2, 1.2²). That seldom reaches the levels that
    one jump starts from, so the others are drawn from the grid.
    """
    sigmas = (1.2 * draws.normal(len(data), 1, 1) - 1.2).exp()
    usual = draws.uniform(*sigmas.shape) < 0.5
    times = karras_times()[draws.integers(_BINS, *sigmas.shape)]
    times = torch.where(usual, _DATA / (_DATA + sigmas), times).expand(-1, data.shape[1], -1)
    errors = field(interpolate(noise, data, times), times, times) - (data - noise)
    return (times.square() + (1 - times).square()) * errors.square()


def heun_step(field: Field, noisy: Tensor, starts: Tensor, ends: Tensor) -> Tensor:
    """One second-order step in σ, along which the slope is the estimated noise."""
    scaled, change = noisy / starts, 1 / ends - 1 / starts
    slope = endpoints(noisy, starts, field(noisy, starts, starts))[0]
    guess = ends * (scaled + change * slope)
    slope = (slope + endpoints(guess, ends, field(guess, ends, ends))[0]) / 2
    return ends * (scaled + change * slope)


def trajectory_errors(
    student: Field, frozen: Field, teacher: Field, data: Tensor, noise: Tensor
) -> Tensor:
    """The difference between two ways from one noisy plan to the data.

    The student jumps from t to s. The teacher steps from t to the next level u, and the
    student's `frozen` copy jumps on to s. That copy takes both to the end.
    """
    grid, size = karras_times(), len(data)
    first = draws.integers(_BINS - 1, size)
    last = first + 1 + (draws.uniform(size) * (_BINS - first)).long()
    t, u, s, end = (
        grid[index].view(-1, 1, 1).expand(size, data.shape[1], 1)
        for index in (first, first + 1, last, _BINS)
    )
    noisy = interpolate(noise, data, t)
    with torch.no_grad():
        target = jump(frozen, jump(frozen, heun_step(teacher, noisy, t, u), u, s), s, end)
    return jump(frozen, jump(student, noisy, t, s), s, end) - target


def pseudo_huber(squared_errors: Tensor) -> Tensor:
    """The mean over samples of √(e + c²) − c, with c = 0.00054 for each element."""
    return ((squared_errors.flatten(1).mean(1) + 0.00054**2).sqrt() - 0.00054).mean()
