"""Read what a policy needs from each episode, and find the damaged ones first."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import joblib
import numpy as np
from numpy.typing import NDArray

from lissom.data.frame_cache import FrameCache
from lissom.data.joining import check_order
from lissom.data.store import MAX_EPISODE_FRAMES, Episode, Episodes, check_size
from lissom.data.tracks import read_actions, read_tasks, read_values
from lissom.errors import ConfigError, DatasetError
from lissom.progress import progress_bar, say
from lissom.spec import Feature, Sensor

_LISTED = 5  # Damaged episodes that one error spells out.


_Slot = tuple[FrameCache, int]
"""A dataset's cache of one sensor, and an episode's position in it."""


@dataclass(frozen=True)
class Recording:
    episode: Episode
    states: NDArray[np.float32]
    actions: NDArray[np.float32]
    tasks: list[str]
    """Each frame's, or none."""
    frames: list[NDArray[Any]] = field(default_factory=list)
    """For each sensor, a view of the frame cache."""
    checksums: list[int] = field(default_factory=list)

    @classmethod
    def read(
        cls,
        episode: Episode,
        inputs: Sequence[Feature],
        actions: Sequence[Feature],
        sensors: Sequence[Sensor],
        tasks: bool = False,
    ) -> Self:
        """Read the numbers, and check the sensors as far as is possible without decoding."""
        values = read_values(episode, inputs), read_actions(episode, actions, inputs)
        for sensor in sensors:
            episode.track(sensor.name).check()
        return cls(episode, *values, read_tasks(episode) if tasks else [])

    @property
    def fingerprint(self) -> str:
        """Tells this episode from others, in any dataset or format that has it."""
        return hashlib.sha256(self.states.tobytes() + self.actions.tobytes()).hexdigest()[:16]


class Loader:
    """Numbers first, then frames, so that most damage is named before any decoding."""

    def __init__(self, data: Episodes, skip_damaged: bool, quiet: bool) -> None:
        self._data, self._skip_damaged, self._quiet = data, skip_damaged, quiet
        self._origins = data.locate_episodes()

    def read_numbers(
        self,
        inputs: Sequence[Feature],
        actions: Sequence[Feature],
        sensors: Sequence[Sensor],
        count: int | None = None,
    ) -> list[Recording]:
        data = self._data
        if count and count > len(data):
            raise ConfigError(f"--episodes is {count}, but {data.source} has {len(data)}.")
        for name in [f.name for f in (*inputs, *actions)] + [sensor.name for sensor in sensors]:
            self._check_present(name)
        for feature in (*inputs, *actions):
            check_order(feature.name, feature.names, data)
        frames = sum(min(e.length, MAX_EPISODE_FRAMES) for e in data.episodes[:count])
        values = sum(len(feature.columns) for feature in (*inputs, *actions))
        check_size(data.source, (frames, values), np.dtype(np.float32))
        recordings, damage = [], {}
        for episode in data.episodes[:count]:
            try:
                recordings.append(Recording.read(episode, inputs, actions, sensors, data.has_tasks))
            except DatasetError as error:
                damage[episode] = str(error)
        self._report(damage, len(recordings))
        return recordings

    def read_frames(
        self, recordings: list[Recording], sensors: Sequence[Sensor]
    ) -> list[Recording]:
        """The recordings with their frames."""
        intact, damage = self.attach_frames(recordings, sensors)
        self._report(damage, len(intact))
        return intact

    def attach_frames(
        self, recordings: list[Recording], sensors: Sequence[Sensor]
    ) -> tuple[list[Recording], dict[Episode, str]]:
        """Return the intact recordings with their frames, and the damage of the others."""
        slots, damage = self._decode([recording.episode for recording in recordings], sensors)
        intact = [
            replace(
                recording,
                frames=[self._get_frames(recording.episode, *slot) for slot in own],
                checksums=[cache.checksum(position) for cache, position in own],
            )
            for recording, own in zip(recordings, slots, strict=True)
            if recording.episode not in damage
        ]
        return intact, damage

    def _decode(
        self, episodes: Sequence[Episode], sensors: Sequence[Sensor]
    ) -> tuple[list[list[_Slot]], dict[Episode, str]]:
        """Fill what the cache lacks. Return each episode's slots, and the damage found."""
        slots = self._slots(episodes, sensors)
        jobs = [(e, *slot) for e, own in zip(episodes, slots, strict=True) for slot in own]
        jobs = [(e, cache, position) for e, cache, position in jobs if not cache.has(position)]
        damage = {}

        def fill(episode: Episode, cache: FrameCache, position: int) -> None:
            try:
                cache.fill(position)
            except DatasetError as error:
                damage[episode] = str(error)

        if jobs:
            pool = joblib.Parallel(-1, "threading", return_as="generator")
            with progress_bar("decode", self._quiet) as report:
                for done, _ in enumerate(pool(joblib.delayed(fill)(*job) for job in jobs), 1):
                    report(done, len(jobs), "")
        return slots, {episode: damage[episode] for episode in episodes if episode in damage}

    def _slots(self, episodes: Sequence[Episode], sensors: Sequence[Sensor]) -> list[list[_Slot]]:
        origins = [self._origins[episode] for episode in episodes]
        datasets = {id(origin.episodes): origin.episodes for origin in origins}
        caches = {key: [FrameCache(stored, s) for s in sensors] for key, stored in datasets.items()}
        return [[(cache, o.position) for cache in caches[id(o.episodes)]] for o in origins]

    def _get_frames(self, episode: Episode, cache: FrameCache, position: int) -> NDArray[Any]:
        return cache.frames(position)[self._origins[episode].first_frame :][: episode.length]

    def _check_present(self, name: str) -> None:
        """A column that a whole dataset lacks is a mismatch, and is not skipped as damage."""
        readable = [episode for episode in self._data.episodes if not episode.damage]
        having = {episode.source for episode in readable if name in episode.tracks}
        if lacking := next((e for e in readable if e.source not in having), None):
            raise DatasetError(
                f"{lacking.source} has no '{name}'. It has: {', '.join(lacking.tracks)}."
            )

    def _report(self, found: dict[Episode, str], intact: int) -> None:
        damage = [f"in {episode}, {problem}" for episode, problem in found.items()]
        if damage and not (self._skip_damaged and intact):
            more = f"; and {len(damage) - _LISTED} more" if len(damage) > _LISTED else ""
            remedy = f"Pass --skip-damaged to use the {intact} intact." if intact else ""
            raise DatasetError(
                f"{len(damage)} of {len(damage) + intact} episodes cannot be used: "
                f"{'; '.join(damage[:_LISTED])}{more}. {remedy}".strip()
            )
        for problem in damage:
            say(f"skipped   {problem}", self._quiet)
