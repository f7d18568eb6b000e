"""Convert between a policy's observation and the requests of openpi's clients.

Those clients pad frames to a square, and ALOHA's nests them under `images`, channels first.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.control.key_mapping import list_mapped_inputs, map_inputs_to_keys, map_keys_to_inputs
from lissom.control.names import PROMPT, by_name, short_name
from lissom.errors import ObservationError
from lissom.images import resize, same_proportions
from lissom.spec import TASK, Camera, Spec

_ALOHA_IMAGES = "images"
_MAX_NESTING_DEPTH = 3
_EDGE_TOLERANCE = 0.02  # Fraction of a frame's side by which the padding's edge may differ.


def decode_request(
    request: Mapping[Any, Any], spec: Spec, keys: Mapping[str, str]
) -> Mapping[str, Any]:
    """Return `request` with the inputs of `spec` under their own names, in their own layout.

    Args:
        request: A client's message. The key of a nested value is its path, joined by `/`.
        spec: The policy's inputs.
        keys: The client's key for each input that its name does not identify.
    """
    shapes = spec.shapes
    observation = dict(by_name(map_keys_to_inputs(_flatten_maps(request), keys, shapes), shapes))
    # A map under an input's own name is an invalid value, and not a missing one.
    observation = {name: request[name] for name in shapes if name in request} | observation
    for camera in spec.cameras:
        frame = observation.get(camera.name)
        if isinstance(frame, np.ndarray) and frame.ndim == 3 and frame.size:
            observation[camera.name] = _decode_frame(frame, camera)
    for feature in spec.inputs:
        value = observation.get(feature.name)
        if not feature.shape and isinstance(value, np.ndarray) and value.shape == (1,):
            observation[feature.name] = value[0]
    return observation


def encode_request(
    observation: Mapping[str, Any], input_names: Collection[str], keys: Mapping[str, str]
) -> dict[str, Any]:
    """Return the request for an openpi server.

    Args:
        observation: The values to send.
        input_names: Those that are sent as `observation/NAME` unless `keys` maps them.
        keys: The server's key for an input. `images/NAME` selects ALOHA's layout.
    """
    default_keys = {name: f"observation/{short_name(name)}" for name in input_names}
    default_keys[TASK] = PROMPT
    for name in list_mapped_inputs(keys):
        default_keys.pop(name, None)
    request = map_inputs_to_keys(observation, default_keys | dict(keys))
    for key in keys.values():
        parent, _, camera_name = key.partition("/")
        if parent == _ALOHA_IMAGES and np.ndim(request.get(key, 0)) == 3:
            request.setdefault(parent, {})[camera_name] = np.moveaxis(request.pop(key), 2, 0)
    return request


def _flatten_maps(request: Mapping[Any, Any], depth: int = _MAX_NESTING_DEPTH) -> dict[Any, Any]:
    values: dict[Any, Any] = {}
    for key, value in request.items():
        if isinstance(value, dict) and depth:
            children = _flatten_maps(value, depth - 1)
            values |= {f"{key}/{child_key}": child for child_key, child in children.items()}
        else:
            values[key] = value
    return values


def _decode_frame(frame: NDArray[Any], camera: Camera) -> NDArray[Any]:
    """Move the channels last and remove any padding. The policy checks whatever remains."""
    if frame.shape[0] == 3 and frame.shape[2] != 3:
        frame = np.moveaxis(frame, 0, 2)
    is_rgb = frame.dtype == np.uint8 and frame.shape[2] == 3
    if not is_rgb or same_proportions(frame.shape, camera.shape) or frame.shape[:2] == camera.size:
        return frame
    return _remove_padding(frame, camera)


def _remove_padding(frame: NDArray[np.uint8], camera: Camera) -> NDArray[np.uint8]:
    """Invert `resize_with_pad`, which centres the scaled frame between two black bars."""
    ratios = [camera.shape[axis] / frame.shape[axis] for axis in (0, 1)]
    axis = int(np.argmin(ratios))
    lines = np.moveaxis(frame, axis, 0)
    content_size = max(int(camera.shape[axis] / max(ratios)), 1)
    bar_size = (len(lines) - content_size) // 2
    is_black = np.asarray(~lines.any(axis=(1, 2)))
    if not is_black.all():
        bars = int(is_black.argmin()), int(is_black[::-1].argmin())
        tolerance = max(_EDGE_TOLERANCE * content_size, 1)
        if min(bars) < bar_size - tolerance:
            return frame
        # A dark scene also has black lines, but not two equal bars beside a full-width image.
        is_letterboxed = abs(bars[0] - bars[1]) <= 1 and lines.any(axis=(0, 2)).all()
        if is_letterboxed and min(bars) > bar_size + tolerance:
            shape = list(frame.shape)
            shape[axis] -= sum(bars)
            raise ObservationError(
                f"'{camera.name}' has shape {tuple(shape)} without its padding; expected the "
                f"proportions of {camera.shape}."
            )
    return resize(np.moveaxis(lines[bar_size : bar_size + content_size], 0, axis), camera.size)
