"""Train with the defaults through the command line, and score on the test seeds.

uv run benchmarks/quality.py ../shared/data/pusht_cchi_v7_replay.zarr --out runs/quality
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import Annotated

import cyclopts

RUNS = ("pusht", "pusht-90", "pusht-90-short", "pusht-image", "drift-push")
PLANNING = ["", "--cold", "--chunk 4", "--chunk 8 --cold", *(f"--delay {d}" for d in (1, 2, 3))]


def main(
    pusht_zarr: Path,
    *,
    out: Path,
    runs: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)] = RUNS,
    seeds: int = 3,
    episodes: int = 500,
) -> None:
    """Print a Markdown table.

    Args:
        pusht_zarr: Diffusion Policy's Push-T demonstrations.
        out: A new folder for the policies.
        runs: Which policies to train.
        seeds: Training seeds for Push-T without images. The first is also run with other planning.
        episodes: Test episodes in each row.
    """
    print("| run | training seed | minutes | planning | score | success | jerk | stalls |")
    print("|---|---|---|---|---|---|---|---|", flush=True)
    train = ["train", pusht_zarr, "--inputs"]
    ninety = [[*train, "state", "--episodes", 90, "--seed", seed] for seed in range(seeds)]
    commands = {
        "pusht": [[*train, "keypoint", "state", "--seed", seed] for seed in range(seeds)],
        "pusht-90": ninety,
        "pusht-90-short": [[*command, "--steps", 6000] for command in ninety],
        "pusht-image": [[*train, "img", "state[:2]"]],
        "drift-push": [["demo"]],
    }
    for run, seed, command in ((r, *pair) for r in runs for pair in enumerate(commands[r])):
        folder, began = out / f"{run}-{seed}", time.perf_counter()
        lissom(*command, "--out", folder)
        minutes = (time.perf_counter() - began) / 60
        task = "pusht" if run.startswith("pusht") else run
        for planning in PLANNING if seed == 0 and run == task else PLANNING[:1]:
            options = ["--task", task, "--episodes", episodes, "--json", *planning.split()]
            result = json.loads(lissom("eval", folder, *options))
            cells = [run, str(seed), f"{minutes:.1f}", f"`{planning}`" if planning else "default"]
            print("|", " | ".join(cells + figures(result)), "|", flush=True)


def lissom(*arguments: object) -> str:
    command = [sys.executable, "-m", "lissom", *map(str, arguments)]
    return subprocess.check_output(command, text=True)


def figures(result: dict) -> list[str]:
    return [
        "{:.3f} [{:.3f}, {:.3f}]".format(result["score"], *result["score_interval"]),
        "{:.0%} [{:.0%}, {:.0%}]".format(result["success"], *result["success_interval"]),
        "{jerk_mean:.1f} ({demonstrations_jerk_mean:.1f})".format(**result),
        f"{result['stalls']:.0%}",
    ]


if __name__ == "__main__":
    cyclopts.run(main)
