"""Derive the schemas of a policy of formats 1 to 7 from its spec and its statistics."""

import numpy as np

from lissom.data.statistics import Statistics
from lissom.rotations import Rotations
from lissom.schema.assembly import (
    Relation,
    apply_relations,
    classify_increment,
    describe_pose_layouts,
)
from lissom.schema.groups import Schema
from lissom.schema.inference import MAX_DISCRETE_VALUES
from lissom.schema.names import infer_from_features
from lissom.schema.overrides import assign_fields
from lissom.schema.rotation_detection import describe_rotation
from lissom.schema.targets import align_dimensions, match_names
from lissom.spec import Spec


def derive_stored_schemas(
    spec: Spec, statistics: Statistics, is_declared: bool
) -> tuple[Schema, Schema]:
    """Return the state's and the action's schema. What is not stored stays undetermined.

    Args:
        is_declared: Whether `--grippers` chose the spec's grippers.
    """
    state_extent = np.abs(statistics.state_mean) + np.array(statistics.state_scale)
    action_extent = np.maximum(np.abs(statistics.action_low), np.abs(statistics.action_high))
    state = infer_from_features(spec.inputs, "position")
    state = _add_rotations(state, spec.state_rotations, state_extent.tolist())
    action = infer_from_features(spec.actions, None)
    action = _add_rotations(action, spec.action_rotations, action_extent.tolist())
    relations = _relate_increments(spec, statistics, state, action)
    for dim, anchor in enumerate(spec.anchors):
        if anchor is not None and not action.get_group(dim).is_incremental:
            reported = state.get_group(anchor)
            relations[dim] = Relation(reported.mode, None if reported.is_incremental else anchor)
    relations |= _relate_unanchored(spec, statistics, state, action, relations)
    for gripper in spec.grippers:
        group = action.get_group(gripper.dim)
        # Only a name or `--grippers` made an analogue dimension discrete.
        is_analogue = gripper.reading is not None or len(gripper.levels) > MAX_DISCRETE_VALUES
        if is_declared or (
            group.quantity is None and (is_analogue or gripper.dim not in relations)
        ):
            fields = {"quantity": "gripper", "source": "inferred"}
            action = assign_fields(action, [gripper.dim], fields)
        relations.setdefault(gripper.dim, Relation(group.mode or "position"))
    action = apply_relations(state, action, relations, spec.fps)
    return describe_pose_layouts(state, spec.inputs), describe_pose_layouts(action, spec.actions)


def _add_rotations(schema: Schema, rotations: Rotations, extents: list[float]) -> Schema:
    """Add the stored rotations, and check those that names suggest against `extents`."""
    quaternions = [set(columns) for columns in rotations.quaternions]
    for group in schema.groups:
        extent = max(extents[index] for index in group.indices)
        if group.rotation == "6d" or (
            group.rotation == "quaternion" and set(group.indices) not in quaternions
        ):
            fields = {"quantity": None, "rotation": None, "source": "inferred"}
            schema = assign_fields(schema, group.indices, fields)
        elif group.period and not group.is_incremental and extent > 1.01 * group.period:
            schema = describe_rotation(schema, group.indices, period=360)
    for columns in rotations.quaternions:
        if schema.get_group(columns[0]).rotation != "quaternion":
            schema = describe_rotation(schema, columns, rotation="quaternion")
    for column, period in rotations.angles.items():
        if len(schema.get_group(column).indices) == 1:
            schema = describe_rotation(schema, [column], rotation="angle", period=period)
    return schema


def _relate_increments(
    spec: Spec, statistics: Statistics, state: Schema, action: Schema
) -> dict[int, Relation]:
    """Read deltas and velocities from the fitted responses.

    Those were fitted column by column, so an end-effector rotation may seem to drive a
    quaternion's component or a joint. Such a response says nothing about its scale.
    """
    driven = {
        response.driver: (column, response.travel)
        for column, response in enumerate(statistics.responses or ())
        if response.gain > 0 and not response.follows
    }
    reported = {dim: state.get_group(column) for dim, (column, _) in driven.items()}
    is_cartesian = any(group.quantity == "cartesian" for group in reported.values())
    valid = {
        dim: driven[dim]
        for dim, group in reported.items()
        if not (group.is_spatial_rotation or group.is_incremental)
        and group.quantity != "other"
        and not (is_cartesian and group.quantity == "joint")
    }
    mode = classify_increment([gain for _, gain in valid.values()], spec.fps)
    return {
        dim: Relation(group.mode if (group := action.get_group(dim)).is_incremental else mode, *fit)
        for dim, fit in valid.items()
    }


def _relate_unanchored(
    spec: Spec,
    statistics: Statistics,
    state: Schema,
    action: Schema,
    relations: dict[int, Relation],
) -> dict[int, Relation]:
    """Find the positions that were not learned as relative: their means equal the state's."""
    measured = {dim: r.measured for dim, r in relations.items() if r.measured is not None}
    counterparts = align_dimensions(measured, spec.action_dim, spec.state_dim)
    counterparts |= match_names(state, action)
    means, spreads = np.mean(statistics.plan_mean, 0), np.mean(statistics.plan_scale, 0)
    half_ranges = (
        action.compute_unit_maxima(np.subtract(statistics.action_high, statistics.action_low)) / 2
    )
    has_positions = any(relation.mode == "position" for relation in relations.values())
    found = {}
    for dim, column in counterparts.items():
        group = action.get_group(dim)
        if dim in relations or group.is_incremental or group.quantity in ("other", "gripper"):
            continue
        offset = abs(means[dim] - statistics.state_mean[column])
        ratio = spreads[dim] / statistics.state_scale[column]
        is_tracked = offset < 0.25 * spreads[dim] and 0.8 < ratio < 1.25
        if (has_positions or group.mode == "position") and dim in spec.smooth_dims:
            is_tracked |= offset <= max(half_ranges[dim], 0.1 * abs(means[dim]))
        if is_tracked:
            found[dim] = Relation("position", column)
    return found
