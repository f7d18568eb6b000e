"""`lissom.images.resize` as tensor operations, with weights that Pillow itself gives."""

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional

from lissom.nets.blocks import constant
from lissom.spec import Camera


class Resize(nn.Module):
    """Whole factors are averaged out, and the rest is bilinear. Each stage rounds."""

    def __init__(self, camera: Camera) -> None:
        super().__init__()
        self._needed = camera.shape[:2] != camera.size
        pairs = list(zip(camera.shape, camera.size, strict=False))
        self._factors = [max(full // small, 1) for full, small in pairs]
        self._exact = all(full % small == 0 for full, small in pairs)
        self.down, self.across = (
            constant(_weights(*pair, factor))
            for pair, factor in zip(pairs, self._factors, strict=True)
        )

    def forward(self, frame: Tensor) -> Tensor:
        if not self._needed:
            return frame
        # Whole rows are averaged first, since they lie together in memory.
        (down, across), rows = self._factors, frame.flatten(1).float()
        whole = len(rows) // down * down
        pooled = (rows if whole == len(rows) else rows[:whole]).unflatten(0, (-1, down)).sum(
            1
        ) / down
        if whole < len(rows):
            pooled = torch.cat([pooled, rows[whole:].mean(0, keepdim=True)])
        planes = pooled.unflatten(1, (-1, 3)).permute(2, 0, 1)[None]
        planes = functional.avg_pool2d(planes, (1, across), ceil_mode=True, count_include_pad=False)
        planes = _rounded(planes[0])
        if not self._exact:
            planes = _rounded(self.down.T @ _rounded(planes @ self.across))
        return planes.permute(1, 2, 0).to(torch.uint8)


def _rounded(values: Tensor) -> Tensor:
    return (values + 0.5001).floor()  # A half rounds up, though float32 may fall just short.


def _weights(full: int, small: int, factor: int) -> NDArray[np.float32]:
    """(pooled, small): what each pooled pixel adds to each final one."""
    pooled = -(-full // factor)
    identity = Image.fromarray(np.eye(pooled, dtype=np.float32))
    box = (0, 0, full / factor, pooled)
    return np.array(identity.resize((small, pooled), Image.Resampling.BILINEAR, box))
