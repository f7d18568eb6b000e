"""One picture of what each camera saw, at the size that a policy gets it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lissom.cache import build_cache_path
from lissom.data.store import Episodes
from lissom.data.tracks import read_frames
from lissom.errors import ConfigError, DatasetError
from lissom.folder.atomic import writing
from lissom.spec import Camera

_ACROSS, _CELL, _LINE = 8, 132, 16
_LONGEST = 3000  # Frames that are decoded to follow one episode.

_Cell = tuple[str, NDArray[np.uint8]]


def write_contact_sheet(
    data: Episodes, cameras: Sequence[Camera], path: Path | None
) -> Path | None:
    """For each camera, how episodes start and how one goes on. None if there is no frame."""
    rows = [
        (f"{camera.name}: {title}", cells)
        for camera in cameras
        for title, show in [("first frames", _starts), ("one episode", _course)]
        if (cells := list(show(data, camera)))
    ]
    if not rows:
        return None
    heights = [len(cells[0][1]) + 3 * _LINE for _, cells in rows]
    sheet = Image.new("RGB", (_ACROSS * _CELL + 4, sum(heights)), "white")
    draw, top = ImageDraw.Draw(sheet), 0
    for (title, cells), height in zip(rows, heights, strict=True):
        draw.text((4, top + 4), " ".join(title.split())[:150], "black", font_size=13)
        for i, (caption, frame) in enumerate(cells):
            sheet.paste(Image.fromarray(frame), (4 + i * _CELL, top + _LINE + 6))
            draw.text((4 + i * _CELL, top + height - _LINE - 8), caption, "dimgray", font_size=11)
        top += height
    path = path or build_cache_path("sheets", data.source, ".png")
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise ConfigError(f"The contact sheet {path} must end in .png or .jpg.")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)
    return path


def _starts(data: Episodes, camera: Camera) -> Iterator[_Cell]:
    for episode in data.episodes[:: -(-len(data) // _ACROSS)]:
        with suppress(DatasetError):
            yield f"episode {episode.number}", next(read_frames(episode, camera))


def _course(data: Episodes, camera: Camera) -> list[_Cell]:
    for episode in data.episodes[:_ACROSS]:
        shown = np.linspace(0, min(episode.length, _LONGEST) - 1, _ACROSS).astype(int)
        frames = enumerate(islice(read_frames(episode, camera), _LONGEST))
        with suppress(DatasetError):
            return [(f"episode {episode.number}, frame {i}", f) for i, f in frames if i in shown]
    return []
