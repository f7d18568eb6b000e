"""Compare a policy's action schema with a robot's, and map one vector onto the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from lissom.errors import RobotError
from lissom.robots.robot import Arm, Vector
from lissom.schema.geometry import canonicalize, from_rotation, to_rotation
from lissom.schema.groups import OPTION, ROTATION_SIZES, FeatureGroup, Schema
from lissom.schema.names import infer_from_names
from lissom.schema.overrides import assign_fields
from lissom.spec import Spec

_ROTATION_FIELDS = {"quantity", "rotation", "order", "period"}
_PROBE_ROTATION = Rotation.from_rotvec([0.3, -0.5, 0.7])


@dataclass(frozen=True)
class Channel:
    """One physical quantity, as the policy outputs it and as the robot takes it.

    Attributes:
        action: The policy's group, with indices into an action.
        command: The robot's group, completed from the policy's, with indices into a command.
        measured: The group that reports it, with indices into the policy's state.
        is_declared: Whether the robot declares its quantity.
    """

    action: FeatureGroup
    command: FeatureGroup
    measured: FeatureGroup | None
    is_declared: bool

    @property
    def is_integrated(self) -> bool:
        """Whether deltas or velocities are integrated into position targets."""
        return self.action.is_incremental and self.command.mode == "position"

    def convert_state(self, state: NDArray[Any]) -> Vector:
        """Return the measured counterpart in `state`, in the robot's representation."""
        assert self.measured is not None
        values = np.asarray(state, float)[list(self.measured.indices)]
        if self.is_integrated and self.command.is_spatial_rotation:
            return from_rotation(self.command, to_rotation(self.measured, values))
        return values


@dataclass(frozen=True)
class CommandLayout:
    """The channels of one policy on one robot.

    Attributes:
        action_indices: For each value of a command, the action dimension that drives it.
    """

    channels: tuple[Channel, ...]
    action_schema: Schema
    command_schema: Schema
    action_indices: NDArray[np.intp]

    @cached_property
    def integrated_channels(self) -> list[Channel]:
        return [channel for channel in self.channels if channel.is_integrated]

    @cached_property
    def is_integrated(self) -> NDArray[np.bool_]:
        """For each value of a command."""
        indices = [i for channel in self.integrated_channels for i in channel.command.indices]
        return np.isin(range(len(self.action_indices)), indices)

    @cached_property
    def is_gripper(self) -> NDArray[np.bool_]:
        return self.command_schema.get_mask("quantity", "gripper")

    @cached_property
    def is_incremental(self) -> NDArray[np.bool_]:
        """The values of a command that are zero at rest."""
        return self.command_schema.get_mask("mode", "delta", "velocity")

    def copy_to_action(self, command: NDArray[Any], action: NDArray[Any]) -> NDArray[Any]:
        """Return `action`, with the values of `command` wherever they are not integrated."""
        action, is_copied = action.copy(), ~self.is_integrated
        action[self.action_indices[is_copied]] = command[is_copied]
        return action

    def canonicalize(self, commands: NDArray[Any], reference: Vector) -> Vector:
        """Return `commands`, with each rotation represented closest to `reference`."""
        commands = np.array(commands, float)
        for group in self.command_schema.groups:
            if group.rotation and group.mode == "position":
                indices = list(group.indices)
                values = commands[..., indices]
                commands[..., indices] = canonicalize(group, values, reference[indices])
        return commands

    def find_tool_rotation(self, channel: Channel) -> FeatureGroup | None:
        """Return the command's n-th 3D rotation, if `channel` is its n-th Cartesian position."""
        groups = self.command_schema.groups
        positions = [group for group in groups if group.quantity == "cartesian"]
        rotations = [group for group in groups if group.is_spatial_rotation]
        if channel.command not in positions or len(rotations) != len(positions):
            return None
        return rotations[positions.index(channel.command)]


