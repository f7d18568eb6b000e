"""Combine what is known about single action dimensions into the groups of a schema."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import median
from typing import Any

from lissom.schema.features import Feature
from lissom.schema.groups import ActionMode, FeatureGroup, Schema
from lissom.schema.overrides import assign_fields

_AXIS_TOLERANCE = 1.5
_RATE_TOLERANCE = 1.15  # Factor within which an increment is in state units per second.


@dataclass(frozen=True)
class Relation:
    """How one action dimension relates to the state.

    Attributes:
        measured: The state column that reports it.
        gain: For a delta or a velocity, that column's change per control step and action unit.
    """

    mode: ActionMode | None
    measured: int | None = None
    gain: float | None = None


def classify_increment(gains: Collection[float], fps: float | None) -> ActionMode:
    """Return `velocity` if the fitted `gains` are about one period, else `delta`."""
    if not (gains and fps) or fps < _RATE_TOLERANCE**2:
        return "delta"
    return "velocity" if 1 / _RATE_TOLERANCE < median(gains) * fps < _RATE_TOLERANCE else "delta"


def describe_gains(
    group: FeatureGroup, mode: ActionMode | None, gains: list[float], fps: float | None
) -> dict[str, Any]:
    """Return `gains` as the scale of `group`, or as the tracking gain of its declared scale."""
    steps_per_unit = {"delta": 1.0, "velocity": fps}.get(mode or "")
    if not steps_per_unit:
        return {}
    fitted = [gain * steps_per_unit for gain in gains]
    if group.scale is None:
        return {"scale": fitted}
    ratio = median(value / scale for value, scale in zip(fitted, group.scale, strict=True))
    return {"tracking_gain": ratio} if ratio > 0 else {}


def apply_relations(
    state: Schema, action: Schema, relations: Mapping[int, Relation], fps: float | None
) -> Schema:
    """Return `action` with `relations`, and with the quantity that each counterpart has."""
    for group in action.groups:
        # Increments that add to a rotation's components are three scalars, not a rotation.
        if group.quantity == "rotation" and len(group.indices) == 3 and group.source != "user":
            gains = [relations[dim].gain for dim in group.indices if dim in relations]
            for dim in group.indices if any(gains) else ():
                fields = {"quantity": "rotation", "rotation": None, "source": group.source}
                action = assign_fields(action, [dim], fields)
    groups = [_apply_to_group(state, group, relations, fps) for group in action.groups]
    action = Schema.from_groups(action.names, groups)
    scalars = {group.measured: group for group in groups if group.quantity is None}
    for reported in state.groups:
        parts = [scalars[(column,)] for column in reported.indices if (column,) in scalars]
        if reported.quantity == "cartesian" and len(parts) == len(reported.indices):
            fields = {"quantity": "cartesian", "unit": reported.unit, "source": "inferred"}
            if len({part.mode for part in parts}) == 1:
                action = assign_fields(action, [part.indices[0] for part in parts], fields)
    return Schema.from_groups(action.names, list(map(_equalize_scales, action.groups)))


def _equalize_scales(group: FeatureGroup) -> FeatureGroup:
    """Give fitted axes one scale where they nearly agree, so that directions are preserved."""
    if group.source == "user" or group.tracking_gain or not group.scale:
        return group
    typical = median(map(abs, group.scale))
    if max(map(abs, group.scale)) > _AXIS_TOLERANCE * min(map(abs, group.scale)):
        return group
    return group.replace(scale=[math.copysign(typical, scale) for scale in group.scale])


def describe_pose_layouts(schema: Schema, features: Sequence[Feature]) -> Schema:
    """Mark as Cartesian three undescribed dimensions that precede a 3D rotation.

    They must begin one of `features`, or follow a described group.
    """
    boundaries = {0, *accumulate(len(feature.columns) for feature in features)}
    for group in schema.groups:
        first = min(group.indices)
        if not group.is_spatial_rotation or first < 3:
            continue
        parts = [schema.get_group(index) for index in range(first - 3, first)]
        is_open = all(part.quantity is None and part.rotation is None for part in parts)
        begins = first - 3 in boundaries or schema.get_group(first - 4).quantity is not None
        is_split = any(index in boundaries for index in (first - 2, first - 1))
        modes = {part.mode for part in parts}
        if is_open and begins and not is_split and len(modes) == 1:
            fields = {"quantity": "cartesian", "source": "inferred"}
            schema = assign_fields(schema, list(range(first - 3, first)), fields)
    return schema


def _apply_to_group(
    state: Schema, group: FeatureGroup, relations: Mapping[int, Relation], fps: float | None
) -> FeatureGroup:
    found = [relations[dim] for dim in group.indices if dim in relations]
    if not found:
        return group
    modes = {relation.mode for relation in found}
    mode = modes.pop() if len(modes) == 1 else None
    fields: dict[str, Any] = {"mode": mode}
    if group.source == "metadata" and group.mode != mode and group.quantity != "gripper":
        fields["source"] = "inferred"
    columns = [relation.measured for relation in found if relation.measured is not None]
    if len(columns) == len(group.indices):
        fields["measured"] = columns
    if gains := [relation.gain for relation in found if relation.gain]:
        own = {dim: relations[dim].gain for dim in group.indices if dim in relations}
        fields |= describe_gains(
            group, mode, [own.get(d) or median(gains) for d in group.indices], fps
        )
    if len(group.indices) == 1 and columns:
        reported = state.get_group(columns[0])
        if group.quantity is None and reported.quantity in ("joint", "gripper", "rotation"):
            fields |= reported.model_dump(include={"quantity", "unit", "unit_group"})
        # A target for an angle that wraps is such an angle, whether or not it wrapped.
        if mode == "position" and not group.rotation and reported.rotation in ("angle", "euler"):
            fields |= {"rotation": "angle", "period": reported.period}
    return group.replace(**fields)
