"""What the plots and videos on white share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLUE, INK = "#2563eb", "#30343f"
"""For the policy, and for all else."""


def largest(values: NDArray[Any], count: int) -> list[int]:
    """The places of that many, in their own order. A page has no room for every joint."""
    return sorted(np.argsort(-values, kind="stable")[:count].tolist())
