"""The commands that make and test a guard."""

from pathlib import Path
from typing import Annotated

from cyclopts import App

import lissom
from lissom.cli.flags import DatasetFlags, GuardFlags
from lissom.cli.output import Flat, Json, Several, show
from lissom.config import TEST_SEED
from lissom.guard.settings import CHUNK, GuardConfig, Trained

app = App(name="guard", help="Judge and repair another agent's actions with a policy.")


@app.command
def calibrate(
    folder: Path,
    *,
    data: Several,
    alpha: float = GuardConfig().alpha,
    skip_damaged: bool = False,
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    as_json: Json = False,
) -> None:
    """Add a gate and its editors to a policy folder.

    Args:
        folder: The policy folder.
        data: The demonstrations that it was trained on, and any others of the expert.
            Those that training never saw calibrate the gate.
        alpha: The smallest that will be used. Too little data for it is an error.
        skip_damaged: Leave out damaged episodes.
    """
    sources = dataset.open(data)
    show(lissom.calibrate(folder, sources, alpha=alpha, skip_damaged=skip_damaged), as_json)


@app.command
def train(
    folder: Path,
    *,
    editor: Trained,
    data: Several,
    out: Path,
    steps: int | None = None,
    overwrite: bool = False,
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
) -> None:
    """Train an editor that needs a network of its own.

    Args:
        folder: The policy folder that it will work with.
        editor: lift, or one of the baselines.
        data: For lift, recorded rollouts of the agent. For the others, the demonstrations.
        out: The editor's folder. It must be new or empty.
        steps: Optimiser steps; by default 1000 for lift, and else as many as the policy's.
        overwrite: Replace the editor in the folder.
    """
    lissom.train_editor(folder, editor, dataset.open(data), out, steps=steps, overwrite=overwrite)


@app.command(name="eval")
def evaluate(
    folder: Path,
    *,
    task: str | None = None,
    agent: str | None = None,
    data: Several = (),
    dataset: Annotated[DatasetFlags, Flat] = DatasetFlags(),
    flaws: Several = (),
    editors: Several = (),
    episodes: int = 100,
    seed: int = TEST_SEED,
    chunk: int = CHUNK,
    every_tick: bool = False,
    report: Path | None = None,
    guard: Annotated[GuardFlags, Flat] = GuardFlags(),
    as_json: Json = False,
) -> None:
    """Test the gate on an expert's chunks, and an agent with and without each editor.

    Args:
        folder: The calibrated policy folder.
        task: The task that the agent acts in. Without --data, its expert tests the gate.
        agent: A policy folder, a ws:// address, MODULE:FUNCTION, or program for the task's own.
        data: Episodes of the expert that neither training nor calibration has seen.
        flaws: none, noised, laggy, slow, shift or domain, each with an optional =STRENGTH.
        editors: Those to compare; by default, --editor and the others that need no training.
        episodes: Episodes in each cell.
        seed: Seed of the first episode. Tune on seeds below the default.
        chunk: Actions executed from each of the agent's chunks.
        every_tick: Let the guard look again at every tick, as it does in `lissom run`.
        report: The HTML report; guard.html in the policy folder by default.
    """
    result = lissom.evaluate_guard(
        folder,
        task=task,
        agent=agent,
        data=dataset.open(data) or None,
        flaws=flaws,
        editors=editors,
        episodes=episodes,
        seed=seed,
        chunk=chunk,
        every_tick=every_tick,
        report=report or folder / "guard.html",
        **guard.model_dump(),
    )
    show(result, as_json)
