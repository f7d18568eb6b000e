"""Photometric augmentation: random lighting, and a random color and texture of the background."""

import torch
from torch import Tensor
from torch.nn import functional

from lissom import draws
from lissom.training.segmentation import MASK_MAX

# Half-widths of uniform distributions, at strength 1. Pixel values run from 0 to 255.
_LOG_GAIN, _LOG_TINT, _BIAS = 0.6, 0.2, 20.0
_BACKGROUND_BRIGHTNESS, _BACKGROUND_TINT = 80.0, 50.0
_LOG_SHADING_STD, _TEXTURE_STD = 0.15, 40.0
_BACKGROUND_PROBABILITY = 0.7
_FIELD_COUNT = 64
_MAX_TEXTURE_CELLS = 32


class PhotometricAugmentation:
    """Augments one camera's crops. A batch shares its spatial fields, which are precomputed.

    Args:
        size: Height and width of a crop.
        strength: Multiplier of all amplitudes.
    """

    def __init__(self, size: tuple[int, int], strength: float) -> None:
        self._width, self._strength = size[1], strength
        generator, device = torch.Generator().manual_seed(0), torch.empty(0).device
        with torch.device("cpu"):
            cell_counts = (
                2 + _MAX_TEXTURE_CELLS * torch.rand(_FIELD_COUNT, 2, generator=generator) ** 2
            )
            textures = [
                _sample_field(size, cells, generator) for cells in cell_counts.int().tolist()
            ]
            shadings = [_sample_field(size, [3, 3], generator) for _ in range(_FIELD_COUNT)]
        self._textures = (_TEXTURE_STD * torch.stack(textures)).to(device)
        self._shadings = (strength * _LOG_SHADING_STD * torch.stack(shadings)).exp().to(device)

    def __call__(self, crops: Tensor, foreground: Tensor) -> Tensor:
        """Return new (batch, height, width, 3) uint8 crops. `foreground` is their soft mask."""
        count = len(crops)
        field_index = torch.randint(_FIELD_COUNT, (1,))  # The same in every process.
        offsets = torch.addcmul(
            self._sample_colors(count, _BACKGROUND_BRIGHTNESS, _BACKGROUND_TINT),
            self._sample_colors(count, 1.0, 0.3),
            self._textures[field_index],
        )
        enabled = (draws.uniform(count, 1, 1) < _BACKGROUND_PROBABILITY).to(torch.uint8)
        background = (MASK_MAX - foreground.flatten(2)).mul_(enabled).float()
        # Reflecting at zero keeps the texture on a dark background.
        pixels = crops.flatten(2).float().addcmul_(offsets, background, value=1 / MASK_MAX).abs_()
        pixels.mul_(self._sample_colors(count, _LOG_GAIN, _LOG_TINT).exp())
        pixels.mul_(self._shadings[field_index]).add_(self._sample_colors(count, _BIAS, 0.0))
        return pixels.clamp_(0, 255).to(torch.uint8).view(crops.shape)

    def _sample_colors(self, count: int, brightness: float, tint: float) -> Tensor:
        """Return (count, 1, 3·width) rows: broadcasting over three channels is far slower."""
        uniform = 2 * draws.uniform(count, 1, 4) - 1
        colors = self._strength * (brightness * uniform[..., :1] + tint * uniform[..., 1:])
        return colors.repeat(1, 1, self._width)


def _sample_field(size: tuple[int, int], cells: list[int], generator: torch.Generator) -> Tensor:
    """Return (height, 3·width) Gaussian noise, mostly gray, interpolated from a grid of `cells`."""
    noise = torch.randn(1, 4, *cells, generator=generator)
    colors = noise[:, :1] + 0.4 * noise[:, 1:]
    field = functional.interpolate(colors, size, mode="bilinear", align_corners=True)
    return field[0].permute(1, 2, 0).flatten(1)
