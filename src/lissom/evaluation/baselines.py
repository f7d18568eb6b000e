"""Plans that take no learning, made from the recorded actions up to a tick ago."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def baseline_plans(
    actions: NDArray[Any], velocities: NDArray[np.bool_], horizon: int
) -> dict[str, NDArray[Any]]:
    """(frames, horizon, dim) plans from one episode's continuous (frames, dim) actions.

    For a position, to hold still is to repeat the last command, and constant velocity
    extends the last two. For a velocity they are zero, and the last command.
    """
    ticks = np.arange(len(actions))
    last, before = (actions[(ticks - back).clip(min=0), None] for back in (1, 2))
    ahead = np.arange(1, horizon + 1)[:, None]
    return {
        "hold_still": np.where(velocities, 0 * ahead, last),
        "constant_velocity": last + ahead * np.where(velocities, 0, last - before),
    }
