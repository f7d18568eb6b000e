"""Find a change in the cameras' view that the demonstrator waits for before moving."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.recordings import Recording
from lissom.spec import Spec

_MIN_LEVEL_CHANGE, _MIN_PIXEL_COUNT = 48, 4
_MIN_CUED_FRACTION, _MIN_CUED_COUNT = 0.75, 3
_MAX_UNSETTLED_FRACTION = 0.25


def find_visual_cue(
    recordings: Sequence[Recording], idle_counts: Sequence[int], spec: Spec
) -> str | None:
    """Return the name of a camera whose view changes during most idle starts, if there is one.

    Args:
        recordings: Episodes with their frames.
        idle_counts: Each one's frames before its first motion.
    """
    waits = [(r, count) for r, count in zip(recordings, idle_counts, strict=True) if count]
    required_count = max(_MIN_CUED_FRACTION * len(waits), len(recordings) / 3, _MIN_CUED_COUNT)
    for index, camera in enumerate(spec.cameras):
        cued_count = sum(_shows_cue(recording.frames[index], count) for recording, count in waits)
        if cued_count >= required_count:
            return camera.name
    return None


def _shows_cue(frames: NDArray[Any], idle_count: int) -> bool:
    """A cue has appeared and settled when motion begins. The robot's own first creep has not."""
    # A recorder's first frame is often left over from the episode before.
    changed = _find_changed_pixels(frames[1], frames[idle_count - 1])
    unsettled = _find_changed_pixels(frames[idle_count - 1], frames[idle_count])
    count = changed.sum()
    return bool(count >= _MIN_PIXEL_COUNT and unsettled.sum() <= _MAX_UNSETTLED_FRACTION * count)


def _find_changed_pixels(first: NDArray[Any], second: NDArray[Any]) -> NDArray[np.bool_]:
    return abs(first.astype(np.int16) - second).max(-1) > _MIN_LEVEL_CHANGE
