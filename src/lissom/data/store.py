"""The episode store that every format is read into."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lissom.clouds import CHANNELS
from lissom.errors import DatasetError, one_line
from lissom.spec import TASK

MAX_STATE_VALUES = 1000
MAX_IMAGE_SIDE = 8192
MAX_EPISODE_FRAMES = 10_000_000
MAX_BYTES = 8 * 2**30
"""Of one array that is held in memory."""


@dataclass(frozen=True)
class Column:
    """What one frame of a named array looks like."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    names: tuple[str, ...] = ()
    """The dataset's name for each value, if it gives them."""
    observed: bool = True
    """False where the format says that a running robot would not have it."""
    unsupported: str = ""
    """Why this installation cannot decode it, if it cannot. It then has no tracks."""

    @classmethod
    def of(cls, frames: NDArray[Any]) -> Self:
        """Where `stacked` frames differ in size, the largest describes them."""
        if frames.dtype == object and frames.size and isinstance(frames.flat[0], np.ndarray):
            frames = max(frames, key=len)[None]
        return cls(frames.shape[1:], frames.dtype)

    @property
    def fixed_shape(self) -> tuple[int | None, ...]:
        """The shape, less the length of a list of points."""
        listed = len(self.shape) == 2 and self.shape[1] in CHANNELS
        return (None, self.shape[1]) if listed else self.shape

    @property
    def is_large(self) -> bool:
        """Whether it is read a frame at a time."""
        return bool(self.image_size) or (len(self.shape) > 1 and not self.is_state)

    @property
    def image_size(self) -> tuple[int, int] | None:
        """Height and width, if it holds colour images with channels last or first."""
        if len(self.shape) != 3 or 3 not in self.shape[::2]:
            return None
        height, width = self.shape[:2] if self.shape[2] == 3 else self.shape[1:]
        large = self.dtype.kind == "f" and math.prod(self.shape) > MAX_STATE_VALUES
        fits = min(height, width) >= 8 and max(height, width) <= MAX_IMAGE_SIDE
        return (height, width) if fits and (large or self.dtype == np.uint8) else None

    @property
    def is_state(self) -> bool:
        """Numeric, and too small to be an image or a point cloud."""
        small = 0 < math.prod(self.shape) <= MAX_STATE_VALUES
        return self.dtype.kind in "biuf" and small and not self.image_size


TEXT = Column((), np.dtype(object))


@dataclass(frozen=True)
class Track:
    """One column of one episode, read only when asked for."""

    read: Callable[[], Iterable[Any]]
    """Gives an array with time first or, for a camera, frames one at a time."""
    files: tuple[Path, ...] = ()
    """Where it is stored; nothing if it is in memory."""
    place: object = None
    """Which part of those files it is. The frame cache watches both."""
    check: Callable[[], object] = lambda: None
    """Raises for damage that shows without decoding."""

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        return cls(lambda: array)

    @classmethod
    def text(cls, text: str, length: int) -> Self:
        return cls(lambda: np.full(length, text, object))

    @classmethod
    def failing(cls, problem: str, file: Path) -> Self:
        def fail() -> NoReturn:
            raise DatasetError(problem)

        return cls(fail, (file,), problem, fail)


class Origin(NamedTuple):
    """Where an episode lies among those that its dataset stores. The frame cache follows these."""

    episodes: Sequence["Episode"]
    position: int
    first_frame: int = 0


@dataclass(frozen=True, eq=False)
class Episode:
    source: str
    number: int | None
    """The dataset's own. None for an unreadable file that no episode is known to be in."""
    length: int
    tracks: Mapping[str, Track]
    damage: str | None = None
    """Why none of it can be read."""
    held_out: bool = False
    """Whether the dataset marks it for validation."""
    failed: bool | None = None
    """Whether it marks it as a failure, where it keeps such marks."""
    origin: Origin | None = field(default=None, repr=False)
    """Set if it was selected from a dataset, whole or in part."""

    @property
    def stored(self) -> "Episode":
        """The whole episode that this one was selected from, or itself."""
        return self.origin.episodes[self.origin.position] if self.origin else self

    def __str__(self) -> str:
        name = "an episode" if self.number is None else f"episode {self.number}"
        return f"{name} of {self.source}"

    def track(self, name: str) -> Track:
        if self.damage:
            raise DatasetError(self.damage)
        if not 0 < self.length <= MAX_EPISODE_FRAMES:
            raise DatasetError(
                f"it has {self.length or 'no'} frames; the limit is 1 to {MAX_EPISODE_FRAMES}"
            )
        if name not in self.tracks:
            raise DatasetError(f"it has no '{name}'")
        return self.tracks[name]


