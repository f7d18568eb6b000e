"""What a comparison reports: a row for each method on each task, over all training seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, median
from typing import Any, Self

from lissom.comparison.suite import Cell
from lissom.evaluation.intervals import Interval, mean_interval, share_interval
from lissom.evaluation.results import figure


@dataclass(frozen=True)
class Run:
    """One training seed. It has either an `evaluation` or an `error`."""

    seed: int
    policy: Path
    error: str | None = None
    evaluation: dict[str, Any] | None = None
    """As `lissom eval --json` prints it."""
    training_seconds: float | None = None
    latency_ms: float | None = None


@dataclass(frozen=True)
class Row:
    """Figures are over the episodes of all runs that finished."""

    method: str
    task: str
    value: Any
    episodes: int
    score: float | None
    score_interval: Interval | None
    success: float | None
    success_interval: Interval | None
    jerk_mean: float | None
    latency_ms: float | None
    runs: list[Run]

    @classmethod
    def pool(cls, cell: Cell, runs: list[Run]) -> Self:
        episodes = [e for run in runs if run.evaluation for e in run.evaluation["records"]]
        scores, successes, jerks = (
            [episode[name] for episode in episodes if episode[name] is not None]
            for name in ("score", "success", "jerk_mean")
        )
        latencies = [run.latency_ms for run in runs if run.latency_ms]
        binary = bool(scores) and scores == successes
        return cls(
            cell.method,
            cell.task,
            cell.value,
            len(episodes),
            fmean(scores) if scores else None,
            share_interval(successes) if binary else mean_interval(scores),
            fmean(successes) if successes else None,
            share_interval(successes) if successes else None,
            fmean(jerks) if jerks else None,
            median(latencies) if latencies else None,
            runs,
        )


@dataclass(frozen=True)
class Comparison:
    folder: Path
    swept: str | None
    """The option whose `value` each row has."""
    rows: list[Row]
    failures: list[str]

    def __str__(self) -> str:
        """Markdown: a table for each task, and then what failed."""
        lines = []
        for task in dict.fromkeys(row.task for row in self.rows):
            swept = [self.swept] if self.swept else []
            header = ["method", *swept, "score", "success", "jerk", "latency, ms", "episodes"]
            lines += [f"### {_text(task)}", "", _line(header), "|" + "---|" * len(header)]
            lines += [_line(_figures(row)) for row in self.rows if row.task == task] + [""]
        lines += [f"- Failed: {_text(failure)}" for failure in self.failures]
        return "\n".join(lines).rstrip()


def _figures(row: Row) -> list[str]:
    return [
        _text(row.method),
        *([] if row.value is None else [_text(str(row.value))]),
        figure(row.score, ".3f", row.score_interval),
        figure(row.success, ".0%", row.success_interval),
        figure(row.jerk_mean, ".3g"),
        figure(row.latency_ms, ".2f"),
        str(row.episodes),
    ]


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _text(text: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*[]<>|&" else c for c in " ".join(text.split()))
