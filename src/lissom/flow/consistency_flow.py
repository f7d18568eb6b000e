"""Consistency flow matching: a flow that is straight within each of two segments of time.

From z at time t, a segment that ends at e is predicted to end at f = z + (e − t)·v(z, t).
"""

import torch
from torch import Tensor

from lissom.flow.paths import Field, interpolate

SEGMENTS, STEP, ALPHA = 2, 0.01, 1e-5


def consistency_flow_errors(
    field: Field, target: Field, data: Tensor, noise: Tensor, times: Tensor
) -> tuple[Tensor, Tensor]:
    """Squared errors of consistency, and of the plan that one step to time 1 gives (ACR).

    The first is (f − f⁻)² + α·(v − v⁻)², against the `target` field a `STEP` later. A
    constant would satisfy that, so at the end of a segment f⁻ is the path itself.
    """
    ends = ((SEGMENTS * times).floor() + 1) / SEGMENTS
    later = (times + STEP).minimum(ends)
    noisy, ahead = interpolate(noise, data, times), interpolate(noise, data, later)
    velocity = field(noisy, times, times)
    with torch.no_grad():
        onward = torch.where(later < ends, target(ahead, later, later), data - noise)
    gap = noisy + (ends - times) * velocity - (ahead + (ends - later) * onward)
    missed = noisy + (1 - times) * velocity - data
    return gap.square() + ALPHA * (velocity - onward).square(), missed.square()
