"""Evaluate a gate on an expert's chunks, and an agent with and without each editor."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Annotated, Unpack

from pydantic import Field, NonNegativeInt, PositiveInt

from lissom.config import TEST_SEED, Keys, Replanning
from lissom.data.readers.formats import Source, open_datasets
from lissom.data.store import Episodes
from lissom.errors import ConfigError
from lissom.evaluation.chunks import Chunks
from lissom.evaluation.detection import Detection, Scored, score_chunks
from lissom.evaluation.guard_results import ALONE, EXPERT, Cell, GuardEvaluation
from lissom.evaluation.guarded_rollout import roll_out_guarded
from lissom.evaluation.rollout import Rollout, check_fit, roll_out
from lissom.folder.atomic import write_atomically, writing
from lissom.guard.agents import Agent, AgentSource
from lissom.guard.flaws import PERTURBATIONS, Flaw
from lissom.guard.guard import Guard
from lissom.guard.settings import CHUNK, GuardOptions
from lissom.parallel import map_groups
from lissom.progress import progress_bar
from lissom.records import Record
from lissom.tasks.catalog import Task, find_task
from lissom.tasks.demonstrate import demonstrate

EDITORS = ("warm-start", "grip", "low-pass")
PROGRAM = "program"
"""Names a task's own hand-coded agent."""

_MOST_CHUNKS = 10_000


class _Workload(Record, frozen=True):
    episodes: Annotated[int, Field(ge=1, le=100_000)]
    seed: NonNegativeInt
    chunk: PositiveInt
    every_tick: bool
    flaws: Keys


def evaluate_guard(
    folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    agent: AgentSource | None = None,
    data: Source | Sequence[Source] | None = None,
    flaws: str | Sequence[str] = (),
    editors: Sequence[str | os.PathLike[str]] = (),
    episodes: int = 100,
    seed: int = TEST_SEED,
    chunk: int = CHUNK,
    every_tick: bool = False,
    report: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    **options: Unpack[GuardOptions],
) -> GuardEvaluation:
    """Test the gate on `data` or on the task's expert, and the editors on an `agent`.

    Args:
        data: Episodes of the expert that neither training nor calibration has seen.
        flaws: Such as `slow` or `noised=2`. By default, the gate meets the four
            perturbations, and the agent has none.
        editors: By default the guard's own, and the others that need no training.
        chunk: Actions executed from each of the agent's chunks.
        every_tick: Let the guard look again at every tick, as it does in `run`.
        report: An HTML file to write.
        options: Fields of `GuardConfig`.
    """
    work = _Workload.parse(
        {
            "episodes": episodes,
            "seed": seed,
            "chunk": chunk,
            "every_tick": every_tick,
            "flaws": flaws,
        }
    )
    named = list(dict.fromkeys(map(Flaw.named, work.flaws)))
    guard, found = Guard.load(folder, **options), find_task(task) if task else None
    path = Path(report) if report else None
    if path and path.suffix.lower() != ".html":
        raise ConfigError(f"The report {path} must end in .html.")
    if agent is not None and not found:
        raise ConfigError("An agent needs a --task to act in.")
    if data is None and agent is None and not (found and found.expert):
        raise ConfigError("Pass --data, an --agent, or a --task that has a scripted expert.")
    if found:
        check_fit(guard.manifest, found)
    guards = {}
    for editor in editors or dict.fromkeys([guard.config.editor, *EDITORS]):
        own = Guard.load(folder, **{**options, "editor": editor})  # type: ignore[arg-type]
        name = own.model.editor
        guards[f"{name} ({editor})" if name in guards else name] = own
    cells, shown, detection, scored = [], {}, None, dict[str, Scored]()
    if found and agent is not None:
        tried = named or [Flaw(kind="none")]
        for method, flaw, rollouts in _rollouts(found, agent, guard, guards, tried, work, quiet):
            cells.append(Cell.measure(method, str(flaw), rollouts, guard.spec))
            if flaw == tried[0]:
                shown[method] = rollouts
    if data is not None:
        detection, scored = _detect(guard, open_datasets(data, path), named, work.seed, quiet)
    elif found and found.expert:
        detection, scored = _detect(guard, _fresh(found, guard, work), named, work.seed, quiet)
    result = GuardEvaluation(task, detection, cells, path)
    if path:
        from lissom.report.guard_page import render_guard_page

        page = render_guard_page(result, scored, shown, found, guard)
        with writing(path, "Choose another --report."):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, page.encode())
    return result


def _rollouts(
    task: Task,
    source: AgentSource,
    guard: Guard,
    guards: dict[str, Guard],
    flaws: Sequence[Flaw],
    work: _Workload,
    quiet: bool,
) -> Iterator[tuple[str, Flaw, Sequence[Rollout]]]:
    """They run in this process, since an agent may be anything."""
    if source == PROGRAM:
        if task.program is None:
            raise ConfigError(f"The task '{task.name}' has no program. Give another --agent.")
        if any(flaw.kind == "domain" for flaw in flaws):
            raise ConfigError("The flaw domain is for a learned agent, and not for the program.")
        source = task.program
    methods: dict[str, Guard | None] = {ALONE: None}
    for name, own in guards.items():
        methods[name] = own.native().fork(alpha=1)
        methods[f"{name} + gate"] = own.native()
    seeds = range(work.seed, work.seed + work.episodes)
    cells = [(method, flaw) for method in methods for flaw in flaws]
    with (
        Agent(source, guard) as agent,
        task.make(
            cameras=bool(guard.spec.cameras) or agent.sees,
            points=bool(guard.spec.clouds) or agent.senses_points,
        ) as env,
        progress_bar("guard", quiet) as progress,
    ):
        for done, (method, flaw) in enumerate(cells, 1):
            how = agent, flaw, methods[method], work.chunk, work.every_tick
            yield method, flaw, [roll_out_guarded(env, seed, *how) for seed in seeds]
            progress(done, len(cells), "")

    def alone(group: Sequence[int]) -> list[Rollout]:
        return roll_out(guard.model.policy, task, group, Replanning())

    rollouts = list(map_groups(alone, seeds, "expert", quiet, workers=1))
    yield from ((EXPERT, flaw, rollouts) for flaw in flaws)


def _fresh(task: Task, guard: Guard, work: _Workload) -> Episodes:
    seeds = range(work.seed, work.seed + work.episodes)
    kept = {*guard.spec.shapes, "action", "next.success"}
    with closing(task.make_for(guard.spec)) as env:
        runs = (demonstrate(env, task.expert_for(seed), seed) for seed in seeds)
        return Episodes.from_arrays([{k: r[k] for k in r if k in kept} for r in runs], task.fps)


def _detect(
    guard: Guard, data: Episodes, named: Sequence[Flaw], seed: int, quiet: bool
) -> tuple[Detection, dict[str, Scored]]:
    guard, read = guard.native(), Chunks(guard.manifest, data, False, quiet)
    fresh = [r for r in read.unseen if r.fingerprint not in guard.model.calibrated]
    if not fresh:
        raise ConfigError(
            f"Every episode of {data.source} trained the policy or calibrated its gate, so none "
            "can test it. Give others."
        )
    chunks = list(read.of(fresh, _MOST_CHUNKS))
    flaws = [f for f in named if f.kind in PERTURBATIONS] or map(Flaw.named, PERTURBATIONS)
    scored = {str(f): score_chunks(guard, chunks, f, seed) for f in (Flaw(kind="none"), *flaws)}
    return Detection.summarise(chunks, scored, guard.config.alpha), scored
