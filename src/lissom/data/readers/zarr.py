"""Diffusion Policy's zarr layout: `data/*` joined over time, and `meta/episode_ends`."""

import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache, partial
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import numcodecs.registry
import numpy as np
import zarr
from numpy.typing import NDArray

from lissom.data.readers.recognition import ZARR_GROUP_FILES
from lissom.data.store import Column, Episode, Episodes, Track, check_size, reading
from lissom.errors import DatasetError

_MAX_EPISODES = 1_000_000
_EPISODE_POSE = re.compile(r"demo_(start|end)_pose$")  # UMI repeats these in every row.


def read_zarr(path: Path) -> Episodes:
    store = _Store(path)
    try:
        root = store.open()
        marks, arrays = root.get("meta/episode_ends"), dict(store.arrays(root, "data"))
    except DatasetError:
        raise
    except Exception as error:  # Damaged metadata fails in many ways.
        raise DatasetError(f"The zarr metadata in {path} is damaged: {error}") from error
    if not isinstance(marks, zarr.Array) or marks.ndim != 1 or marks.dtype.kind not in "iu":
        raise DatasetError(f"{path} needs meta/episode_ends, a list of integers.")
    if marks.shape[0] > _MAX_EPISODES:
        raise DatasetError(f"{path} declares more episodes than the limit of {_MAX_EPISODES}.")
    ends = (
        _Rows(store, marks, marks.shape[0]).read(0, marks.shape[0]).tolist() if marks.size else []
    )
    rows = {name: _Rows(store, array, max(ends, default=0)) for name, array in arrays.items()}
    episodes = []
    for number, (start, stop) in enumerate(pairwise([0, *ends])):
        if stop <= start:
            raise DatasetError(
                f"Episode {number} of {path} has no frames: episode ends "
                "must be cumulative and increasing."
            )
        tracks = {name: column.track(start, stop) for name, column in rows.items()}
        episodes.append(Episode(str(path), number, stop - start, tracks))
    fps: Any = root.attrs.get("fps")
    columns = {name: column.column for name, column in rows.items()}
    columns |= store.unsupported_columns
    return Episodes(columns, episodes, fps, str(path), "zarr")


class _Store:
    """The files of a zarr folder or zip, which zarr itself is too forgiving about."""

    def __init__(self, path: Path) -> None:
        self.path, self.zipped, self.prefix = path, path.is_file(), ""
        self.files: Path | zipfile.Path = path
        self.unsupported_columns: dict[str, Column] = {}
        if self.zipped:
            with reading(path):
                archive = zipfile.ZipFile(path)
            groups = [n for n in archive.namelist() if n.rpartition("/")[2] in ZARR_GROUP_FILES]
            if not groups:
                raise DatasetError(f"{path} holds no zarr group. If it is a dataset, unzip it.")
            # Zipping a folder puts everything one level down.
            self.prefix = min(groups, key=len).rpartition("/")[0]
            self.files = zipfile.Path(archive)

    def open(self) -> zarr.Group:
        store = zarr.storage.ZipStore(self.path, mode="r") if self.zipped else self.path
        return zarr.open_group(store, path=self.prefix, mode="r", use_consolidated=False)

    def arrays(self, root: zarr.Group, folder: str) -> Iterator[tuple[str, "zarr.Array[Any]"]]:
        """Listing the members would pass over, with a warning, any that lost its metadata."""
        children = self.files.joinpath(self.prefix, folder).iterdir()
        for name in sorted(c.name for c in children if c.is_dir() and c.name[0] != "."):
            if column := self._find_unsupported_column(key := f"{folder}/{name}"):
                self.unsupported_columns[key.removeprefix("data/")] = column
                continue
            member = root.get(key)
            if member is None:
                raise DatasetError(f"{self.path / key} has no metadata. Copy the dataset again.")
            if isinstance(member, zarr.Group):
                yield from self.arrays(root, key)
            elif member.ndim:
                yield key.removeprefix("data/"), member

    def _find_unsupported_column(self, key: str) -> Column | None:
        """Describe the zarr 2 array at `key`, if one of its codecs is not installed."""
        if not (header_file := self.files.joinpath(self.prefix, key, ".zarray")).exists():
            return None
        header = json.loads(header_file.read_bytes())
        for codec in filter(None, [header["compressor"], *(header.get("filters") or ())]):
            if not _load_codec(name := codec["id"]):
                reason = f"uses the codec {name}, which is not installed"
                if name.startswith("imagecodecs"):
                    reason += ' (in a clone of Lissom, pip install ".[imagecodecs]")'
                return Column(
                    tuple(header["shape"][1:]), np.dtype(header["dtype"]), unsupported=reason
                )
        return None


def _load_codec(name: str) -> bool:
    """Return whether the codec is available. Those of imagecodecs must first be registered."""
    registry = numcodecs.registry
    if name.startswith("imagecodecs") and name not in registry.codec_registry:
        with suppress(ImportError):
            from imagecodecs.numcodecs import register_codecs

            register_codecs([name], verbose=False)
    return name in registry.codec_registry or name in registry.entries


class _Rows:
    """One array, read a row of chunks at a time."""

    def __init__(self, store: _Store, array: "zarr.Array[Any]", frames: int) -> None:
        self._store, self._array, self._frames = store, array, frames
        self._folder = store.path / array.path
        self._file = store.path if store.zipped else self._folder
        self.column = Column(
            array.shape[1:], array.dtype, observed=not _EPISODE_POSE.search(array.path)
        )
        self._block = lru_cache(2)(self._read_block)

    def track(self, start: int, stop: int) -> Track:
        if (length := self._array.shape[0]) != self._frames:
            ends = f"the last episode ends at frame {self._frames}"
            return Track.failing(f"{self._folder} has {length} frames, but {ends}", self._file)

        def frames() -> Iterator[NDArray[Any]]:
            return chain.from_iterable(self._parts(start, stop))

        read = frames if self.column.is_large else partial(self.read, start, stop)
        check = partial(self._check_chunks, start, stop)
        return Track(read, (self._file,), (self._array.path, start), check)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        check_size(self._folder, (stop - start, *self.column.shape), self.column.dtype)
        return np.concatenate(list(self._parts(start, stop)))

    def _parts(self, start: int, stop: int) -> Iterator[NDArray[Any]]:
        step = self._array.chunks[0]
        for first in range(start - start % step, stop, step):
            yield self._block(first)[max(start - first, 0) : stop - first]

    def _read_block(self, first: int) -> NDArray[Any]:
        array = self._array
        check_size(self._folder, (array.chunks[0], *array.shape[1:]), array.dtype)
        self._check_chunks(first, first + 1)
        with reading(self._file):
            return np.asarray(array[first : first + array.chunks[0]])

    def _check_chunks(self, start: int, stop: int) -> None:
        """Refuse the missing chunks that zarr would fill in."""
        array, shape = self._array, self._array.shards or self._array.chunks
        grid = [-(-size // step) for size, step in zip(array.shape[1:], shape[1:], strict=True)]
        for row in range(start // shape[0], -(-stop // shape[0])):
            for key in (array.metadata.encode_chunk_key((row, *i)) for i in np.ndindex(*grid)):
                if not self._store.files.joinpath(array.path, key).exists():
                    raise DatasetError(
                        f"the zarr chunk {self._folder / key} is missing (if its rows are all "
                        f"{array.fill_value}, save the dataset with write_empty_chunks=True)"
                    )
