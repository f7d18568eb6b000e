"""ROS 2 bags and MCAP files, one for each episode, read with the `rosbags` library."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.readers.recognition import find_bags
from lissom.data.readers.resampling import SECOND, Stream, Times, compute_ticks
from lissom.data.readers.rosbag_topics import (
    ACTION,
    IMAGE_TYPES,
    TopicField,
    extract_image,
    extract_values,
    map_topics,
)
from lissom.data.store import Column, Episode, Episodes, Track, reading
from lissom.errors import DatasetError

if TYPE_CHECKING:
    from rosbags.highlevel import AnyReader

_MAX_DEFAULT_RATE = 50  # Hertz.

_Columns = Mapping[str, Sequence[TopicField]]


@dataclass
class _Samples:
    """The messages of one topic that have the same value `names`, or those of a camera."""

    names: tuple[str, ...] = ()
    times: list[int] = field(default_factory=list)
    values: list[NDArray[Any]] = field(default_factory=list)
    """For a camera, only the first frame."""


_Scan = dict[str, dict[TopicField, list[_Samples]]]
"""One bag's samples, by column and topic. Several nodes may publish joints on one topic."""


def read_rosbags(path: Path, topics: Mapping[str, str], rate: float | None) -> Episodes:
    """Read a bag or a directory of bags.

    Each frame holds the newest messages that the recorder had received by its time.

    Args:
        topics: Topics for columns, in place of the defaults.
        rate: Frames per second; by default, the slowest camera's, or else the slowest topic's.
    """
    bags, failures = find_bags(path), {}
    types: dict[str, str] = {}
    for bag in bags:
        try:
            with _open_bag(bag) as reader:
                types |= {c.topic: c.msgtype for c in reader.connections if c.msgcount}
        except DatasetError as error:
            failures[bag] = str(error)
    if len(failures) == len(bags):
        raise DatasetError(f"No episode can be read: {failures[bags[0]]}.")
    mapping = map_topics(types, topics, path)
    columns: dict[str, Column] = {}
    episodes = []
    for number, bag in enumerate(bags):
        try:
            scan = _scan_bag(bag, mapping)
            rate = rate or _choose_rate(scan)
            ticks = compute_ticks(_list_streams(scan), rate)
            tracks = {name: _build_track(bag, name, scan[name], ticks, columns) for name in scan}
            episodes.append(Episode(str(path), number, len(ticks), tracks))
        except DatasetError as error:
            problem = failures.get(bag, f"{error} ({bag})")
            episodes.append(Episode(str(path), number, 0, {}, problem))
    return Episodes(columns, episodes, rate, str(path), _describe_format(mapping))


