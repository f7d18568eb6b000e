"""Correlate actions with the state changes that follow them."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.rotations import Rotations

Array = NDArray[np.float64]

_MAX_FRAMES = 20_000
_MAX_LAG = 3
_SLOW_RESPONSE = 9  # Control steps within which a compliant robot reaches a commanded velocity.
_FIT_WINDOW = 8  # Summing over this many steps includes the motion that lags its command.
_OUTLIER_QUANTILE = 0.99


class Transitions:
    """Consecutive frames of a sample of the episodes.

    Attributes:
        before, after: (frames, state_dim) states on each side of a control step.
        changes: Their differences, taking rotations the short way.
        actions: (frames, action_dim) actions of that step.
    """

    def __init__(
        self, states: Sequence[NDArray[Any]], actions: Sequence[NDArray[Any]], rotations: Rotations
    ) -> None:
        stride = 1 + sum(map(len, actions)) // _MAX_FRAMES
        states, actions = (
            [episode[:_MAX_FRAMES].astype(np.float64) for episode in episodes[::stride]]
            for episodes in (states, actions)
        )
        self.before = np.concatenate([episode[:-1] for episode in states])
        self.after = np.concatenate([episode[1:] for episode in states])
        self.changes = np.concatenate([rotations.compute_changes(episode) for episode in states])
        self.actions = np.concatenate([episode[:-1] for episode in actions])
        ages = np.concatenate([np.arange(len(episode) - 1) for episode in actions])
        self._lagged_rows = [
            np.arange(len(ages)) - np.minimum(ages, lag) for lag in range(_SLOW_RESPONSE)
        ]
        clipped = clip_outliers(self.actions)
        self._drives = [clipped[rows] for rows in self._lagged_rows[: _MAX_LAG + 1]]
        self._drives.append(sum(clipped[rows] for rows in self._lagged_rows) / _SLOW_RESPONSE)

    def __len__(self) -> int:
        return len(self.actions)

    def correlate_columns(self, motion: Array, centered: bool = True) -> Array:
        """Correlate each action dimension with each column of `motion`, at its best lag."""
        motion = _normalize(clip_outliers(motion), centered, axis=0)
        return self._select_best_lag(lambda drive: _normalize(drive, centered, axis=0).T @ motion)

    def correlate_vectors(self, triples: Sequence[Sequence[int]], motion: Array) -> Array:
        """Correlate each of the action's `triples` with the 3D `motion`, under one scale."""
        motion = _normalize(clip_outliers(motion), True, axis=None)
        rows = np.array(triples)

        def correlate(drive: Array) -> Array:
            products, variances = drive.T @ motion, len(drive) * drive.var(0)
            return products[rows, range(3)].sum(1) / np.sqrt(variances[rows].sum(1) + 1e-300)

        return self._select_best_lag(correlate)

    def fit_gain(self, dims: Sequence[int], motion: Array, scale: Any = 1.0) -> float | None:
        """Fit `motion` ≈ gain × `scale` × action, robustly. None if the action is always zero."""
        candidates = [scale * self.actions[:, dims][rows] for rows in self._lagged_rows]
        commands = max(candidates[: _MAX_LAG + 1], key=lambda c: abs((c * motion).sum()))
        window = min(_FIT_WINDOW, len(self))
        x, y = (
            np.lib.stride_tricks.sliding_window_view(values, window, axis=0).sum(-1).ravel()
            for values in (commands, motion)
        )
        if not (moves := x != 0).any():
            return None
        ratios, weights = y[moves] / x[moves], abs(x[moves])
        order = ratios.argsort()
        cumulative = weights[order].cumsum()
        return float(ratios[order][np.searchsorted(cumulative, cumulative[-1] / 2)]) or None

    def _select_best_lag(self, correlate: Callable[[Array], Array]) -> Array:
        scores = np.array([correlate(drive) for drive in self._drives])
        return np.take_along_axis(scores, abs(scores).argmax(0)[None], 0)[0]


def clip_outliers(values: Array) -> Array:
    """Clip each column to a high quantile of its non-zero magnitudes."""
    limits = [
        np.quantile(column[column > 0], _OUTLIER_QUANTILE) if column.any() else 0.0
        for column in abs(values).T
    ]
    return values.clip(np.negative(limits), limits)


def _normalize(values: Array, centered: bool, axis: int | None) -> Array:
    """Scale to unit norm. A column whose variation is only rounding error becomes zero."""
    magnitudes = np.linalg.norm(values, axis=axis)
    values = values - centered * values.mean(0)
    norms = np.linalg.norm(values, axis=axis)
    return values / np.where(norms > 1e-4 * magnitudes, norms, np.inf)
