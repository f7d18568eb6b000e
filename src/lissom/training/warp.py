"""Bend a scene, and the hand's path with it, so that a few demonstrations stand for many."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from lissom import draws
from lissom.folder.manifest import Manifest
from lissom.training.batches import Batch

_WAVES = 3
_LENGTH = 1.0  # Of a radian of a wave, as a share of a cloud's spread.
_JITTER = 0.01  # Of each point, in the same unit.

States = tuple[Tensor, Tensor]


class Warp:
    """Moves each place p by a smooth random field u(p), which is drawn for each frame.

    What moves with the hand stays rigid. A target a becomes a + u(a), and a velocity
    turns as the path does.
    """

    def __init__(self, manifest: Manifest) -> None:
        statistics = manifest.statistics
        self._hand, self._spread = statistics.scenes[0].columns, statistics.scenes[0].spread
        self._height = manifest.config.warp * self._spread * math.sqrt(2 / _WAVES)
        responses = (statistics.responses or ())[self._hand]
        self._dims = torch.tensor([r.driver for r in responses])
        self._targets = responses[0].follows
        self._travel = torch.tensor([r.travel for r in responses])
        self._low = torch.tensor(statistics.action_low)[self._dims]
        self._high = torch.tensor(statistics.action_high)[self._dims]

    def __call__(
        self, batch: Batch, states: States, actions: Tensor
    ) -> tuple[Batch, States, Tensor]:
        """The batch as it is then seen. The `states` may be displaced from its own already."""
        frames = len(batch.clouds[0])
        field, hands = self._field(frames), batch.state[:frames, None, self._hand]
        move, steps = field(hands), actions[:frames, :, self._dims]
        if self._targets:
            steps = steps + field(steps)
        else:
            turn = (field(hands + steps * self._travel) - move) / self._travel
            # Full speed can only be bent downwards, which would teach being slow.
            free = (steps > self._low) & (steps < self._high)
            steps = (steps + free * turn).clamp(self._low, self._high)
        shift, actions = torch.zeros_like(batch.state), actions.clone()
        shift[:, self._hand], actions[..., self._dims] = (
            batch.repeated(move[:, 0]),
            batch.repeated(steps),
        )
        states = states[0] + shift, states[1] + shift
        shift[:, self._hand] = (states[0] - batch.state)[:, self._hand]
        own = shift[:frames, None, self._hand]

        def bent(points: Tensor, carried: Tensor) -> Tensor:
            count, jitter = len(points), _JITTER * self._spread * torch.randn_like(points[0])
            return field(points).lerp_(own[:count], carried[..., None]).add_(points).add_(jitter)

        pairs = zip(batch.clouds + batch.previous_clouds, batch.carried, strict=True)
        clouds, count = [bent(*pair) for pair in pairs], len(batch.clouds)
        seen = replace(
            batch,
            state=batch.state + shift,
            previous=batch.previous + shift,
            clouds=clouds[:count],
            previous_clouds=clouds[count:],
        )
        return seen, states, actions

    def _field(self, count: int) -> Callable[[Tensor], Tensor]:
        """Takes (frames, places, 3), for the first few frames or for all."""
        waves = draws.normal(count, 3, _WAVES) / (_LENGTH * self._spread * math.sqrt(3))
        phases = math.tau * draws.uniform(count, 1, _WAVES)
        heights = self._height * draws.normal(count, _WAVES, 3)

        def field(places: Tensor) -> Tensor:
            first = slice(len(places))
            return torch.baddbmm(phases[first], places, waves[first]).sin_() @ heights[first]

        return field
