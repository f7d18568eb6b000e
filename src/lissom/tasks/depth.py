"""A scene's point cloud, as a calibrated depth camera gives it."""

import math

import gymnasium as gym
import mujoco
import numpy as np

from lissom.clouds import Points, sample_cloud
from lissom.records import Box
from lissom.spec import Cloud, DepthCamera
from lissom.tasks.lerobot_names import POINTS
from lissom.tasks.rendering import Renderer

COUNT = 512
SPACE = gym.spaces.Box(-np.inf, np.inf, (COUNT, 3))

_FLIP = np.diag([1, -1, -1])  # MuJoCo's cameras look along −z, with y up.


def cloud_of(renderer: Renderer, data: mujoco.MjData, camera: str, crop: Box) -> Points:
    """In the world's frame, and within the box."""
    depths, eye = renderer.depth(data, camera), data.camera(camera)
    side, pose = len(depths), np.eye(4)
    focal = side / 2 / math.tan(math.radians(data.model.camera(camera).fovy[0]) / 2)
    pose[:3, :3], pose[:3, 3] = eye.xmat.reshape(3, 3) @ _FLIP, eye.xpos
    sensor = DepthCamera(
        size=(side, side),
        intrinsics=(focal, focal, (side - 1) / 2, (side - 1) / 2),
        pose=tuple(pose.ravel()),
    )
    return sample_cloud(
        Cloud(name=POINTS, shape=depths.shape, size=COUNT, crop=crop, depth=sensor), depths
    )
