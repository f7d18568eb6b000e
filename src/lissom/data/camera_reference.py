"""Sampled frames of a camera, with which training separates objects from their background."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lissom.data.demonstrations import Demonstrations
from lissom.data.windows import Frames

_MAX_SAMPLED_FRAMES = 200


@dataclass(frozen=True)
class CameraReference:
    """Drawn from the training episodes at the start of a run, and not stored with the policy.

    Attributes:
        frames: (count, height, width, 3) frames from all phases of the episodes.
        initial_frames: First frames of episodes.
    """

    frames: NDArray[np.uint8]
    initial_frames: NDArray[np.uint8]

    @classmethod
    def from_demonstrations(cls, demos: Demonstrations, camera_index: int) -> Self:
        return cls(
            _sample_frames(demos, camera_index, demos.training.now),
            _sample_frames(demos, camera_index, np.unique(demos.training.first)),
        )


def _sample_frames(demos: Demonstrations, camera_index: int, indices: Frames) -> NDArray[np.uint8]:
    """Sample at random: a fixed stride could hit the same phase of every episode."""
    count = min(len(indices), _MAX_SAMPLED_FRAMES)
    sampled = np.random.default_rng(0).choice(indices, count, replace=False)
    return np.stack(demos.pictures(camera_index, sampled))
