"""Choose inputs and actions by name, with slices such as `state[:2]`."""

import math
import re
import shlex
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from lissom.config import TrainConfig
from lissom.data.cloud_columns import choose_clouds
from lissom.data.default_inputs import default_inputs
from lissom.data.store import MAX_STATE_VALUES, Episodes
from lissom.errors import ConfigError, DatasetError
from lissom.images import fitted
from lissom.schema.features import SLICED_KEY, slice_indices
from lissom.spec import TASK, Camera, Feature, Sensor

_ACTION_NAME = re.compile(r"(base_)?actions?([./].*)?")


def choose_actions(data: Episodes, keys: Sequence[str]) -> tuple[Feature, ...]:
    if not keys:
        numeric = [name for name, column in data.columns.items() if column.is_state]
        keys = [n for n in numeric if _ACTION_NAME.fullmatch(n)]
        if len(keys) != 1:
            named = keys or [name for name in numeric if "action" in name.lower()]
            example = f", as in --action {shlex.join(named)}" if named else ""
            raise ConfigError(
                f"The action could be any of: {', '.join(named or numeric)}. "
                f"Pass --action with the columns to command{example}. If no action was "
                "recorded, pass --action-from-state with the columns that the robot should reach."
            )
    return features_of(data, keys)


def choose_inputs(
    data: Episodes, config: TrainConfig, actions: Sequence[Feature]
) -> tuple[tuple[Feature, ...], tuple[Sensor, ...]]:
    """The named inputs, or the default ones: numeric columns, then cameras and clouds."""
    commands = [] if config.action_from_state else [feature.name for feature in actions]
    keys: Sequence[str] = config.inputs or default_inputs(data, commands, bool(config.intrinsics))
    keys = [key for key in keys if not (key == TASK and data.has_tasks)]
    if not keys:
        raise ConfigError(f"Pass --inputs to choose among: {', '.join(data.columns)}.")
    sensors = {sensor.name: sensor for sensor in sensors_of(data, keys, config)}
    if absent := [name for name in sensors if not data.has_files(name)]:
        others = shlex.join(key for key in keys if key not in absent) or "KEY"
        problem = f"{data.source} declares {', '.join(absent)}, but has no video files for that"
        if reason := data.columns[absent[0]].unsupported:
            problem = f"{absent[0]} in {data.source} {reason}"
        raise DatasetError(f"{problem}. To train without, pass --inputs {others}")
    inputs = features_of(data, [key for key in keys if key not in sensors])
    _check_overlap(inputs, actions, config)
    return inputs, tuple(sensors.values())


def _check_overlap(
    inputs: Sequence[Feature], actions: Sequence[Feature], config: TrainConfig
) -> None:
    """An action that is also an input is the next state, which a recorded command is not."""
    input_labels = {label for feature in inputs for label in feature.labels}
    for feature in actions:
        for label in feature.labels:
            if label in input_labels and _ACTION_NAME.fullmatch(feature.name):
                raise ConfigError(f"{label} is part of the action, so it is not an input.")
            if label not in input_labels and config.action_from_state:
                raise ConfigError(f"--action-from-state names {label}, which is not an input.")


def sensors_of(data: Episodes, keys: Sequence[str], config: TrainConfig) -> tuple[Sensor, ...]:
    """The cameras among the keys, and then the clouds."""
    clouds = choose_clouds(data, keys, config)
    others = (key for key in keys if key not in {cloud.name for cloud in clouds})
    return *filter(None, (camera_of(data, key, config.image_size) for key in others)), *clouds


def camera_of(data: Episodes, name: str, image_size: int) -> Camera | None:
    if name not in data.columns or not (size := data.columns[name].image_size):
        return None
    return Camera(name=name, shape=(*size, 3), size=fitted(size, image_size))


def select(data: Episodes, key: str) -> tuple[str, NDArray[np.intp]]:
    """The column that a key names, and the flat indices that its slice picks."""
    sliced = None if key in data.columns else SLICED_KEY.fullmatch(key)
    name = sliced[1] if sliced else key
    if (column := data.columns.get(name)) is None:
        raise ConfigError(f"{data.source} has no '{name}'. It has: {', '.join(data.columns)}.")
    if column.unsupported:
        raise DatasetError(f"{name} in {data.source} {column.unsupported}.")
    if not column.is_state:
        raise ConfigError(
            f"'{name}' holds {column.dtype} of shape {column.shape}. Numeric columns have a "
            f"limit of {MAX_STATE_VALUES} values a frame, and images and clouds are used whole."
        )
    return name, slice_indices(key, name, column.shape)


def features_of(data: Episodes, keys: Sequence[str]) -> tuple[Feature, ...]:
    """One feature for each column named, with several slices of it joined."""
    parts: dict[str, list[NDArray[np.intp]]] = {}
    for key in keys:
        name, indices = select(data, key)
        parts.setdefault(name, []).append(indices)
    features = []
    for name, slices in parts.items():
        indices = slices[0] if len(slices) == 1 else np.concatenate(slices, axis=None)
        if (np.diff(indices.ravel()) <= 0).any():
            raise ConfigError(f"Select each value of '{name}' once, in rising order.")
        shape, names = data.columns[name].shape, data.columns[name].names
        features.append(
            Feature(
                name=name,
                shape=shape,
                columns=tuple(indices.ravel().tolist()),
                sliced_shape=shape if indices.size == math.prod(shape) else indices.shape,
                names=tuple(names[i] for i in indices.ravel() if names),
            )
        )
    return tuple(features)
