"""Tell a column's sensor noise from its motion, without comparing it with any other column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lissom.schema.transitions import clip_outliers

_PEAK_DEVIATIONS = 7
_MAX_COUNTS = 3.5
_NOISE_FRACTION = 0.3


@dataclass(frozen=True)
class ColumnNoise:
    """For each column of some episodes.

    Attributes:
        ranges: The difference between its extremes.
        amplitudes: The largest difference that white noise or rounding makes between two frames.
        is_noise: Whether white noise accounts for much of its deviation.
        is_coarse: Whether it spans only a few of its smallest steps, as an encoder at rest does.
    """

    ranges: NDArray[np.float64]
    amplitudes: NDArray[np.float64]
    is_noise: NDArray[np.bool_]
    is_coarse: NDArray[np.bool_]

    @classmethod
    def estimate(cls, episodes: Sequence[NDArray[Any]]) -> Self:
        """Estimate it from (frames, dim) `episodes`, whose rotations must be continuous."""
        values = np.concatenate(episodes).astype(np.float64)
        # A recorder's first frame is often left over from the episode before.
        steps = [np.diff(episode[1:].astype(np.float64), axis=0) for episode in episodes]
        # White noise makes consecutive differences anticorrelated, by its variance.
        products = clip_outliers(np.concatenate([step[1:] * step[:-1] for step in steps]))
        deviations = np.sqrt((-products.sum(0) / max(len(products), 1)).clip(min=0))
        sizes, ranges = abs(np.concatenate(steps)), np.ptp(values, axis=0)
        return cls(
            ranges,
            np.maximum(_PEAK_DEVIATIONS * deviations, 1e-5 * abs(values).max(0)),
            deviations > _NOISE_FRACTION * values.std(0),
            ranges <= _MAX_COUNTS * sizes.min(0, initial=np.inf, where=sizes > 0),
        )

    @property
    def is_jitter(self) -> NDArray[np.bool_]:
        """Whether a column only flickers among adjacent encoder counts."""
        return self.is_noise & self.is_coarse
