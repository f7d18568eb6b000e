"""Run a task's scripted expert, or replay a recorded demonstration."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.data.store import Episodes
from lissom.parallel import map_groups
from lissom.tasks.catalog import Env, Expert, Task
from lissom.tasks.lerobot_names import PREFIX
from lissom.tasks.third_party.demonstrations import Demonstration

_Frame = Mapping[str, Any]


def demonstrations(task: Task, episodes: int, quiet: bool = False) -> Episodes:
    """One episode for each seed from 0 up, failures included, under the task's own names."""

    def record(seeds: Sequence[int]) -> list[dict[str, NDArray[Any]]]:
        with closing(task.make()) as env:
            runs = [demonstrate(env, task.expert_for(seed), seed) for seed in seeds]
        return [{k: v for k, v in run.items() if not k.startswith(PREFIX)} for run in runs]

    return Episodes.from_arrays(
        list(map_groups(record, range(episodes), "collect", quiet)), task.fps
    )


def demonstrate(env: Env, expert: Expert, seed: int) -> dict[str, NDArray[Any]]:
    """Each step's observation and action, and what came of it."""
    observation, _ = env.reset(seed=seed)
    frames: list[_Frame] = []
    done = False
    while not done:
        observation, done = _record_step(env, observation, expert.act(observation), frames)
    return _stack_frames(frames)


def replay_demonstration(env: Env, demonstration: Demonstration) -> dict[str, NDArray[Any]]:
    """Return the arrays of `demonstrate` for every step of `demonstration`, even after success."""
    observation, _ = env.reset(seed=0, options={"demonstration": demonstration})
    frames: list[_Frame] = []
    for action in demonstration.actions:
        observation, _ = _record_step(env, observation, action, frames)
    return _stack_frames(frames)


def _record_step(
    env: Env, observation: _Frame, action: NDArray[Any], frames: list[_Frame]
) -> tuple[_Frame, bool]:
    """Execute `action` and append to `frames`. Return the next observation, and the done flag."""
    next_observation, reward, terminated, truncated, info = env.step(action)
    outcome = {"next.reward": reward, "next.success": info["is_success"]}
    frames.append({**observation, "action": action, **outcome})
    return next_observation, terminated or truncated


def _stack_frames(frames: Sequence[_Frame]) -> dict[str, NDArray[Any]]:
    return {key: np.array([frame[key] for frame in frames]) for key in frames[0]}
