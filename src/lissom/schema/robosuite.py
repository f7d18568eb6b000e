"""Declare the feature schema that a robosuite controller configuration implies."""

from collections.abc import Mapping
from typing import Any

import numpy as np

# The default `output_max` of the controllers whose layout is known.
_POSE_CONTROLLERS = {"OSC_POSE": [0.05] * 3 + [0.5] * 3, "OSC_POSITION": [0.05] * 3}


def describe_controllers(env_kwargs: Mapping[str, Any], action: str, action_dim: int) -> list[str]:
    """Return schema declarations for the column `action`, in the syntax of the overrides.

    There are none unless each robot is one arm under an operational-space controller with
    fixed impedance, followed by one gripper value.
    """
    robots = env_kwargs.get("robots", ["robot"])
    robot_count = 1 if isinstance(robots, str) else len(robots)
    configs = env_kwargs.get("controller_configs") or {}
    configs = configs if isinstance(configs, list) else [configs] * robot_count
    declarations, start = [], 0
    for number, config in enumerate(configs):
        arm, *other_parts = (config.get("body_parts") or {"arm": config}).values()
        if other_parts or arm.get("type") not in _POSE_CONTROLLERS:
            return []
        default_output = _POSE_CONTROLLERS[arm["type"]]
        scales = _compute_scales(arm, default_output)
        is_delta = arm.get("control_delta", True) and arm.get("input_type", "delta") == "delta"
        parts = [("quantity=cartesian unit=m", "pos"), ("rotation=rotvec unit=rad", "quat")]
        for (fields, suffix), scale in zip(parts, scales.reshape(-1, 3), strict=False):
            key = f"{action}[{start}:{start + 3}]"
            mode = f"delta scale={','.join(map(str, scale))}" if is_delta else "position"
            declarations.append(f"{key} {fields} mode={mode}")
            declarations.append(f"{key} measured=robot{number}_eef_{suffix}")
            start += 3
        declarations += [
            f"{action}[{start}] quantity=gripper mode=position",
            f"robot{number}_eef_pos quantity=cartesian unit=m",
            f"robot{number}_eef_quat rotation=quaternion order=xyzw",
        ]
        start += 1
    return declarations if start == action_dim else []


def _compute_scales(arm: Mapping[str, Any], default_output: list[float]) -> Any:
    """Compute the physical change per action unit of each controlled dimension."""
    output_max = np.broadcast_to(arm.get("output_max", default_output), len(default_output))
    output_range = output_max - np.asarray(arm.get("output_min", -output_max))
    return output_range / np.subtract(arm.get("input_max", 1), arm.get("input_min", -1))
