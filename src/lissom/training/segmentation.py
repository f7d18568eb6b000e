"""Separate objects from their background, from the demonstrations alone and with no labels."""

import torch
from torch import Tensor
from torch.nn import functional

from lissom.data.camera_reference import CameraReference
from lissom.training.color_keypoints import compute_color_bins, count_color_bins

MASK_MAX = 24
"""A soft mask is uint8, and rises by one for each level of difference above its threshold."""

_FOREGROUND_THRESHOLD, _DISPLACED_THRESHOLD, _CHANGED_THRESHOLD = 8, 16, 12
_MIN_COLOR_PIXELS = 4  # Per frame. Rarer colors get no further weight.


class Segmenter:
    """Background subtraction for one camera's crops, which omit `margin` pixels on each side."""

    def __init__(self, reference: CameraReference, margin: int) -> None:
        self._margin, device = margin, torch.empty(0).device
        frames, initial_frames = map(torch.from_numpy, (reference.frames, reference.initial_frames))
        commonness = (count_color_bins(frames) + _MIN_COLOR_PIXELS).sqrt()
        # Favoring common colors finds the table under an object that mostly starts in one area.
        weights = commonness[compute_color_bins(initial_frames)]
        empty_scene = _compute_weighted_median(initial_frames, weights)
        self._empty_scene = _unfold_crops(empty_scene.to(device), margin)
        self._background = _unfold_crops(frames.median(0).values.to(device), margin)
        self._color_weights = (1 / (MASK_MAX * commonness)).to(device)

    def compute_foreground(self, crops: Tensor, shifts: Tensor) -> Tensor:
        """Return a uint8 mask shaped like `crops`, from 0 (background) to `MASK_MAX` (foreground).

        The background is the median frame.

        Args:
            crops: (batch, height, width, 3) uint8.
            shifts: (batch, 2) offsets of the crops from the central one, in pixels.
        """
        background = self._background[(shifts + self._margin).unbind(1)]
        return _compute_difference_mask(crops, background, _FOREGROUND_THRESHOLD)

    def compute_resting_objects(
        self, crops: Tensor, initial_crops: Tensor, shifts: Tensor
    ) -> Tensor:
        """Return (batch, height, width) weights of the objects that have not been moved yet.

        Those pixels differ from the empty scene in the episode's first frame, and have not
        changed since. The empty scene is a median of all first frames, so it contains the
        robot at its start pose. Rare colors weigh more, which suppresses shadows.

        Args:
            initial_crops: The same crops of each episode's first frame.
        """
        empty_scene = self._empty_scene[(shifts + self._margin).unbind(1)]
        displaced = _compute_difference_mask(initial_crops, empty_scene, _DISPLACED_THRESHOLD)
        changed = _compute_difference_mask(crops, initial_crops, _CHANGED_THRESHOLD)
        resting = displaced.minimum(MASK_MAX - changed)
        bins = compute_color_bins(crops)
        weights = self._color_weights.index_select(0, bins.flatten()).view(bins.shape)
        return weights * resting[..., 1].contiguous()


def _compute_weighted_median(frames: Tensor, weights: Tensor) -> Tensor:
    """Return the median over (count, height, width, 3) `frames`, with a weight for each pixel."""
    rows = []
    for row, row_weights in zip(frames.unbind(1), weights.unbind(1), strict=True):  # Saves memory.
        values, order = row.sort(0)
        cumulative = row_weights[..., None].expand_as(order).gather(0, order).cumsum(0)
        rows.append(values.gather(0, (cumulative < cumulative[-1] / 2).sum(0, keepdim=True)))
    return torch.cat(rows)


def _unfold_crops(image: Tensor, margin: int) -> Tensor:
    """Return a view of all crops of `image`: (top, left, height, width, 3)."""
    height, width = (size - 2 * margin for size in image.shape[:2])
    return image.flatten(1).unfold(0, height, 1).unfold(1, 3 * width, 3).unflatten(3, (-1, 3))


def _compute_difference_mask(images: Tensor, references: Tensor, threshold: int) -> Tensor:
    """Return the largest difference among the color channels as a soft mask.

    A sliding maximum along each row covers all three channels, and is several times faster
    than a reduction over the channel axis. It is exact in the middle channel.
    """
    difference = images.maximum(references).sub_(images.minimum(references)).flatten(2)
    padded = functional.pad(difference, (1, 1))
    largest = padded[..., 2:].maximum(padded[..., :-2]).maximum(difference)
    return largest.clamp_(threshold, threshold + MASK_MAX).sub_(threshold).view(images.shape)
