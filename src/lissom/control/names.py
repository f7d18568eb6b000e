"""One name for an input that datasets, robots and openpi each spell in their own way."""

from collections.abc import Collection, Mapping
from typing import Any

from lissom.errors import ObservationError
from lissom.spec import TASK

PROMPT = "prompt"
"""openpi's key for the task's text."""


def short_name(key: str) -> str:
    """`top` for `observation.images.top` and for `observation/top`."""
    name = key.replace("/", ".").removeprefix("observation.").removeprefix("images.")
    return TASK if name == PROMPT else name


def by_name(observation: Mapping[Any, Any], names: Collection[str]) -> Mapping[str, Any]:
    """The observation, with those of `names` added that it has under another spelling."""
    found: dict[str, Any] = {}
    for name in names:
        if name not in observation:
            others = (key for key in observation if isinstance(key, str) and key not in names)
            keys = [key for key in others if short_name(key) == short_name(name)]
            if len(keys) > 1:
                raise ObservationError(f"'{name}' could be any of {keys}. Give only one.")
            if keys:
                found[name] = observation[keys[0]]
    return {**observation, **found} if found else observation
