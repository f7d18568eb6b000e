"""Recorded episodes, cut into the chunks that an agent would have proposed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.outcomes import without_failures
from lissom.data.recordings import Recording
from lissom.data.store import Episodes
from lissom.evaluation.replay import observations, read_recordings, unseen
from lissom.folder.manifest import Manifest


@dataclass(frozen=True)
class Chunk:
    recording: Recording
    frame: int
    observation: Mapping[str, Any]
    actions: NDArray[np.float32]
    """A whole horizon, with rotations that do not leap."""


def episodes_of(chunks: Sequence[Chunk]) -> NDArray[np.intp]:
    """Each one's episode, numbered from 0."""
    return np.cumsum([0, *(a.recording is not b.recording for a, b in pairwise(chunks))])


class Chunks:
    """A dataset's episodes as the policy reads them, without those marked as failures.

    Attributes:
        unseen: Those that the policy was not trained on.
    """

    def __init__(self, manifest: Manifest, data: Episodes, skip_damaged: bool, quiet: bool) -> None:
        self._manifest = manifest
        self._loader, recordings, self._starts = read_recordings(
            manifest, data, skip_damaged, quiet
        )
        kept = {
            id(r)
            for r in (recordings if manifest.config.keep_failed else without_failures(recordings))
        }
        fresh = {id(recording) for recording in unseen(recordings, manifest.data)}
        # An episode that is given twice counts once.
        usable = {r.fingerprint: r for r in recordings if id(r) in kept and self.count([r])}
        self.unseen = [r for r in usable.values() if id(r) in fresh]
        self.trained = [r for r in usable.values() if id(r) not in fresh]

    def count(self, recordings: Sequence[Recording]) -> int:
        spare = self._manifest.config.horizon - 1
        return sum(max(len(r.actions) - spare - self._starts[r.episode], 0) for r in recordings)

    def of(self, recordings: list[Recording], most: int) -> Iterator[Chunk]:
        """One for each frame, or for frames evenly apart if there are too many."""
        spec, horizon = self._manifest.spec, self._manifest.config.horizon
        stride = 1 + (self.count(recordings) - 1) // most
        for number, recording in enumerate(self._loader.read_frames(recordings, spec.sensors)):
            frames = observations(recording, spec, self._starts[recording.episode])
            for frame, seen in islice(frames, number % stride, self.count([recording]), stride):
                actions = spec.action_rotations.continuous(recording.actions[frame:][:horizon])
                yield Chunk(recording, frame, seen, actions.astype(np.float32))
