"""Render, train with the defaults and evaluate on the third-party camera benchmarks.

uv run benchmarks/third_party.py ../shared/data --out runs/third-party
"""

import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import cyclopts
from quality import lissom


@dataclass(frozen=True)
class Benchmark:
    task: str
    source: str
    """The demonstrations, relative to the data directory."""
    render_flags: tuple[str, ...] = ()
    env_flags: tuple[str, ...] = ()
    variations: tuple[str, ...] = ()
    """Each is evaluated on its own, after the nominal scene."""


CUBE = "aloha/transfer-cube", "aloha/transfer_cube_scripted.npz"
BENCHMARKS = {
    "cube": Benchmark(*CUBE, variations=("lighting", "table")),
    "gray-cube": Benchmark(*CUBE, env_flags=("--env-options", "object_color=0.5,0.5,0.5")),
    "lift": Benchmark(
        "robomimic/lift", "robomimic/lift_ph_low_dim_v15.hdf5", ("--mask", "20_percent")
    ),
    "square": Benchmark("robomimic/square", "robomimic/square_ph_low_dim_v15.hdf5"),
}


def main(
    data_directory: Path,
    *,
    out: Path,
    runs: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True)] = tuple(BENCHMARKS),
    seed: int = 0,
    episodes: int = 100,
) -> None:
    """Print a Markdown table.

    Args:
        data_directory: Holds the published demonstrations, under aloha and robomimic.
        out: A directory for the datasets and policies. Finished ones are reused.
        runs: Which benchmarks to run.
        seed: The training seed.
        episodes: Test episodes in each row.
    """
    print("| run | training seed | minutes | variation | success |")
    print("|---|---|---|---|---|", flush=True)
    for name in runs:
        benchmark = BENCHMARKS[name]
        dataset, policy_directory = out / "data" / name, out / f"{name}-{seed}"
        task_flags = "--task", benchmark.task, *benchmark.env_flags
        source = data_directory / benchmark.source
        lissom("render", source, *task_flags, *benchmark.render_flags, "--out", dataset, "--resume")
        start_time = time.perf_counter()
        lissom("train", dataset, "--out", policy_directory, "--seed", seed, "--resume")
        minutes = (time.perf_counter() - start_time) / 60
        for variation in (None, *benchmark.variations):
            flags = (
                "--episodes",
                episodes,
                "--json",
                *(("--variation", variation) if variation else ()),
            )
            result = json.loads(lissom("eval", policy_directory, *task_flags, *flags))
            success = "{:.0%} [{:.0%}, {:.0%}]".format(
                result["success"], *result["success_interval"]
            )
            print(
                f"| {name} | {seed} | {minutes:.1f} | {variation or 'none'} | {success} |",
                flush=True,
            )


if __name__ == "__main__":
    cyclopts.run(main)
