"""A panel for each task: bars for the methods, or a line each along a sweep."""

import math
from collections.abc import Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lissom.comparison.results import Comparison, Row

FIGURES = {"score": "score", "jerk": "jerk_mean", "latency": "latency_ms"}
_COLUMNS = 4


def plot_comparison(result: Comparison, name: str, path: Path) -> None:
    rows = [row for row in result.rows if getattr(row, FIGURES[name]) is not None]
    tasks = list(dict.fromkeys(row.task for row in result.rows))
    methods = list(dict.fromkeys(row.method for row in result.rows))
    palette = mpl.colormaps["tab10" if len(methods) <= 10 else "tab20"]
    colours = {method: palette(i % palette.N) for i, method in enumerate(methods)}
    columns = min(len(tasks), _COLUMNS)
    lines = math.ceil(len(tasks) / columns)
    height = 3.2 if result.swept else min(1.2 + 0.25 * len(methods), 12)
    with mpl.rc_context({"text.parse_math": False}):
        figure = Figure((4.2 * columns, height * lines), layout="constrained")
        for i, task in enumerate(tasks):
            axes = figure.add_subplot(lines, columns, i + 1, title=task)
            axes.spines[["top", "right"]].set_visible(False)
            for method in methods:
                own = [row for row in rows if (row.task, row.method) == (task, method)]
                if own:
                    _draw(axes, own, FIGURES[name], colours[method], bool(result.swept))
            if result.swept:
                axes.set(xlabel=result.swept, ylabel=FIGURES[name])
                if axes.containers:
                    axes.legend(frameon=False, fontsize=8)
            else:
                axes.set_xlabel(FIGURES[name])
                axes.invert_yaxis()
        figure.savefig(path, dpi=90)


def _draw(
    axes: Axes, rows: Sequence[Row], field: str, colour: tuple[float, ...], swept: bool
) -> None:
    values = np.array([getattr(row, field) for row in rows])
    bounds = [
        getattr(r, f"{field}_interval", None) or (v, v) for r, v in zip(rows, values, strict=True)
    ]
    errors = abs(np.array(bounds).T - values)
    if swept:
        places, label = [row.value for row in rows], rows[0].method
        axes.errorbar(places, values, errors, fmt="o-", color=colour, capsize=2, label=label)
    else:
        axes.barh(rows[0].method, values, xerr=errors, color=colour, capsize=2)
