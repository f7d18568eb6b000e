"""One self-contained page with the HUD's video, and plots of the whole episode."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from lissom.control.names import short_name
from lissom.report.hud import figure
from lissom.report.page import fill
from lissom.report.shown import ShownEpisode


@dataclass(frozen=True)
class _Plot:
    title: str
    low: float
    high: float
    lines: dict[str, str]
    """SVG points, with a unit of x for each tick and y from 0 to 100."""

    @classmethod
    def of(cls, title: str, series: Mapping[str, ArrayLike], *bounds: float) -> Self:
        arrays = {name: np.array(values, float) for name, values in series.items()}
        values = np.concatenate([*arrays.values(), bounds])
        values = values[np.isfinite(values)] if np.isfinite(values).any() else np.zeros(1)
        low, high = float(values.min()), float(values.max())
        heights = {name: 100 * (high - a) / (high - low or 1) for name, a in arrays.items()}
        lines = {
            name: " ".join(f"{x},{y:.1f}" for x, y in enumerate(line) if np.isfinite(y))
            for name, line in heights.items()
        }
        return cls(title, low, high, lines)


def render_hud_page(episode: ShownEpisode, webm: bytes, fps: float) -> str:
    ticks, actions, recorded = episode.ticks, episode.actions, episode.recorded
    latencies = [tick.latency_ms for tick in ticks]
    measures = [
        _Plot.of(name.replace("_", " "), {"": np.array([t.gauges.get(name) for t in ticks], float)})
        for name in ticks[0].gauges
    ]
    measures.append(_Plot.of("latency, ms", {"": latencies}, 0))
    attention = {
        short_name(name): np.array([tick.sights[name].attention for tick in ticks], float)
        for name, sight in ticks[0].sights.items()
        if sight.attention is not None
    }
    if attention:
        measures.insert(0, _Plot.of("attention", attention, 0, 1))
    joints = [
        _Plot.of(
            episode.spec.action_names[dim],
            {"": actions[:, dim]}
            if recorded is None
            else {"policy": actions[:, dim], "recorded": recorded[:, dim]},
        )
        for dim in episode.dims
    ]
    facts = {name.replace("_", " "): figure(value) for name, value in episode.outcome.items()}
    facts |= {"steps": str(len(ticks)), "median latency": f"{np.median(latencies):.2f} ms"}
    sections = {"Over the episode": measures, "Actions": joints}
    return fill("hud.html", webm, episode=episode, fps=fps, facts=facts, sections=sections)
