"""Compare a live frame with a camera's training frames."""

import math
from base64 import b64decode
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from lissom.folder.atomic import writing
from lissom.folder.manifest import Manifest
from lissom.images import create_thumbnail
from lissom.spec import Camera

Frames = Sequence[NDArray[np.uint8]]

_BLACK_OFFSET = 16  # Grey levels that keep the logarithm of a dark pixel from being noise.
_CHROMA_WEIGHT = 2.0
_MIN_THRESHOLD = 0.24  # Covers a change of exposure, of white balance and a small shift.
_THRESHOLD_FACTOR, _THRESHOLD_PERCENTILE = 1.25, 90
_SINGLE_FRAME_THRESHOLD = 0.4
_ZOOM, _CAPTION_HEIGHT = 2, 20


class SceneModel:
    """The training frames of one camera.

    A thumbnail is a set of points: each pixel's log luminance relative to the median, its two log
    chroma ratios and its position. The distance between two is their chamfer distance, which
    ignores exposure and tolerates objects that have moved.

    Args:
        thumbnails: Of training frames. With none, every distance is zero.
    """

    def __init__(self, thumbnails: Frames) -> None:
        self._references = np.array([_compute_points(thumbnail) for thumbnail in thumbnails])

    def measure_distance(self, frame: NDArray[np.uint8]) -> float:
        """Return the distance from `frame` to the nearest training frame."""
        if not len(self._references):
            return 0.0
        points = _compute_points(create_thumbnail(np.ascontiguousarray(frame)))
        return float(_compute_chamfer_distances(points, self._references).min())

    def compute_threshold(self) -> float:
        """Return the largest distance of a frame from this scene, by leave-one-out."""
        references = self._references
        if len(references) < 2:
            return _SINGLE_FRAME_THRESHOLD
        distances = [
            _compute_chamfer_distances(points, np.delete(references, index, 0)).min()
            for index, points in enumerate(references)
        ]
        typical = float(np.percentile(distances, _THRESHOLD_PERCENTILE))
        return max(_MIN_THRESHOLD, _THRESHOLD_FACTOR * typical)


def load_thumbnails(manifest: Manifest, views: Frames) -> list[Frames]:
    """Return each camera's training thumbnails. Formats up to 7 have only `views`, if that."""
    if statistics := manifest.statistics.cameras:
        return [[_decode_thumbnail(text) for text in camera.thumbnails] for camera in statistics]
    indices = range(len(manifest.spec.cameras))
    return [[create_thumbnail(view) for view in views[i : i + 1]] for i in indices]


def draw_views(cameras: Sequence[Camera], training: Frames, live: Frames, path: Path) -> None:
    """Write each camera's `training` frame, if there is one, beside its `live` frame."""
    cell = _ZOOM * max(max(camera.size) for camera in cameras) + 8
    sheet = Image.new("RGB", (2 * cell, len(cameras) * (cell + _CAPTION_HEIGHT)), "white")
    draw = ImageDraw.Draw(sheet)
    for column, (title, frames) in enumerate([("training", training), ("live", live)]):
        for row, (camera, frame) in enumerate(zip(cameras, frames, strict=False)):
            left, top = 4 + column * cell, row * (cell + _CAPTION_HEIGHT)
            draw.text((left, top + 4), f"{title}: {camera.name:.40}", "black", font_size=12)
            zoomed = frame.repeat(_ZOOM, 0).repeat(_ZOOM, 1)
            sheet.paste(Image.fromarray(zoomed), (left, top + _CAPTION_HEIGHT))
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path)


def _decode_thumbnail(text: str) -> NDArray[np.uint8]:
    values = np.frombuffer(b64decode(text), np.uint8)
    return values.reshape(math.isqrt(len(values) // 3), -1, 3)


def _compute_points(thumbnail: NDArray[np.uint8]) -> NDArray[np.float32]:
    red, green, blue = np.log(thumbnail.astype(float) + _BLACK_OFFSET).reshape(-1, 3).T
    luminance = (red + green + blue) / 3
    chroma = _CHROMA_WEIGHT * np.array([red - blue, green - (red + blue) / 2])
    position = np.indices(thumbnail.shape[:2]).reshape(2, -1) / (len(thumbnail) - 1)
    return np.vstack([luminance - np.median(luminance), chroma, position]).T.astype(np.float32)


def _compute_chamfer_distances(
    points: NDArray[np.float32], references: NDArray[np.float32]
) -> NDArray[np.float32]:
    """Return the distance from (pixels, 5) `points` to each of (count, pixels, 5) `references`."""
    squared = (references**2).sum(2)[..., None] + (points**2).sum(1) - 2 * references @ points.T
    return np.sqrt(np.clip([squared.min(1), squared.min(2)], 0, None)).mean((0, 2))
