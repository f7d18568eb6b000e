"""One self-contained HTML page on a guard: its scores, its edits and its rollouts."""

import base64
import io
from collections.abc import Mapping, Sequence
from itertools import chain

import numpy as np
from matplotlib.figure import Figure

from lissom.evaluation.detection import Scored
from lissom.evaluation.guard_results import ALONE, EXPERT, GuardEvaluation
from lissom.evaluation.guarded_rollout import GuardedRollout
from lissom.evaluation.rollout import Rollout
from lissom.guard.guard import Guard
from lissom.report.page import fill
from lissom.report.style import BLUE, INK, largest
from lissom.report.video import encode_webm, side_by_side
from lissom.spec import ASSUMED_FPS
from lissom.tasks.catalog import Task

_FILMED, _JOINTS = 3, 4
_EDITED = "#fbe3b5"


def render_guard_page(
    result: GuardEvaluation,
    scored: Mapping[str, Scored],
    rollouts: Mapping[str, Sequence[Rollout]],
    task: Task | None,
    guard: Guard,
) -> str:
    """`rollouts` has each method's, against the first flaw."""
    plots, webm = {}, b""
    if scored:
        plots["gate"] = _png(_gate(scored, guard.config.alpha))
    if task and rollouts:
        gated = next(method for method in rollouts if method.endswith("gate"))
        # Those in which the agent fails come first, whatever the guard makes of them.
        order = np.argsort([bool(r.success) for r in rollouts[ALONE]], kind="stable")[:_FILMED]
        first = rollouts[gated][order[0]]
        assert isinstance(first, GuardedRollout)
        plots["edits"] = _png(_edits(first, gated, guard))
        if "rgb_array" in task.render_modes():
            shown = [{m: rollouts[m][i] for m in (ALONE, gated, EXPERT)} for i in order]
            frames = chain.from_iterable(side_by_side(task, own, plans=False) for own in shown)
            webm = encode_webm(frames, 2 * (task.fps or ASSUMED_FPS))
    return fill("guard.html", webm, result=result, plots=plots)


def _gate(scored: Mapping[str, Scored], alpha: float) -> Figure:
    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    clean = np.sort(scored["none"][:, 0])
    low, high = np.quantile(np.concatenate(list(scored.values()))[:, 0], [0, 0.995])
    bins = np.linspace(low, high, 70).tolist()
    for name, own in scored.items():
        scores = np.sort(own[:, 0])
        if name == "none":
            left.hist(scores, bins, density=True, color="#c9ccd4", label="the expert's")
            continue
        left.hist(scores, bins, density=True, histtype="step", label=name, linewidth=1.4)
        right.step(
            np.arange(len(clean), 0, -1) / len(clean),
            1 - scores.searchsorted(clean) / len(scores),
            color=left.patches[-1].get_edgecolor(),
        )
    if len(flagged := [s for own in scored.values() for s in own[own[:, 1] <= alpha, 0]]):
        left.axvline(min(flagged), color=INK, linestyle=":", label=f"alpha = {alpha:g}")
    right.axvline(alpha, color=INK, linestyle=":")
    left.set(xlabel="score", ylabel="density")
    right.set(xlabel="false positives", ylabel="recall", xscale="log", ylim=(0, 1.02))
    left.legend(frameon=False)
    return figure


def _edits(rollout: GuardedRollout, method: str, guard: Guard) -> Figure:
    proposed, executed = np.array(rollout.proposed), rollout.actions
    changes = abs(executed - proposed).mean(0) / guard.manifest.statistics.plan_scale[-1]
    dims = largest(changes, _JOINTS)
    figure = Figure((11, 1.5 * len(dims) + 2), layout="constrained")
    top, *rows = figure.subplots(len(dims) + 1, sharex=True)
    top.step(range(len(executed)), rollout.p_values, where="post", color=INK)
    top.axhline(guard.config.alpha, color=INK, linestyle=":")
    top.set(
        yscale="log", ylabel="p-value", ylim=(min(*rollout.p_values, guard.config.alpha) / 2, 2)
    )
    top.set_title(f"{method}, seed {rollout.seed}", parse_math=False)
    for axes, dim in zip(rows, dims, strict=True):
        for step in np.flatnonzero(rollout.edited):
            axes.axvspan(step, step + 1, color=_EDITED, linewidth=0)
        axes.plot(proposed[:, dim], color=INK, linewidth=0.9)
        axes.plot(executed[:, dim], color=BLUE, linewidth=1.6)
        axes.set_ylabel(guard.spec.action_names[dim][-22:], parse_math=False)
    rows[-1].set_xlabel("tick")
    return figure


def _png(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=100)
    return base64.b64encode(content.getvalue()).decode()
