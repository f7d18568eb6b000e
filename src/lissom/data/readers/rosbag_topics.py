"""Map a ROS bag's topics to columns, and its messages to named values."""

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lissom.data.readers.images import decode_image
from lissom.data.store import MAX_STATE_VALUES
from lissom.errors import ConfigError, DatasetError

STATE, ACTION = "observation.state", "action"
IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
_JOINT_STATE, _TRAJECTORY = "sensor_msgs/msg/JointState", "trajectory_msgs/msg/JointTrajectory"
_COMMAND_TOPIC = re.compile(r"command|cmd|action|target|goal|desired|leader|master|teleop", re.I)
_DERIVED_IMAGE_TOPIC = re.compile(r"depth|disparity|infra|mask|segment|debug", re.I)
_TRANSPORT_SUFFIX = re.compile(r"(/(image\w*|color|rgb|compressed))+$")
_METADATA_FIELDS = ("header", "layout", "covariance", "__msgtype__")
_RGB_CHANNELS = {
    "rgb8": (3, [0, 1, 2]),
    "bgr8": (3, [2, 1, 0]),
    "rgba8": (4, [0, 1, 2]),
    "bgra8": (4, [2, 1, 0]),
    "mono8": (1, [0, 0, 0]),
}
"""For each encoding, its channel count and the indices of red, green and blue."""


class TopicField(NamedTuple):
    topic: str
    field: str = ""
    """A dotted path into the message. Empty selects the default values."""


def map_topics(
    types: Mapping[str, str], requested: Mapping[str, str], source: object
) -> dict[str, list[TopicField]]:
    """Return each column's topics, given each topic's message type.

    A requested column replaces the default one of that name. A requested camera replaces all
    default cameras.
    """
    columns = {
        name: [_parse_topic(text, types, source) for text in texts.split("+")]
        for name, texts in requested.items()
    }
    used = {part.topic for parts in columns.values() for part in parts}
    for name, parts in columns.items():
        if len(parts) > 1 and any(types[part.topic] in IMAGE_TYPES for part in parts):
            raise ConfigError(f"--topics {name} joins a camera with another topic.")
    has_camera = any(types[topic] in IMAGE_TYPES for topic in used)
    defaults: dict[str, list[TopicField]] = {}
    for topic, message_type in sorted(types.items()):
        column = None if topic in used else _choose_column(topic, message_type)
        if column and message_type not in IMAGE_TYPES:
            defaults.setdefault(column, []).append(TopicField(topic))
        elif column and not has_camera:  # Of a raw and a compressed topic, the raw one.
            defaults.setdefault(column, [TopicField(topic)])
    if not (columns := defaults | columns):
        raise DatasetError(
            f"{source} has no joint states and no camera. Pass --topics COLUMN=TOPIC with some "
            f"of: {_list_topics(types)}."
        )
    return columns


def _choose_column(topic: str, message_type: str) -> str | None:
    if message_type in IMAGE_TYPES:
        name = _TRANSPORT_SUFFIX.sub("", topic).strip("/").replace("/", "_") or "camera"
        return None if _DERIVED_IMAGE_TOPIC.search(topic) else f"observation.images.{name}"
    if message_type == _JOINT_STATE:
        return ACTION if _COMMAND_TOPIC.search(topic) else STATE
    return ACTION if message_type == _TRAJECTORY else None


def _parse_topic(text: str, types: Mapping[str, str], source: object) -> TopicField:
    topic, _, field = text.strip().partition(".")
    for candidate in (topic, f"/{topic}"):
        if candidate in types:
            return TopicField(candidate, field)
    raise DatasetError(f"{source} has no messages on {topic}. It has: {_list_topics(types)}.")


def _list_topics(types: Mapping[str, str]) -> str:
    return ", ".join(f"{topic} ({name.rpartition('/')[2]})" for topic, name in types.items())


def extract_values(message: Any, part: TopicField) -> tuple[tuple[str, ...], NDArray[np.float64]]:
    """Return the names and the values of the numbers that `part` selects in `message`.

    Joint messages give positions by default, and a trajectory its last point. Values are named
    by joint, or else by their path in the message.
    """
    if message.__msgtype__ in (_JOINT_STATE, _TRAJECTORY):
        names, values = _extract_joints(message, part)
    else:
        for field in filter(None, part.field.split(".")):
            message = _get_field(message, field, part)
        items = dict(_flatten(message, part.field))
        if not items:
            raise DatasetError(f"{part.topic} has no numbers in '{part.field or 'its message'}'")
        names, values = tuple(items), np.array(list(items.values()), np.float64)
    if len(names) > MAX_STATE_VALUES:
        raise DatasetError(f"{part.topic} is over the limit of {MAX_STATE_VALUES} values a frame")
    return names, values


def _extract_joints(message: Any, part: TopicField) -> tuple[tuple[str, ...], NDArray[np.float64]]:
    if message.__msgtype__ == _JOINT_STATE:
        names, values = message.name, _get_field(message, part.field or "position", part)
    elif message.points:
        field = part.field or "positions"
        names, values = message.joint_names, _get_field(message.points[-1], field, part)
    else:  # An empty trajectory cancels the last one.
        return (), np.empty(0)
    if not isinstance(values, np.ndarray) or len(values) not in (0, len(names)):
        raise DatasetError(f"{part.topic} has no '{part.field or 'position'}' for each joint")
    suffix = "" if part.field in ("", "position", "positions") else f".{part.field}"
    return tuple(name + suffix for name in names[: len(values)]), values


def _get_field(message: Any, field: str, part: TopicField) -> Any:
    fields = _list_fields(message)
    if field not in fields:
        raise ConfigError(f"{part.topic} has no field '{field}'. It has: {', '.join(fields)}.")
    return getattr(message, field)


def _list_fields(message: Any) -> list[str]:
    """Upper-case fields are the message type's constants."""
    fields = dataclasses.fields(message) if dataclasses.is_dataclass(message) else ()
    return [f.name for f in fields if f.name not in _METADATA_FIELDS and not f.name.isupper()]


def _flatten(value: Any, path: str) -> Iterator[tuple[str, float]]:
    if isinstance(value, int | float | np.number):
        yield path, float(value)
    elif isinstance(value, np.ndarray | list):
        for index, item in enumerate(value[: MAX_STATE_VALUES + 1]):
            yield from _flatten(item, f"{path}_{index}")
    else:
        for field in _list_fields(value):
            yield from _flatten(getattr(value, field), f"{path}.{field}".lstrip("."))


def extract_image(message: Any, topic: str) -> NDArray[np.uint8]:
    """Return the (height, width, 3) RGB frame of an `Image` or a `CompressedImage`."""
    if not hasattr(message, "encoding"):
        return decode_image(message.data.tobytes())
    if message.encoding not in _RGB_CHANNELS:
        raise DatasetError(
            f"{topic} has the encoding {message.encoding}; the supported ones are "
            f"{', '.join(_RGB_CHANNELS)}, and compressed images"
        )
    channel_count, channels = _RGB_CHANNELS[message.encoding]
    rows = message.data.reshape(message.height, message.step)[:, : message.width * channel_count]
    return rows.reshape(message.height, message.width, channel_count)[..., channels]
