"""How strange a chunk is to the expert's flow, as a conformal p-value.

A chunk a is placed on the path at z = S·a. The noise that the flow traces z back to is
S/(1 − S)·(a − x̂), so the residual a − x̂ is what the expert cannot explain. It is judged
in three ways: by its mean, by its size, and by its roughness.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from lissom.errors import ConfigError
from lissom.guard.network import Sight

Array = NDArray[Any]

_RIDGE, _FLOOR = 0.3, 0.15
_PARTS, _FOLDS = 3, 10
_STEEPEST = 1.5  # The power of novelty that a squared residual may grow with.


@dataclass(frozen=True)
class Gate:
    """Each array with a first axis of lengths has a row for chunks of 1, 2, … actions."""

    weights: Array
    """From the features to each term's log variance, which depends on where the robot is."""
    bounds: Array
    """The least and the most of those in training."""
    yardsticks: Array
    """(lengths, 3, parts): each part's slope against log novelty, and then its median and
    the way from there to its 95% point. A network errs more where it has seen little."""
    scores: Array
    """(lengths, chunks), sorted: of episodes that training never saw."""
    whitening: Array
    """From the features of an observation to how far it lies from the training ones."""
    novelties: Array
    """The logs of those distances for the same episodes, sorted."""

    @classmethod
    def fit(cls, trained: Sequence[Sight], unseen: Sequence[Sight], episodes: Array) -> Self:
        """From chunks of the whole horizon. The `unseen` ones, of those episodes, give p-values."""
        horizon = unseen[0].length
        features, squares = _measure(trained, horizon)
        variances = squares.mean(0) + 1e-12
        weights = _ridge(features, np.log(squares + _FLOOR * variances))
        expected = features @ weights
        bounds = np.array([expected.min(0), expected.max(0)])
        whitening = _whitening(np.concatenate([sight.context for sight in trained]))
        novelties = np.array([_novelty(sight, whitening) for sight in unseen])
        yardsticks, scores = [], []
        for length in range(1, horizon + 1):
            parts = _parts(*_measure(unseen, length), weights, bounds, horizon, length)
            yardsticks.append(_yardsticks(parts, novelties))
            scores.append(np.sort(_crossed(parts, novelties, episodes % _FOLDS)))
        arrays = weights, bounds, yardsticks, scores, whitening, np.sort(novelties)
        return cls(*(np.ascontiguousarray(array, np.float32) for array in arrays))

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**safetensors.numpy.load(content))

    def to_bytes(self) -> bytes:
        return safetensors.numpy.save({f.name: getattr(self, f.name) for f in fields(self)})

    def judge(self, sight: Sight) -> tuple[float, float]:
        """The score, and the share of the expert's chunks that score at least as much."""
        length, horizon = sight.length, len(self.scores)
        parts = _parts(*_terms(sight), self.weights, self.bounds, horizon, length)
        # Ground that is stranger than any in calibration earns no more leniency.
        novelty = min(_novelty(sight, self.whitening), self.novelties.item(-1))
        score = float(_combined(parts, novelty, self.yardsticks[length - 1]))
        return score, p_value(self.scores[length - 1], score)

    def familiarity(self, sight: Sight) -> float:
        """The p-value of the observation itself."""
        return p_value(self.novelties, _novelty(sight, self.whitening))


def p_value(calibration: Array, score: float) -> float:
    """(1 + the count of sorted scores at or above this one) / (n + 1). NaN is above all."""
    return (1 + len(calibration) - int(calibration.searchsorted(score))) / (len(calibration) + 1)


def check_enough(chunks: int, episodes: int, alpha: float) -> None:
    """No p-value is below 1 / (n + 1)."""
    if chunks < (needed := max(math.ceil(1 / alpha - 1e-9) - 1, 1)):
        more = f", about {math.ceil(needed * episodes / chunks)} such episodes" if chunks else ""
        least = f", or raise --alpha to {math.ceil(1e4 / (chunks + 1)) / 1e4:g}" if chunks else ""
        raise ConfigError(
            f"An alpha of {alpha:g} needs {needed} chunks that training never saw{more}, and "
            f"there are {chunks} from {episodes} episodes. Calibrate on more episodes, or "
            f"train with a larger --holdout{least}."
        )


