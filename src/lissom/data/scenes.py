"""Where a point cloud lies, where the robot's hand is in it, and what moves with the hand."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.demonstrations import Demonstrations
from lissom.data.statistics import Scene

_FRAMES = 48
_AROUND = 16  # The hand is the nearest sixteenth of a cloud.
_MOVES = (0.2, 0.4)  # Distances, as shares of a cloud's spread.
_FOLLOWS = 0.8  # Of the gaps that are left where the hand's motion is ignored.


def measure_scene(demos: Demonstrations, cloud: int) -> Scene:
    frames = demos.training.now[:: -(-len(demos.training) // _FRAMES)]
    points = demos.points(cloud, frames).astype(np.float64)
    centre = np.median(points, axis=(0, 1)).tolist()
    spread = max(float(np.median(np.linalg.norm(points - centre, axis=2))) / 1.5, 1e-6)
    candidates = [
        Scene(centre=centre, spread=spread, hand=i) for i in range(demos.spec.state_dim - 2)
    ]
    slips = [_slip(demos, cloud, scene, frames, points) for scene in candidates]

    if min(slips, default=1) < _FOLLOWS:
        return candidates[np.argmin(slips)]
    return Scene(centre=centre, spread=spread)


def moves_with_hand(
    demos: Demonstrations, cloud: int, scene: Scene, frame: int
) -> NDArray[np.bool_]:
    """Which points are the robot's own, or are held by it."""
    (points,) = demos.points(cloud, np.array([frame]))
    carried, still = _gaps(demos, cloud, scene, frame, points)
    return carried < still


def _slip(
    demos: Demonstrations, cloud: int, scene: Scene, frames: NDArray[Any], clouds: NDArray[Any]
) -> float:
    """Near 0 if the points around those columns move as they do, and about 1 if they do not."""
    hands = demos.states[frames, scene.columns]
    distances = np.linalg.norm(clouds - hands[:, None], axis=2)
    if np.median(distances.min(1)) > scene.spread:
        return 1.0
    nearest = distances.argsort(1)[:, : clouds.shape[1] // _AROUND]
    gaps = [
        _gaps(demos, cloud, scene, frame, points[near]).sum(1)
        for frame, points, near in zip(frames, clouds, nearest, strict=True)
    ]
    carried, still = np.sum(gaps, axis=0)
    return carried / still if still else 1.0


def _gaps(
    demos: Demonstrations, cloud: int, scene: Scene, frame: int, points: NDArray[Any]
) -> NDArray[Any]:
    """How far from a surface each point would have been, if carried and if still: (2, points).

    They are looked for in earlier frames if the hand has come far enough, so that a thing
    which is about to be picked up counts as still.
    """
    from scipy.spatial import KDTree

    episode = int(np.searchsorted(demos.ends, frame, side="right"))
    hands = demos.recordings[episode].states[:, scene.columns]
    first = int(demos.ends[episode]) - len(hands)
    moves, gaps = hands - hands[frame - first], np.zeros((2, len(points)))
    for share in _MOVES:
        far = np.flatnonzero(np.linalg.norm(moves, axis=1) > share * scene.spread)
        if far.size:
            other = far[max(int(np.searchsorted(far, frame - first)) - 1, 0)]
            tree = KDTree(demos.points(cloud, np.array([first + other]))[0])
            gaps += tree.query([points + moves[other], points])[0].clip(
                max=_MOVES[0] * scene.spread
            )
    return gaps
