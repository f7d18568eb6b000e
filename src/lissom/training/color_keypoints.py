"""An auxiliary loss that gives one keypoint to each distinct color in a camera's view.

Where an object has a color of its own, this tracks it while it moves, and from a wrist camera.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from lissom.nets.camera_encoder import spatial_softmax
from lissom.training.heat_maps import build_pooling_matrices

_BIN_COLORS = np.indices((16, 16, 16)).reshape(3, -1).T * 16 + 8.0
_MIN_BIN_PIXELS = 0.02  # Per frame. Rarer colors are ignored.
_DARKNESS_OFFSET, _BRIGHTNESS_WEIGHT = 60, 0.3
_KMEANS_ITERATIONS = 10
_UNIFORM_MASS = 0.5  # Pixels spread over each target, so that an absent color's is flat.
_POSITION_WEIGHT = 5.0
_MAX_SAMPLED_SIDE = 64


class ColorKeypointLoss:
    """Clusters a camera's colors, and trains one heat map on each cluster but the commonest.

    Args:
        bin_pixels: The result of `count_color_bins`.
        max_color_count: The number of heat maps that are available.
    """

    def __init__(self, bin_pixels: Tensor, max_color_count: int) -> None:
        palette = find_palette(bin_pixels.numpy(), max_color_count)
        clusters = _compute_distances(palette).argmin(1)
        self._memberships = torch.eye(len(palette))[clusters, 1:].contiguous()

    def __call__(self, heat_maps: Tensor, crops: Tensor, stride: int) -> Tensor:
        """Return the loss of (batch, keypoints, rows, columns) logits, for clean uint8 `crops`."""
        if not self._memberships.numel():
            return torch.zeros(())
        targets = self.compute_targets(crops, heat_maps.shape[2:], stride)
        heat_maps = heat_maps[:, : targets.shape[1]]
        divergence = functional.kl_div(
            heat_maps.flatten(2).log_softmax(-1), targets.flatten(2), reduction="none"
        )
        offsets = spatial_softmax(heat_maps) - spatial_softmax(targets.log())
        return divergence.sum(-1).mean() + _POSITION_WEIGHT * offsets.abs().mean()

    def compute_targets(self, crops: Tensor, grid: torch.Size, stride: int) -> Tensor:
        """Return the (batch, colors, rows, columns) distribution of each color's pixels."""
        size = crops.shape[1:3]
        step = -(-max(size) // _MAX_SAMPLED_SIDE)
        rows, columns = (
            m[:, ::step].contiguous() for m in build_pooling_matrices(size, grid, stride)
        )
        masks = functional.embedding(
            compute_color_bins(crops[:, ::step, ::step]), self._memberships
        )
        pooled_rows = (rows @ masks.flatten(2)).unflatten(2, masks.shape[2:])
        mass = pooled_rows.permute(0, 3, 1, 2).contiguous() @ columns.T
        mass = mass + _UNIFORM_MASS / (grid[0] * grid[1])
        return mass / mass.sum((2, 3), keepdim=True)


def compute_color_bins(pixels: Tensor) -> Tensor:
    """Return each uint8 RGB pixel's index among 16×16×16 bins."""
    red, green, blue = (pixels >> 4).unbind(-1)
    return red.int().mul_(256).add_(blue.add(green, alpha=16))


def count_color_bins(frames: Tensor) -> Tensor:
    """Return the mean number of pixels of each bin, in (count, height, width, 3) `frames`."""
    return compute_color_bins(frames).flatten().bincount(minlength=len(_BIN_COLORS)) / len(frames)


def find_palette(bin_pixels: NDArray[np.float32], max_color_count: int) -> NDArray[Any]:
    """Return the commonest color and up to `max_color_count` others, by k-means on the bins."""
    weights = np.sqrt(bin_pixels) * (bin_pixels > _MIN_BIN_PIXELS)  # This favors rare colors.
    palette = _BIN_COLORS[[bin_pixels.argmax()]]
    for _ in range(max_color_count):
        farthest = (np.sqrt(weights) * _compute_distances(palette).min(1)).argmax()
        palette = np.vstack([palette, _BIN_COLORS[farthest]])
    for _ in range(_KMEANS_ITERATIONS):
        members = np.eye(len(palette))[_compute_distances(palette).argmin(1)].T * weights
        members = members[members.any(1)]
        palette = members @ _BIN_COLORS / members.sum(1, keepdims=True)
    return palette


def _compute_distances(palette: NDArray[Any]) -> NDArray[Any]:
    """Return (bins, palette) squared distances. Brightness counts little, as shading changes it."""
    colors = np.vstack([_BIN_COLORS, palette])
    totals = colors.sum(1, keepdims=True)
    features = np.hstack([colors / (totals + _DARKNESS_OFFSET), _BRIGHTNESS_WEIGHT * totals / 765])
    bins, centers = np.split(features, [len(_BIN_COLORS)])
    return np.square(bins[:, None] - centers).sum(-1)