@contextmanager
def _open_bag(bag: Path) -> Iterator["AnyReader"]:
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    # Bags from before ROS 2 Iron hold no message definitions.
    with reading(bag), AnyReader([bag], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as r:
        yield r


def _read_messages(reader: "AnyReader", topics: set[str]) -> Iterator[tuple[Any, int, bytes]]:
    connections = [c for c in reader.connections if c.topic in topics and c.msgcount]
    if missing := topics - {connection.topic for connection in connections}:
        raise DatasetError(f"there are no messages on {', '.join(sorted(missing))}")
    return reader.messages(connections)


def _scan_bag(bag: Path, mapping: _Columns) -> _Scan:
    parts = defaultdict(list)
    for part in dict.fromkeys(part for column in mapping.values() for part in column):
        parts[part.topic].append(part)
    found: dict[TopicField, dict[tuple[str, ...], _Samples]] = defaultdict(dict)
    with _open_bag(bag) as reader:
        for connection, time, content in _read_messages(reader, set(parts)):
            for part in parts[connection.topic]:
                if connection.msgtype in IMAGE_TYPES:
                    samples = found[part].setdefault((), _Samples())
                    if not samples.times:
                        message = reader.deserialize(content, connection.msgtype)
                        samples.values.append(extract_image(message, part.topic))
                    samples.times.append(time)
                    continue
                message = reader.deserialize(content, connection.msgtype)
                names, values = extract_values(message, part)
                if names:
                    samples = found[part].setdefault(tuple(sorted(names)), _Samples(names))
                    samples.times.append(time)
                    samples.values.append(_reorder(values, names, samples.names))
    if empty := [part for column in parts.values() for part in column if not found[part]]:
        raise DatasetError(f"{empty[0].topic} has no values in '{empty[0].field or 'position'}'")
    return {
        name: {part: [found[part][key] for key in sorted(found[part])] for part in column}
        for name, column in mapping.items()
    }


def _reorder(values: NDArray[Any], names: Sequence[str], order: Sequence[str]) -> NDArray[Any]:
    return values if names == order else values[..., [names.index(name) for name in order]]


def _list_streams(scan: _Scan) -> list[Stream]:
    return [
        Stream(part.topic, np.array(samples.times), is_command=name.startswith(ACTION))
        for name, parts in scan.items()
        for part, groups in parts.items()
        for samples in groups
    ]


def _choose_rate(scan: _Scan) -> float:
    cameras = {
        name: parts
        for name, parts in scan.items()
        if not any(samples.names for groups in parts.values() for samples in groups)
    }
    streams = [stream for stream in _list_streams(cameras or scan) if stream.is_continuous]
    if not (period := max((stream.period for stream in streams), default=0)):
        raise DatasetError("its topics have too few messages to give a rate; pass --bag-rate")
    return min(max(round(SECOND / period), 1), _MAX_DEFAULT_RATE)


def _build_track(
    bag: Path,
    name: str,
    parts: Mapping[TopicField, Sequence[_Samples]],
    ticks: Times,
    columns: dict[str, Column],
) -> Track:
    """Resample one column. The first bag adds it to `columns`, and the others must match that."""
    groups = [(part, samples) for part, own in parts.items() for samples in own]
    indices = [Stream(p.topic, np.array(s.times)).find_latest(ticks) for p, s in groups]
    if not groups[0][1].names:
        topic, frame = groups[0][0].topic, groups[0][1].values[0]
        columns.setdefault(name, Column(frame.shape, frame.dtype))
        files = tuple(sorted(bag.iterdir())) if bag.is_dir() else (bag,)
        read = partial(_read_frames, bag, topic, indices[0])
        return Track(read, files, (topic, indices[0].tobytes()))
    names = [value_name for _, samples in groups for value_name in samples.names]
    if len(set(names)) < len(names):  # Two arms may name their joints alike.
        names = [f"{p.topic.strip('/')}/{value_name}" for p, s in groups for value_name in s.names]
    if len(set(names)) < len(names):
        raise DatasetError(f"messages for {name} have overlapping, unequal sets of joints")
    values = np.hstack([np.array(s.values)[i] for (_, s), i in zip(groups, indices, strict=True)])
    expected = columns.setdefault(name, Column((len(names),), values.dtype, tuple(names))).names
    if sorted(names) != sorted(expected):
        raise DatasetError(f"{name} has {', '.join(names)}, not {', '.join(expected)}")
    return Track.of(_reorder(values, tuple(names), expected))


def _read_frames(bag: Path, topic: str, indices: NDArray[np.intp]) -> Iterator[NDArray[np.uint8]]:
    repeat_counts = np.bincount(indices).tolist()
    with _open_bag(bag) as reader:
        messages = _read_messages(reader, {topic})
        for count, (connection, _, content) in zip(repeat_counts, messages, strict=False):
            if count:
                frame = extract_image(reader.deserialize(content, connection.msgtype), topic)
                yield from [frame] * count


def _describe_format(mapping: _Columns) -> str:
    pairs = (
        f"{name}={'+'.join('.'.join(filter(None, part)) for part in parts)}"
        for name, parts in mapping.items()
    )
    return f"ROS bags (--topics {' '.join(pairs)})"