@cache
def _layout(horizon: int, length: int, dim: int) -> tuple[Array, Array]:
    """From tokens to terms (their mean, each, second differences), and from terms to parts."""
    known = np.eye(horizon) * (np.arange(horizon) < length)
    curves = np.diff(known, 2, axis=0) * (np.arange(2, horizon) < length)[:, None]
    terms = np.concatenate([known.sum(0, keepdims=True) / length, known, curves])
    used = terms.any(axis=1, keepdims=True)
    parts = np.repeat(np.eye(_PARTS), [1, horizon, len(curves)], axis=0) * used
    parts = np.repeat(parts / np.maximum(dim * parts.sum(0), 1), dim, axis=0)
    return terms.astype(np.float32), parts.astype(np.float32)


def _terms(sight: Sight) -> tuple[Array, Array]:
    """The features that set a local scale, and the squared terms of the residual."""
    past, horizon = sight.network.past, sight.network.horizon
    settled = sight.settled[0, past:]
    terms = _layout(horizon, sight.length, settled.shape[1])[0]
    terms = terms @ (sight.proposed[0, past:] - settled)
    features = np.concatenate([sight.context, settled, abs(settled), [np.float32(1)]], axis=None)
    return features, (terms * terms).ravel()


def _measure(sights: Sequence[Sight], length: int) -> tuple[Array, Array]:
    features, squares = zip(*(_terms(sight.cut(length)) for sight in sights), strict=True)
    return np.array(features), np.array(squares)


def _parts(
    features: Array, squares: Array, weights: Array, bounds: Array, horizon: int, length: int
) -> Array:
    scaled = squares * np.exp(-(features @ weights).clip(*bounds))
    dim = squares.shape[-1] // (1 + horizon + max(horizon - 2, 0))
    return np.log(scaled @ _layout(horizon, length, dim)[1] + _FLOOR)


def _yardsticks(parts: Array, novelties: Array) -> Array:
    spread = novelties - novelties.mean()
    slopes = (spread @ parts / (spread @ spread + 1e-9)).clip(0, _STEEPEST)
    middle, high = np.quantile(parts - novelties[:, None] * slopes, [0.5, 0.95], axis=0)
    return np.array([slopes, middle, np.maximum(high - middle, 0.1)])


def _crossed(parts: Array, novelties: Array, folds: Array) -> Array:
    """Each fold's scores by the yardsticks of the others, as a new episode's will be."""
    scores = []
    for own in folds == np.unique(folds)[:, None]:
        others = own if own.all() else ~own
        yardsticks = _yardsticks(parts[others], novelties[others])
        scores.append(_combined(parts[own], novelties[own, None], yardsticks))
    return np.concatenate(scores)


def _combined(parts: Array, novelty: Array | float, yardsticks: Array) -> Array:
    """The length of the parts' excess over their medians."""
    excess = np.maximum(parts - novelty * yardsticks[0] - yardsticks[1], 0) / yardsticks[2]
    return np.hypot.reduce(excess, axis=-1)


def _ridge(features: Array, targets: Array) -> Array:
    """The last feature is constant, and is not held back."""
    features = features.astype(np.float64)
    penalty = np.diag(_RIDGE * features.var(0) + 1e-9)
    gram = features.T @ features / len(features)
    return np.linalg.solve(gram + penalty, features.T @ targets / len(features))


def _whitening(contexts: Array) -> Array:
    """With the mean's own image as its last row."""
    variances, axes = np.linalg.eigh(np.cov(contexts.T, bias=True))
    matrix = axes / np.sqrt(variances.clip(min=0) + 1e-4 * variances.mean() + 1e-12)
    return np.vstack([matrix, contexts.mean(0) @ matrix])


def _novelty(sight: Sight, whitening: Array) -> float:
    """The log of the Mahalanobis distance."""
    white = sight.context[0] @ whitening[:-1] - whitening[-1]
    return math.log(float(white @ white) + 1e-12) / 2
