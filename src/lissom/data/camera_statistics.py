"""Sample the training frames with which `run` checks a live camera."""

from base64 import b64encode

import numpy as np

from lissom.data.demonstrations import Demonstrations
from lissom.data.statistics import CameraStatistics
from lissom.images import create_thumbnail

_START_FRAME_COUNT, _OTHER_FRAME_COUNT = 16, 32
_PAIR_COUNT = 64
_PAIR_OFFSET_STEPS = 5
_MIN_CHANGED_PAIR_FRACTION = 0.9


def measure_camera(demos: Demonstrations, camera_index: int) -> CameraStatistics:
    """Measure one of the spec's cameras on the training episodes of `demos`."""
    windows, rng = demos.training, np.random.default_rng(0)
    starts = rng.permutation(np.unique(windows.first))[:_START_FRAME_COUNT]
    sampled = np.append(starts, rng.permutation(windows.now)[:_OTHER_FRAME_COUNT])
    thumbnails = map(create_thumbnail, demos.pictures(camera_index, sampled))
    return CameraStatistics(
        thumbnails=tuple(b64encode(thumbnail.tobytes()).decode() for thumbnail in thumbnails),
        changes_with_motion=_measure_changed_fraction(demos, camera_index)
        >= _MIN_CHANGED_PAIR_FRACTION,
    )


def _measure_changed_fraction(demos: Demonstrations, camera_index: int) -> float:
    """Return the fraction of frame pairs that differ, among those whose states differ most."""
    pairs = demos.training.frames(np.array([0, _PAIR_OFFSET_STEPS]))
    displacement = abs(demos.states[pairs[:, 1]] - demos.states[pairs[:, 0]])
    is_moving = (displacement > displacement.max(0) / _PAIR_OFFSET_STEPS).any(1)
    candidates = pairs[is_moving] if is_moving.any() else pairs
    pairs = np.random.default_rng(0).permutation(candidates)[:_PAIR_COUNT]
    earlier, later = (demos.pictures(camera_index, frames) for frames in pairs.T)
    return float(np.mean([(a != b).any() for a, b in zip(earlier, later, strict=True)]))
