"""Where jobs run. A worker that dies is replaced, and its job goes on from its checkpoint."""

import os
import signal
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

import joblib
from joblib.externals.loky import ProcessPoolExecutor
from joblib.externals.loky.process_executor import TerminatedWorkerError

from lissom.cluster import RETRIES, on_cluster
from lissom.comparison.jobs import Job

Workers = tuple[Callable[[Job], Future[Any]], int]
"""A call that starts a job, and how many jobs to have under way."""

_UNLIMITED = 10_000


@contextmanager
def local_workers(count: int | None, threads: int) -> Iterator[Workers]:
    """Each process is a pool of its own, since one death breaks a whole pool."""
    count = count or max(1, joblib.cpu_count() // threads)
    pools: list[ProcessPoolExecutor] = []
    idle: SimpleQueue[ProcessPoolExecutor] = SimpleQueue()

    def start() -> ProcessPoolExecutor:
        env = {"OMP_NUM_THREADS": str(threads)}
        pools.append(pool := ProcessPoolExecutor(1, initializer=_serve, env=env))
        return pool

    def run(job: Job) -> None:
        pool = idle.get()
        try:
            for left in range(RETRIES, -1, -1):
                try:
                    return pool.submit(job.run).result()
                except TerminatedWorkerError:
                    pool = start()
                    if not left:
                        raise
        finally:
            idle.put(pool)

    for _ in range(count):
        idle.put(start())
    with ThreadPoolExecutor(count) as waiting, warnings.catch_warnings():
        # loky replaces a worker that has grown, between two jobs, and nothing is lost.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs")
        try:
            yield (lambda job: waiting.submit(run, job)), count
        finally:
            busy = idle.qsize() < count
            for pool in pools:
                pool.shutdown(kill_workers=busy)


def _serve() -> None:
    """Leave Ctrl-C to the parent. End with it, or a job would keep its folder locked."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def ray_workers(address: str, count: int | None, threads: int, gpu: bool) -> Iterator[Workers]:
    with on_cluster(address, _run, threads, int(gpu)) as (submit, _):
        yield submit, count or _UNLIMITED


def _run(job: Job) -> None:
    job.run()
