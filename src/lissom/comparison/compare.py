"""From a suite file to its tables and plots."""

import json
import os
from collections import defaultdict
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt

from lissom.comparison.graph import Folders, Graph
from lissom.comparison.plots import FIGURES, plot_comparison
from lissom.comparison.results import Comparison, Row, Run
from lissom.comparison.scheduling import run_jobs
from lissom.comparison.suite import Cell, Suite
from lissom.comparison.workers import local_workers, ray_workers
from lissom.control.policy import load
from lissom.errors import FolderError, LissomError
from lissom.evaluation.latency import measure_latency
from lissom.folder.atomic import write_atomically, writing
from lissom.folder.claim import contents_of, locked
from lissom.progress import say
from lissom.records import Record

_MARKER = ".lissom-compare"
_TIMED_SECONDS = 0.25


class _Machines(Record, frozen=True):
    workers: PositiveInt | None
    threads: PositiveInt
    device: Literal["cpu", "cuda"]


def compare(
    suite: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    threads: int = 1,
    device: Literal["cpu", "cuda"] = "cpu",
    ray: str | None = None,
    quiet: bool = False,
) -> Comparison:
    """Run what the suite asks for and `out` does not hold yet, and write the results there.

    A cell that fails is listed in `failures`, and is tried again by the next call.

    Args:
        suite: A TOML file of methods, tasks and seeds.
        out: By default, runs/NAME for the suite NAME.toml.
        workers: Jobs at a time; by default, as many as there are cores for.
        threads: Cores for each job.
        device: Where policies train. On a cluster, each job then takes a GPU.
        ray: The address of a Ray cluster, whose nodes all see `out` and the datasets.
    """
    path = Path(suite)
    machines = _Machines.parse({"workers": workers, "threads": threads, "device": device})
    folder = Path(out or Path("runs", path.stem)).absolute()
    plan, graph = Suite.read(path), Graph(folder, device)
    cells = plan.cells(path.parent)
    with writing(folder, "Once that is fixed, run the same command again."):
        if (contents := contents_of(folder)) and _MARKER not in contents:
            raise FolderError(
                f"{folder} holds other files than a comparison's. Choose another --out."
            )
        folders = [graph.add(cell) for cell in cells]
        with locked(folder):
            (folder / _MARKER).touch()
            due = {out: job for out, job in graph.jobs.items() if not job.record.exists()}
            trainings = {own.trained for own in folders}
            say(f"suite     {len(cells)} runs from {len(trainings)} trainings; "
                f"{len(due)} of {len(graph.jobs)} jobs to do", quiet)  # fmt: skip
            size = machines.workers, machines.threads
            with ray_workers(ray, *size, device == "cuda") if ray else local_workers(*size) as pool:
                errors = run_jobs(due, pool, quiet)
            rows, failures = _gather(cells, folders, graph, errors)
            result = Comparison(folder, next(iter(plan.sweep), None), rows, failures)
            _write(result)
    say(f"saved     {folder}", quiet)
    return result


def _gather(
    cells: list[Cell], folders: list[Folders], graph: Graph, errors: dict[Path, str]
) -> tuple[list[Row], list[str]]:
    """Policies are timed here, one at a time, now that the workers have stopped."""

    @cache
    def latency(policy: Path) -> float:
        return measure_latency(load(policy, device="cpu"), seconds=_TIMED_SECONDS).p50_ms

    def read(seed: int, own: Folders) -> Run:
        if own.scored in errors:
            return Run(seed, own.policy, errors[own.scored])
        try:
            scored, trained = (graph.jobs[out].result() for out in (own.scored, own.trained))
            return Run(seed, own.policy, None, scored, trained["seconds"], latency(own.policy))
        except LissomError as error:
            return Run(seed, own.policy, str(error))

    groups: dict[object, list[tuple[Cell, Run]]] = defaultdict(list)
    for cell, own in zip(cells, folders, strict=True):
        groups[cell.task, cell.method, cell.value].append((cell, read(cell.config.seed, own)))
    rows = [Row.pool(group[0][0], [run for _, run in group]) for group in groups.values()]
    pairs = (pair for group in groups.values() for pair in group)
    return rows, [f"{cell}: {run.error}" for cell, run in pairs if run.error]


def _write(result: Comparison) -> None:
    text = json.dumps(asdict(result), default=str)
    write_atomically(result.folder / "results.json", text.encode())
    write_atomically(result.folder / "results.md", f"{result}\n".encode())
    for name in FIGURES:
        plot_comparison(result, name, result.folder / f"{name}.png")
