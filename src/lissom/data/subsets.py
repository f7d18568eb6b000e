"""Select episodes, and frame ranges within them, by selectors such as `monday:3-7[30:]`."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from lissom.data.quality.signals import find_runs
from lissom.data.store import MAX_EPISODE_FRAMES, Episode, Episodes, Origin, Track
from lissom.errors import ConfigError, DatasetError

_ITEM = r"(all|\d+(?:-\d+)?)(?:\[(-?\d+)?:(-?\d+)?\])?"
_SELECTOR = re.compile(rf"(?:(?P<dataset>.+):)?(?P<items>{_ITEM}(?:[, ]+{_ITEM})*),?")

_Matches = dict[Episode, list[slice]]


def select_episodes(
    datasets: Sequence[tuple[str, Episodes]], include: Sequence[str], exclude: Sequence[str]
) -> list[Episodes]:
    """Return the selected part of each dataset, given with the name that the user typed.

    `include` restricts only the datasets that it names. Each contiguous range of selected
    frames becomes an episode.
    """
    included, excluded = _match(datasets, include, "include"), _match(datasets, exclude, "exclude")
    results = []
    for _, data in datasets:
        restricted = any(episode in included for episode in data.episodes)
        if not restricted and not any(episode in excluded for episode in data.episodes):
            results.append(data)
            continue
        episodes: list[Episode] = []
        for episode, origin in data.locate_episodes().items():
            kept = included.get(episode, []) if restricted else [slice(None)]
            episodes += _split_episode(episode, origin, kept, excluded.get(episode, []))
        if not episodes:
            raise ConfigError(f"--include and --exclude leave no episode of {data.source}.")
        results.append(replace(data, episodes=episodes))
    return results


def _match(
    datasets: Sequence[tuple[str, Episodes]], selectors: Sequence[str], option: str
) -> _Matches:
    matches: _Matches = defaultdict(list)
    for selector in selectors:
        context = f"--{option} {selector}"
        if not (parsed := _SELECTOR.fullmatch(selector.strip())):
            raise ConfigError(
                f"{context} is not an episode selector. Examples: 3, 10-19, 7[30:200], "
                "all[:-15], DATASET:3."
            )
        candidates = _find_dataset(datasets, parsed["dataset"], context)
        for numbers, start, stop in re.findall(_ITEM, parsed["items"]):
            frames = slice(int(start) if start else None, int(stop) if stop else None)
            episodes = _find_episodes(candidates, numbers, context)
            if (start or stop) and not any(range(e.length)[frames] for e in episodes):
                longest = max(episode.length for episode in episodes)
                raise ConfigError(f"{context} selects no frame; there are at most {longest}.")
            for episode in episodes:
                matches[episode].append(frames)
    return dict(matches)


def _find_dataset(
    datasets: Sequence[tuple[str, Episodes]], prefix: str | None, context: str
) -> list[Episode]:
    episodes = [
        episode
        for name, data in datasets
        for episode in data.episodes
        if prefix is None
        or Path(prefix) in (Path(name), Path(episode.source), Path(Path(episode.source).name))
    ]
    if not episodes:
        names = ", ".join(name for name, _ in datasets)
        raise ConfigError(f"{context} names no dataset. The datasets are: {names}.")
    return episodes


def _find_episodes(candidates: list[Episode], numbers: str, context: str) -> list[Episode]:
    """Both ends of a range are inclusive, and must exist."""
    if numbers == "all":
        return candidates
    first, last = int(numbers.partition("-")[0]), int(numbers.rpartition("-")[2])
    episodes = [e for e in candidates if e.number is not None and first <= e.number <= last]
    if not {first, last} <= {episode.number for episode in episodes}:
        known = [episode.number or 0 for episode in candidates]
        raise ConfigError(
            f"{context}: {numbers} is not among the episode numbers, which run from "
            f"{min(known)} to {max(known)}."
        )
    if len(sources := list(dict.fromkeys(episode.source for episode in episodes))) > 1:
        raise ConfigError(
            f"{context} is ambiguous: {' and '.join(sources[:2])} both have such episodes. "
            f"Prefix the dataset, as in {sources[0]}:{numbers}."
        )
    return episodes


def _split_episode(
    episode: Episode, origin: Origin, included: list[slice], excluded: list[slice]
) -> Iterator[Episode]:
    if not included or slice(None) in excluded:
        return
    if episode.damage or not 0 < episode.length <= MAX_EPISODE_FRAMES:
        yield replace(episode, origin=origin)  # The loader reports it.
        return
    selected = np.zeros(episode.length, bool)
    for ranges, value in ((included, True), (excluded, False)):
        for frames in ranges:
            selected[frames] = value
    for start, stop in find_runs(selected).tolist():
        tracks = {
            name: replace(
                track, read=partial(_read_range, name, track, episode.length, start, stop)
            )
            for name, track in episode.tracks.items()
        }
        shifted = origin._replace(first_frame=origin.first_frame + start)
        yield replace(episode, length=stop - start, tracks=tracks, origin=shifted)


def _read_range(name: str, track: Track, length: int, start: int, stop: int) -> Iterable[Any]:
    frames = track.read()
    if not isinstance(frames, np.ndarray | list):
        return islice(frames, start, stop)
    if len(frames) != length:
        raise DatasetError(f"{name} has {len(frames)} of {length} frames")
    return frames[start:stop]
