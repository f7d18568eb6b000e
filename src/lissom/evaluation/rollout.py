"""Run a batch of episodes in closed loop, with one network call a tick for all."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from lissom.config import Limits, Perturbation, Replanning
from lissom.control.buffers import StepBuffers
from lissom.control.controller import Controller
from lissom.control.observations import ObservationWriter
from lissom.errors import ObservationError, TaskError
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.tasks.catalog import Env, Task, figures_in, success_in
from lissom.tasks.perturbations import ActionNoise


@dataclass
class Rollout:
    """One episode, step by step."""

    seed: int
    states: list[NDArray[np.float32]] = field(default_factory=list)
    plans: list[NDArray[np.float32]] = field(default_factory=list)
    """What was left of the plan at each step. Its first row was executed."""
    rewards: list[float] = field(default_factory=list)
    success: bool | None = None
    """None if the environment does not say."""
    metrics: Mapping[str, float | None] = field(default_factory=dict)
    """The task's own figures, from the last step's `info["metrics"]`."""

    @property
    def actions(self) -> NDArray[np.float32]:
        return np.array([plan[0] for plan in self.plans])

    def step(self, env: Env, plan: NDArray[np.float32]) -> tuple[Mapping[str, Any], bool]:
        """Execute a plan's first action. Return the observation, and whether it is the last."""
        observation, reward, terminated, truncated, info = env.step(plan[0].copy())
        self.plans.append(plan)
        self.rewards.append(float(reward))
        self.success, self.metrics = success_in(info, self.success), figures_in(info, "metrics")
        return observation, terminated or truncated


def roll_out(
    files: PolicyFiles,
    task: Task,
    seeds: Sequence[int],
    replanning: Replanning,
    limits: Limits | None = Limits(),
    perturbation: Perturbation = Perturbation(),
) -> list[Rollout]:
    controller = Controller(files, seeds, replanning, limits=limits)
    rollouts = [Rollout(seed) for seed in seeds]
    spec = files.manifest.spec
    with ExitStack() as stack:
        running = {i: stack.enter_context(task.make_for(spec)) for i in range(len(seeds))}
        if perturbation.action_noise:
            running = {
                i: ActionNoise(env, perturbation, spec.smooth_dims) for i, env in running.items()
            }
        for i, env in running.items():
            controller.observe(i, env.reset(seed=seeds[i])[0])
        while running:
            plans = controller.tick()
            for i, env in list(running.items()):
                rollout = rollouts[i]
                rollout.states.append(controller.states[i].copy())
                observation, over = rollout.step(env, plans[i])
                if over:
                    del running[i]
                else:
                    controller.observe(i, observation)
    return rollouts


def check_fit(manifest: Manifest, task: Task) -> None:
    """Refuse a task whose observations, actions or rate are not the policy's."""
    spec, misfit = manifest.spec, f"The task '{task.name}' does not fit this policy."
    with task.make_for(spec) as env:
        observation, actions = env.reset(seed=0)[0], env.action_space
    try:
        ObservationWriter(manifest, StepBuffers(manifest, 1), 0).write(observation)
    except ObservationError as error:
        raise TaskError(f"{misfit} {error}") from None
    if not isinstance(actions, gym.spaces.Box) or actions.shape != (spec.action_dim,):
        raise TaskError(
            f"{misfit} It takes actions in {actions}, and the policy's have "
            f"{spec.action_dim} continuous dimensions."
        )
    task.check_rate(spec.fps)
