"""LeRobot v2.0, v2.1 and v3.0. The metadata lists the episodes, and the files give their sizes."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.readers.lerobot_meta import Declared, Metadata
from lissom.data.readers.lerobot_videos import CameraVideos
from lissom.data.readers.parquet import Table
from lissom.data.readers.recognition import INFO
from lissom.data.store import TEXT, Column, Episode, Episodes, Track, reading
from lissom.errors import DatasetError
from lissom.spec import TASK


def read_lerobot(root: Path) -> Episodes:
    meta = Metadata(root)
    meta.check_paths()
    columns, episodes = _read_tables(meta)
    lengths = {e.number: e.length for e in episodes if e.number is not None}
    for name, declared in meta.info.features.items():
        if declared.dtype == "video":
            videos = CameraVideos(meta, name, lengths)
            columns[name] = videos.column()
            episodes = [replace(e, tracks={**e.tracks, name: videos.track(e)}) for e in episodes]
        elif name in columns or declared.dtype == "image":
            columns[name] = _column(columns.get(name, TEXT), declared)
        else:
            meta.notes.append(f"{INFO} declares '{name}', which the data files lack")
    if any(name.startswith("observation") and column.is_state for name, column in columns.items()):
        for name, column in columns.items():
            seen = name.startswith("observation") or bool(column.image_size)
            columns[name] = replace(column, observed=seen)
    if any(TASK in episode.tracks for episode in episodes):
        columns[TASK] = TEXT
    schema = meta.read_feature_schema()
    notes = [*meta.notes, *_wrong_counts(meta, columns, episodes)]
    version = f"LeRobot {meta.info.codebase_version}"
    return Episodes(columns, episodes, meta.info.fps, str(root), version, notes, schema)


def _column(found: Column, declared: Declared) -> Column:
    """If the first row is unreadable the declaration stands, so that the damage is reported."""
    if found.dtype.kind == "O" and declared.dtype.startswith(("image", "float")):
        found = Column(
            declared.shape, np.dtype("uint8" if declared.dtype == "image" else "float32")
        )
    named = len(declared.names) == math.prod(found.shape)
    return replace(found, names=declared.names if named else ())


def _read_tables(meta: Metadata) -> tuple[dict[str, Column], list[Episode]]:
    """Return the listed episodes, or all in the data files if the list is incomplete."""
    copies: dict[int, list[tuple[Table, Episode]]] = defaultdict(list)
    errors: dict[Path, str] = {}
    for file in meta.data_files():
        try:
            table = Table(file)
            with reading(file):
                file_episodes = list(_split(meta, table))
        except DatasetError as error:
            errors[file] = str(error)
            continue
        for number, episode in file_episodes:
            copies[number].append((table, episode))
    numbers = set(meta.listed) if meta.has_complete_list else {*meta.listed, *copies}
    if unlisted := sorted(copies.keys() - numbers):
        meta.notes.append(f"meta does not list the episodes {unlisted}, which are left out")
    episodes = [_select_copy(meta, number, copies[number], errors) for number in sorted(numbers)]
    attributed_errors = {episode.damage for episode in episodes}
    for error_text in (text for text in errors.values() if text not in attributed_errors):
        if meta.has_complete_list:
            meta.notes.append(f"{error_text}, and is left out, since no listed episode is in it")
        else:
            episodes.append(Episode(str(meta.root), None, 0, {}, error_text))
    columns: dict[str, Column] = {}
    used_episodes = set(episodes)
    for table, episode in chain(*copies.values()):
        if episode in used_episodes and not columns.keys() >= set(table.names):
            with suppress(DatasetError):  # Its tracks raise the error when they are read.
                columns = table.columns() | columns
    return columns, episodes


def _select_copy(
    meta: Metadata, number: int, copies: list[tuple[Table, Episode]], errors: dict[Path, str]
) -> Episode:
    """Return the episode from the file that the metadata names, or else its only copy."""
    try:
        file = meta.data_file(number)
        problem = errors.get(
            file, f"{file} {'has none of its rows' if file.exists() else 'is missing'}"
        )
    except DatasetError as error:
        file, problem = None, str(error)
    named_copies = [copy for copy in copies if copy[0].path == file]
    # A v2 file's name is all that identifies its episode, so a file of another name is none.
    candidates = named_copies or (copies if meta.joined or file is None else [])
    meta.notes += [
        f"{table.path} has another copy of episode {number}, which is left out"
        for table, episode in copies
        if (table, episode) not in candidates
    ]
    if not candidates:
        return Episode(str(meta.root), number, 0, {}, problem)
    table, episode = candidates[-1]
    if len(candidates) > 1:
        return replace(episode, damage=f"its rows occur more than once, as in {table.path}")
    return episode


def _split(meta: Metadata, table: Table) -> Iterator[tuple[int, Episode]]:
    if meta.joined:
        numbers = table.array("episode_index").ravel()
    else:  # Some exporters number every file's rows as episode 0.
        numbers = np.full(table.rows, int(re.findall(r"\d+", table.path.stem)[-1]))
    for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1).tolist(), table.rows]):
        number, damage = int(numbers[start]), None
        tracks = {name: table.track(name, start, stop) for name in table.names}
        if "frame_index" in tracks:
            steps = np.diff(table.array("frame_index", start, stop).ravel())
            # A gap is a deliberate cut if the episode's declared length allows for it.
            whole = meta.listed.get(number, {}).get("length") == stop - start
            if (gaps := np.flatnonzero(steps < 0 if whole else steps != 1)).size:
                damage = f"{table.path} has rows missing or out of order after frame {gaps[0]}"
        if TASK not in tracks and (task := _task(meta, number, tracks, stop - start)):
            tracks[TASK] = task
        outcome = meta.listed.get(number, {}).get("outcome")  # From `lissom run --record`.
        failed = None if outcome is None else outcome == "failure"
        yield number, Episode(str(meta.root), number, stop - start, tracks, damage, failed=failed)


def _task(meta: Metadata, number: int, tracks: dict[str, Track], length: int) -> Track | None:
    listed = meta.listed.get(number, {}).get("tasks") or [None]
    stated = listed[0] if isinstance(listed, list) else listed
    if (indices := tracks.get("task_index")) is None:
        return Track.text(str(stated), length) if stated else None

    def read() -> NDArray[Any]:
        used, frames = np.unique(np.ravel(indices.read()), return_inverse=True)  # type: ignore[call-overload]
        return np.array([meta.tasks.get(i, stated or f"task {i}") for i in used], object)[frames]

    return replace(indices, read=read)


def _wrong_counts(
    meta: Metadata, columns: dict[str, Column], episodes: list[Episode]
) -> Iterator[str]:
    info, frames = meta.info, sum(episode.length for episode in episodes)
    for what, declared, found in [
        ("episodes", info.total_episodes, len(episodes)),
        ("frames", info.total_frames, frames),
    ]:
        if declared not in (None, found):
            yield f"{INFO} declares {declared} {what}, and the files have {found}"
    for name, column in columns.items():
        shape = info.features[name].shape if name in info.features else ()
        if shape and column.dtype.kind != "O" and sorted(shape) != sorted(column.shape):
            yield f"{INFO} declares shape {shape} for '{name}', and the files have {column.shape}"
    for episode in episodes:
        if episode.number is not None and not episode.damage:
            declared = meta.listed.get(episode.number, {}).get("length")
            if declared != episode.length:
                said = "does not list" if declared is None else f"declares {declared} frames for"
                yield f"meta {said} episode {episode.number}, which has {episode.length} rows"
