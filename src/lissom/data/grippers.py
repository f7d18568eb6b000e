"""The levels of the action dimensions that are classified."""

from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.ndimage import median_filter

from lissom.errors import ConfigError
from lissom.schema.features import Feature, find_indices, list_dimension_names
from lissom.schema.inference import MAX_DISCRETE_VALUES
from lissom.spec import Gripper

_GRID_SIZE = 9
_HOLD_FRAMES = 5
_RESOLUTION = 1 / 32  # Largest distance from a held value to a level, as a fraction of the range.
_GLITCH_MARGIN = 0.25  # As a fraction of the sustained range.
_FOLLOWS = 0.7  # Correlation of its reading with its command.
_RARE = 0.02  # Share of frames under which a level is only passed through.


def find_named_grippers(keys: Sequence[str], features: Sequence[Feature]) -> list[int]:
    """Find the dimensions of keys such as `action[6]` or `gripper.pos`. `none` means none."""
    if list(keys) == ["none"]:
        return []
    names, dims = list_dimension_names(features), set()
    for key in keys:
        if (indices := find_indices(features, key)) is None:
            raise ConfigError(f"--grippers {key} is not part of the action: {', '.join(names)}.")
        dims.update(indices)
    if len(dims) == len(names):
        raise ConfigError("--grippers names every action dimension; at least one must be smooth.")
    return sorted(dims)


def create_grippers(dims: Sequence[int], episodes: Sequence[NDArray[Any]]) -> list[Gripper]:
    """Create a gripper for each of `dims`, from each episode's (frames, action_dim) actions."""
    grippers = []
    for dim in dims:
        paths = remove_glitches([episode[:, dim] for episode in episodes])
        levels = _add_held_levels(levels_of(np.concatenate(paths)), paths)
        grippers.append(Gripper(dim=dim, levels=levels))
    return grippers


def extend_grippers(grippers: Sequence[Gripper], episodes: Sequence[NDArray[Any]]) -> list[Gripper]:
    """Add to a trained policy's `grippers` the new values that `episodes` hold."""
    extended = []
    for gripper in grippers:
        paths = remove_glitches([episode[:, gripper.dim] for episode in episodes])
        levels = _add_held_levels(gripper.levels, paths) if gripper.thresholds else gripper.levels
        extended.append(gripper.model_copy(update={"levels": levels}))
    return extended


def remove_glitches(paths: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
    """Replace the values of one dimension's episodes that lie far outside all sustained values.

    A brief value that most episodes have, such as a final release, is no glitch.
    """
    medians = [median_filter(path, _HOLD_FRAMES, mode="mirror") for path in paths]
    extremes = np.median([(path.min(), path.max()) for path in paths], axis=0)
    sustained = np.concatenate([*medians, extremes])
    margin = _GLITCH_MARGIN * np.ptp(sustained) or np.inf
    low, high = sustained.min() - margin, sustained.max() + margin
    return [
        np.where((path < low) | (path > high), median, path)
        for path, median in zip(paths, medians, strict=True)
    ]


def _add_held_levels(levels: Sequence[float], paths: Sequence[NDArray[Any]]) -> tuple[float, ...]:
    """Add levels until each value that is held in `paths`, however rarely, has one close to it."""
    tolerance = _RESOLUTION * (levels[-1] - levels[0])
    windows = [
        sliding_window_view(path, _HOLD_FRAMES) for path in paths if len(path) >= _HOLD_FRAMES
    ]
    held = np.concatenate([[], *(w[np.ptp(w, axis=1) <= tolerance / 4, -1] for w in windows)])
    found = list(levels)
    while (held := held[abs(held[:, None] - found).min(1) > tolerance]).size:
        found.append(float(np.quantile(held, 0.5, method="lower")))
    return tuple(sorted(found))


def with_reading(
    gripper: Gripper,
    states: NDArray[Any],
    actions: NDArray[Any],
    taken: Container[object],
) -> Gripper:
    """Find the state column, among those not `taken`, that an analogue gripper moves."""
    values = actions[:, gripper.dim]
    free = [i for i in range(states.shape[1]) if i not in taken and np.ptp(states[:, i])]
    if len(np.unique(values)) <= MAX_DISCRETE_VALUES or not free:
        return gripper
    correlations = [abs(np.corrcoef(values, states[:, i])[0, 1]) for i in free]
    reading = free[np.argmax(correlations)] if max(correlations) > _FOLLOWS else None
    return gripper.model_copy(update={"reading": reading})


def levels_of(values: NDArray[np.float32]) -> list[float]:
    """The values themselves if few; else both ends, and those between where it dwells."""
    if len(distinct := np.unique(values)) <= MAX_DISCRETE_VALUES:
        return distinct.tolist()
    cells = np.rint((values - distinct[0]) / np.ptp(values) * (_GRID_SIZE - 1))
    return [
        float(np.median(values[cells == cell]))
        for cell in range(_GRID_SIZE)
        if cell in (0, _GRID_SIZE - 1) or np.mean(cells == cell) >= _RARE
    ]
