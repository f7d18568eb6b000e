"""Open datasets, wherever they are and whatever their format."""

import os
import pkgutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from itertools import product
from pathlib import Path
from typing import Unpack

from lissom.data.joining import join_datasets, rename_columns
from lissom.data.options import DatasetArguments, DatasetOptions
from lissom.data.readers.hub import fetch_dataset, is_hub_id
from lissom.data.readers.recognition import (
    FORMATS,
    ROS_BAGS,
    describe_unsupported_format,
    find_bags,
)
from lissom.data.readers.rosbag import read_rosbags
from lissom.data.store import Episodes
from lissom.data.subsets import select_episodes
from lissom.errors import ConfigError, DatasetError

Source = str | os.PathLike[str] | Episodes


def open_dataset(data: Source | Sequence[Source], **options: Unpack[DatasetArguments]) -> Episodes:
    """Open a dataset, or several as one. Every function that takes a dataset accepts the result.

    Args:
        data: A dataset's path or Hub id, episodes in memory, or a list of these.
        options: Fields of `DatasetOptions`.
    """
    parsed = DatasetOptions.parse(options)
    sources = [data] if isinstance(data, str) or not isinstance(data, Sequence) else data
    if not sources:
        raise ConfigError("Name at least one dataset.")
    paths = [_resolve_source(source) for source in sources]
    if (parsed.topics or parsed.bag_rate) and not any(
        isinstance(path, Path) and find_bags(path) for path in paths
    ):
        raise ConfigError("--topics and --bag-rate apply only to ROS bags.")
    datasets = [_read_dataset(path, parsed) if isinstance(path, Path) else path for path in paths]
    known = dict.fromkeys(name for dataset in datasets for name in dataset.columns)
    if unknown := [name for name in parsed.rename if name not in known]:
        raise ConfigError(f"--rename names '{unknown[0]}'. The columns are: {', '.join(known)}.")
    named = [
        (s.source if isinstance(s, Episodes) else str(s), rename_columns(dataset, parsed.rename))
        for s, dataset in zip(sources, datasets, strict=True)
    ]
    return join_datasets(select_episodes(named, parsed.include, parsed.exclude))


def open_datasets(data: Source | Sequence[Source], *outputs: Path | None) -> Episodes:
    """Like `open_dataset`, and refuse `outputs` that lie inside a dataset."""
    dataset = open_dataset(data)
    for output, path in product(outputs, dataset.paths):
        if output and output.resolve().is_relative_to(path.resolve()):
            raise ConfigError(f"{output} is inside the dataset, which is never written to.")
    return dataset


def _resolve_source(source: Source) -> Path | Episodes:
    if isinstance(source, Episodes):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            f"A dataset is a path, a Hub id or Episodes; got {type(source).__name__}. "
            "For arrays, use lissom.Episodes.from_arrays."
        )
    if (path := Path(source).expanduser()).exists():
        return path
    if not is_hub_id(path.as_posix()):
        raise DatasetError(f"There is no dataset at {path}.")
    return fetch_dataset(path.as_posix())


def _read_dataset(path: Path, options: DatasetOptions) -> Episodes:
    return replace(_choose_reader(path, options)(path), paths=[path])


def _choose_reader(path: Path, options: DatasetOptions) -> Callable[[Path], Episodes]:
    for recognise, reader in FORMATS.values():
        if recognise(path):
            return pkgutil.resolve_name(f"{__package__}.{reader}")
    if find_bags(path):
        if not find_spec("rosbags"):
            raise DatasetError(
                f"{path} holds ROS bags, which need the rosbag extra: in a clone of Lissom, "
                'pip install ".[rosbag]"'
            )
        return partial(read_rosbags, topics=options.topics, rate=options.bag_rate)
    name = describe_unsupported_format(path)
    finding = f"is in an unsupported format: {name}" if name else "is not in a known format"
    raise DatasetError(
        f"{path} {finding}. Load its arrays in Python and pass them to "
        f"lissom.Episodes.from_arrays, or convert it to one of: {'; '.join([*FORMATS, ROS_BAGS])}."
    )
