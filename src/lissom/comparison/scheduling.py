"""Run jobs as their needs are met. One that fails takes only those that need it."""

from collections import defaultdict, deque
from collections.abc import Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from lissom.comparison.jobs import Job
from lissom.comparison.workers import Workers
from lissom.errors import LissomError, one_line
from lissom.progress import progress_bar, say


def run_jobs(jobs: Mapping[Path, Job], workers: Workers, quiet: bool) -> dict[Path, str]:
    """Return why each job that has no result has none."""
    (submit, capacity), errors = workers, {}
    waiting: dict[Path | None, list[Job]] = defaultdict(list)
    for job in jobs.values():
        job.out.parent.mkdir(exist_ok=True)
        waiting[job.after if job.after in jobs else None].append(job)
    ready, finished = deque(waiting[None]), 0
    running: dict[Future[Any], Job] = {}
    with progress_bar("compare", quiet) as report:
        while ready or running:
            while ready and len(running) < capacity:
                job = ready.popleft()
                running[submit(job)] = job
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                out = running.pop(future).out
                if error := future.exception():
                    errors[out] = _reason(error)
                    say(f"failed    {out}: {errors[out]}", quiet)
                else:
                    # Finish one policy's cells before beginning another's.
                    ready.extendleft(reversed(waiting[out]))
                report(finished := finished + 1, len(jobs), "")
    for job in jobs.values():
        if job.after in errors:
            errors[job.out] = errors[job.after]
    return errors


def _reason(error: BaseException) -> str:
    cause = getattr(error, "cause", error)  # Ray wraps it.
    text = one_line(cause)
    return text if isinstance(cause, LissomError) else f"{type(cause).__name__}: {text}"
