"""An end-effector pose as a vector: x, y and z in metres, then the orientation."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from lissom.schema.geometry import from_rotation, to_rotation
from lissom.schema.groups import FeatureGroup

Orientation = Literal["xyzw", "wxyz", "euler", "rotvec", "fixed"]

_ORIENTATIONS: dict[Orientation, tuple[tuple[str, ...], dict[str, str]]] = {
    "xyzw": (("qx", "qy", "qz", "qw"), {"rotation": "quaternion", "order": "xyzw"}),
    "wxyz": (("qw", "qx", "qy", "qz"), {"rotation": "quaternion", "order": "wxyz"}),
    "euler": (("roll", "pitch", "yaw"), {"rotation": "euler", "order": "xyz", "unit": "rad"}),
    "rotvec": (("rx", "ry", "rz"), {"rotation": "rotvec", "unit": "rad"}),
    "fixed": ((), {}),
}
"""The names and the schema fields of each orientation."""


@dataclass(frozen=True)
class Tool:
    """Euler angles are in radians, about the base's x, y and z in that order."""

    orientation: Orientation

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "y", "z", *_ORIENTATIONS[self.orientation][0])

    @cached_property
    def groups(self) -> list[FeatureGroup]:
        """The Cartesian position, then the rotation unless it is fixed."""
        groups = [FeatureGroup(indices=(0, 1, 2), quantity="cartesian", unit="m")]
        if fields := _ORIENTATIONS[self.orientation][1]:
            groups.append(FeatureGroup.parse({"indices": range(3, len(self.names)), **fields}))
        return groups

    def limits(self, linear: float, angular: float) -> list[float]:
        """Return a limit for each value. The three Cartesian axes share `linear`."""
        return [linear / math.sqrt(3)] * 3 + [angular] * (len(self.names) - 3)

    def combine_limits(self, values: NDArray[np.float64]) -> tuple[float, float]:
        """Return the linear and the angular limit that the per-value limits amount to."""
        angular = values[3 : len(self.names)].max(initial=0)
        return float(np.linalg.norm(values[:3])), float(angular)

    def join(self, position: ArrayLike, rotation: Rotation) -> NDArray[np.float64]:
        """Return the pose vector of `position` and `rotation`."""
        is_fixed = self.orientation == "fixed"
        return np.append(position, [] if is_fixed else from_rotation(self.groups[1], rotation))

    def rotation(self, pose: NDArray[Any], fixed: Rotation) -> Rotation:
        """Return the rotation in `pose`, or `fixed` if the vector has none."""
        if self.orientation == "fixed":
            return fixed
        return to_rotation(self.groups[1], pose[3 : len(self.names)])
