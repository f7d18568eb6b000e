"""Apply a user's overrides, such as `action[:3] quantity=cartesian mode=delta scale=0.05`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lissom.errors import ConfigError
from lissom.schema.features import Feature, find_indices
from lissom.schema.groups import OPTION, FeatureGroup, Schema, Source

_FIELDS = [name for name in FeatureGroup.model_fields if name not in ("indices", "source")]
_ASSIGNMENT = re.compile(r"\s+(\w+)=")


def apply_overrides(
    state: Schema,
    action: Schema,
    inputs: Sequence[Feature],
    actions: Sequence[Feature],
    overrides: Sequence[str],
    source: Source = "user",
) -> tuple[Schema, Schema]:
    """Return the `state` and `action` schemas with each of `overrides` applied in turn.

    A key that names both an action and an input dimension selects the action. A dataset's
    metadata may describe columns that are not used, so its invalid declarations are skipped.
    """
    for override in overrides:
        try:
            key, fields = _parse_override(override, inputs)
            fields["source"] = source
            if (indices := find_indices(actions, key)) is not None:
                action = assign_fields(action, indices, fields)
                state = _describe_measured_rotation(state, action.get_group(indices[0]))
            elif (indices := find_indices(inputs, key)) is not None:
                state = assign_fields(state, indices, fields)
            else:
                known = ", ".join(feature.name for feature in (*actions, *inputs))
                raise ConfigError(
                    f"'{key}' selects no action or input. Use a slice of {known}, or one of: "
                    f"{', '.join(action.names)}."
                )
        except ConfigError as error:
            if source == "user":
                raise ConfigError(f"{OPTION} '{override}': {error}") from None
    return state, action


def assign_fields(schema: Schema, indices: Sequence[int], fields: dict[str, Any]) -> Schema:
    """Return `schema` with `fields` set on the dimensions `indices`, regrouped as they imply."""
    if len(set(indices)) < len(indices):
        raise ConfigError("a dimension is selected twice.")
    fields = {"source": "user"} | fields
    is_spatial = fields.get("rotation") not in (None, "angle")
    merges = is_spatial or fields.get("quantity") in ("cartesian", "rotation")
    regroups = merges or "quantity" in fields or "rotation" in fields
    selected: list[FeatureGroup] = []
    others: list[FeatureGroup] = []
    for group in schema.groups:
        overlap = set(group.indices) & set(indices)
        if overlap and len(overlap) < len(group.indices) and not regroups:
            raise ConfigError(f"select all of the {group.quantity} {schema.format_key(group)}.")
        is_intact = len(overlap) == len(group.indices) == len(indices) and merges
        for part in _split_group(group) if overlap and regroups and not is_intact else [group]:
            (selected if part.indices[0] in indices else others).append(part)
    selected.sort(key=lambda group: indices.index(group.indices[0]))
    if merges:
        selected = [_update_group(_merge_groups(selected, indices), fields)]
    else:
        selected = [_update_group(g.model_dump(), _select(fields, g, indices)) for g in selected]
    return Schema.from_groups(schema.names, others + selected)


def _parse_override(override: str, inputs: Sequence[Feature]) -> tuple[str, dict[str, Any]]:
    key, *parts = _ASSIGNMENT.split(override.strip())
    if not parts:
        raise ConfigError(f"expected 'KEY FIELD=VALUE ...', with a field of {', '.join(_FIELDS)}.")
    fields: dict[str, Any] = {}
    for name, value in zip(parts[::2], parts[1::2], strict=True):
        if name not in _FIELDS or name in fields:
            raise ConfigError(f"'{name}' is repeated, or is not one of {', '.join(_FIELDS)}.")
        if value.lower() == "none":
            fields[name] = None
        elif name == "measured":
            if (measured := find_indices(inputs, value)) is None:
                raise ConfigError(f"measured={value} is not among the inputs.")
            fields[name] = measured
        elif name == "scale":
            try:
                fields[name] = [float(number) for number in value.split(",")]
            except ValueError:
                raise ConfigError(f"scale={value} is not a list of numbers.") from None
        else:
            fields[name] = value
    return key, fields


def _split_group(group: FeatureGroup) -> list[FeatureGroup]:
    """Split `group` into dimensions of an undetermined quantity."""
    if len(group.indices) == 1:
        return [group]
    measured = group.measured if len(group.measured or ()) == len(group.indices) else None
    return [
        FeatureGroup(
            indices=(index,),
            mode=group.mode,
            measured=measured and (measured[component],),
            scale=group.scale and (group.scale[component],),
            tracking_gain=group.tracking_gain,
            source=group.source,
        )
        for component, index in enumerate(group.indices)
    ]


def _merge_groups(groups: Sequence[FeatureGroup], indices: Sequence[int]) -> dict[str, Any]:
    """Return the fields of one group over `indices`, keeping those on which `groups` agree."""
    if len(groups) == 1 and groups[0].indices == tuple(indices):
        return groups[0].model_dump()
    parts = {part.indices[0]: part for group in groups for part in _split_group(group)}
    merged: dict[str, Any] = {"indices": indices}
    for name in ("mode", "tracking_gain", "period"):
        values = {getattr(part, name) for part in parts.values()}
        merged[name] = values.pop() if len(values) == 1 else None
    for name in ("measured", "scale"):
        components = [getattr(parts[index], name) for index in indices]
        merged[name] = None if None in components else components
    return merged


def _select(fields: dict[str, Any], group: FeatureGroup, indices: Sequence[int]) -> dict[str, Any]:
    """Return `fields`, with the per-dimension lists reduced to the dimensions of `group`."""
    selected = dict(fields)
    for name in ("measured", "scale"):
        values = fields.get(name) or ()
        if len(values) == len(indices):
            selected[name] = [values[indices.index(index)] for index in group.indices]
        elif len(values) > (name == "scale") and not group.is_spatial_rotation:
            raise ConfigError(f"{name} has {len(values)} values for {len(indices)} dimensions.")
    return selected


def _update_group(current: dict[str, Any], fields: dict[str, Any]) -> FeatureGroup:
    """Apply `fields`, and reset whichever current fields they invalidate."""
    changed = {name for name, value in fields.items() if value != current.get(name)}
    stale: set[str] = set()
    if "quantity" in changed:
        stale |= {"unit", "unit_group"} | (
            set() if current.get("rotation") == "angle" else {"rotation"}
        )
    if "rotation" in changed | stale:
        stale |= {"order"} | ({"quantity"} if fields.get("rotation") != "angle" else set())
        stale |= set() if fields.get("rotation") in ("euler", "rotvec") else {"period"}
    if "mode" in changed:
        stale |= {"scale", "tracking_gain"}
    group = FeatureGroup.parse(current | dict.fromkeys(stale) | fields)
    previous_scale = None if "scale" in stale else current.get("scale")
    if "scale" in fields and "tracking_gain" not in fields and group.tracking_gain:
        # The demonstrated displacement per action unit, gain × scale, is a measurement.
        ratio = (
            previous_scale and group.scale and abs(np.ravel(previous_scale) / group.scale).mean()
        )
        group = group.replace(tracking_gain=ratio * group.tracking_gain if ratio else None)
    return group


def _describe_measured_rotation(state: Schema, target: FeatureGroup) -> Schema:
    """Give the state dimensions that report a rotation target the target's representation."""
    if not (target.rotation and target.mode == "position" and target.measured):
        return state
    reported = state.get_group(target.measured[0])
    if len(target.measured) != len(target.indices) or (
        reported.is_spatial_rotation and (reported.order or reported.source != "inferred")
    ):
        return state
    fields = target.model_dump(include={"quantity", "rotation", "order", "period", "source"})
    if reported.rotation == target.rotation and target.order is None:
        del fields["order"]
    return assign_fields(state, target.measured, fields)
