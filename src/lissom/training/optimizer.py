"""The optimizer: AdamW, with Muon's update for the parameter groups that select it."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.nets.camera_encoder import supports_bfloat16

_BETAS = 0.9, 0.95
_MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS, _NEWTON_SCHULZ_ITERATIONS = (3.4445, -4.7750, 2.0315), 5
_UPDATE_RMS = 0.2  # About that of AdamW's updates, so that both take the same learning rate.
_MIN_MUON_RANK = 16


class MuonAdamW(torch.optim.AdamW):
    """Groups whose `muon` is true take orthogonalized momentum (Jordan et al., 2024).

    `torch.optim.Muon` accepts no convolution, and uses bfloat16 even where that is emulated.
    """

    def __init__(self, groups: Iterable[dict[str, Any]]) -> None:
        super().__init__(groups, betas=_BETAS, fused=True)

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if not group["muon"]]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if group["muon"]:
                self._apply_muon(group["params"], group["lr"], group["weight_decay"])

    @torch.no_grad()
    def _apply_muon(self, weights: list[Tensor], rate: float, weight_decay: float) -> None:
        """Matrices of one shape are orthogonalized in one batch."""
        batches = defaultdict(list)
        for weight in weights:
            if weight.grad is not None:
                direction = self._update_momentum(weight, weight.grad).flatten(1)
                batches[direction.shape].append((weight, direction))
        for shape, batch in batches.items():
            updates = orthogonalize(torch.stack([direction for _, direction in batch]))
            step_size = rate * _UPDATE_RMS * max(shape) ** 0.5
            for (weight, _), update in zip(batch, updates, strict=True):
                weight.mul_(1 - rate * weight_decay).sub_(update.view_as(weight), alpha=step_size)

    def _update_momentum(self, weight: Tensor, gradient: Tensor) -> Tensor:
        """Return the Nesterov direction. AdamW's `load_state_dict` requires the `step` entry."""
        state = self.state[weight]
        if not state:
            state.update(step=weight.new_zeros(()), exp_avg=torch.zeros_like(weight))
        return gradient.lerp(state["exp_avg"].lerp_(gradient, 1 - _MOMENTUM), _MOMENTUM)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Move the singular values of each of (count, rows, columns) `matrices` to about 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT).mT.contiguous()
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    if supports_bfloat16(matrices.device):
        result = result.bfloat16()
    for _ in range(_NEWTON_SCHULZ_ITERATIONS):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=b, alpha=c), result, beta=a)
    return result.to(matrices.dtype)


def build_parameter_groups(model: nn.Module, config: TrainConfig) -> list[dict[str, Any]]:
    """Group the weights. A group's learning rate is the schedule's times its `rate_scale`.

    Vectors do not decay, and a ResNet learns more slowly. Muon takes the hidden matrices, but
    not a ResNet's: they are too large to orthogonalize on a CPU.
    """
    resnet_rate_scale = 0.02 if config.pretrained else 0.2
    groups = defaultdict(list)
    for name, weight in model.named_parameters():
        in_resnet = config.encoder == "resnet18" and ".backbone.0." in name
        uses_muon = config.optimizer == "muon" and not in_resnet and _is_hidden_matrix(name, weight)
        groups[in_resnet, weight.ndim == 1, uses_muon].append(weight)
    return [
        {
            "params": weights,
            "rate_scale": resnet_rate_scale if in_resnet else 1.0,
            "weight_decay": 0.0 if is_vector else config.weight_decay,
            "muon": uses_muon,
        }
        for (in_resnet, is_vector, uses_muon), weights in sorted(groups.items())
    ]


def _is_hidden_matrix(name: str, weight: Tensor) -> bool:
    is_output = "output" in name or name.startswith("grippers.")
    return not is_output and min(len(weight), weight[0].numel()) >= _MIN_MUON_RANK
