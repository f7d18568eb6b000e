"""Plans drawn over the recorded actions, and their errors by how far ahead they look."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lissom.evaluation.replay_results import Replay, ReplayedEpisode
from lissom.folder.atomic import writing
from lissom.report.style import BLUE, INK, largest
from lissom.spec import Spec

_EPISODES, _JOINTS = 2, 16


def plot_replay(
    result: Replay, replayed: Sequence[ReplayedEpisode], spec: Spec, path: Path
) -> None:
    """The first episodes side by side, with a row for each of the joints that move most."""
    shown = replayed[:_EPISODES]
    travel = np.ptp(np.concatenate([episode.recording.actions for episode in shown]), axis=0)
    dims = largest(travel, _JOINTS)
    height = 3.5 + 1.2 * len(dims)
    figure = Figure((13, height))
    grid = figure.add_gridspec(
        len(dims) + 2,
        len(shown),
        height_ratios=[2, 0.5] + [1] * len(dims),
        left=0.07,
        right=0.98,
        top=1 - 0.4 / height,
        bottom=0.5 / height,
        wspace=0.1,
    )
    axes = figure.add_subplot(grid[0, :], xlabel="ticks ahead", ylabel="error, in spreads")
    for (name, errors), colour in zip(
        result.errors_ahead.items(), (BLUE, INK, "grey"), strict=True
    ):
        axes.plot(errors, ".-", color=colour, label=name.replace("_", " "))
    axes.set_ylim(bottom=0)
    axes.legend(frameon=False)
    for column, episode in enumerate(shown):
        for row, dim in enumerate(dims):
            axes = figure.add_subplot(grid[row + 2, column])
            _draw_joint(axes, episode, dim)
            axes.tick_params(labelbottom=dim == dims[-1], labelsize=8)
            if column == 0:
                axes.set_ylabel(spec.action_names[dim][-22:], fontsize=8, parse_math=False)
            if row == 0:
                number = episode.recording.episode.number
                axes.set_title(f"episode {number}: recorded (black), policy (blue)", fontsize=10)
        axes.set_xlabel("frame")
    with writing(path, "Choose another --plot."):
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=90)


def _draw_joint(axes: Axes, episode: ReplayedEpisode, dim: int) -> None:
    """The action at each tick, and now and then a whole plan, fainter."""
    ticks, horizon = episode.start + np.arange(len(episode.plans)), episode.plans.shape[1]
    axes.plot(episode.recording.actions[:, dim], color=INK, linewidth=1.2)
    axes.plot(ticks, episode.plans[:, 0, dim], color=BLUE, linewidth=0.9)
    plans = episode.plans[::horizon, :, dim].T
    axes.plot(ticks[::horizon] + np.arange(horizon)[:, None], plans, color=BLUE, alpha=0.35)
