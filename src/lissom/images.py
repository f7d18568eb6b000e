"""The one way that a camera frame is made small, for training and for acting."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image


def fitted(size: tuple[int, int], side: int) -> tuple[int, int]:
    """A height and width of the same proportions, with neither over `side`."""
    scale = min(1, side / max(size))
    return max(8, round(size[0] * scale)), max(8, round(size[1] * scale))


def same_proportions(size: tuple[int, ...], other: tuple[int, ...]) -> bool:
    """Whether two heights and widths agree to within 2%, and so can show one view."""
    return abs(size[0] * other[1] - size[1] * other[0]) < 0.02 * size[0] * other[1]


def resize(frame: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[Any]:
    """Average the pixels of an RGB frame down to (height, width)."""
    if frame.shape[:2] == size:
        return frame
    # Whole factors are divided out first, which is several times faster.
    small = Image.fromarray(frame).resize(size[::-1], Image.Resampling.BILINEAR, reducing_gap=1)
    return np.asarray(small)


def create_thumbnail(frame: NDArray[np.uint8], side: int = 12) -> NDArray[np.uint8]:
    """Average an RGB frame of any proportions down to `side` × `side` pixels."""
    return np.asarray(Image.fromarray(frame).resize((side, side), Image.Resampling.BOX))


def margin(size: tuple[int, int], shift: float) -> int:
    """Pixels by which a training frame is shifted at most. The network sees the rest."""
    return round(shift * min(size))
