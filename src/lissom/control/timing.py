"""Check what a caller says has happened since the last plan."""

from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.errors import ObservationError
from lissom.folder.manifest import Manifest

_MOST_STEPS = 1_000_000


def check_timing(
    manifest: Manifest, steps_executed: object, delay: object, last_action: ArrayLike | None
) -> NDArray[np.float32] | None:
    """Return the last action as a batch of one."""
    _check_count("steps_executed", steps_executed, 1, _MOST_STEPS)
    _check_count("delay", delay, 0, manifest.config.horizon - 1)
    if last_action is None:
        return None
    dim = manifest.spec.action_dim
    try:
        executed = np.array([last_action], np.float32)
    except (TypeError, ValueError):
        executed = np.empty(0, np.float32)
    if executed.shape != (1, dim) or not np.isfinite(executed).all():
        raise ObservationError(f"last_action must be {dim} finite numbers.")
    return executed


def _check_count(name: str, value: object, least: int, most: int) -> None:
    if not (isinstance(value, (int, Integral)) and least <= int(value) <= most):
        raise ObservationError(
            f"{name} is {value!r:.40}; it must be a whole number from {least} to {most}."
        )
