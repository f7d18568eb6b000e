"""Every editor against every flawed agent, on the tasks whose goal is hidden."""

import json
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import cyclopts
import joblib
import numpy as np

import lissom
from lissom.evaluation.guard_results import ALONE
from lissom.evaluation.guarded_rollout import roll_out_guarded
from lissom.guard.agents import Agent
from lissom.guard.flaws import PERTURBATIONS, Flaw
from lissom.guard.settings import CHUNK

TASKS = ("slalom", "keypad", "charger")
FAULTY = (*PERTURBATIONS, "domain", "program")
BASELINES = ("ddpm", "csa", "residual")
STEPS = {"slalom": 8000, "keypad": None, "charger": 8000}
TUNING, RECORDING = range(50_000, 50_100), range(3000, 3100)


def main(*, out: Path, episodes: int = 100, alpha: float = 0.005) -> None:
    """Print Markdown tables.

    Args:
        out: A folder for the datasets, networks and results. Finished ones are used again.
        episodes: Test episodes in each cell.
        alpha: The gate's, in the cells.
    """
    pool = joblib.Parallel(-1)
    pool(joblib.delayed(prepare)(task, out / task) for task in TASKS)
    cells = [(task, kind) for task in TASKS for kind in (*FAULTY, "none")]
    found = pool(
        joblib.delayed(cell)(task, kind, out / task, episodes, alpha) for task, kind in cells
    )
    print_success(dict(zip(cells, found, strict=True)))
    for task in TASKS:
        print(f"\n{task}:", lissom.evaluate_guard(out / task / "expert", task=task, quiet=True))


def prepare(task: str, home: Path) -> None:
    again = {"resume": True, "quiet": True}
    lissom.collect(task, home / "demos", episodes=300, **again)
    lissom.collect(task, home / "with-goal", episodes=300, seed=1000, with_goal=True, **again)
    lissom.collect(task, home / "more", episodes=100, seed=2000, **again)
    lissom.train(home / "with-goal", home / "agent", steps=8000, **again)
    expert = lissom.train(home / "demos", home / "expert", steps=STEPS[task], **again)
    if not (expert / "guard/guard.json").exists():
        lissom.calibrate(expert, [home / "demos", home / "more"], quiet=True)
    for editor in BASELINES:
        if not (home / editor / "guard.json").exists():
            lissom.train_editor(expert, editor, home / "demos", home / editor, quiet=True)


def flawed_agent(task: str, kind: str, home: Path) -> str:
    """Find the strength at which the agent succeeds half of the time, and learn its flow."""
    found, guard = lissom.find_task(task), lissom.Guard.load(home / "expert")
    agent, env = Agent(found.program if kind == "program" else home / "agent", guard), found.make()

    def alone(flaw: str, seeds: range) -> list:
        return [
            roll_out_guarded(env, s, agent, Flaw.named(flaw), None, CHUNK, False) for s in seeds
        ]

    flaw, low, high = "none", 0.2, 8.0
    for _ in range(7 * (kind not in ("none", "program"))):
        flaw = f"{kind}={(middle := (low * high) ** 0.5):.3g}"
        mild = fmean(rollout.success for rollout in alone(flaw, TUNING)) > 0.5
        low, high = (middle, high) if mild else (low, middle)
    if not (home / f"lift-{kind}/guard.json").exists():
        names = [feature.name for feature in guard.spec.inputs]
        ends = np.cumsum([len(feature.columns) for feature in guard.spec.inputs])
        recorded = [
            dict(zip(names, np.split(r.states, ends[:-1], axis=1), strict=True))
            | {"action": r.actions}
            for r in alone(flaw, RECORDING)
        ]
        data = lissom.Episodes.from_arrays(recorded, found.fps)
        lissom.train_editor(home / "expert", "lift", data, home / f"lift-{kind}", quiet=True)
    return flaw


def cell(task: str, kind: str, home: Path, episodes: int, alpha: float) -> dict[str, dict]:
    saved = home / f"{kind}-{episodes}-{alpha}.json"
    if not saved.exists():
        trained = [home / name for name in (f"lift-{kind}", *BASELINES)]
        result = lissom.evaluate_guard(
            home / "expert",
            task=task,
            agent="program" if kind == "program" else home / "agent",
            flaws=flawed_agent(task, kind, home),
            editors=["warm-start", "grip", *trained, "low-pass"],
            episodes=episodes,
            alpha=alpha,
            report=home / f"{kind}.html",
            quiet=True,
        )
        saved.write_text(json.dumps({cell.method: asdict(cell) for cell in result.cells}))
    return json.loads(saved.read_text())


def print_success(found: dict[tuple[str, str], dict[str, dict]]) -> None:
    def mean(
        method: str, key: str, kinds: tuple[str, ...], tasks: tuple[str, ...] = TASKS
    ) -> float:
        return fmean(found[task, kind][method][key] for task in tasks for kind in kinds)

    def removed(method: str, kinds: tuple[str, ...]) -> float:
        cells = (found[task, kind] for task in TASKS for kind in kinds)
        return fmean(1 - (1 - c[method]["success"]) / (1 - c[ALONE]["success"]) for c in cells)

    row(["method", *FAULTY, *TASKS, "removed, of four", "of all", "wrong goal", "good agent"], True)
    for method in found[TASKS[0], "none"]:
        shares = [mean(method, "success", (kind,)) for kind in FAULTY]
        shares += [mean(method, "success", FAULTY, (task,)) for task in TASKS]
        shares += [removed(method, PERTURBATIONS), removed(method, FAULTY)]
        fine = mean(method, "wrong_goal", FAULTY), mean(method, "success", ("none",))
        row([method, *(f"{100 * x:.0f}" for x in shares), *(f"{100 * x:.1f}" for x in fine)])
    print()
    row(["alone", *FAULTY], True)
    for task in TASKS:
        cells = (found[task, kind][ALONE] for kind in FAULTY)
        row([task, *(f"{c['success']:.0%} at {c['flaw'].partition('=')[2] or 1}" for c in cells)])


def row(cells: list[str], heading: bool = False) -> None:
    print("|", " | ".join(cells), "|", *["\n" + "|---" * len(cells) + "|"] * heading)


if __name__ == "__main__":
    cyclopts.run(main)
