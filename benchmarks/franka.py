"""Collect, train and score the Franka tasks through the command line.

uv run benchmarks/franka.py --out runs/franka
"""

import json
import time
from pathlib import Path
from typing import Annotated

import cyclopts
from quality import lissom

DEMONSTRATIONS = {"pour": 300, "stack": 1000}
POURING = ["pour", "pour/shifted", "pour/randomised"]
FIXED_CAMERAS = "observation.state observation.images.third_person observation.images.overhead"
ABLATIONS = {
    "short": "",
    "no-shift": "--shift 0",
    "100-demos": "--episodes 100",
    "2-cameras": f"--attention=false --inputs {FIXED_CAMERAS}",
    "32-keypoints": "--keypoints 32",
    "no-guidance": "--guidance 0",
}
RUNS = {
    "pour": ("--minutes 25", POURING),
    "floraflow": ("--minutes 25 --preset floraflow", POURING),
    **{n: (f"--image-size 64 --steps 2000 {flags}", POURING[:2]) for n, flags in ABLATIONS.items()},
    "stack": ("", ["stack"]),
}
"""The options of each policy, and of its evaluations."""


def main(
    *,
    out: Path,
    runs: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)] = tuple(RUNS),
    episodes: int = 100,
) -> None:
    """Print a Markdown table.

    Args:
        out: A folder for the datasets and policies. Finished ones are used again.
        runs: Which policies to train.
        episodes: Test episodes in each row.
    """
    print("| run | minutes | task | success | jerk | task's figures |")
    print("|---|---|---|---|---|---|", flush=True)
    for run in runs:
        options, tests = RUNS[run]
        task = tests[0].partition("/")[0]
        data, folder = out / "data" / task, out / run
        lissom("collect", task, "--episodes", DEMONSTRATIONS[task], "--out", data, "--resume")
        began = time.perf_counter()
        lissom("train", data, "--out", folder, "--resume", "--keep-failed", *options.split())
        minutes = (time.perf_counter() - began) / 60
        for test in tests:
            flags = ["--task", *test.split(), "--episodes", episodes, "--json"]
            result = json.loads(lissom("eval", folder, *flags))
            cells = [run, f"{minutes:.1f}", f"`{test}`", *figures(result)]
            print("|", " | ".join(cells), "|", flush=True)


def figures(result: dict) -> list[str]:
    metrics = {name: value for name, value in result["metrics"].items() if value is not None}
    return [
        "{:.0%} [{:.0%}, {:.0%}]".format(result["success"], *result["success_interval"]),
        "{jerk_mean:.4f} ({demonstrations_jerk_mean:.4f})".format(**result),
        ", ".join(f"{name} {value:.3g}" for name, value in metrics.items()),
    ]


if __name__ == "__main__":
    cyclopts.run(main)
