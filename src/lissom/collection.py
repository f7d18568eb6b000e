"""Record a task's scripted expert as a LeRobot dataset."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Self

from pydantic import NonNegativeInt, PositiveInt, model_validator

from lissom.config import TEST_SEED
from lissom.data.encoding import EncodedEpisode
from lissom.dataset_output import Collection, encode_episode, open_writer, summarize_dataset
from lissom.errors import TaskError
from lissom.parallel import map_groups
from lissom.records import Record
from lissom.tasks.catalog import Observe, find_task
from lissom.tasks.demonstrate import demonstrate

_TRIES = 20  # Seeds for each solved episode, after which the expert is given up on.


class _Request(Record, frozen=True):
    episodes: PositiveInt
    seed: NonNegativeInt
    observe: Observe
    max_steps: PositiveInt | None
    workers: PositiveInt | None

    @model_validator(mode="after")
    def _below_the_test_seeds(self) -> Self:
        if self.seed + self.episodes > TEST_SEED:
            raise ValueError(f"Seeds from {TEST_SEED} up are kept for evaluation")
        return self


def collect(
    task: str,
    out: str | os.PathLike[str],
    *,
    episodes: int = 100,
    seed: int = 0,
    observe: Observe | None = None,
    with_goal: bool = False,
    max_steps: int | None = None,
    only_solved: bool = False,
    resume: bool = False,
    workers: int | None = None,
    ray: str | None = None,
    quiet: bool = False,
) -> Collection:
    """Write one episode for each seed from `seed` up, failures included.

    Args:
        task: A task that has a scripted expert.
        out: The dataset's folder. It must be new or empty.
        observe: What is recorded beside the robot's own state: the scene's, cameras
            or points. By default, what the task is meant to be learned from.
        with_goal: Also record the goal of a task that hides it, to train an agent on.
        max_steps: End episodes before the task's own limit.
        only_solved: Leave out the seeds that the expert fails, and go on to later ones.
        resume: Add the episodes that an earlier run with these options did not reach.
        workers: Episodes at a time; by default, one for each core.
        ray: The address of a Ray cluster to run them on.
    """
    out, found = Path(out), find_task(task)
    work = _Request.parse(
        {
            "episodes": episodes,
            "seed": seed,
            "observe": observe or found.observe,
            "max_steps": max_steps,
            "workers": workers,
        }
    )
    found = found.within(work.max_steps)
    found.expert_for(work.seed)
    found.check_observes(work.observe)
    if with_goal and not found.program:
        raise TaskError(f"The task '{found.name}' hides no goal, so leave out --with-goal.")
    origin = f"{found.name} from {work.observe}" + " and goal" * with_goal
    origin += f" within {max_steps} steps" * bool(max_steps)
    origin += f", solved from seed {seed}" * only_solved
    cameras, points = work.observe == "cameras", work.observe == "points"

    def record(seeds: Sequence[int]) -> list[EncodedEpisode]:
        with closing(found.make(cameras=cameras, points=points)) as env:
            runs = (demonstrate(env, found.expert_for(seed), seed) for seed in seeds)
            return [encode_episode(run, found, env, work.observe, with_goal) for run in runs]

    with open_writer(out, found, origin, resume, None if only_solved else work.seed) as writer:
        seed = writer.rows[-1]["seed"] + 1 if writer.rows else work.seed
        while (missing := work.episodes - len(writer.rows)) > 0:
            seeds = range(seed, seed := seed + missing)
            if seed > min(work.seed + _TRIES * work.episodes, TEST_SEED):
                raise TaskError(
                    f"The expert solved only {len(writer.rows)} of the seeds from {work.seed} "
                    f"to {seeds.start - 1}. Raise --max-steps, or lower --seed."
                )
            encoded = map_groups(record, seeds, "collect", quiet, work.workers, 1, ray)
            for episode, number in zip(encoded, seeds, strict=True):
                if not only_solved or episode.arrays["next.success"].any():
                    writer.add(episode, seed=number, origin=origin)
    return summarize_dataset(out, writer)
