"""Small runs that between them reach every input, head, objective and planner."""

from functools import cache

import numpy as np
from arms import sweeps
from samples import pushing, reaching_episodes
from scenes import ball_data
from test_cameras import looking
from test_carrying import carrying

import lissom
from lissom.config import TrainConfig
from lissom.training.planning import plan_run


def _tasks():
    episodes = reaching_episodes(8)
    named = [e | {"task": np.full(len(e["goal"]), "ab"[i % 2])} for i, e in enumerate(episodes)]
    return lissom.Episodes.from_arrays(named)


DATA = {
    "tasks": _tasks,
    "arm": lambda: sweeps(cameras=True),
    "looking": lambda: lissom.Episodes.from_arrays([looking(seed) for seed in range(6)]),
    "pushing": lambda: lissom.Episodes.from_arrays([pushing(seed) for seed in range(40)], fps=10),
    "ball": lambda: ball_data(5),
    "carrying": lambda: lissom.Episodes.from_arrays([carrying(seed) for seed in range(8)]),
}
KINDS = {
    "tasks": ("tasks", {"history": 4}),
    "gripper": ("arm", {}),
    "cameras": ("looking", {}),
    "resnet": (
        "looking",
        {"encoder": "resnet18", "head": "transformer", "inputs": ["arm", "side"]},
    ),
    "clouds": ("ball", {}),
    "kan-we-flow": ("ball", {"preset": "kan-we-flow"}),
    "carrying": ("carrying", {"planner": "uniform"}),
    "goals": ("pushing", {}),
    "rtc": ("tasks", {"objective": "flow-matching", "planner": "rtc", "flow_steps": 2}),
    "streaming": ("tasks", {"objective": "diffusion", "planner": "streaming", "flow_steps": 2}),
    "consistency": ("tasks", {"objective": "consistency"}),
    "regression": ("tasks", {"objective": "regression"}),
}
TINY = {"steps": 4, "width": 16, "batch_size": 48, "image_size": 32, "points": 32}


@cache
def planned(kind):
    data, options = KINDS[kind]
    return plan_run(DATA[data](), TrainConfig(**TINY | options), None, quiet=True)
