"""A task's observations under the names that LeRobot's policies look for."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np

PREFIX = "observation."
ROBOT, SCENE, CAMERAS = "observation.state", "observation.environment_state", "observation.images."
POINTS, CLOUD = "points", "observation.points"
HIDDEN, GOAL = "hidden_goal", "observation.goal"
"""What only an agent knows. It is no part of the scene."""


class LeRobotNames(gym.ObservationWrapper[Mapping[str, Any], Any, Mapping[str, Any]]):
    """Adds them beside the task's own, so that a policy may use either.

    Args:
        robot: Patterns of the keys that make up the robot's state.
        scene: The keys of the environment state; by default, all other numeric ones.
    """

    def __init__(
        self, env: gym.Env[Any, Any], robot: Sequence[str], scene: Sequence[str] = ()
    ) -> None:
        super().__init__(env)
        assert isinstance(env.observation_space, gym.spaces.Dict)
        own = env.observation_space.spaces
        self._sensors = {CAMERAS + k: k for k, space in own.items() if space.dtype == np.uint8}
        self._sensors |= {CLOUD: POINTS} if POINTS in own else {}
        robot = [key for pattern in robot for key in fnmatch.filter(own, pattern)]
        scene = scene or [
            key for key in own if key not in (*robot, *self._sensors.values(), HIDDEN)
        ]
        self._parts = {ROBOT: robot, SCENE: scene} | ({GOAL: [HIDDEN]} if HIDDEN in own else {})
        joined = {
            name: gym.spaces.flatten_space(gym.spaces.Tuple(own[key] for key in keys))
            for name, keys in self._parts.items()
        }
        sensors = {name: own[key] for name, key in self._sensors.items()}
        self.observation_space = gym.spaces.Dict(own | joined | sensors)

    def observation(self, observation: Mapping[str, Any]) -> Mapping[str, Any]:
        joined = {
            name: np.concatenate([observation[key] for key in keys], axis=None)
            for name, keys in self._parts.items()
        }
        return {**observation, **joined, **{n: observation[k] for n, k in self._sensors.items()}}


def value_names(env: gym.Env[Any, Any]) -> dict[str, Sequence[str]]:
    """The name of each value of the action and of the robot's state, where a task has them."""
    names = getattr(env.unwrapped, "action_names", None)
    state_names = getattr(env.unwrapped, "state_names", names)
    return {"action": names, ROBOT: state_names or names} if names else {}
