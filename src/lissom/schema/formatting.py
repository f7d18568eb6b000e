"""Format a schema for `inspect` and `train`."""

import math
from collections.abc import Sequence
from itertools import groupby

from lissom.schema.groups import FeatureGroup, Schema

_MAX_LISTED = 3


def format_schema(schema: Schema, state_labels: Sequence[str] | None = None) -> list[str]:
    """Format one line for each run of groups that share a description.

    Args:
        state_labels: For an action, a label for each state dimension. Without them, `schema`
            is a state's, of which only poses and overrides are listed.
    """
    is_action, lines = state_labels is not None, []

    def describe(group: FeatureGroup) -> tuple[str, bool, bool, str]:
        return _format_kind(group, is_action), not group.measured, not group.scale, group.source

    for (kind, *_, source), run in groupby(schema.groups, describe):
        groups = list(run)
        is_pose = groups[0].rotation or groups[0].quantity in ("cartesian", "rotation")
        if not (is_action or is_pose or source == "user"):
            continue
        parts = [kind]
        if scales := [f"{scale:.3g}" for group in groups for scale in group.scale or ()]:
            parts.append(f"scale {' '.join(scales if len(set(scales)) > 1 else scales[:1])}")
        if gains := [f"{group.tracking_gain:.2g}" for group in groups if group.tracking_gain]:
            parts.append(f"tracking gain {' '.join(gains)}")
        if measured := [i for group in groups for i in group.measured or ()]:
            parts.append(f"measured by {_format_names(state_labels or (), measured)}")
        if is_action and (fields := groups[0].list_undetermined_fields()):
            parts.append(f"{' and '.join(fields)} undetermined")
        names = _format_names(schema.names, [i for group in groups for i in group.indices])
        lines.append(f"{names}: {', '.join(filter(None, parts))} ({source})")
    return lines


def _format_kind(group: FeatureGroup, is_action: bool) -> str:
    mode = group.mode if is_action or group.is_incremental else None
    parts = [" ".join(filter(None, [group.quantity, mode]))]
    if group.rotation == "angle":
        parts.append(f"wraps every {group.period:.4g}")
    elif group.rotation:
        parts.append(" ".join(filter(None, [group.rotation, group.order])))
        parts += [f"period {group.period:.4g}"] if group.period not in (None, math.tau) else []
    parts += [f"in {group.unit}"] * bool(group.unit) + ["tool frame"] * (group.frame == "tool")
    return ", ".join(filter(None, parts))


def _format_names(names: Sequence[str], indices: list[int]) -> str:
    is_run = indices == list(range(indices[0], indices[0] + len(indices)))
    if is_run and len(indices) >= _MAX_LISTED:
        return f"{names[indices[0]]} to {names[indices[-1]]}"
    return ", ".join(names[index] for index in indices)