def match_layout(spec: Spec, arm: Arm, has_pose: bool) -> CommandLayout:
    """Match the actions of `spec` to `arm`.

    Args:
        has_pose: False for a simulation without a pose, which takes actions as they are.

    Raises:
        RobotError: The schemas conflict, or leave undetermined how to execute an action.
    """
    actions, declared = spec.action_schema, arm.build_schema()
    action_indices = _match_dimensions(spec, arm, declared)
    actions = _adopt_named_quantities(actions, action_indices, declared)
    for group in declared.groups:
        actions = _adopt_grouping(actions, action_indices[list(group.indices)].tolist(), group)
    channels = []
    for action in actions.groups:
        indices = [int(i) for dim in action.indices for i in np.flatnonzero(action_indices == dim)]
        for index in indices:
            _check_quantity(actions, action, declared.get_group(index), arm)
        counterpart = declared.get_group(indices[0])
        if counterpart.mode == "delta" and arm.rate:
            raise RobotError(
                f"The robot's {declared.format_key(counterpart)} has mode=delta, which needs "
                "Arm(rate=None): a delta cannot be repeated between control steps."
            )
        channel = _build_channel(spec, actions, action, indices, counterpart, has_pose)
        if channel.is_integrated:
            _check_integrated_channel(spec, actions, channel)
        else:
            _check_copied_channel(actions, channel, indices)
        channels.append(channel)
    command_schema = Schema.from_groups(declared.names, [channel.command for channel in channels])
    layout = CommandLayout(tuple(channels), actions, command_schema, action_indices)
    for channel in layout.integrated_channels:
        needs_rotation = channel.action.frame == "tool" and not channel.action.is_spatial_rotation
        if needs_rotation and (
            len(channel.action.indices) != 3 or layout.find_tool_rotation(channel) is None
        ):
            raise RobotError(
                f"{actions.format_key(channel.action)} has frame=tool, which needs a command "
                "with x, y, z and a 3D rotation."
            )
    return layout


def _match_dimensions(spec: Spec, arm: Arm, declared: Schema) -> NDArray[np.intp]:
    """Match by name if the names are the same, and by position if none of them conflicts."""
    actions, commands = spec.action_schema, list(arm.names)
    sizes = _find_rotation_sizes(spec, declared) if len(commands) != spec.action_dim else {}
    indices: list[int] = []
    action_names: list[str | None] = []
    measured_names: list[str | None] = []
    for index, name in enumerate(actions.names):
        group = actions.get_group(index)
        measured = [spec.state_schema.names[i] for i in group.measured or ()]
        size = sizes.get(group.indices, len(group.indices))
        if size == len(group.indices):
            indices.append(index)
            action_names.append(name)
            has_name = group.is_incremental and len(measured) == size
            measured_names.append(measured[group.indices.index(index)] if has_name else name)
        elif index == group.indices[0]:
            indices += [index] * size
            action_names += [None] * size
            measured_names += measured if len(measured) == size else [None] * size
    candidates = action_names, measured_names
    if len(indices) == len(commands):
        for names in candidates:
            if len(set(commands)) == len(names) and set(commands) == set(names):
                return np.array([indices[names.index(name)] for name in commands])
        if not any(
            name in names and name != names[index]
            for names in candidates
            for index, name in enumerate(commands)
        ):
            return np.array(indices)
    lacks_gripper = arm.grippers == () and len(indices) == len(commands) + 1
    raise RobotError(
        f"The policy commands {list(actions.names)}, and the robot takes {commands}."
        + " If the last is a gripper, add --set gripper=CLOSED,OPEN." * lacks_gripper
        + _format_rotation_hint(actions, declared)
    )


def _format_rotation_hint(actions: Schema, declared: Schema) -> str:
    """Explain a size mismatch that an undetermined rotational delta would cause."""
    has_rotation = [any(g.is_spatial_rotation for g in s.groups) for s in (actions, declared)]
    if has_rotation != [False, True] or set(actions.get_field("mode")) == {"position"}:
        return ""
    return (
        f" If three actions are a rotational delta, pass {OPTION} "
        "'KEY rotation=rotvec mode=delta scale=NUMBER'."
    )


