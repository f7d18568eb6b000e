"""Build a policy's inputs from a robot's observation and pose."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lissom.control.names import by_name, short_name
from lissom.deployment import RunConfig
from lissom.errors import ConfigError, RobotError
from lissom.folder.manifest import Manifest
from lissom.robots.robot import Vector
from lissom.running.layout import CommandLayout
from lissom.schema.geometry import canonicalize, from_rotation, to_rotation
from lissom.spec import TASK, Feature


class Binding:
    """Maps a robot's keys to a policy's.

    An input is, in order of precedence: what `--bind` names, the robot's values under the
    input's dimension names, its array under the input's name, the pose if that name is `state`,
    or the parts of the pose that the schema gives as the input's counterparts.

    Attributes:
        extras: What the last observation had beside the policy's frames and point clouds.
    """

    def __init__(self, manifest: Manifest, layout: CommandLayout, config: RunConfig) -> None:
        self._spec, self._layout, self._config = manifest.spec, layout, config
        self._names = set(self._spec.shapes)
        self.extras: dict[str, Any] = {}
        if unknown := set(config.bind) - self._names:
            raise ConfigError(
                f"--bind names {sorted(unknown)}; the inputs are {list(self._spec.shapes)}."
            )
        start = manifest.get_start(config.task)
        action = np.array(start.action if start else manifest.statistics.action_high)
        self._reference = action[layout.action_indices]
        # The policy itself canonicalizes the rotations that its own schema describes.
        self._undescribed_rotations = [
            channel.command
            for channel in layout.channels
            if channel.command.rotation
            and channel.action.mode == "position"
            and not self._spec.action_schema.get_group(
                channel.action.indices[0]
            ).is_spatial_rotation
        ]

    def build_inputs(self, observation: Mapping[str, Any], pose: Vector | None) -> dict[str, Any]:
        """Return the policy's inputs, or raise a `RobotError` that names a missing one."""
        values, derived = dict(observation), {}
        if pose is not None:
            pose = self._canonicalize(pose)
            derived = self._derive_inputs(pose)
            values = dict(zip(self._layout.command_schema.names, pose, strict=True)) | values
            state = pose[np.argsort(self._layout.action_indices, kind="stable")]
            if all(short_name(name) != "state" for name in derived):
                values = {"state": state} | values
        if self._config.task is not None:
            values[TASK] = self._config.task
        bound = {name: _join(values, keys.split("+")) for name, keys in self._config.bind.items()}
        for feature in self._spec.inputs:
            if feature.name not in bound and _has_dimension_names(values, feature):
                bound[feature.name] = _join(values, feature.names).reshape(feature.sliced_shape)
        named = derived | dict(by_name(values | bound, self._names))
        if missing := [name for name in self._spec.shapes if name not in named]:
            remedy = "Pass --task." if missing == [TASK] else "See --camera and --bind."
            raise RobotError(
                f"The robot gives no {missing}. Expected {self._spec.shapes}; "
                f"received {list(values)}. {remedy}"
            )
        inputs = {name: named[name] for name in self._spec.shapes}
        if self._config.task is not None:  # An openpi server needs it even for a single task.
            inputs[TASK] = self._config.task
        # A frame under two names would be sent twice.
        frame_ids = {id(inputs[sensor.name]) for sensor in self._spec.sensors}
        self.extras = {key: value for key, value in values.items() if id(value) not in frame_ids}
        return inputs

    def _canonicalize(self, pose: Vector) -> Vector:
        pose = pose.copy()
        for group in self._undescribed_rotations:
            indices = list(group.indices)
            pose[indices] = canonicalize(group, pose[indices], self._reference[indices])
        return pose

    def _derive_inputs(self, pose: Vector) -> dict[str, Vector]:
        """Return the inputs that consist only of measured counterparts of integrated actions."""
        if not self._layout.integrated_channels:
            return {}
        state = np.full(self._spec.state_dim, np.nan)
        for channel in self._layout.channels:
            if (measured := channel.measured) and channel.command.mode == "position":
                values = pose[list(channel.command.indices)]
                if measured.is_spatial_rotation and channel.command.is_spatial_rotation:
                    values = from_rotation(measured, to_rotation(channel.command, values))
                state[list(measured.indices)] = values
        return {k: v for k, v in self._spec.split(state).items() if np.isfinite(v).all()}


def _has_dimension_names(values: Mapping[str, Any], feature: Feature) -> bool:
    """Whether `values` has a scalar under each of the feature's own names."""
    return bool(feature.names) and all(
        name in values and np.size(values[name]) == 1 for name in feature.names
    )


def _join(values: Mapping[str, Any], keys: Sequence[str]) -> Any:
    if missing := [key for key in keys if key not in values]:
        raise RobotError(f"The robot gives no {missing}. It gives {list(values)}.")
    parts = [values[key] for key in keys]
    return np.asarray(parts[0]) if len(parts) == 1 else np.concatenate(parts, axis=None)
