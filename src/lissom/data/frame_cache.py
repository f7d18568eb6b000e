"""Decode each camera or cloud once, into a file of small frames that is mapped into memory.

A file holds a slot for every episode of one dataset, and then a mark for each: its
checksum, written once its frames are on disk. So an interrupted run loses only the
episodes in hand, and two processes that fill one slot write the same bytes.
"""

import hashlib
import math
import mmap
import os
import shutil
import sys
import tempfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.cache import cache_folder
from lissom.data.store import MAX_EPISODE_FRAMES, Episode
from lissom.data.tracks import read_frames
from lissom.errors import FolderError
from lissom.folder.atomic import writing
from lissom.spec import Camera, Sensor

_VERSION = 1  # Raise it when frames are read or resized differently.
_DONE = 2**32  # Set in a mark, above the checksum.
_REMEDY = "Free some space, lower --image-size or --points, or set LISSOM_CACHE to another folder."


class FrameCache:
    """One sensor of all the episodes of one dataset. Methods take a position among them."""

    def __init__(self, episodes: Sequence[Episode], sensor: Sensor) -> None:
        self._episodes, self._sensor = episodes, sensor
        self._folder = cache_folder("frames")
        shape, kind = sensor.layout
        frame_bytes = math.prod(shape) * np.dtype(kind).itemsize
        lengths = (e.length * (e.length <= MAX_EPISODE_FRAMES) for e in episodes)
        self._offsets = list(accumulate((n * frame_bytes for n in lengths), initial=0))
        self._scratch: tempfile.TemporaryDirectory[str] | None = None
        with writing(self._folder, _REMEDY):
            self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
            self._path = self._locate()
            with self._path.open("ab") as file:
                if file.tell() != (size := self._offsets[-1] + 8 * len(episodes)):
                    self._check_room(size)
                    file.truncate(size)
            with self._path.open("rb") as source:
                mapping = mmap.mmap(source.fileno(), size, access=mmap.ACCESS_READ)
        self._bytes = np.ndarray(size, np.uint8, mapping)
        self._marks = self._bytes[self._offsets[-1] :].view(np.uint64)

    def has(self, position: int) -> bool:
        return bool(self._marks[position] >= _DONE)

    def checksum(self, position: int) -> int:
        return int(self._marks[position]) - _DONE

    def frames(self, position: int) -> NDArray[Any]:
        """Frames in the sensor's layout, read from disk as it is touched."""
        start, stop = self._offsets[position : position + 2]
        shape, kind = self._sensor.layout
        return self._bytes[start:stop].view(kind).reshape(-1, *shape)

    def fill(self, position: int) -> None:
        """Decode an episode. Writing through the map would crash on a full disk."""
        checksum = 0
        with writing(self._path, _REMEDY), self._path.open("r+b") as file:
            file.seek(self._offsets[position])
            for frame in read_frames(self._episodes[position], self._sensor):
                file.write(pixels := frame.tobytes())
                checksum = zlib.crc32(pixels, checksum)
            file.flush()
            os.fsync(file.fileno())
            file.seek(self._offsets[-1] + 8 * position)
            file.write(np.uint64(_DONE + checksum).tobytes())

    def _locate(self) -> Path:
        """A name that changes with the dataset's files. Its earlier versions are removed."""
        name, stamp = self._sensor.name, cache(_stamp)
        tracks = [(e.length, e.tracks[name]) for e in self._episodes if name in e.tracks]
        if not all(track.files for _, track in tracks):  # Arrays can change unseen.
            self._scratch = tempfile.TemporaryDirectory(
                dir=self._folder, ignore_cleanup_errors=True
            )
            return Path(self._scratch.name, "frames")
        made = self._sensor.size if isinstance(self._sensor, Camera) else self._sensor
        family = _digest(Path(self._episodes[0].source).resolve(), name, made)
        contents = [(length, t.place, list(map(stamp, t.files))) for length, t in tracks]
        path = self._folder / f"{family}-{_digest(_VERSION, self._offsets, contents)}.frames"
        for stale in set(self._folder.glob(f"{family}-*.frames")) - {path}:
            with suppress(OSError):  # Windows refuses while another process maps it.
                stale.unlink()
        return path

    def _check_room(self, size: int) -> None:
        if size > (free := shutil.disk_usage(self._folder).free):
            raise FolderError(
                f"The frames of '{self._sensor.name}' need {size / 2**30:.1f} GiB, and "
                f"{self._folder} has {free / 2**30:.1f} GiB free. {_REMEDY}"
            )


def request(frames: Sequence[NDArray[Any]]) -> None:
    """Have the system read these frames of a cache at once, and not one by one as touched."""
    if sys.platform == "win32":
        return
    for frame in frames:
        whole: Any = frame.base
        start = frame.ctypes.data - whole.ctypes.data
        spare = start % mmap.PAGESIZE
        whole.base.madvise(mmap.MADV_WILLNEED, start - spare, frame.nbytes + spare)


def _stamp(path: Path) -> str:
    """Changes when the file does, or any file under the folder."""
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    states = [(file.name, file.stat()) for file in files if file.is_file()]
    return _digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states])


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
