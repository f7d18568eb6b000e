"""More noise for a robot that has stalled short of its goal."""

import torch
from torch import Tensor, nn

from lissom.folder.manifest import Manifest
from lissom.nets.blocks import constant

_STALLED, _SHORT = 0.15, 0.3  # Distances, as shares of a column's spread.


class Restlessness(nn.Module):
    """With little noise, a plan between two ways forward is their mean, and goes nowhere.

    The `lag` is how far the state is from its mean over about the last second, as a
    multiple of how far it is in a stall.
    """

    def __init__(self, manifest: Manifest) -> None:
        super().__init__()
        config, scale = manifest.config, torch.tensor(manifest.statistics.state_scale)
        goals = [goal for goal in manifest.statistics.goals if goal.reached]
        self._most = config.restlessness
        gaps = (torch.eye(len(scale)) / (_SHORT * scale))[:, [goal.column for goal in goals]]
        self.gaps = constant(gaps)
        self.offsets = constant(-gaps.sum(0) * torch.tensor([goal.place for goal in goals]))
        # A row for each number of ticks since the last plan. No episode starts out stalled.
        ticks = torch.arange(config.horizon + 1.0)[:, None]
        kept = (-ticks / (manifest.spec.fps or config.horizon)).exp() * (ticks > 0)
        self.kept, self.gains = constant(kept), constant(kept * ticks / (_STALLED * scale))
        self.fresh = constant((ticks == 0) / _STALLED)

    def forward(
        self, state: Tensor, previous: Tensor, lag: Tensor, elapsed: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The factor for each plan's noise, and the next lag."""
        kept, gains, fresh = (
            t.index_select(0, elapsed) for t in (self.kept, self.gains, self.fresh)
        )
        lag = kept * lag + gains * (state - previous) + fresh
        gaps = torch.addmm(self.offsets, state, self.gaps)
        short, moving = (gaps * gaps).amax(1).clamp(max=1), (lag * lag).amax(1)
        return (1 + self._most * short * (-moving).exp())[:, None, None], lag
