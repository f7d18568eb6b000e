"""The `meta` folder of a LeRobot dataset. Its counts are claims, and its paths are checked."""

import glob
import json
import re
from collections.abc import Iterator
from itertools import chain
from math import isfinite
from pathlib import Path, PureWindowsPath
from typing import Annotated, Any

import pyarrow.parquet as pq
from pydantic import BaseModel, BeforeValidator, Field, PositiveInt, TypeAdapter, ValidationError

from lissom.data.readers.recognition import FEATURE_SCHEMA, INFO
from lissom.data.store import reading
from lissom.errors import DatasetError
from lissom.records import describe

_FIELD = re.compile(r"\{(\w+)(?::(0?\d?d))?\}")
_MAX_BYTES = 2**30


def _flat_names(names: object) -> list[str]:
    """Names come as a list, a list of lists, lists by group, indices by name, or null."""
    if isinstance(names, dict):
        grouped = all(isinstance(value, list) for value in names.values())
        names = list(names.values() if grouped else names)
    if not isinstance(names, list):
        return []
    return list(map(str, chain(*(n if isinstance(n, list) else [n] for n in names))))


def _sizes(shape: object) -> list[int]:
    """Nothing, unless every size is given."""
    return shape if isinstance(shape, list) and all(isinstance(n, int) for n in shape) else []


class Declared(BaseModel):
    """One entry of `features`."""

    dtype: str = ""
    shape: Annotated[tuple[int, ...], BeforeValidator(_sizes)] = ()
    names: Annotated[tuple[str, ...], BeforeValidator(_flat_names)] = ()
    info: dict[str, Any] | None = None
    video_info: dict[str, Any] | None = None

    @property
    def video(self) -> dict[str, Any]:
        info = (self.video_info or {}) | (self.info or {})
        return {key.removeprefix("video."): value for key, value in info.items()}

    @property
    def is_depth(self) -> bool:
        return bool(self.video.get("is_depth_map"))


class Info(BaseModel, coerce_numbers_to_str=True):
    codebase_version: Annotated[str, Field(pattern=r"^v?[23]\.\d+$")]
    fps: float | None = None
    features: dict[str, Declared]
    data_path: Annotated[str, Field(min_length=1)]
    video_path: str | None = None
    chunks_size: PositiveInt = 1000
    total_episodes: int | None = None
    total_frames: int | None = None


class Metadata:
    """
    Attributes:
        joined: Whether a file holds many episodes, as from v3.0 on.
        listed: What the dataset says of each episode, by its number.
        has_complete_list: Whether `listed` was read without error, and so defines the dataset.
        tasks: Text by task index.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.notes: list[str] = []
        with reading(root / INFO):
            try:
                self.info = Info.model_validate(json.loads(_small_file(root / INFO)))
            except ValidationError as error:
                raise DatasetError(
                    f"{root / INFO} is not that of LeRobot v2 or v3: {describe(error)}"
                ) from None
        self.joined = "{episode_index" not in self.info.data_path
        self.listed = dict(self._records("episode_index", "episodes/*/[!.]*.parquet", "episodes"))
        self.has_complete_list = bool(self.listed) and not self.notes
        self.tasks = {
            index: next((v for v in (row.get("task"), *row.values()) if isinstance(v, str)), "")
            for index, row in self._records("task_index", "tasks.parquet", "tasks")
        }

    def read_feature_schema(self) -> list[str]:
        """Read the schema declarations that `lissom render` stores beside LeRobot's files."""
        if not (file := self.root / FEATURE_SCHEMA).exists():
            return []
        with reading(file):
            return TypeAdapter(list[str]).validate_json(_small_file(file))

    def data_files(self) -> list[Path]:
        return self._list_files(self.info.data_path)

    def list_videos(self, camera: str) -> list[Path]:
        template = self.info.video_path or "videos"
        return self._list_files(template.replace("{video_key}", glob.escape(camera)))

    def data_file(self, episode: int) -> Path:
        return self._fill(self.info.data_path, episode, "data")

    def video_file(self, episode: int, camera: str) -> Path:
        return self._fill(self.info.video_path or "", episode, f"videos/{camera}", video_key=camera)

    def check_paths(self) -> None:
        """Refuse the whole dataset, and not one episode, for a path that leaves it."""
        cameras = [name for name, kind in self.info.features.items() if kind.dtype == "video"]
        for camera in cameras:
            path = (self.info.video_path or "").replace("{video_key}", camera)
            self._inside(_FIELD.sub("0", path))

    def _list_files(self, template: str) -> list[Path]:
        pattern = self._inside(_FIELD.sub("*", template))
        with reading(self.root / INFO):
            return sorted(self.root.glob(re.sub(r"\*+", "*", pattern)))

    def _fill(self, template: str, episode: int, prefix: str, **given: str) -> Path:
        row = self.listed.get(episode, {})
        values: dict[str, Any] = {
            "episode_index": episode,
            "episode_chunk": episode // self.info.chunks_size,
            "chunk_index": episode // self.info.chunks_size,
        }
        for key in ("chunk_index", "file_index"):
            if isinstance(index := row.get(f"{prefix}/{key}"), int | float) and isfinite(index):
                values[key] = int(index)
        values |= given
        if not template or not {name for name, _ in _FIELD.findall(template)} <= set(values):
            raise DatasetError(f"{self.root / 'meta'} does not say which file has its {prefix}")
        with reading(self.root / INFO):
            path = _FIELD.sub(lambda field: format(values[field[1]], field[2] or ""), template)
        path = self._inside(path)
        if self.joined or (self.root / path).exists():
            return self.root / path
        # The name alone tells a v2 episode, and some exporters' templates have the wrong chunk.
        elsewhere = self.root.glob(re.sub(r"chunk-\d+", "chunk-*", glob.escape(path)))
        return min(elsewhere, default=self.root / path)

    def _inside(self, path: str) -> str:
        parts = PureWindowsPath(path)  # It splits at either slash, and knows drives.
        if parts.anchor or ".." in parts.parts:
            raise DatasetError(f"{self.root / INFO} names {path!r}, outside the dataset's folder.")
        return parts.as_posix()

    def _records(self, key: str, tables: str, lines: str) -> Iterator[tuple[int, dict[str, Any]]]:
        """Rows of Parquet tables or of JSON lines. A damaged file ends in a note."""
        meta = self.root / "meta"
        for file in sorted(meta.glob(tables)) or meta.glob(f"{lines}.jsonl"):
            try:
                with reading(file):
                    yield from ((int(row[key]), row) for row in _rows(file))
            except DatasetError as error:
                self.notes.append(str(error))


def _rows(file: Path) -> Iterator[dict[str, Any]]:
    if file.suffix == ".jsonl":
        yield from (json.loads(line) for line in _small_file(file).splitlines() if line.strip())
        return
    with pq.ParquetFile(file) as table:
        names = [name for name in table.schema_arrow.names if not name.startswith("stats/")]
        yield from table.read(names).to_pylist()


def _small_file(file: Path) -> bytes:
    if file.stat().st_size > _MAX_BYTES:
        raise DatasetError(f"{file} is over the limit of {_MAX_BYTES >> 30} GiB")
    return file.read_bytes()
