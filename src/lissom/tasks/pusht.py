"""gym-pusht, observed as in Diffusion Policy's Push-T demonstrations."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
import pymunk
from numpy.typing import NDArray

from lissom.errors import TaskError

try:
    import cv2
    from gym_pusht.envs import PushTEnv
except ImportError as error:
    remedy = (
        'Install the pusht extra: in a clone of Lissom, pip install ".[pusht]"'
        if isinstance(error, ModuleNotFoundError)
        else "If OpenCV lacks libGL: pip uninstall -y opencv-python && "
        "pip install opencv-python-headless"
    )
    raise TaskError(f"The pusht task cannot load ({error}). {remedy}") from error
if not pymunk.version.startswith("6."):
    raise TaskError(f"gym-pusht cannot run on pymunk {pymunk.version}: pip install 'pymunk<7'")

_SIDE = 96  # Of the demonstrations' images.

# The demonstrations' nine keypoints, in the block's frame. Averaged from the dataset.
KEYPOINTS = np.array(
    [
        [9.2695, 90.0411],
        [-60.9833, -1.1870],
        [60.9129, -1.3930],
        [-0.2705, 25.5437],
        [-14.0653, 122.8158],
        [39.0027, 32.8576],
        [-39.9664, 32.7295],
        [-16.8245, 62.8632],
        [23.5416, -1.7001],
    ]
)


class PushT(PushTEnv):  # type: ignore[misc]
    """The same physics, starts and reward, with the dataset's observation keys."""

    def __init__(self, render_mode: str | None = None, cameras: bool = False) -> None:
        super().__init__(render_mode=render_mode)
        self._cameras = cameras
        self.observation_space = gym.spaces.Dict(
            state=gym.spaces.Box(-np.inf, np.inf, (5,), np.float64),
            keypoint=gym.spaces.Box(-np.inf, np.inf, KEYPOINTS.shape, np.float64),
        )
        if cameras:
            self.observation_space["img"] = gym.spaces.Box(0, 255, (_SIDE, _SIDE, 3), np.uint8)
        self._covered_at: object = None

    def step(self, action: NDArray[Any]) -> Any:
        # Its servo runs in Python, where plain floats are faster than arrays.
        return super().step(tuple(action.tolist()))

    def get_obs(self) -> dict[str, NDArray[Any]]:
        state = super().get_obs()
        cos, sin = math.cos(state[4]), math.sin(state[4])
        seen = {"state": state, "keypoint": KEYPOINTS @ [[cos, sin], [-sin, cos]] + state[2:4]}
        return seen | {"img": self._picture()} if self._cameras else seen

    def trace(self, plan: NDArray[Any], camera: str) -> NDArray[Any]:
        """The plan's rows and columns in the picture, whose edges are at 0 and 1."""
        return plan[:, ::-1] / 512

    def _picture(self) -> NDArray[Any]:
        """gym-pusht's own pixels, without its copy and transpose of the whole screen."""
        screen = self._draw()
        pixels = np.frombuffer(screen.get_buffer(), np.uint8).reshape(*screen.get_size(), 4)
        channels = [shift // 8 for shift in screen.get_shifts()[:3]]
        return cv2.resize(pixels, (_SIDE, _SIDE)).take(channels, axis=2)

    def _get_coverage(self) -> float:
        """Coverage is half the cost of a step, and holds while the block lies still."""
        pose = self.block.position, self.block.angle
        if pose != self._covered_at:
            self._covered_at, self._coverage = pose, float(super()._get_coverage())
        return self._coverage
