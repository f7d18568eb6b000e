"""Real-time chunking: steer a new plan towards the last one while it is denoised."""

import math

import torch
from torch import Tensor

from lissom.flow.paths import Field, endpoints

_STRONGEST = 5.0  # β


def soft_mask(past: int, horizon: int, executed: Tensor, delay: Tensor) -> Tensor:
    """W, (tokens, 1): 1 before the delay d, and 0 from E = horizon − executed on.

    Between them it is c·(eᶜ − 1)/(e − 1), with c = (E − i)/(E − d + 1).
    """
    overlap = (horizon - executed).float()
    ahead = overlap - torch.arange(-past, horizon)[:, None]
    share = (ahead / (overlap - delay + 1).clamp(min=1)).clamp(0, 1)
    return share * (share.exp() - 1) / (math.e - 1)


def pulled(
    field: Field, noisy: Tensor, times: Tensor, target: Tensor, mask: Tensor
) -> tuple[Tensor, Tensor]:
    """v, and (∂x̂/∂z)ᵀ[W⊙(Y − x̂)]: the way for z to move so that x̂ nears the target Y."""
    with torch.inference_mode(False), torch.enable_grad():
        point, times = noisy.clone().requires_grad_(), times.clone()
        plain = field(point, times, times)
        clean = endpoints(point, times, plain)[1]
    (pull,) = torch.autograd.grad(clean, point, mask * (target - clean.detach()))
    return plain.detach(), pull


def steered(field: Field, target: Tensor, mask: Tensor) -> Field:
    """v + min(β, (S² + (1 − S)²) / (S·(1 − S))) · that pull."""

    def velocity(noisy: Tensor, times: Tensor, _: Tensor) -> Tensor:
        plain, pull = pulled(field, noisy, times, target, mask)
        product = times * (1 - times)
        strength = ((1 - 2 * product) / product.clamp(min=1e-6)).clamp(max=_STRONGEST)
        return plain + strength * pull

    return velocity
