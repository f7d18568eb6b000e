"""Convert, compare and interpolate the rotations that a `FeatureGroup` describes.

Each function takes the group's own values, `vector[..., group.indices]`.
"""

import math
import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

from lissom.schema.groups import FeatureGroup

Vector = NDArray[np.float64]


def to_rotation(group: FeatureGroup, values: ArrayLike) -> Rotation:
    """Convert (size,) or (count, size) `values` of a 3D rotation.

    An undetermined order is read as xyzw or as columns. Distances and interpolation do not
    depend on that choice. Euler angles without an order are read as extrinsic xyz.
    """
    values = np.array(values, np.float64)
    match group.rotation:
        case "quaternion":
            return Rotation.from_quat(values, scalar_first=group.order == "wxyz")
        case "rotvec":
            return Rotation.from_rotvec(values * _get_radians_per_unit(group))
        case "euler":
            return Rotation.from_euler(group.order or "xyz", values * _get_radians_per_unit(group))
        case "6d":
            first = _normalize(values[..., :3])
            third = _normalize(np.cross(first, values[..., 3:]))
            axes = [first, np.cross(third, first), third]
            return Rotation.from_matrix(np.stack(axes, -2 if group.order == "rows" else -1))
    raise ValueError(f"rotation={group.rotation} is not a 3D rotation")


def from_rotation(
    group: FeatureGroup, rotation: Rotation, reference: ArrayLike | None = None
) -> Vector:
    """Convert `rotation` to the group's representation, closest to `reference` if given."""
    match group.rotation:
        case "quaternion":
            values = rotation.as_quat(scalar_first=group.order == "wxyz")
        case "rotvec":
            values = rotation.as_rotvec() / _get_radians_per_unit(group)
        case "euler":
            with warnings.catch_warnings():  # In gimbal lock, SciPy's choice is still valid.
                warnings.filterwarnings("ignore", "Gimbal lock")
                values = rotation.as_euler(group.order or "xyz") / _get_radians_per_unit(group)
        case "6d":
            matrix = rotation.as_matrix()
            axes = matrix if group.order == "rows" else matrix.swapaxes(-1, -2)
            values = np.concatenate([axes[..., 0, :], axes[..., 1, :]], axis=-1)
        case _:
            raise ValueError(f"rotation={group.rotation} is not a 3D rotation")
    return values if reference is None else canonicalize(group, values, reference)


def canonicalize(group: FeatureGroup, values: ArrayLike, reference: ArrayLike) -> Vector:
    """Return the values that describe the same rotation and lie closest to `reference`.

    Values of any other quantity are returned unchanged.
    """
    values, reference = np.array(values, np.float64), np.asarray(reference, np.float64)
    period = group.period or math.tau
    match group.rotation:
        case "angle":
            return _wrap_near(values, reference, period)
        case "quaternion":
            return np.where(_dot(values, reference) < 0, -values, values)
        case "rotvec":
            angle = np.linalg.norm(values, axis=-1, keepdims=True)
            axis = _normalize(np.where(angle > 0, values, reference))
            return axis * _wrap_near(angle, _dot(axis, reference), period)
        case "euler":
            # Each rotation has a second solution, with the outer angles half a period away.
            is_proper = len(set(group.order or "xyz")) == 2
            second = values * [1, -1, 1] + np.array([1, not is_proper, 1]) * period / 2
            first, second = (_wrap_near(v, reference, period) for v in (values, second))
            errors = [_dot(v - reference, v - reference) for v in (first, second)]
            return np.where(errors[0] <= errors[1], first, second)
    return values


def compute_distance(group: FeatureGroup, first: ArrayLike, second: ArrayLike) -> Vector:
    """Compute the geodesic angle in radians for a 3D rotation, else the Euclidean distance."""
    if group.is_spatial_rotation:
        difference = to_rotation(group, first) * to_rotation(group, second).inv()
        return np.asarray(difference.magnitude())
    return np.linalg.norm(canonicalize(group, first, second) - np.asarray(second), axis=-1)


def interpolate(group: FeatureGroup, start: ArrayLike, end: ArrayLike, fraction: float) -> Vector:
    """Return the point at `fraction` of the shortest path from `start` to `end`."""
    start = np.asarray(start, np.float64)
    if not group.is_spatial_rotation:
        return start + fraction * (canonicalize(group, end, start) - start)
    origin = to_rotation(group, start)
    increment = (to_rotation(group, end) * origin.inv()).as_rotvec()
    return from_rotation(group, Rotation.from_rotvec(fraction * increment) * origin, start)


def _get_radians_per_unit(group: FeatureGroup) -> float:
    return math.tau / (group.period or math.tau)


def _wrap_near(values: NDArray[Any], reference: NDArray[Any], period: float) -> Vector:
    return values - period * np.round((values - reference) / period)


def _dot(first: NDArray[Any], second: NDArray[Any]) -> Vector:
    return (first * second).sum(-1, keepdims=True)


def _normalize(vectors: NDArray[Any]) -> Vector:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-300)
