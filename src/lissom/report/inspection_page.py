"""One self-contained HTML page with each episode's thumbnails and joint plots."""

import base64
import io
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lissom.cache import build_cache_path
from lissom.data.quality.ranking import Suspect
from lissom.data.quality.signals import Signals
from lissom.data.store import Episode
from lissom.folder.atomic import write_atomically, writing
from lissom.report.templates import render_template

if TYPE_CHECKING:
    from lissom.data.inspection import Inspection

_THUMBNAIL_COUNT, _MAX_PLOT_COUNT, _MAX_POINT_COUNT = 8, 16, 120
_PLOT_SIZE = 240, 100


@dataclass(frozen=True)
class _Plot:
    """A state column and the action that commands it, as SVG points. Either may be empty."""

    name: str
    measured: str
    commanded: str


@dataclass(frozen=True)
class _Card:
    episode: Episode
    suspect: Suspect | None
    thumbnails: dict[str, str]
    """For each camera, a base64 JPEG of frames at equal intervals."""
    plots: list[_Plot]


def write_inspection_page(
    inspection: "Inspection",
    signals: Signals | None,
    suspects: Mapping[Episode, Suspect],
    path: Path | None,
) -> Path:
    """Write the page to `path`, or into the cache directory, and return its path."""
    cards = _build_cards(signals, suspects) if signals else []
    page = render_template("inspection.html", inspection=inspection, cards=cards, size=_PLOT_SIZE)
    path = path or build_cache_path("reports", inspection.source, ".html")
    with writing(path, "Choose another --report."):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, page.encode(errors="replace"))
    return path


def _build_cards(signals: Signals, suspects: Mapping[Episode, Suspect]) -> list[_Card]:
    columns, cards = _pair_columns(signals), []
    for index, recording in enumerate(signals.recordings):
        cameras = zip(signals.spec.cameras, recording.frames, strict=False)
        thumbnails = {camera.name: _encode_thumbnails(frames) for camera, frames in cameras}
        values = np.hstack([signals.states[index], signals.actions[index]])
        plots = [_build_plot(signals, values, *pair) for pair in columns]
        cards.append(_Card(recording.episode, suspects.get(recording.episode), thumbnails, plots))
    return sorted(cards, key=lambda card: -card.suspect.score if card.suspect else 0)


def _pair_columns(signals: Signals) -> list[tuple[int | None, int | None]]:
    """Return (state, action) indices among the joined columns: all actions, then other states."""
    spec = signals.spec
    pairs: list[tuple[int | None, int | None]] = [
        (column, spec.state_dim + dim) for dim, column in enumerate(spec.measured_columns)
    ]
    pairs += [(i, None) for i in range(spec.state_dim) if i not in spec.measured_columns]
    return pairs[:_MAX_PLOT_COUNT]


def _build_plot(
    signals: Signals, values: NDArray[np.float64], state: int | None, action: int | None
) -> _Plot:
    """All episodes share each plot's vertical axis, so that an offset is visible."""
    column = next(index for index in (state, action) if index is not None)
    frames = np.arange(0, len(values), -(-len(values) // _MAX_POINT_COUNT))
    width, height = _PLOT_SIZE
    xs = (frames * width // max(len(values) - 1, 1)).tolist()

    def format_points(index: int | None) -> str:
        if index is None:
            return ""
        fractions = (values[frames, index] - signals.lows[column]) / signals.ranges[column]
        ys = (height * (0.9 - 0.8 * fractions)).clip(0, height).round().astype(int).tolist()
        return " ".join(f"{x},{y}" for x, y in zip(xs, ys, strict=True))

    return _Plot(signals.short_names[column], format_points(state), format_points(action))


def _encode_thumbnails(frames: NDArray[Any]) -> str:
    indices = np.linspace(0, len(frames) - 1, _THUMBNAIL_COUNT).round().astype(int)
    Image.fromarray(np.hstack(list(frames[indices]))).save(buffer := io.BytesIO(), "jpeg")
    return base64.b64encode(buffer.getvalue()).decode()
