"""Write LeRobot v3.0 datasets that are whole after every episode.

Each episode has its own data and video files, and every file is replaced atomically.
The list of episodes and the totals are written last, so a crash loses one episode at most.
"""

import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lissom.data.encoding import QUANTILES, EncodedEpisode, Stats, describe
from lissom.data.readers.recognition import FEATURE_SCHEMA, INFO
from lissom.data.store import reading
from lissom.errors import DatasetError
from lissom.folder.atomic import write_atomically
from lissom.folder.claim import contents_of

_DATA = "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_VIDEO = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
_EPISODES = "meta/episodes/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet"
_CHUNK = 1000  # Files in a folder.
_LISTED_TOGETHER = 50  # Episodes in one file of the list, which is rewritten for each.


class LeRobotWriter:
    """Adds episodes to a new dataset, or to one that it wrote."""

    def __init__(self, root: Path, fps: float, robot: str) -> None:
        self._root, self._fps, self._robot = root, fps, robot
        self.rows: list[dict[str, Any]] = []
        """The list of episodes so far."""
        self._features: dict[str, Any] | None = None
        self._stats: Stats = {}
        for file in sorted(root.glob("meta/episodes/*/*.parquet")):
            with reading(file):
                self.rows += pq.read_table(file).to_pylist()
        if self.rows and (root / INFO).exists():
            with reading(root / INFO):
                self._features = json.loads((root / INFO).read_bytes())["features"]
        elif len(self.rows) == 1:  # The first episode is saved only once it has its totals.
            self.rows = []
        for row in self.rows:
            self._count(row)
        self._tasks = list(dict.fromkeys(row["tasks"][0] for row in self.rows))

    def is_new(self) -> bool:
        """Whether the folder is empty, but for a first episode that was never listed."""
        begun = contents_of(self._root) <= {"data", "meta", "videos"}
        return begun and not (self._root / INFO).exists()

    def add(self, episode: EncodedEpisode, **notes: object) -> None:
        """Write an episode. `notes` go into its row of the list."""
        number, length = len(self.rows), len(episode)
        start = self.rows[-1]["dataset_to_index"] if self.rows else 0
        tasks = list(dict.fromkeys([*self._tasks, episode.task]))
        arrays: dict[str, NDArray[Any]] = episode.arrays | {
            "timestamp": (np.arange(length) / self._fps).astype(np.float32),
            "frame_index": np.arange(length),
            "episode_index": np.full(length, number),
            "index": np.arange(start, start + length),
            "task_index": np.full(length, tasks.index(episode.task)),
        }
        features = episode.features | {
            name: _feature(array, episode.names.get(name)) for name, array in arrays.items()
        }
        if self._features not in (None, features):
            raise DatasetError(f"This episode's features are not those of {self._root}.")
        place = _place(number)
        list_place, listed = self._get_open_list(notes)
        row = {
            "episode_index": number,
            "tasks": [episode.task],
            "length": length,
            "dataset_from_index": start,
            "dataset_to_index": start + length,
            **_under("data", place),
            **_under("meta/episodes", list_place),
            **notes,
        }
        for name, video in episode.videos.items():
            self._write(_VIDEO.format(video_key=name, **place), video)
            times = {"from_timestamp": 0.0, "to_timestamp": length / self._fps}
            row |= _under(f"videos/{name}", place | times)
        for name, array in arrays.items():
            row |= _under(
                f"stats/{name}", describe(array.reshape(length, *features[name]["shape"]))
            )
        for name, stats in episode.stats.items():
            row |= _under(f"stats/{name}", stats)
        if self.rows:  # LeRobot cannot load a list whose later files have more columns.
            row = {k: v for k, v in row.items() if k in self.rows[0] or not k.startswith("stats/")}
        if tasks != self._tasks:
            self._write("meta/tasks.parquet", _parquet(_task_table(tasks)))
        table = pa.table({name: _to_arrow(array) for name, array in arrays.items()})
        self._write(_DATA.format(**place), _parquet(table))
        self._write(_EPISODES.format(**list_place), _parquet(pa.Table.from_pylist([*listed, row])))
        self.rows.append(row)
        self._features, self._tasks = features, tasks
        self._count(row)
        self.write_totals()

    def write_feature_schema(self, declarations: Sequence[str]) -> None:
        """Store what is known about the columns, in the syntax of `--feature-schema`."""
        if declarations:
            self._write(FEATURE_SCHEMA, json.dumps(declarations, indent=2).encode())

    def write_totals(self) -> None:
        info = {
            "codebase_version": "v3.0",
            "robot_type": self._robot,
            "total_episodes": len(self.rows),
            "total_frames": self.rows[-1]["dataset_to_index"],
            "total_tasks": len(self._tasks),
            "chunks_size": _CHUNK,
            "fps": int(self._fps) if self._fps == int(self._fps) else self._fps,
            "splits": {"train": f"0:{len(self.rows)}"},
            "data_path": _DATA,
            "video_path": _VIDEO,
            "features": self._features,
        }
        self._write("meta/stats.json", json.dumps(self._stats, default=np.ndarray.tolist).encode())
        self._write(INFO, json.dumps(info, indent=2).encode())

    def _get_open_list(self, notes: Mapping[str, object]) -> tuple[dict[str, int], list[Any]]:
        """Return the indices and the rows of the list's file that takes the next episode.

        A file that LeRobot added has no columns for `notes`, so a new one follows it.
        """
        indices = [
            _CHUNK * row["meta/episodes/chunk_index"] + row["meta/episodes/file_index"]
            for row in self.rows[-_LISTED_TOGETHER:]
        ]
        if not indices:
            return _place(0), []
        rows = self.rows[-indices.count(indices[-1]) :]
        if len(rows) < _LISTED_TOGETHER and notes.keys() <= rows[-1].keys():
            return _place(indices[-1]), rows
        return _place(indices[-1] + 1), []

    def _count(self, row: Mapping[str, Any]) -> None:
        """Pool an episode's statistics into the dataset's."""
        for key in row:
            if key.startswith("stats/") and key.endswith("/count"):
                name = key.removeprefix("stats/").removesuffix("/count")
                keys = ("min", "max", "mean", "std", "count", *QUANTILES)
                new = {
                    k: np.array(row[f"stats/{name}/{k}"])
                    for k in keys
                    if f"stats/{name}/{k}" in row
                }
                self._stats[name] = _pooled(self._stats[name], new) if name in self._stats else new

    def _write(self, name: str, content: bytes) -> None:
        (self._root / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(self._root / name, content)


def _place(file: int) -> dict[str, int]:
    return {"chunk_index": file // _CHUNK, "file_index": file % _CHUNK}


def _under(prefix: str, values: Mapping[str, object]) -> dict[str, object]:
    return {f"{prefix}/{key}": value for key, value in values.items()}


def _feature(array: NDArray[Any], names: Sequence[str] | None) -> dict[str, Any]:
    return {
        "dtype": array.dtype.name,
        "shape": list(array.shape[1:] or [1]),
        "names": list(names) if names else None,
    }


def _pooled(one: dict[str, Any], other: dict[str, Any]) -> dict[str, Any]:
    count = one["count"] + other["count"]
    share, gap = other["count"] / count, other["mean"] - one["mean"]
    variance = (1 - share) * (one["std"] ** 2 + share * gap**2) + share * other["std"] ** 2
    # Like LeRobot, keep the outermost of the episodes' quantiles. Exact ones need all the data.
    quantiles = {
        key: (np.minimum if level <= 0.5 else np.maximum)(one[key], other[key])
        for key, level in QUANTILES.items()
        if key in one and key in other
    }
    return quantiles | {
        "min": np.minimum(one["min"], other["min"]),
        "max": np.maximum(one["max"], other["max"]),
        "mean": one["mean"] + share * gap,
        "std": np.sqrt(variance),
        "count": count,
    }


def _to_arrow(array: NDArray[Any]) -> pa.Array:
    """LeRobot stores a feature of one value as a scalar."""
    values = pa.array(array.ravel())
    for size in reversed(array.shape[1:] if array.shape[1:] != (1,) else ()):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def _task_table(tasks: list[str]) -> pa.Table:
    """LeRobot reads this with pandas, and expects the text as the index."""
    columns = [
        {
            "name": name,
            "field_name": name,
            "pandas_type": kind,
            "numpy_type": dtype,
            "metadata": None,
        }
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ]
    layout = {"index_columns": ["task"], "column_indexes": [], "columns": columns}
    values = {"task_index": list(range(len(tasks))), "task": tasks}
    return pa.table(values, metadata={"pandas": json.dumps(layout)})


def _parquet(table: pa.Table) -> bytes:
    content = io.BytesIO()
    pq.write_table(table, content)
    return content.getvalue()
