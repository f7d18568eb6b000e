"""The rated limits of each Franka model.

franky's own table depends on the libfranka version that it was built with, not on the arm.
"""

from dataclasses import dataclass, replace
from typing import Any, Literal
from xml.etree import ElementTree

import numpy as np
from numpy.typing import ArrayLike

from lissom.errors import ConfigError

ModelName = Literal["panda", "fr3"]
LimitGroup = Literal["joint", "translation", "rotation", "elbow"]


@dataclass(frozen=True)
class FrankaRating:
    """Limits in radians, metres and seconds.

    Attributes:
        low, high: The range of each joint.
        dynamics: The maximum velocity, acceleration and jerk of each group.
    """

    low: ArrayLike
    high: ArrayLike
    dynamics: dict[LimitGroup, Any]


_PANDA = FrankaRating(
    low=[-2.8973, -1.7628, -2.8973, -3.0718, -2.8973, -0.0175, -2.8973],
    high=[2.8973, 1.7628, 2.8973, -0.0698, 2.8973, 3.7525, 2.8973],
    dynamics={
        "joint": [
            [2.175, 2.175, 2.175, 2.175, 2.61, 2.61, 2.61],
            [15, 7.5, 10, 12.5, 15, 20, 20],
            [7500, 3750, 5000, 6250, 7500, 10000, 10000],
        ],
        "translation": [1.7, 13, 6500],
        "rotation": [2.5, 25, 12500],
        "elbow": [2.175, 10, 5000],
    },
)
_FR3 = FrankaRating(
    low=[-2.7437, -1.7837, -2.9007, -3.0421, -2.8065, 0.5445, -3.0159],
    high=[2.7437, 1.7837, 2.9007, -0.1518, 2.8065, 4.5169, 3.0159],
    dynamics={
        "joint": [[2.62, 2.62, 2.62, 2.62, 5.26, 4.18, 5.26], [10] * 7, [5000] * 7],
        "translation": [3, 9, 4500],
        "rotation": [2.5, 17, 8500],
        "elbow": [1.5, 10, 5000],
    },
)
_RATINGS: dict[ModelName, FrankaRating] = {"panda": _PANDA, "fr3": _FR3}
_URDF_PREFIXES: dict[str, ModelName] = {"panda": "panda", "fer": "panda", "fr3": "fr3"}


def get_rating(urdf: str | None, model: ModelName | None) -> FrankaRating:
    """Return the limits of the connected arm, or those common to all models if it is unknown.

    Args:
        urdf: The arm's own description, which libfranka provides from version 0.15.
        model: The model that the user named.
    """
    if not urdf:
        return _RATINGS[model] if model else _intersect_ratings()
    description = ElementTree.fromstring(urdf)
    urdf_name = description.get("name", "")
    reported = next((m for key, m in _URDF_PREFIXES.items() if urdf_name.startswith(key)), None)
    if model and reported and model != reported:
        raise ConfigError(f"model is '{model}', but the arm reports that it is '{urdf_name}'.")
    limits = [limit.attrib for limit in description.findall("joint[@type='revolute']/limit")[:7]]
    return replace(
        get_rating(None, reported or model),
        low=[float(limit["lower"]) for limit in limits],
        high=[float(limit["upper"]) for limit in limits],
    )


def _intersect_ratings() -> FrankaRating:
    return FrankaRating(
        np.maximum(_PANDA.low, _FR3.low),
        np.minimum(_PANDA.high, _FR3.high),
        {
            group: np.minimum(_PANDA.dynamics[group], _FR3.dynamics[group])
            for group in _FR3.dynamics
        },
    )
