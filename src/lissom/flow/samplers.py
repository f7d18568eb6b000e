"""Carry a noisy plan from its start times to the data at time 1."""

import torch
from torch import Tensor

from lissom.flow.diffusion import sample_ddim
from lissom.flow.paths import Field, jump


def sample_mean_flow(field: Field, noisy: Tensor, start_times: Tensor, steps: int = 1) -> Tensor:
    """Take equal jumps z ← z + (R − S)·u(z, S, R). One is exact for an exact field."""
    for remaining in range(steps - 1, -1, -1):
        end_times = torch.ones_like(start_times)
        if remaining:
            end_times = start_times + (1 - start_times) / (remaining + 1)
        noisy = jump(field, noisy, start_times, end_times)
        start_times = end_times
    return noisy


def sample_euler(field: Field, noisy: Tensor, start_times: Tensor, steps: int) -> Tensor:
    """Integrate the instantaneous velocity u(z, S, S) in equal steps."""
    return sample_mean_flow(lambda z, s, _: field(z, s, s), noisy, start_times, steps)


SAMPLERS = {
    "mean-flow": sample_mean_flow,
    "flow-matching": sample_euler,
    "consistency-flow": sample_euler,
    "diffusion": sample_ddim,
    "consistency": sample_mean_flow,
    "regression": sample_mean_flow,
}
"""For each objective."""
