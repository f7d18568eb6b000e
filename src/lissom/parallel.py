"""Spread episodes over processes, with results that do not depend on how many."""

import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import TypeVar

import joblib

from lissom.cluster import on_cluster
from lissom.progress import progress_bar

T = TypeVar("T")
U = TypeVar("U")

GROUP = 10
"""Episodes in one job. Fixed, since a batch's size can change its rounding."""


def map_groups(
    run: Callable[[Sequence[int]], list[T]],
    seeds: Sequence[int],
    label: str,
    quiet: bool,
    workers: int | None = None,
    group: int = GROUP,
    ray: str | None = None,
) -> Iterator[T]:
    """Call `run` on groups of seeds, and yield its results in order as they come.

    Args:
        workers: Groups at a time; by default, one for each core.
        ray: The address of a cluster, whose cores are used in place of this machine's.
    """
    groups = [seeds[start : start + group] for start in range(0, len(seeds), group)]
    finished = _remote(run, groups, workers, ray) if ray else _local(run, groups, workers)
    with progress_bar(label, quiet) as report, closing(finished):
        for done, result in enumerate(chain.from_iterable(finished), 1):
            yield result
            report(done, len(seeds), "")


def _local(run: Callable[[U], T], parts: list[U], workers: int | None) -> Generator[T]:
    workers = max(1, min(workers or joblib.cpu_count(), len(parts)))
    pool = joblib.Parallel(workers, return_as="generator", max_nbytes=None)
    finished = pool(joblib.delayed(run)(part) for part in parts)
    try:
        for result in finished:  # noqa: UP028, since `yield from` would close it noisily.
            yield result
    finally:
        with warnings.catch_warnings(action="ignore"):  # joblib laments the work it cancels.
            finished.close()


def _remote(run: Callable[[U], T], parts: list[U], workers: int | None, ray: str) -> Generator[T]:
    """Few parts are under way, so that results which wait their turn cannot fill the memory."""
    with on_cluster(ray, run, cores=1) as (submit, cores):
        waiting = iter(parts)
        started = deque(map(submit, islice(waiting, workers or 2 * cores)))
        while started:
            result = started.popleft().result()
            started.extend(map(submit, islice(waiting, 1)))
            yield result
