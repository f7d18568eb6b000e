"""Policies of the default size for made-up arms. Weights do not change their speed."""

from pathlib import Path

import numpy as np

import lissom

JOINTS = 7


def arm_data(
    cameras: int, height: int, width: int, fps: int | None = None, joints: int = JOINTS
) -> lissom.Episodes:
    """The last joint is a gripper."""
    rng = np.random.default_rng(0)
    path = np.sin(np.arange(41)[:, None] / 8 + np.arange(joints))
    path[:, -1] = np.arange(41) > 20
    frames = rng.integers(256, size=(40, height, width, 3), dtype=np.uint8)
    episode = {"state": path[:-1], "action": path[1:]} | {f"{i}": frames for i in range(cameras)}
    return lissom.Episodes.from_arrays([episode], fps)


def arm_policy(out: Path, *shape: int, **rig: int) -> Path:
    return lissom.train(arm_data(*shape, **rig), out, steps=1, overwrite=True, quiet=True)
