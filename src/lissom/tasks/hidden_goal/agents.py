"""A demonstrator, and a stand-in for a program that a language model wrote."""

import numpy as np

from lissom.tasks.hidden_goal.env import HiddenGoalEnv, Observation, Vector
from lissom.tasks.lerobot_names import HIDDEN

_PACE, _TREMOR, _STEADY = 0.1, 0.02, 0.9
_EASE = 0.6  # Share of a change of mind that the expert acts on in a tick.
_CHUNK, _SPEED, _GAIN = 10, 0.8, 0.35


class HiddenGoalExpert:
    """Each episode has its own pace, within a tenth, and a slow tremor."""

    def __init__(self, task: type[HiddenGoalEnv], seed: int) -> None:
        self._task, self._rng = task, np.random.default_rng([seed, 3])
        self._pace = 1 + self._rng.uniform(-_PACE, _PACE)
        self._tremor = self._rng.normal(0, _TREMOR, len(task.STEP))
        self._action: Vector | None = None

    def act(self, observation: Observation) -> Vector:
        fresh = self._rng.normal(0, _TREMOR * (1 - _STEADY**2) ** 0.5, len(self._tremor))
        self._tremor = _STEADY * self._tremor + fresh
        wanted = self._task.skilled(observation["pose"], observation["scene"], observation[HIDDEN])
        wanted = (self._pace * wanted + self._tremor).clip(-1, 1)
        last = wanted if self._action is None else self._action
        self._action = last + _EASE * (wanted - last)
        return self._action


def follow_waypoints(task: type[HiddenGoalEnv], observation: Observation) -> Vector:
    """A chunk that heads straight for each waypoint, as if the tool had no inertia."""
    pose, chunk = observation["pose"], []
    for _ in range(_CHUNK):
        waypoint = task.waypoint(pose, observation["scene"], observation[HIDDEN])
        action = _GAIN * (waypoint - pose) / task.STEP
        chunk.append(action * _SPEED / max(float(np.linalg.norm(action)), _SPEED))
        pose = pose + chunk[-1] * task.STEP
    return np.array(chunk)
