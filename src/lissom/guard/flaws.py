"""Ways in which an agent goes wrong, to test a guard with. The first four are GLOVES's."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from lissom.errors import ConfigError
from lissom.folder.manifest import Manifest
from lissom.records import Record

PERTURBATIONS = ("noised", "laggy", "slow", "shift")

_NOISE, _KEEPING_UP, _PACE, _OFFSET = 0.1, 0.4, 0.6, 0.1


class Flaw(Record, frozen=True):
    """At a strength of 1, and in units of half the demonstrations' range:

    noised adds noise of 0.1, laggy repeats the last action with probability 0.6, slow scales
    motion by 0.6, and shift adds an offset of length 0.1. domain moves the pose that the
    agent sees by 0.1 of its spread.
    """

    kind: Literal["none", "noised", "laggy", "slow", "shift", "domain"]
    strength: Annotated[float, Field(gt=0, le=100)] = 1.0

    @classmethod
    def named(cls, text: str) -> Self:
        """From `noised`, or `noised=2.5`."""
        kind, _, strength = text.partition("=")
        return cls.parse({"kind": kind, "strength": strength or 1})

    def __str__(self) -> str:
        return self.kind if self.strength == 1 else f"{self.kind}={self.strength:g}"


class Flawed:
    """A flaw in each of some episodes. Offsets last for an episode, and grippers are spared."""

    def __init__(
        self, flaw: Flaw, manifest: Manifest, rng: np.random.Generator, episodes: int = 1
    ) -> None:
        spec, statistics = manifest.spec, manifest.statistics
        self._flaw, self._rng, self._spec = flaw, rng, spec
        self._smooth = spec.is_smooth
        self._half = self._smooth * np.subtract(statistics.action_high, statistics.action_low) / 2
        self._offsets = self._half * self._directions(episodes, self._smooth)[:, None]
        driven = [bool(r.gain) and r.driver in spec.smooth_dims for r in statistics.responses or ()]
        self._astray = np.zeros(spec.state_dim)
        if flaw.kind == "domain":
            if not any(driven):
                raise ConfigError("The flaw domain needs a policy that sees the robot's pose.")
            self._astray = self._directions(1, np.array(driven))[0] * statistics.state_scale

    def observation(self, observation: Mapping[str, Any]) -> Mapping[str, Any]:
        if not self._astray.any():
            return observation
        moved = dict(observation)
        for feature, offset in zip(
            self._spec.inputs, self._spec.split(self._astray).values(), strict=True
        ):
            moved[feature.name] = values = np.array(observation[feature.name], float)
            values.reshape(-1)[list(feature.columns)] += offset.ravel()
        return moved

    def chunks(
        self, chunks: NDArray[Any], poses: NDArray[Any], last: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """Of (episodes, steps, dim) actions, given their anchors and the actions before them."""
        kind, strength, rng = self._flaw.kind, self._flaw.strength, self._rng
        if kind == "noised":
            return chunks + strength * _NOISE * self._half * rng.standard_normal(chunks.shape)
        if kind == "shift":
            return chunks + self._offsets
        if kind == "slow":
            slowed = poses[:, None] + _PACE**strength * (chunks - poses[:, None])
            return np.where(self._smooth, slowed, chunks)
        if kind == "laggy":
            path = np.concatenate([(chunks[:, 0] if last is None else last)[:, None], chunks], 1)
            fresh = rng.random(chunks.shape[:2]) < _KEEPING_UP**strength
            newest = np.maximum.accumulate(fresh * np.arange(1, path.shape[1]), axis=1)
            return np.where(self._smooth, np.take_along_axis(path, newest[..., None], 1), chunks)
        return chunks

    def _directions(self, count: int, moved: NDArray[np.bool_]) -> NDArray[np.float64]:
        draws = moved * self._rng.standard_normal((count, len(moved)))
        return self._flaw.strength * _OFFSET * draws / np.linalg.norm(draws, axis=1, keepdims=True)
