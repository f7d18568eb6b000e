"""An auxiliary loss that puts keypoints on resting objects, whatever their color.

The robot's own motion predicts most of a plan. On the action loss alone a fixed camera's heat
maps stay flat, and the policy moves to the mean position of the objects.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from lissom.training.heat_maps import build_pooling_matrices

_MIN_MASS = 0.5  # Weighted pixels. A saliency map with less is mostly noise, and counts less.
_AFFINITY_STD = 1.0  # Cells. An object of about this size is not split among keypoints.
_AFFINITY_FLOOR = 1e-4
_ASSIGNMENT_POWER = 2.0  # Above 1, keypoints specialize.
_MIN_LOG_PROBABILITY = -20.0  # Keeps the assignment's products above float32's underflow.


def compute_object_targets(saliency: Tensor, grid: Sequence[int], stride: int) -> Tensor:
    """Pool a (batch, height, width) saliency map into (batch, cells), with a sum of at most 1.

    Args:
        grid: Rows and columns of a heat map.
        stride: Pixels between its cells.
    """
    rows, columns = build_pooling_matrices(saliency.shape[1:], grid, stride)
    pooled = (rows @ (saliency @ columns.T)).flatten(1)
    return pooled / (pooled.sum(1, keepdim=True) + _MIN_MASS)


def compute_object_loss(heat_maps: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of (batch, keypoints, rows, columns) logits against `targets`.

    As in expectation maximization, each cell's target mass is assigned to the keypoints that
    already have the most probability near it. No object needs an identity or a label.
    """
    log_probabilities = heat_maps.flatten(2).log_softmax(-1)
    with torch.no_grad():
        rows, columns = map(_build_affinity_matrix, heat_maps.shape[2:])
        probabilities = log_probabilities.clamp(min=_MIN_LOG_PROBABILITY).exp()
        affinities = (rows @ (probabilities.view(heat_maps.shape) @ columns)).flatten(2)
        affinities = affinities**_ASSIGNMENT_POWER
        assigned = affinities * (targets / affinities.sum(1))[:, None]
    return -(assigned * log_probabilities).sum() / len(heat_maps)


def _build_affinity_matrix(cell_count: int) -> Tensor:
    distances = (torch.arange(cell_count)[:, None] - torch.arange(cell_count)) / _AFFINITY_STD
    return (-0.5 * distances.square()).clamp(min=_MIN_LOG_PROBABILITY).exp() + _AFFINITY_FLOOR
