"""Encode the newest state and its change since the tick before."""

import torch
from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.data.statistics import Statistics
from lissom.nets.blocks import GatedBlock, TensorRespeller, constant
from lissom.nets.nearness import Nearness
from lissom.spec import Spec

_LIMIT = 4.0  # On scaled motion, which leaps at a glitch.
_BOTTLENECK_WIDTH = 64


class StateEncoder(nn.Module):
    """`embed` the state, add whatever else is seen, and `digest` the sum."""

    def __init__(self, spec: Spec, config: TrainConfig, statistics: Statistics) -> None:
        super().__init__()
        self.spelling = TensorRespeller(spec.state_rotations, spec.state_dim)
        self.mean = constant(statistics.state_mean)
        self.scale = constant(statistics.state_scale)
        self.motion_scale = constant(statistics.motion_scale)
        self._moving = config.fusion == "sum"
        self.width = config.width if self._moving or not spec.cameras else _BOTTLENECK_WIDTH
        self.nearness = (
            Nearness(spec, statistics) if statistics.carried or statistics.goals else None
        )
        ticks = config.history if self._moving else 1
        features = ticks * spec.state_dim + (self.nearness.features if self.nearness else 0)
        self.layers = nn.Sequential(
            nn.Linear(max(features, 1), self.width),
            *(GatedBlock(config.width, config.dropout) for _ in range(config.encoder_blocks)),
        )

    def respell(self, state: Tensor, previous: Tensor) -> tuple[Tensor, Tensor]:
        """Spell rotations near their mean, so that neither they nor their motion leap."""
        state = self.spelling.nearest(state, self.mean)
        return state, self.spelling.nearest(previous, state)

    def changes(self, states: Tensor) -> Tensor:
        """Between (batch, ticks, state_dim) states, the latest first."""
        return states[:, :-1] - self.spelling.nearest(states[:, 1:], states[:, :-1])

    def embed(
        self, state: Tensor, previous: Tensor, trail: Tensor | None, final: Tensor | None = None
    ) -> Tensor:
        """Two respelt states and their trail, in the dataset's units, to (batch, width)."""
        if not len(self.mean):  # Cameras are all that the policy has.
            return self.layers[0](state.new_zeros(state.shape[0], 1))
        position = (state - self.mean) / self.scale
        if not self._moving:
            return self.layers[0](position)
        motion = ((state - previous) / self.motion_scale).clamp(-_LIMIT, _LIMIT)
        near = [] if self.nearness is None else [self.nearness(state, final)]
        if trail is not None:
            earlier = (trail / self.motion_scale).clamp(-_LIMIT, _LIMIT)
            motion = torch.cat([motion, earlier.flatten(1)], dim=-1)
        return self.layers[0](torch.cat([position, motion, *near], dim=-1))

    def digest(self, features: Tensor) -> Tensor:
        for block in list(self.layers)[1:]:
            features = block(features)
        return features
