"""Pool per-pixel targets onto the cells of a heat map."""

from collections.abc import Sequence

import torch
from torch import Tensor


def build_pooling_matrices(size: Sequence[int], grid: Sequence[int], stride: int) -> list[Tensor]:
    """Return (cells, pixels) linear interpolation weights for each axis. They preserve centroids.

    Args:
        size: Height and width of a crop.
        grid: Rows and columns of its heat map, which is centered on it.
        stride: Pixels between cells.
    """
    matrices = []
    for pixel_count, cell_count in zip(size, grid, strict=True):
        positions = (torch.arange(pixel_count) - (pixel_count - 1) / 2) / stride
        positions = (positions + (cell_count - 1) / 2).clamp(0, cell_count - 1)
        matrices.append((1 - (positions - torch.arange(cell_count)[:, None]).abs()).relu())
    return matrices