def _find_rotation_sizes(spec: Spec, declared: Schema) -> dict[tuple[int, ...], int]:
    """Return the size of the robot's representation, for each rotational delta or velocity."""
    rotations = [group for group in spec.action_schema.groups if group.is_spatial_rotation]
    counterparts = [group for group in declared.groups if group.is_spatial_rotation]
    sizes = [len(group.measured or group.indices) for group in rotations]
    if len(counterparts) == len(rotations):
        sizes = [len(group.indices) for group in counterparts]
    return {g.indices: size for g, size in zip(rotations, sizes, strict=True) if g.is_incremental}


def _adopt_named_quantities(
    actions: Schema, action_indices: NDArray[np.intp], declared: Schema
) -> Schema:
    """Describe the policy's unnamed scalars as the joints and grippers that the robot names."""
    groups = list(actions.groups)
    for named in infer_from_names(declared.names).groups:
        index = named.indices[0]
        group = actions.get_group(action_indices[index])
        is_open = group.quantity is None or (group.quantity, group.source) == (
            "gripper",
            "inferred",
        )
        is_declared = declared.get_group(index).quantity is not None
        if named.quantity in ("joint", "gripper") and is_open and not is_declared:
            unit_group = group.unit_group or named.unit_group
            groups[groups.index(group)] = group.replace(
                quantity=named.quantity, unit_group=unit_group
            )
    return Schema.from_groups(actions.names, groups)


def _adopt_grouping(actions: Schema, indices: list[int], declared: FeatureGroup) -> Schema:
    """Join the action dimensions `indices`, if the policy lacks the robot's `declared` group."""
    groups = {actions.get_group(index) for index in indices}
    covered = {index for group in groups for index in group.indices}
    if (
        len(groups) == 1
        or not covered <= set(indices)
        or not all(_is_compatible(group.quantity, declared.quantity) for group in groups)
    ):
        return actions
    is_position = all(group.mode == "position" for group in groups)
    fields = declared.model_dump(include=_ROTATION_FIELDS if is_position else {"quantity"})
    return assign_fields(actions, indices, fields)


def _is_compatible(quantity: str | None, other: str | None) -> bool:
    """A revolute joint may also be described as a rotation."""
    known = {quantity, other} - {None, "other"}
    return len(known) < 2 or known == {"joint", "rotation"}


def _check_quantity(
    actions: Schema, action: FeatureGroup, declared: FeatureGroup, arm: Arm
) -> None:
    expected = declared.quantity
    if action.quantity == "gripper" and expected is None and arm.grippers is not None:
        expected = "joint"  # The robot lists its grippers, and this is not among them.
    if not _is_compatible(action.quantity, expected) or (
        expected == "joint" and len(action.indices) > 1
    ):
        raise RobotError(_format_conflict(actions, action, "quantity", expected))


def _build_channel(
    spec: Spec,
    actions: Schema,
    action: FeatureGroup,
    indices: Sequence[int],
    declared: FeatureGroup,
    has_pose: bool,
) -> Channel:
    """Complete the robot's `declared` group, at `indices`, with the fields of `action`."""
    mode = declared.mode or "position"
    is_gripper = "gripper" in (action.quantity, declared.quantity)
    if not has_pose and declared.source == "inferred":
        mode = action.mode or mode
    elif mode == "position" and not is_gripper and (missing := action.list_undetermined_fields()):
        raise RobotError(actions.format_undetermined(action, missing))
    is_integrated = action.is_incremental and mode == "position"
    if is_integrated and not has_pose:
        raise RobotError(
            f"{actions.format_key(action)} is a {action.mode}. To integrate it into positions, "
            "the robot's Reading must have a pose."
        )
    measured = _find_measured_group(spec, action)
    fields = action.model_dump(include=_ROTATION_FIELDS | {"unit", "unit_group"})
    if is_integrated:  # The robot's positions are those of the state.
        reported = measured or FeatureGroup(indices=(0,))
        fields |= reported.model_dump(include={"rotation", "order", "period", "unit"})
    is_same_group = set(declared.indices) == set(indices)
    if len(declared.indices) > 1 and not (
        is_same_group and (declared.rotation or declared.indices == tuple(indices))
    ):
        raise RobotError(
            f"The policy's {actions.format_key(action)} does not match the robot's "
            f"{declared.quantity} of {len(declared.indices)} values. Describe the actions that "
            f"drive it with {OPTION} 'KEY quantity={declared.quantity}'."
        )
    if is_same_group:
        if declared.rotation:
            fields |= dict.fromkeys(("order", "period", "unit"))
        if declared.quantity == "joint" and declared.unit:
            fields["unit_group"] = f"joint {declared.unit}"
        fields |= declared.model_dump(exclude={"measured", "source"}, exclude_none=True)
    if is_integrated and action.is_spatial_rotation:
        is_determined = _is_determined_rotation(fields["rotation"], fields["order"])
        if not is_determined or ROTATION_SIZES[fields["rotation"]] != len(indices):
            raise RobotError(
                f"{actions.format_key(action)} is a rotational {action.mode}, and the "
                "representation of the robot's rotation is undetermined. Declare it with "
                f"Arm(groups=...), or describe the input that measures it with {OPTION} "
                "'INPUT rotation=quaternion|rotvec|euler|6d order=ORDER'."
            )
    command = FeatureGroup.parse({"indices": indices} | fields | {"mode": mode})
    return Channel(action, command, measured, is_same_group and declared.quantity is not None)


