"""Any task, as a robot that takes one step for each command."""

import gymnasium as gym
import numpy as np

from lissom.errors import TaskError
from lissom.robots.robot import Arm, Reading, Robot, Vector
from lissom.tasks.catalog import Task, success_in

_RESET_TIMEOUT_S = 120.0  # A reset may compile a model and create a renderer.


class TaskRobot(Robot):
    def __init__(self, task: Task, cameras: bool = False, points: bool = False) -> None:
        self._task, self._env = task, task.make(cameras=cameras, points=points)
        self.fps, space = task.fps, self._env.action_space
        if not isinstance(space, gym.spaces.Box) or len(space.shape) != 1:
            raise TaskError(f"The task '{task.name}' takes actions in {space}, not a vector.")
        names = [f"action[{i}]" for i in range(space.shape[0])]
        self.arm = Arm(
            names, rate=None, low=space.low, high=space.high, start_timeout=_RESET_TIMEOUT_S
        )
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._observation = self._env.reset(seed=seed)[0]
        self._rewards: list[float] = []
        self._done = False
        self._success: bool | None = None

    def observe(self) -> Reading:
        return Reading(None, self._observation, done=self._done, success=self._success)

    def send(self, command: Vector) -> None:
        self._observation, reward, *ends, info = self._env.step(command.astype(np.float32))
        self._rewards.append(float(reward))
        self._done, self._success = any(ends), success_in(info, self._success)

    def score(self) -> float | None:
        return self._task.score(self._rewards) if self._rewards else None

    def close(self) -> None:
        self._env.close()
