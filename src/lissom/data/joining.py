"""Several datasets as one."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from lissom.data.store import TEXT, Episodes, Track
from lissom.errors import ConfigError, DatasetError
from lissom.spec import TASK


def join_datasets(datasets: Sequence[Episodes]) -> Episodes:
    """All episodes in turn, with the first dataset's columns.

    A column that another dataset lacks is an error only if it is used.
    """
    first = datasets[0]
    if len(datasets) == 1:
        return first
    rates = {data.fps: data.source for data in datasets if data.fps}
    if len(rates) > 1:
        found = ", ".join(f"{source} at {fps:g} Hz" for fps, source in rates.items())
        raise DatasetError(f"Datasets need one rate to be used together: {found}.")
    columns = dict(first.columns)
    tasked = any(data.has_tasks for data in datasets)
    episodes = []
    for data in datasets:
        for name, column in first.columns.items():
            check_order(name, column.names, data)
        for episode in data.episodes:
            if tasked and not data.has_tasks:
                untold = {TASK: Track.text("", episode.length)}
                episode = replace(episode, tracks={**episode.tracks, **untold})
            episodes.append(episode)
    return Episodes(
        columns | ({TASK: TEXT} if tasked else {}),
        episodes,
        next(iter(rates), None),
        " + ".join(data.source for data in datasets),
        " + ".join(dict.fromkeys(data.format for data in datasets)),
        [f"{data.source}: {note}" for data in datasets for note in data.notes],
        _join_schemas(datasets),
        [path for data in datasets for path in data.paths],
    )


def _join_schemas(datasets: Sequence[Episodes]) -> Sequence[str]:
    """Return the schema that the datasets declare. Their actions must mean the same."""
    declared = {tuple(data.feature_schema): data.source for data in datasets if data.feature_schema}
    if len(declared) > 1:
        (first, first_source), (second, second_source) = list(declared.items())[:2]
        raise DatasetError(
            f"{first_source} and {second_source} declare different feature schemas: "
            f"{sorted(set(first) - set(second))} and {sorted(set(second) - set(first))}."
        )
    return next(iter(declared), ())


def rename_columns(data: Episodes, names: Mapping[str, str]) -> Episodes:
    """Return `data` with the columns that it has of `names` renamed. Names may be swapped."""
    if not names.keys() & data.columns.keys():
        return data
    counts = Counter(names.get(name, name) for name in data.columns)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(f"--rename gives {data.source} two columns named '{repeated[0]}'.")

    def rename(values: Mapping[str, Any]) -> dict[str, Any]:
        return {names.get(name, name): value for name, value in values.items()}

    episodes = [replace(e, tracks=rename(e.tracks), origin=None) for e in data.episodes]
    keys = re.compile(rf"(?<![^ =,])({'|'.join(map(re.escape, names))})(?![^ \[,])")
    schema = [keys.sub(lambda match: names[match[0]], line) for line in data.feature_schema]
    return replace(data, columns=rename(data.columns), episodes=episodes, feature_schema=schema)


def check_order(name: str, expected: Sequence[str], data: Episodes) -> None:
    """Refuse a column that has the same joints in another order."""
    names = data.columns[name].names if name in data.columns else ()
    shared = [joint for joint in names if joint in expected]
    if shared != list(expected) and sorted(shared) == sorted(expected):
        raise DatasetError(
            f"'{name}' in {data.source} has its values in another order: "
            f"{', '.join(names)}, where {', '.join(expected)} is expected."
        )
