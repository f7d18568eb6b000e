"""Start-up and evaluation, each beside a peer in the same run.

uv run benchmarks/overheads.py runs/pusht
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

import cyclopts
import gymnasium as gym
import numpy as np


def main(folder: Path) -> None:
    """Print each time and its ratio to the peer's.

    Args:
        folder: A Push-T policy.
    """
    torch = start_up("-c", "import torch")
    print(f"import torch    {torch:.2f} s")
    for name, arguments in {
        "lissom --help": ["-m", "lissom", "--help"],
        "lissom.load": ["-c", "import lissom, sys; lissom.load(sys.argv[1])", folder],
    }.items():
        seconds = start_up(*arguments)
        print(f"{name:15} {seconds:.2f} s, {seconds / torch:.2f} of import torch")

    bare = bare_steps_per_second()
    print(f"gym-pusht alone {bare:.0f} steps/s in one process, with no policy")
    for episodes in (20, 200, 1000):
        options = ["--task", "pusht", "--episodes", episodes, "--json"]
        seconds, output = python("-m", "lissom", "eval", folder, *options)
        rate = sum(record["steps"] for record in json.loads(output)["records"]) / seconds
        print(f"eval of {episodes:<7} {seconds:.1f} s, {rate:.0f} steps/s, {rate / bare:.2f} times")


def python(*arguments: object) -> tuple[float, bytes]:
    began = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    output = subprocess.check_output(command, stderr=subprocess.DEVNULL)
    return time.perf_counter() - began, output


def start_up(*arguments: object) -> float:
    return median(python(*arguments)[0] for _ in range(5))


def bare_steps_per_second(steps: int = 3000) -> float:
    env = gym.make("gym_pusht:gym_pusht/PushT-v0")
    env.reset(seed=0)
    actions = np.random.default_rng(0).uniform(100, 400, (steps, 2))
    began = time.perf_counter()
    for action in actions:
        if any(env.step(action)[2:4]):
            env.reset()
    return steps / (time.perf_counter() - began)


if __name__ == "__main__":
    cyclopts.run(main)
