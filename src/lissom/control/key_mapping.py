"""Translate observations between a policy's input names and another program's keys.

A mapping has entries `INPUT=KEY`. Either side may be several names joined by `+`, whose values
are concatenated. `KEY:N` gives the number of values that belong to a key.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lissom.errors import ConfigError, ObservationError

_SIZED_KEY = re.compile(r"(.+):([1-9]\d*)")


def map_keys_to_inputs(
    observation: Mapping[Any, Any], keys: Mapping[str, str], shapes: Mapping[str, Sequence[int]]
) -> Mapping[Any, Any]:
    """Return `observation` with the inputs added that it holds under the mapped keys.

    Args:
        observation: Values under the other program's keys.
        keys: The mapping. An entry is skipped if `observation` has none of its keys.
        shapes: The shape of each input. An entry for any other name is skipped.
    """
    inputs: dict[str, Any] = {}
    for joined_names, joined_keys in keys.items():
        names, source_keys = joined_names.split("+"), list(_parse_sizes(joined_keys))
        if set(names) <= set(shapes) and any(key in observation for key in source_keys):
            sizes = {name: math.prod(shapes[name]) for name in names}
            inputs |= _split_values(_join_values(observation, source_keys), sizes)
    return {**observation, **inputs} if inputs else observation


def map_inputs_to_keys(observation: Mapping[str, Any], keys: Mapping[str, str]) -> dict[str, Any]:
    """Return `observation` with each mapped input replaced by its keys."""
    mapped_names: set[str] = set()
    request: dict[str, Any] = {}
    for joined_names, joined_keys in keys.items():
        names = joined_names.split("+")
        if any(name in observation for name in names):
            values = _join_values(observation, names)
            request |= _split_values(values, _resolve_sizes(joined_keys, values))
            mapped_names.update(names)
    return {key: value for key, value in observation.items() if key not in mapped_names} | request


def list_mapped_inputs(keys: Mapping[str, str]) -> set[str]:
    return {name for joined_names in keys for name in joined_names.split("+")}


def _parse_sizes(joined_keys: str) -> dict[str, int]:
    """Return the size of each key, or 0 where none is given."""
    matches = [(key, _SIZED_KEY.fullmatch(key)) for key in joined_keys.split("+")]
    return dict((match[1], int(match[2])) if match else (key, 0) for key, match in matches)


def _resolve_sizes(joined_keys: str, values: Any) -> dict[str, int]:
    """By default a gripper's key takes one of `values`, and one other key the remainder."""
    sizes = _parse_sizes(joined_keys)
    if len(sizes) == 1:
        return sizes
    sizes = {key: size or int("gripper" in key) for key, size in sizes.items()}
    unsized_keys = [key for key, size in sizes.items() if not size]
    if len(unsized_keys) > 1:
        raise ConfigError(
            f"--keys does not say how to divide {np.size(values)} values among {unsized_keys}. "
            f"Give their sizes, as in {unsized_keys[0]}:3."
        )
    return sizes | dict.fromkeys(unsized_keys, max(np.size(values) - sum(sizes.values()), 1))


def _join_values(observation: Mapping[Any, Any], keys: Sequence[str]) -> Any:
    if missing := [key for key in keys if key not in observation]:
        raise ObservationError(
            f"The observation is missing {missing}, which --keys joins; "
            f"got the keys {list(observation)}."
        )
    if len(keys) == 1:
        return observation[keys[0]]
    try:
        return np.concatenate([observation[key] for key in keys], axis=None)
    except (TypeError, ValueError) as error:
        raise ObservationError(f"The values of {list(keys)} cannot be joined: {error}") from None


def _split_values(values: Any, sizes: Mapping[str, int]) -> dict[str, Any]:
    if len(sizes) == 1:
        return dict.fromkeys(sizes, values)
    try:
        flat_values = np.ravel(values)
    except ValueError as error:
        raise ObservationError(f"The values for {list(sizes)} are not an array: {error}") from None
    if flat_values.size != sum(sizes.values()):
        raise ObservationError(f"--keys cannot divide {flat_values.size} values into {sizes}.")
    return dict(zip(sizes, np.split(flat_values, np.cumsum([*sizes.values()])), strict=False))
