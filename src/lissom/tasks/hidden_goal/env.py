"""A tool that is steered by its velocity, in metres and radians."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from lissom.tasks.lerobot_names import HIDDEN

Vector = NDArray[np.float64]
Observation = dict[str, NDArray[Any]]

FPS = 10
INK, FURNITURE, OPENING, WANTED = "#30343f", "#b9bdc8", "#ffffff", "#8fd19e"
SOLVED, CRASHED, WRONG_GOAL = "solved", "crashed", "wrong_goal"

_RESPONSE = 0.7  # Share of the gap to the commanded velocity that closes in a tick.
_SIDE, _VIEW = 384, 128


class HiddenGoalEnv(gym.Env[dict[str, Any], ArrayLike], ABC):
    """The action is a share of `STEP`, from −1 to 1. The reward is 1 on success.

    It observes the tool's `pose`, the `scene` and the `hidden_goal`. Only the last tells
    what is wanted.
    """

    metadata: ClassVar = {"render_modes": ["rgb_array"], "render_fps": FPS}  # type: ignore[misc]
    STEP: ClassVar[Vector]
    """The furthest that each coordinate moves in a tick."""
    WINDOW: ClassVar[tuple[float, float, float]]
    """The picture's middle, and its side."""

    def __init__(self, render_mode: str | None = None, cameras: bool = False) -> None:
        self.render_mode, self._cameras = render_mode, cameras
        self.action_space = gym.spaces.Box(-1, 1, self.STEP.shape)
        spaces = gym.spaces.Dict()
        for key, value in self.reset(seed=0)[0].items():
            low, high = (0, 255) if value.dtype == np.uint8 else (-np.inf, np.inf)
            spaces[key] = gym.spaces.Box(low, high, value.shape, value.dtype.type)
        self.observation_space = spaces

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        self._pose, self._scene, self._goal = self._lay_out(self.np_random)
        self._velocity = np.zeros_like(self._pose)
        return self._observe(), {"is_success": False}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        self._velocity += _RESPONSE * (np.asarray(action).clip(-1, 1) * self.STEP - self._velocity)
        before, self._pose = self._pose, self._pose + self._velocity
        outcome = self._judge(before)
        metrics = {name: outcome == name for name in (CRASHED, WRONG_GOAL)}
        info = {"is_success": outcome == SOLVED, "metrics": metrics}
        return self._observe(), float(outcome == SOLVED), outcome is not None, False, info

    def render(self) -> Any:
        return np.asarray(self._picture(with_goal=True))

    @staticmethod
    @abstractmethod
    def skilled(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """The action of an expert."""

    @staticmethod
    @abstractmethod
    def waypoint(pose: Vector, scene: Vector, goal: Vector) -> Vector:
        """The pose that a rough program heads for."""

    @abstractmethod
    def _lay_out(self, rng: np.random.Generator) -> tuple[Vector, Vector, Vector]:
        """The pose, the scene and the goal."""

    @abstractmethod
    def _judge(self, before: Vector) -> str | None:
        """Settle the contacts of the move from that pose. Return the outcome if there is one."""

    @abstractmethod
    def _draw(self, draw: ImageDraw.ImageDraw, with_goal: bool) -> None:
        """The scene and the tool, from above."""

    def _pixels(self, points: ArrayLike) -> list[float]:
        x, y, side = self.WINDOW
        return (_SIDE * (0.5 + (np.asarray(points) - (x, y)) * (1, -1) / side)).ravel().tolist()

    def _length(self, metres: float) -> float:
        return _SIDE * metres / self.WINDOW[2]

    def _picture(self, with_goal: bool) -> Image.Image:
        image = Image.new("RGB", (_SIDE, _SIDE), "#f7f6f2")
        self._draw(ImageDraw.Draw(image), with_goal)
        return image

    def _observe(self) -> Observation:
        seen = {"pose": self._pose.copy(), "scene": self._scene.copy(), HIDDEN: self._goal.copy()}
        if self._cameras:
            seen["top"] = np.asarray(self._picture(with_goal=False).reduce(_SIDE // _VIEW))
        return seen


def approach(gap: Vector, gain: float, most: float) -> Vector:
    """`gain` · `gap`, eased to a length of at most `most`."""
    length = float(np.linalg.norm(gap)) + 1e-12
    return gap * (most * np.tanh(gain * length / most) / length)


def crossing(before: Vector, after: Vector) -> Vector:
    """The pose at which a move passes a height of 0."""
    return before + (after - before) * before[2] / (before[2] - after[2])


def rectangle(middle: ArrayLike, half: tuple[float, float], angle: float = 0.0) -> Vector:
    """Its corners."""
    corners = (np.array([-1, 1, 1, -1]) * half[0] + np.array([-1j, -1j, 1j, 1j]) * half[1])[:, None]
    return np.asarray(middle) + (corners * np.exp(1j * angle)).view(np.float64)
