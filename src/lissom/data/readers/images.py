"""Frames that are stored as image files."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lissom.data.store import MAX_IMAGE_SIDE


def decode_image(content: bytes) -> NDArray[np.uint8]:
    """RGB for a picture; a depth map keeps its one channel, so is not taken for a camera."""
    image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "WEBP", "BMP", "TIFF"])
    if max(image.size) > MAX_IMAGE_SIDE:
        raise ValueError(f"an image of {image.size} is over the limit of {MAX_IMAGE_SIDE} a side")
    return np.asarray(image if image.mode[0] in "IF" else image.convert("RGB"))
