"""Reduce each point cloud to a vector: an MLP on every point, and the maximum over them."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from lissom.config import DP3_OUTPUTS, TrainConfig
from lissom.data.statistics import Scene, Statistics
from lissom.nets.blocks import constant

_NEAR = (0.3, 1.0)  # Distances, as shares of a cloud's spread.
_FAR = 20.0  # Spreads at which a stray point is held.


class NearNet(nn.Module):
    """Sees which way each point lies and how near, so that near things are seen finely."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(4 * len(_NEAR), width // 2)
        self.output = nn.Linear(width // 2, width, bias=False)
        self.finish = nn.LayerNorm(width)
        self.reaches = constant([[[reach]] for reach in _NEAR])

    def forward(self, points: Tensor) -> Tensor:
        gaps = points[:, None] / self.reaches
        near = 2 * (1 + (gaps * gaps).sum(2, keepdim=True)).rsqrt()
        features = torch.cat([gaps * near, 2 * near - 2], dim=2).flatten(1, 2)
        first, second = (n.weight.expand(gaps.shape[0], -1, -1) for n in (self.hidden, self.output))
        return second @ torch.baddbmm(self.hidden.bias[:, None], first, features).relu_()


class Dp3Net(nn.Module):
    """3D Diffusion Policy's: three layers with LayerNorm and ReLU, and one after pooling."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for before, after in pairwise([3, width // 4, width // 2, width]):
            self.layers.extend([nn.Linear(before, after), nn.LayerNorm(after), nn.ReLU(True)])
        self.finish = nn.Sequential(nn.Linear(width, DP3_OUTPUTS), nn.LayerNorm(DP3_OUTPUTS))

    def forward(self, points: Tensor) -> Tensor:
        return self.layers(points.mT).mT


NETS: dict[str, type[NearNet | Dp3Net]] = {"near": NearNet, "dp3": Dp3Net}
"""Each takes (batch, 3, points) to (batch, width, points), and can `finish` their maxima."""


class Pooling(nn.Module):
    """One cloud's (batch, points, 3), seen from the hand or else from its usual centre."""

    def __init__(self, config: TrainConfig, scene: Scene) -> None:
        super().__init__()
        self.net = NETS[config.point_encoder](config.point_width)
        self._hand = scene.hand if config.from_hand else None
        self.centre, self._spread = constant([scene.centre]), scene.spread

    def forward(self, points: Tensor, state: Tensor) -> Tensor:
        origin = self.centre if self._hand is None else state[:, self._hand : self._hand + 3]
        points = ((points.mT.contiguous() - origin[..., None]) / self._spread).clamp(-_FAR, _FAR)
        if not self.training or not torch.is_grad_enabled():
            return self.net.finish(self.net(points).amax(2))
        # Only the points that win have a gradient, so only they need a backward pass.
        with torch.no_grad():
            winners = self.net(points).max(2).indices
        chosen = points.gather(2, winners[:, None].expand(-1, 3, -1))
        return self.net.finish(self.net(chosen).diagonal(dim1=1, dim2=2))


class PointEncoder(nn.Module):
    def __init__(self, config: TrainConfig, statistics: Statistics, width: int) -> None:
        super().__init__()
        self.pools = nn.ModuleList(Pooling(config, scene) for scene in statistics.scenes)
        self.project = nn.Linear(2 * len(self.pools) * config.shape_width, width, bias=False)

    def pool(self, clouds: Sequence[Tensor], state: Tensor) -> Tensor:
        """All clouds' shapes, side by side. This is nearly all of the work."""
        shapes = [pool(cloud, state) for pool, cloud in zip(self.pools, clouds, strict=True)]
        return torch.cat(shapes, dim=-1)

    def forward(self, shapes: Tensor, previous: Tensor) -> Tensor:
        motion = (shapes - previous).clamp(-2, 2)
        return self.project(torch.cat([shapes, motion], dim=-1))
