"""Ways to make a plan from the last one. Each is a part of the control step.

`prior` is the last plan, shifted to this tick, and `elapsed` is as in `StepBuffers`.
"""

from collections.abc import Mapping
from functools import partial

import torch
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.flow.diffusion import cosine_times, denoise, staircase
from lissom.flow.inpainting import soft_mask, steered
from lissom.flow.paths import Field, interpolate
from lissom.flow.samplers import SAMPLERS
from lissom.flow.schedules import warm_start_times
from lissom.nets.blocks import constant

Planned = tuple[Tensor, Tensor | None]
"""The plan and, if the planner keeps it, the noise that is left in it."""


def overlap(config: TrainConfig) -> Tensor:
    """(elapsed, tokens, 1): which tokens the last plan covers, that many ticks after it."""
    elapsed = torch.arange(config.horizon + 1)[:, None]
    covered = elapsed + torch.arange(config.tokens) < config.tokens
    return (covered & (elapsed > 0) & (elapsed < config.horizon))[..., None]


class WarmStart(nn.Module):
    """Noise the last plan, and denoise it. A cold start keeps nothing of it."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self._sample = partial(SAMPLERS[config.objective], steps=config.flow_steps)
        near = 0.0 if config.planning == "cold" else config.warm_start
        far = near if config.planning == "uniform" else 0.0
        times = warm_start_times(config.past, config.horizon, near, far)
        self.start_times = constant(times * overlap(config))

    def forward(
        self, field: Field, prior: Tensor, noise: Tensor, inputs: Mapping[str, Tensor]
    ) -> Planned:
        times = self.start_times.index_select(0, inputs["elapsed"]).expand(prior.shape[0], -1, -1)
        return self._sample(field, interpolate(noise, prior, times), times), None


class RealTimeChunking(nn.Module):
    """Start from noise, and hold the actions that will be executed during the delay."""

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self._sample = partial(SAMPLERS[config.objective], steps=config.flow_steps)
        self._mask = partial(soft_mask, config.past, config.horizon)
        self.overlap = constant(overlap(config))

    def forward(
        self, field: Field, prior: Tensor, noise: Tensor, inputs: Mapping[str, Tensor]
    ) -> Planned:
        elapsed = inputs["elapsed"]
        mask = self._mask(elapsed, inputs["delay"]) * self.overlap.index_select(0, elapsed)
        times = torch.zeros_like(noise[..., :1])
        return self._sample(steered(field, prior, mask), noise, times), None


class Streaming(nn.Module):
    """Denoise a buffer until its front is clean. The rest keeps its noise for later ticks.

    The buffer is held as its estimates of the plan and the noise, so it can change frame.
    """

    def __init__(self, config: TrainConfig) -> None:
        super().__init__()
        self._steps = config.flow_steps
        elapsed = torch.arange(config.horizon + 1).view(-1, 1, 1)
        starts = staircase(config.past, config.horizon, 1 - elapsed) * overlap(config)
        self.starts, self.times = constant(starts), constant(cosine_times(starts))
        self.ends = constant(staircase(config.past, config.horizon, 1.0))

    def forward(
        self, field: Field, prior: Tensor, noise: Tensor, inputs: Mapping[str, Tensor]
    ) -> Planned:
        starts, times = (
            table.index_select(0, inputs["elapsed"]).expand(prior.shape[0], -1, -1)
            for table in (self.starts, self.times)
        )
        noisy = interpolate(torch.where(starts > 0, inputs["left"], noise), prior, times)
        left, plan = denoise(field, noisy, starts, self.ends, self._steps)
        return plan, left


PLANNERS = {
    "adaptive": WarmStart,
    "uniform": WarmStart,
    "cold": WarmStart,
    "rtc": RealTimeChunking,
    "streaming": Streaming,
}