def _find_measured_group(spec: Spec, action: FeatureGroup) -> FeatureGroup | None:
    """Return the state's group for `action.measured`, in the order of the action's components."""
    if not action.measured:
        return None
    group = spec.state_schema.get_group(action.measured[0])
    if set(group.indices) != set(action.measured):
        return FeatureGroup.model_construct(indices=action.measured, unit=group.unit)
    if action.is_incremental and group.is_spatial_rotation:
        return group
    return group.model_copy(update={"indices": action.measured})


def _is_determined_rotation(rotation: str | None, order: str | None) -> bool:
    return rotation == "rotvec" or order is not None


def _check_integrated_channel(spec: Spec, actions: Schema, channel: Channel) -> None:
    """Refuse a delta or a velocity that cannot be converted into the robot's positions."""
    action, measured = channel.action, channel.measured
    if action.scale is None:
        raise RobotError(actions.format_undetermined(action, ["scale"]))
    if measured is None:
        return
    if not action.is_spatial_rotation:
        _check_equal_fields(spec.state_schema, measured, channel.command, ["unit"])
    elif not _is_determined_rotation(measured.rotation, measured.order):
        missing = ["order"] if measured.is_spatial_rotation else ["rotation", "order"]
        raise RobotError(spec.state_schema.format_undetermined(measured, missing))


def _check_copied_channel(actions: Schema, channel: Channel, indices: Sequence[int]) -> None:
    """Refuse an action that would mean something else at the `indices` of a command."""
    action, command = channel.action, channel.command
    fields = ["mode", "unit", "scale"] + ["rotation", "period"] * action.is_spatial_rotation
    _check_equal_fields(actions, action, command, fields)
    if action.order and command.order:
        values = dict(zip(indices, from_rotation(action, _PROBE_ROTATION), strict=True))
        received = to_rotation(command, [values[index] for index in command.indices])
        if not received.approx_equal(_PROBE_ROTATION, atol=1e-6):
            raise RobotError(_format_conflict(actions, action, "order", command.order))


def _check_equal_fields(
    schema: Schema, group: FeatureGroup, command: FeatureGroup, fields: Sequence[str]
) -> None:
    for field in fields:
        actual, expected = getattr(group, field), getattr(command, field)
        if None not in (actual, expected) and actual != expected:
            raise RobotError(_format_conflict(schema, group, field, expected))


def _format_conflict(schema: Schema, group: FeatureGroup, field: str, expected: object) -> str:
    key = schema.format_key(group)
    actual_text, expected_text = (
        ",".join(map(str, np.ravel(np.array(value)))) for value in (getattr(group, field), expected)
    )
    return (
        f"The policy's {key} has {field}={actual_text}, and the robot takes "
        f"{field}={expected_text} there. Set the robot up to match, or, if the policy is "
        f"described wrongly, pass {OPTION} '{key} {field}={expected_text}'."
    )
