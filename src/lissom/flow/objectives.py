"""Flow matching and mean flow, with a time for each token.

Let all tokens move together from S to R, with D = R − S. Differentiating the
definition of the average velocity along that path gives the mean-flow identity

    u(z, S, R) = v + (∂u/∂z)·(D⊙v) + (∂u/∂S)·D

Where R = S it reduces to u = v, which is flow matching.
"""

from functools import partial

import torch
from torch import Tensor

from lissom.flow.paths import ConditionalField, Field, interpolate


@torch.no_grad()
def mean_flow_target(
    field: Field, noisy: Tensor, starts: Tensor, ends: Tensor, velocity: Tensor, value: Tensor
) -> Tensor:
    """The right-hand side of the identity, given the field's `value` at (z, S, R).

    The derivative is a forward difference along the path. That costs one plain call,
    and asks only that the field be deterministic.
    """
    step = 2 * torch.finfo(noisy.dtype).eps ** 0.5
    advance = step * (ends - starts)
    ahead = field(noisy + advance * velocity, starts + advance, ends)
    return velocity + (ahead - value) / step


def flow_errors(
    field: ConditionalField,
    context: Tensor,
    data: Tensor,
    noise: Tensor,
    starts: Tensor,
    ends: Tensor,
    averaged: int,
) -> Tensor:
    """Squared errors, shaped like `data`.

    The first `averaged` samples learn mean flow from S to R, and the others flow
    matching at S.
    """
    lead = slice(averaged)
    ends = torch.cat([ends[lead], starts[averaged:]])
    noisy, target = interpolate(noise, data, starts), data - noise
    value = field(context, noisy, starts, ends)
    if averaged:
        target[lead] = mean_flow_target(
            partial(field, context[lead]),
            noisy[lead],
            starts[lead],
            ends[lead],
            target[lead],
            value[lead],
        )
    return (value - target).square()


def adaptive_loss(errors: Tensor) -> Tensor:
    """The mean over samples of e / √(e + 0.001), with the divisor held constant.

    Mean-flow targets have heavy tails; this keeps a few from steering the step.
    """
    error = errors.flatten(1).mean(1)
    return (error * (error.detach() + 1e-3).rsqrt()).mean()