@dataclass(frozen=True)
class Episodes:
    """A dataset: its columns, and each episode's track of them."""

    columns: Mapping[str, Column]
    episodes: Sequence[Episode]
    fps: float | None = None
    source: str = "memory"
    format: str = "NumPy arrays"
    notes: Sequence[str] = ()
    """Where the metadata disagrees with the files, which are trusted."""
    feature_schema: Sequence[str] = ()
    """What the metadata declares about the columns, in the syntax of `--feature-schema`."""
    paths: Sequence[Path] = ()
    """The files and directories that it was read from."""

    def __post_init__(self) -> None:
        if self.fps is not None and not (isinstance(self.fps, Real) and 0 < self.fps < math.inf):
            raise DatasetError(f"The fps of {self.source} is {self.fps!r}, which is not a rate.")
        if not self.episodes:
            raise DatasetError(f"{self.source} has no episodes.")
        if all(episode.damage for episode in self.episodes):
            first = self.episodes[0]
            raise DatasetError(f"No episode can be read. In {first}, {first.damage}.")

    @classmethod
    def from_arrays(
        cls, episodes: Sequence[Mapping[str, ArrayLike]], fps: float | None = None
    ) -> Self:
        """Episodes, each a mapping from names to arrays with time first.

        An episode's `task` may be one string, and a point cloud a list of (points, 3) arrays.
        """
        if not episodes or not episodes[0]:
            raise DatasetError("There are no episodes, or the first has no arrays.")
        columns: dict[str, Column] = {}
        built = []
        for number, episode in enumerate(episodes):
            arrays = {name: stacked(array) for name, array in episode.items()}
            length = next((len(array) for array in arrays.values() if array.ndim), 0)
            if TASK in arrays and not arrays[TASK].ndim:
                arrays[TASK] = np.broadcast_to(arrays[TASK], length)
            own = {name: Column.of(array) for name, array in arrays.items()}
            columns = columns or own
            shapes = {name: (*array.shape[:1], *own[name].shape) for name, array in arrays.items()}
            found = {name: (*arrays[name].shape[:1], *c.fixed_shape) for name, c in own.items()}
            if found != {name: (length, *column.fixed_shape) for name, column in columns.items()}:
                raise DatasetError(
                    f"Episode {number} has {shapes}. Its arrays need one length, and "
                    "the names and frame shapes of episode 0."
                )
            tracks = {name: Track.of(array) for name, array in arrays.items()}
            built.append(Episode("memory", number, length, tracks))
        return cls(columns, built, fps)

    def __len__(self) -> int:
        return len(self.episodes)

    @property
    def has_tasks(self) -> bool:
        return TASK in self.columns and self.columns[TASK].dtype.kind in "OSTU"

    def locate_episodes(self) -> dict[Episode, Origin]:
        by_source: dict[str, list[Episode]] = {}
        origins = {}
        for episode in self.episodes:
            siblings = by_source.setdefault(episode.source, [])
            origins[episode] = episode.origin or Origin(siblings, len(siblings))
            siblings.append(episode)
        return origins

    def has_files(self, name: str) -> bool:
        """Whether any episode's track of that column is on disk or in memory."""
        tracks = (episode.tracks[name] for episode in self.episodes if name in episode.tracks)
        return any(all(file.exists() for file in track.files) for track in tracks)


def stacked(frames: Any) -> NDArray[Any]:
    """One array with time first. Clouds of different sizes become an array of arrays."""
    listed = isinstance(frames, list | tuple) and any(np.ndim(frame) == 2 for frame in frames)
    if listed and len({len(frame) for frame in frames}) > 1:
        return np.fromiter(map(np.asarray, frames), object)
    return np.asarray(frames)


def check_size(what: object, shape: Sequence[int], dtype: np.dtype[Any]) -> None:
    if math.prod(shape) * dtype.itemsize > MAX_BYTES:
        raise DatasetError(
            f"{what} declares shape {tuple(shape)}, over the limit of "
            f"{MAX_BYTES >> 30} GiB for one array"
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a library raises. Each codec has exceptions of its own."""
    try:
        yield
    except DatasetError:
        raise
    except Exception as error:
        if not path.exists():
            raise DatasetError(f"{path} is missing") from error
        if path.is_file() and path.stat().st_size < 200 and b"git-lfs" in path.read_bytes():
            raise DatasetError(f"{path} is a Git LFS pointer (run `git lfs pull`)") from error
        reason = one_line(getattr(error, "strerror", None) or error).rstrip(".")
        raise DatasetError(f"{path} is damaged ({reason:.200})") from error
