"""One episode of a flawed agent, with or without a guard."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lissom.evaluation.rollout import Rollout
from lissom.guard.agents import Agent
from lissom.guard.flaws import Flaw, Flawed
from lissom.guard.guard import Guard
from lissom.tasks.catalog import Env


@dataclass
class GuardedRollout(Rollout):
    proposed: list[NDArray[np.float32]] = field(default_factory=list)
    """The agent's action at each step."""
    p_values: list[float] = field(default_factory=list)
    edited: list[bool] = field(default_factory=list)
    """Whether each step's action came from an edited chunk."""


def roll_out_guarded(
    env: Env, seed: int, agent: Agent, flaw: Flaw, guard: Guard | None, chunk: int, ticking: bool
) -> GuardedRollout:
    """The agent is asked after `chunk` actions. A `ticking` guard looks again at every tick."""
    spec, rollout = agent.guard.spec, GuardedRollout(seed)
    flawed = Flawed(flaw, agent.guard.manifest, np.random.default_rng([seed, 5]))
    observation, last, steps = env.reset(seed=seed)[0], None, 1
    agent.reset(seed)
    if guard:
        guard.reset(seed)
    while True:
        proposed = agent.replan(flawed.observation(observation), steps_executed=steps)
        pose = agent.guard.observe(observation) @ spec.anchor_matrix
        proposed = flawed.chunks(proposed[None], pose, last)[0].astype(np.float32)
        plan, steps, verdict = proposed, min(chunk, len(proposed)), None
        for step in range(steps):
            if guard and (ticking or not step):
                verdict = guard(observation, proposed[step:])
                plan = verdict.actions
            rollout.states.append(agent.guard.observe(observation)[0].copy())
            rollout.proposed.append(proposed[step])
            if verdict:
                rollout.p_values.append(verdict.p_value)
                rollout.edited.append(verdict.edited)
            observation, over = rollout.step(env, plan)
            plan, last = plan[1:], proposed[step : step + 1]
            if over:
                return rollout
