"""What a head is asked to learn. Each objective gives its loss, and its squared errors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.func import functional_call

from lissom import draws
from lissom.config import TrainConfig
from lissom.flow.consistency import denoising_errors, pseudo_huber, trajectory_errors
from lissom.flow.consistency_flow import consistency_flow_errors
from lissom.flow.diffusion import draw_levels
from lissom.flow.objectives import adaptive_loss, flow_errors
from lissom.flow.paths import Field
from lissom.flow.schedules import draw_intervals, draw_shared_intervals

_STAIRS = 0.8  # Share of a streaming policy's samples.


@dataclass(frozen=True)
class Lesson:
    config: TrainConfig
    head: nn.Module
    context: Tensor
    plans: Tensor
    noise: Tensor
    weights: Tensor
    """Of each token's action dimensions."""
    teacher: Field | None
    """Once a consistency policy has one. For consistency flow, the weights' average."""

    def rising_intervals(self) -> tuple[Tensor, Tensor]:
        config, size = self.config, len(self.plans)
        return draw_intervals(
            size, config.past, config.horizon, config.monotone, config.cold_starts
        )

    def errors(self, starts: Tensor, ends: Tensor, averaged: int = 0) -> Tensor:
        return flow_errors(self.head, self.context, self.plans, self.noise, starts, ends, averaged)


def mean_flow(lesson: Lesson) -> tuple[Tensor, Tensor]:
    config, size = lesson.config, len(lesson.plans)
    if config.schedule == "rising":
        intervals = lesson.rising_intervals()
    else:
        intervals = draw_shared_intervals(size, config.tokens)
    errors = lesson.errors(*intervals, averaged=size // 2)
    return adaptive_loss(errors * lesson.weights), errors


def flow_matching(lesson: Lesson) -> tuple[Tensor, Tensor]:
    config, size = lesson.config, len(lesson.plans)
    if config.schedule == "rising":
        times = lesson.rising_intervals()[0]
    else:
        times = draws.uniform(size, 1, 1).expand(-1, config.tokens, -1)
    errors = lesson.errors(times, times)
    return (errors * lesson.weights).mean(), errors


def consistency_flow(lesson: Lesson) -> tuple[Tensor, Tensor]:
    """Action consistency regularisation covers the actions that can be executed."""
    config, field = lesson.config, partial(lesson.head, lesson.context)
    times = draws.uniform(len(lesson.plans), 1, 1).expand(-1, config.tokens, -1)
    gaps, errors = consistency_flow_errors(
        field, lesson.teacher or field, lesson.plans, lesson.noise, times
    )
    regularised = (errors * lesson.weights)[:, config.past :].mean()
    return (gaps * lesson.weights).mean() + config.acr * regularised, errors


def diffusion(lesson: Lesson) -> tuple[Tensor, Tensor]:
    """The error in the velocity. That in the noise would hardly teach the noisiest levels."""
    config = lesson.config
    stairs = _STAIRS * (config.schedule == "staircase")
    times = draw_levels(len(lesson.plans), config.past, config.horizon, stairs)
    errors = lesson.errors(times, times)
    return (errors * lesson.weights).mean(), errors


def consistency(lesson: Lesson) -> tuple[Tensor, Tensor]:
    head, context, weights = lesson.head, lesson.context, lesson.weights
    errors = denoising_errors(partial(head, context), lesson.plans, lesson.noise)
    loss = pseudo_huber(errors * weights)
    if lesson.teacher is None:
        return loss, errors
    fixed = {name: weight.detach() for name, weight in head.named_parameters()}

    def frozen(*arguments: Tensor) -> Tensor:
        return functional_call(head, fixed, (context.detach(), *arguments))

    gaps = trajectory_errors(
        partial(head, context), frozen, lesson.teacher, lesson.plans, lesson.noise
    )
    return loss + pseudo_huber(gaps.square() * weights), errors


def regression(lesson: Lesson) -> tuple[Tensor, Tensor]:
    """L1, on one jump from a plan of zeros."""
    blank = torch.zeros_like(lesson.plans)
    errors = lesson.head(lesson.context, blank, blank[..., :1], blank[..., :1] + 1) - lesson.plans
    return (errors.abs() * lesson.weights).mean(), errors.square()


Teach = Callable[[Lesson], tuple[Tensor, Tensor]]

OBJECTIVES: dict[str, Teach] = {
    "mean-flow": mean_flow,
    "flow-matching": flow_matching,
    "consistency-flow": consistency_flow,
    "diffusion": diffusion,
    "consistency": consistency,
    "regression": regression,
}
