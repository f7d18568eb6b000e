"""Refuse an action before it reaches a simulator."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lissom.errors import TaskError


def check_action(action: ArrayLike, names: Sequence[str]) -> None:
    if np.shape(action) != (len(names),) or not np.isfinite(action).all():
        raise TaskError(f"An action is {', '.join(names)}, finite; got {action!s}.")
