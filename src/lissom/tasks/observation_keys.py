"""Present any environment's observations as one flat dictionary, under a policy's input names."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym

from lissom.errors import TaskError

_Env = gym.Env[Any, Any]


def flatten_observations(env: _Env) -> _Env:
    """Join the keys of nested dictionaries with dots. A single array gets the key `state`."""

    def flatten(value: Any) -> dict[str, Any]:
        return _flatten_keys(value) if isinstance(space, gym.spaces.Dict) else {"state": value}

    space = env.observation_space
    flat_space = gym.spaces.Dict(flatten(space), sort_keys=False)
    return gym.wrappers.TransformObservation(env, flatten, flat_space)


def map_observation_keys(env: _Env, keys: Mapping[str, str]) -> _Env:
    """Add each observation that a value of `keys` names under the corresponding key."""
    space = env.observation_space
    assert isinstance(space, gym.spaces.Dict)
    if missing := [key for key in keys.values() if key not in space.spaces]:
        env.close()
        raise TaskError(
            f"--keys names the observation '{missing[0]}', and the environment has "
            f"{', '.join(space.spaces)}."
        )

    def add_keys(values: Mapping[str, Any]) -> dict[str, Any]:
        return {**values, **{name: values[key] for name, key in keys.items()}}

    mapped_space = gym.spaces.Dict(add_keys(space.spaces), sort_keys=False)
    return gym.wrappers.TransformObservation(env, add_keys, mapped_space)


def _flatten_keys(values: Any, prefix: str = "") -> dict[str, Any]:
    """Flatten a dictionary of observations, or a `gym.spaces.Dict`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict | gym.spaces.Dict):
            flat |= _flatten_keys(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
