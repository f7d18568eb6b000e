"""The schema's types. A field that is None is undetermined."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveFloat, model_validator

from lissom.records import Record

Quantity = Literal["joint", "cartesian", "rotation", "gripper", "other"]
ActionMode = Literal["position", "delta", "velocity"]
Representation = Literal["angle", "quaternion", "rotvec", "euler", "6d"]
Source = Literal["user", "metadata", "inferred"]

ROTATION_SIZES: dict[Representation, int] = {
    "angle": 1,
    "quaternion": 4,
    "rotvec": 3,
    "euler": 3,
    "6d": 6,
}
OPTION = "--feature-schema"
"""The option that overrides any field."""

_ORDERS = {
    "quaternion": ("xyzw|wxyz", "xyzw or wxyz"),
    "euler": (r"(?!.*(.)\1)([xyz]{3}|[XYZ]{3})", "xyz (extrinsic), ZYX (intrinsic) or the like"),
    "6d": ("columns|rows", "columns or rows"),
}
_EXAMPLE_VALUES = {
    "quantity": "joint|cartesian|rotation|gripper|other",
    "mode": "position|delta|velocity",
    "rotation": "quaternion|rotvec|euler|6d|angle",
    "order": "xyzw|wxyz|xyz|ZYX|columns|rows",
    "measured": "INPUT",
    "scale": "NUMBER",
}


def _to_tuple(values: Any) -> Any:
    return None if values is None else np.ravel(values).tolist()


Indices = Annotated[tuple[NonNegativeInt, ...], BeforeValidator(_to_tuple)]


class FeatureGroup(Record, frozen=True):
    """Dimensions of a vector that form one physical quantity.

    A joint or a gripper has one dimension, a Cartesian position up to three, and a rotation
    as many as its representation needs.

    Attributes:
        indices: The dimensions, in component order: x, y, z for a Cartesian position.
        quantity: What they describe.
        mode: Whether a value is a position, a change per control step, or a change per second.
        rotation: The rotation representation. `angle` is a scalar that wraps at `period`.
        order: `xyzw` or `wxyz` for a quaternion, SciPy's axis sequence for Euler angles, and
            `columns` or `rows` of the rotation matrix for 6D.
        period: One revolution in the values' unit, for an angle, Euler angles or a rotation
            vector. The default is 2π.
        unit: The physical unit, such as m, mm, rad or deg, where the metadata gives it.
        unit_group: Magnitudes may be compared only between groups with the same label.
            None makes this group its own unit group.
        measured: For an action, the indices of the state's group that reports this quantity.
            A rotation may be reported in another representation.
        scale: For a delta or a velocity, the physical change that one action unit commands,
            for each dimension: in the unit of `measured`, or in radians for a 3D rotation.
        tracking_gain: The fraction of that change which the demonstrations' robot executed.
        frame: The frame of a Cartesian or rotational delta or velocity.
        source: Where the description comes from.
    """

    indices: Annotated[Indices, Field(min_length=1)]
    quantity: Quantity | None = None
    mode: ActionMode | None = "position"
    rotation: Representation | None = None
    order: str | None = None
    period: PositiveFloat | None = None
    unit: str | None = None
    unit_group: str | None = None
    measured: Indices | None = None
    scale: Annotated[tuple[float, ...] | None, BeforeValidator(_to_tuple)] = None
    tracking_gain: PositiveFloat | None = None
    frame: Literal["base", "tool"] = "base"
    source: Source = "user"

    @model_validator(mode="before")
    @classmethod
    def _fill_implied_fields(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values, rotation = dict(values), values.get("rotation")
        if rotation in ("angle", "euler", "rotvec") and values.get("period") is None:
            values["period"] = math.tau
        if rotation not in (None, "angle") and values.get("quantity") is None:
            values["quantity"] = "rotation"
        if values.get("scale") is not None and np.size(values["scale"]) == 1:
            values["scale"] = _to_tuple(values["scale"]) * np.size(values.get("indices", 0))
        return values

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        size = len(self.indices)
        if self.rotation and size != (expected := ROTATION_SIZES[self.rotation]):
            raise ValueError(f"rotation={self.rotation} needs {expected} dimensions, not {size}")
        if self.is_spatial_rotation and self.quantity != "rotation":
            raise ValueError(f"rotation={self.rotation} needs quantity=rotation")
        if self.quantity == "cartesian" and size > 3:
            raise ValueError(f"a Cartesian position has at most 3 dimensions, not {size}")
        if self.quantity not in ("cartesian", "rotation") and size > 1:
            raise ValueError("only a Cartesian position or a rotation has several dimensions")
        if self.order is not None:
            pattern, expected_order = _ORDERS.get(self.rotation or "", ("", "no order"))
            if not re.fullmatch(pattern, self.order):
                raise ValueError(
                    f"rotation={self.rotation} takes {expected_order}, not order={self.order}"
                )
        if self.period is not None and self.rotation not in ("angle", "euler", "rotvec"):
            raise ValueError("period needs rotation=angle, rotation=euler or rotation=rotvec")
        if self.scale is not None and (len(self.scale) != size or not all(self.scale)):
            raise ValueError(f"scale needs one non-zero number, or {size}")
        return self

    @property
    def is_spatial_rotation(self) -> bool:
        """Whether the values represent a 3D rotation."""
        return self.rotation not in (None, "angle")

    @property
    def is_incremental(self) -> bool:
        """Whether the values are deltas or velocities."""
        return self.mode in ("delta", "velocity")

    def replace(self, **changes: Any) -> Self:
        """Return a validated copy with `changes` applied."""
        return self.parse(self.model_dump() | changes)

    def list_undetermined_fields(self) -> list[str]:
        """List the fields that are needed to execute this action group, and are None.

        A position needs no further field on a robot that takes the same representation.
        """
        required = ["mode"]
        if self.is_incremental and self.quantity != "gripper":
            required += ["scale"] + ["quantity"] * (self.measured is None and self.scale is None)
            required += ["rotation"] * (self.quantity == "rotation" and len(self.indices) > 1)
            required += ["order"] * (self.rotation in _ORDERS)
        return [name for name in required if getattr(self, name) is None]


class Schema(Record, frozen=True):
    """The meaning of every dimension of one vector: a state, an action or a robot's command.

    Attributes:
        names: One for each dimension.
        groups: They cover each dimension once, and are sorted by their lowest index.
    """

    names: tuple[str, ...]
    groups: tuple[FeatureGroup, ...]

    @model_validator(mode="after")
    def _check_coverage(self) -> Self:
        counts = Counter(index for group in self.groups for index in group.indices)
        if counts != Counter(range(len(self.names))):
            raise ValueError(
                f"the groups' indices are {sorted(counts.elements())}, and must cover "
                f"0 to {len(self.names) - 1} once each"
            )
        return self

    @classmethod
    def from_groups(
        cls, names: Sequence[str], groups: Sequence[FeatureGroup] = (), **defaults: Any
    ) -> Self:
        """Build a schema in which each dimension outside `groups` has the fields `defaults`."""
        covered = {index for group in groups for index in group.indices}
        remaining = [
            FeatureGroup.parse({"indices": index, **defaults})
            for index in range(len(names))
            if index not in covered
        ]
        ordered = sorted([*groups, *remaining], key=lambda group: min(group.indices))
        return cls.parse({"names": names, "groups": ordered})

    def get_group(self, index: int) -> FeatureGroup:
        """Return the group that contains dimension `index`."""
        return next(group for group in self.groups if index in group.indices)

    def get_field(self, field: str) -> list[Any]:
        """Return, for each dimension, the value of `field` in its group."""
        values = {i: getattr(group, field) for group in self.groups for i in group.indices}
        return [values[index] for index in range(len(self.names))]

    def get_mask(self, field: str, *values: object) -> NDArray[np.bool_]:
        """Return, for each dimension, whether its `field` is one of `values`."""
        return np.array([value in values for value in self.get_field(field)], bool)

    def list_unit_groups(self) -> list[list[int]]:
        """List the dimensions of each unit group."""
        members: dict[object, list[int]] = {}
        for group in self.groups:
            members.setdefault(group.unit_group or group.indices, []).extend(group.indices)
        return list(members.values())

    def compute_unit_maxima(self, magnitudes: NDArray[Any]) -> NDArray[np.float64]:
        """Return, for each dimension, the largest of `magnitudes` within its unit group."""
        maxima = np.array(magnitudes, np.float64)
        for indices in self.list_unit_groups():
            maxima[indices] = maxima[indices].max()
        return maxima

    def format_key(self, group: FeatureGroup) -> str:
        """Format the key that selects `group` in an override."""
        return "+".join(self.names[index] for index in group.indices)

    def format_undetermined(self, group: FeatureGroup, fields: Sequence[str]) -> str:
        """Format an error message that names `group`, its `fields` and the option to set them."""
        key = self.format_key(group)
        assignments = " ".join(f"{name}={_EXAMPLE_VALUES.get(name, 'VALUE')}" for name in fields)
        return (
            f"The {' and '.join(fields)} of {key} cannot be determined from the demonstrations. "
            f"Pass {OPTION} '{key} {assignments}'."
        )


def is_directly_measured(target: FeatureGroup, state: Schema) -> bool:
    """Whether `target` is a position that `state` reports in the same representation."""
    if target.mode != "position" or len(target.measured or ()) != len(target.indices):
        return False
    reported = state.get_group((target.measured or ())[0])
    if not (target.is_spatial_rotation and reported.is_spatial_rotation):
        return True
    is_same_order = None in (target.order, reported.order) or target.order == reported.order
    return is_same_order and (target.rotation, target.period) == (
        reported.rotation,
        reported.period,
    )
