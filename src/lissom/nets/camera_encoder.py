"""Reduce each camera to a few keypoints, and fuse them."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from lissom.config import TrainConfig
from lissom.cuda import side_by_side
from lissom.data.statistics import Statistics
from lissom.images import margin
from lissom.nets.backbones import BACKBONES, IMAGENET_MEAN, IMAGENET_SCALE
from lissom.nets.blocks import constant
from lissom.spec import Spec

_ATTENTION_WIDTH, _HEADS = 32, 4
_POSITION_GAIN, _MOTION_GAIN = 2.0, 8.0  # They bring both to about unit spread.
_GUIDED_GAIN = 4.0  # A thing moves over less of the frame than a free keypoint does.
_DESCRIPTOR_RANGE = 0.25  # About the spread of a keypoint's position.


def spatial_softmax(maps: Tensor, descriptor_maps: Tensor | None = None) -> Tensor:
    """Return each heat map's expected row and column, from −1 to 1, and expected descriptors.

    Args:
        maps: (batch, keypoints, rows, columns) logits.
        descriptor_maps: (batch, descriptors, rows, columns).

    Returns:
        (batch, keypoints · (2 + descriptors)).
    """
    axes = (torch.linspace(-1, 1, size) for size in maps.shape[2:])
    grid = torch.stack(torch.meshgrid(*axes, indexing="ij"), dim=-1).flatten(0, 1)
    probabilities = maps.flatten(2).softmax(-1)
    if descriptor_maps is None:
        return (probabilities @ grid).flatten(1)
    descriptors = _DESCRIPTOR_RANGE * (probabilities @ descriptor_maps.flatten(2).mT).tanh()
    return torch.cat([probabilities @ grid, descriptors], dim=-1).flatten(1)


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` multiplies bfloat16 in hardware. Emulation is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def cell_side(size: Sequence[int], maps: Tensor) -> int:
    """Pixels from one cell to the next, in the heat maps of a crop of that size."""
    return 2 ** round(math.log2(max(size) / max(maps.shape[2:])))


class Eye(nn.Module):
    """One camera's (batch, height, width, 3) uint8 frames, to heat maps and descriptor maps."""

    def __init__(
        self, config: TrainConfig, width: int, mean: Sequence[float], scale: float
    ) -> None:
        super().__init__()
        self.backbone = BACKBONES[config.encoder](config)
        mean, scales = (IMAGENET_MEAN, IMAGENET_SCALE) if config.pretrained else (mean, [scale] * 3)
        # A whole row of each: broadcasting over three channels is ten times slower.
        self.mean = constant([*mean] * width)
        self.gain = constant([1 / scale for scale in scales] * width)

    def forward(self, frames: Tensor) -> Tensor:
        # Only the head is differenced for mean flow's target, so training may round here.
        reduced = self.training and supports_bfloat16(frames.device)
        dtype = torch.bfloat16 if reduced else torch.float32
        rows = frames.flatten(2).to(dtype).sub_(self.mean.to(dtype)).mul_(self.gain.to(dtype))
        pixels = rows.unflatten(2, (-1, 3)).permute(0, 3, 1, 2)  # Channels last is fastest.
        if not reduced:
            return self.backbone(pixels)
        with torch.autocast(frames.device.type, dtype, cache_enabled=False):
            return self.backbone(pixels).float()


class CameraEncoder(nn.Module):
    def __init__(self, spec: Spec, config: TrainConfig, statistics: Statistics, width: int) -> None:
        super().__init__()
        self.margins = [margin(camera.size, config.shift) for camera in spec.cameras]
        widths = [c.size[1] - 2 * edge for c, edge in zip(spec.cameras, self.margins, strict=True)]
        views = zip(widths, statistics.pixel_mean, statistics.pixel_scale, strict=True)
        self.eyes = nn.ModuleList(Eye(config, *view) for view in views)
        cameras, features = len(spec.cameras), config.camera_feature_dim
        self._channel_counts = [config.keypoints, config.descriptors]
        self.moving = config.fusion == "sum"
        """Whether the keypoints' motion is seen."""
        self._gain = _GUIDED_GAIN if config.guidance else _POSITION_GAIN
        self.attention, attended = None, 0
        if config.attention and cameras > 1:
            attended = width if self.moving else features
            self.attention = CameraAttention(cameras, features, width, attended)
        joined = 2 * cameras * features if self.moving else attended + cameras * features + width
        self.project = nn.Linear(joined, config.width, bias=False)

    def centre(self, frames: Sequence[Tensor]) -> list[Tensor]:
        """Cut off the margins that training shifts its frames within."""
        return [
            frame[:, edge : frame.shape[1] - edge, edge : frame.shape[2] - edge]
            for frame, edge in zip(frames, self.margins, strict=True)
        ]

    def pool_keypoints(self, maps: Tensor) -> Tensor:
        """Reduce the output of one of `eyes` to (batch, camera_feature_dim)."""
        if not self._channel_counts[1]:
            return spatial_softmax(maps)
        return spatial_softmax(*maps.split(self._channel_counts, dim=1))

    def locate(self, crops: Sequence[Tensor]) -> Tensor:
        """All cameras' keypoints, side by side."""

        def keypoints(eye: nn.Module, crop: Tensor) -> Tensor:
            return self.pool_keypoints(eye(crop))

        looks = [partial(keypoints, *view) for view in zip(self.eyes, crops, strict=True)]
        return torch.cat(side_by_side(looks, crops[0]), dim=-1)

    def forward(self, body: Tensor, keypoints: Tensor, previous: Tensor) -> Tensor:
        """Fuse the keypoints with `body`, the embedded state."""
        positions = self._gain * keypoints
        attended = [] if self.attention is None else [self.attention(body, self._views(positions))]
        if not self.moving:
            return self.project(torch.cat([*attended, positions, functional.silu(body)], dim=-1))
        motion = (_MOTION_GAIN * (keypoints - previous)).clamp(-2, 2)
        return sum(attended, body) + self.project(torch.cat([positions, motion], dim=-1))

    def _views(self, positions: Tensor) -> Tensor:
        return positions.unflatten(1, (len(self.eyes), -1))


class CameraAttention(nn.Module):
    """The state asks which cameras matter now."""

    def __init__(self, cameras: int, features: int, asking: int, width: int) -> None:
        super().__init__()
        self.identity = nn.Parameter(0.5 * torch.randn(cameras * _ATTENTION_WIDTH))
        self.token = nn.Linear(features, _ATTENTION_WIDTH)
        self.query = nn.Linear(asking, _ATTENTION_WIDTH)
        self.attend = nn.MultiheadAttention(_ATTENTION_WIDTH, _HEADS, batch_first=True)
        self.project = nn.Linear(_ATTENTION_WIDTH, width, bias=False)

    def forward(self, body: Tensor, views: Tensor) -> Tensor:
        tokens = self.token(views) + self.identity.view(-1, _ATTENTION_WIDTH)
        attended, _ = self.attend(self.query(body)[:, None], tokens, tokens)
        return self.project(attended[:, 0])
