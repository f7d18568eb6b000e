"""Disturb the actions that reach a task."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from lissom.config import Perturbation
from lissom.tasks.catalog import Env


class ActionNoise(gym.ActionWrapper[Mapping[str, Any], Any, Any]):
    """Adds Ornstein–Uhlenbeck noise to those dimensions: ε ← ρ·ε + √(1 − ρ²)·σ·w.

    It has its full spread σ from the first step, and depends on the episode's seed alone.
    """

    def __init__(self, env: Env, perturbation: Perturbation, dims: Sequence[int]) -> None:
        super().__init__(env)
        self._spread, self._kept = perturbation.action_noise, perturbation.noise_correlation
        self._dims = list(dims)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        self._rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=[2]))
        self._noise = self._draw()
        return super().reset(seed=seed, options=options)

    def action(self, action: NDArray[Any]) -> NDArray[Any]:
        self._noise = self._kept * self._noise + math.sqrt(1 - self._kept**2) * self._draw()
        disturbed = action.copy()
        disturbed[self._dims] += self._noise
        return disturbed

    def _draw(self) -> NDArray[np.float64]:
        return self._rng.normal(0, self._spread, len(self._dims))
