"""What the evaluation of a guard reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

from lissom.data.motion import jerk
from lissom.evaluation.detection import Detection
from lissom.evaluation.intervals import Interval, share_interval
from lissom.evaluation.results import figure
from lissom.evaluation.rollout import Rollout
from lissom.spec import Spec

ALONE, EXPERT = "agent alone", "expert alone"


@dataclass(frozen=True)
class Cell:
    """One way of guarding, against one flaw."""

    method: str
    flaw: str
    episodes: int
    success: float
    success_interval: Interval
    wrong_goal: float | None
    """None in a task that does not say."""
    edited: float
    """Share of the actions."""
    jerk_mean: float | None

    @classmethod
    def measure(cls, method: str, flaw: str, rollouts: Sequence[Rollout], spec: Spec) -> Self:
        successes = [bool(rollout.success) for rollout in rollouts]
        wrong = [x for r in rollouts if (x := r.metrics.get("wrong_goal")) is not None]
        edited = [flag for rollout in rollouts for flag in getattr(rollout, "edited", ())]
        jerks = [float(j.mean()) for r in rollouts if (j := jerk(r.actions, spec)).size]
        return cls(
            method,
            flaw,
            len(rollouts),
            fmean(successes),
            share_interval(successes),
            fmean(wrong) if wrong else None,
            fmean(edited or [0]),
            fmean(jerks) if jerks else None,
        )


@dataclass(frozen=True)
class GuardEvaluation:
    task: str | None
    detection: Detection | None
    cells: list[Cell]
    report: Path | None

    def detection_table(self) -> list[list[str]]:
        if not self.detection:
            return []
        rows = self.detection.flaws | {"mean": self.detection.mean}
        return [["flaw", "AUROC", "recall", "precision"]] + [
            [name, *(figure(x, ".3f") for x in (row.auroc, row.recall, row.precision))]
            for name, row in rows.items()
        ]

    def false_positives(self) -> str:
        if not (found := self.detection):
            return ""
        rate = figure(found.false_positives, ".2%", found.false_positives_interval)
        return (
            f"At an alpha of {found.alpha:g}, the gate flags {rate} of {found.chunks} chunks "
            f"from {found.episodes} of the expert's episodes."
        )

    def success_table(self) -> list[list[str]]:
        """A row for each method. The last columns are means over the flaws."""
        flaws = list(dict.fromkeys(cell.flaw for cell in self.cells))
        rows = [["success", *flaws, "mean", "wrong goal", "edited"]] if flaws else []
        for method in dict.fromkeys(cell.method for cell in self.cells):
            own = [cell for cell in self.cells if cell.method == method]
            wrong = [cell.wrong_goal for cell in own if cell.wrong_goal is not None]
            means = [fmean(c.success for c in own), fmean(wrong) if wrong else None]
            means.append(fmean(cell.edited for cell in own))
            shares = [figure(cell.success, ".0%", cell.success_interval) for cell in own]
            rows.append([method, *shares, *(figure(mean, ".1%") for mean in means)])
        return rows

    def __str__(self) -> str:
        parts = [self.false_positives(), _aligned(self.detection_table())]
        parts += [_aligned(self.success_table()), f"saved     {self.report}" * bool(self.report)]
        return "\n\n".join(filter(None, parts))


def _aligned(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
