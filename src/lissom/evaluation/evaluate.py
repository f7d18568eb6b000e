"""Score a policy folder on a task."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeInt, PositiveInt

from lissom.config import TEST_SEED, Limits, Perturbation, Replanning
from lissom.evaluation.results import EpisodeResult, Evaluation
from lissom.evaluation.rollout import check_fit, roll_out
from lissom.folder.files import PolicyFiles
from lissom.parallel import map_groups
from lissom.records import Record
from lissom.tasks.catalog import Variation, find_task


class _Workload(Record, frozen=True):
    episodes: Annotated[int, Field(ge=1, le=1_000_000)]
    seed: NonNegativeInt
    max_steps: PositiveInt | None
    workers: PositiveInt | None
    limits: Limits | None


def evaluate(
    folder: str | os.PathLike[str],
    task: str,
    *,
    episodes: int = 100,
    seed: int = TEST_SEED,
    max_steps: int | None = None,
    env_options: Mapping[str, Any] | None = None,
    keys: Mapping[str, str] | None = None,
    variations: Sequence[Variation] = (),
    chunk: int = 1,
    delay: int = 0,
    cold: bool = False,
    forecast: bool = True,
    action_noise: float = 0.0,
    noise_correlation: float = Perturbation().noise_correlation,
    limits: Limits | None = Limits(),
    workers: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
) -> Evaluation:
    """Run closed-loop episodes with seeds from `seed` up, on `workers` processes.

    See `Replanning` for `chunk`, `delay`, `cold` and `forecast`, and `Perturbation` for the noise.

    Args:
        task: A built-in task, the path of a robomimic file, or a Gymnasium id.
        max_steps: Ends episodes before the task's own limit.
        env_options: Keyword arguments of the environment.
        keys: The environment's observation key for each policy input that has another name.
            The keys of nested dictionaries are joined with dots.
        variations: Visual changes that each episode samples from its seed.
        ray: The address of a Ray cluster.
    """
    work = _Workload.parse(
        {
            "episodes": episodes,
            "seed": seed,
            "max_steps": max_steps,
            "workers": workers,
            "limits": limits,
        }
    )
    replanning = Replanning.parse(
        {"chunk": chunk, "delay": delay, "cold": cold, "forecast": forecast}
    )
    noise = Perturbation.parse(
        {"action_noise": action_noise, "noise_correlation": noise_correlation}
    )
    files, found = PolicyFiles.read(Path(folder)), find_task(task, env_options)
    found = found.with_keys(keys).with_variations(variations).within(work.max_steps)
    replanning.check(files.manifest.config)
    check_fit(files.manifest, found)

    def run(seeds: Sequence[int]) -> list[EpisodeResult]:
        rollouts = roll_out(files, found, seeds, replanning, work.limits, noise)
        return [EpisodeResult.measure(r, found, files.manifest) for r in rollouts]

    seeds = range(work.seed, work.seed + work.episodes)
    records = list(map_groups(run, seeds, "evaluate", quiet, work.workers, ray=ray))
    return Evaluation.summarise(records, found, files.manifest, replanning, noise)
