"""Describe, with units, what each action does on a robot and within which limits."""

import math

from lissom.running.envelope import Envelope
from lissom.running.layout import Channel, CommandLayout
from lissom.schema.groups import FeatureGroup

_QUANTITIES = {"cartesian": "Cartesian", "rotation": "rotational", "other": "", None: ""}
_REPRESENTATIONS = {
    "angle": "an angle that wraps",
    "quaternion": "a quaternion",
    "rotvec": "a rotation vector",
    "euler": "Euler angles",
    "6d": "6D",
}


def format_unit(group: FeatureGroup) -> str:
    """Format the unit of `group`, or of its rotation angle, with a leading space, if known."""
    if group.rotation:
        period = group.period or math.tau
        if unit := "deg" * (period == 360) or "rad" * math.isclose(period, math.tau, rel_tol=1e-3):
            return f" {unit}"
    return f" {group.unit}" if group.unit else ""


def describe_channel(layout: CommandLayout, channel: Channel) -> str:
    """Say what the policy outputs for `channel`, and what the robot is sent."""
    action, command = channel.action, channel.command
    source = layout.action_schema.format_key(action)
    target = layout.command_schema.format_key(command)
    quantity = _QUANTITIES.get(command.quantity, command.quantity)
    text = f"{source}: {quantity} {action.mode or command.mode}".replace("  ", " ")
    if channel.is_integrated:
        unit = " rad" if action.is_spatial_rotation else format_unit(command) or " state units"
        scales = ", ".join(dict.fromkeys(f"{scale:.3g}" for scale in action.scale or ()))
        text += f" of {scales}{unit}{'/s' * (action.mode == 'velocity')} per unit"
        if action.tracking_gain:
            text += f" ({action.tracking_gain:.0%} executed in the demonstrations)"
        text += f", integrated into {target}"
    else:
        unit = format_unit(command) or " the dataset's unit"
        text += f" in{unit}" * (not command.rotation) + f", sent to {target}"
    if command.rotation:
        text += f" as {_REPRESENTATIONS[command.rotation]}"
    return text + (f" ({command.order})" if command.order else "")


def describe_limits(layout: CommandLayout, envelope: Envelope) -> list[str]:
    """Give the range and the speed limit of each value of a command, and of each 3D rotation."""
    schema, lines = layout.command_schema, []
    for group in schema.groups:
        unit = format_unit(group)
        for index in group.indices[:1] if group.is_spatial_rotation else group.indices:
            name = schema.format_key(group) if group.is_spatial_rotation else schema.names[index]
            action = layout.action_schema.names[layout.action_indices[index]]
            (low, high), speed = envelope.allowed[:, index], envelope.motion.speed[index]
            has_range = not group.is_spatial_rotation and (low, high) != (-math.inf, math.inf)
            parts = [f"range [{low:.4g}, {high:.4g}]{unit}"] * has_range
            parts += [f"max speed {speed:.3g}{unit}/s"] * math.isfinite(speed)
            if name != action and not group.is_spatial_rotation:
                name = f"{action} drives {name}"
            lines.append(f"{name}: {', '.join(parts) or 'no limit'}")
    return lines
