"""Faults that show in an episode's frames."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lissom.data.quality.signals import (
    MIN_PEER_COUNT,
    Array,
    Finding,
    Signals,
    compute_robust_scores,
    find_runs,
)

_MAX_SAMPLED_SIDE = 48
_BLACK_LEVEL, _MIN_CONTRAST, _MAX_BLANK_S = 20, 3, 0.2
_MAX_CODEC_NOISE = 6  # Levels by which a video codec changes a repeated frame.
_MIN_TRAVEL = 0.05  # Motion that a camera would show, in units of a column's range.
_MAX_FROZEN_S, _MAX_FROZEN_FRACTION, _MAX_SCORE = 0.5, 0.6, 5.0
_VIEW_SIZE, _VIEW_FRAME_COUNT = (8, 6), 16


def check_frames(signals: Signals) -> Iterator[Finding]:
    """Find cameras that are blank, or that repeat their frame while the robot moves."""
    travels = [signals.compute_travel(pose[:, ~signals.is_discrete]) for pose in signals.poses]
    for camera_index, camera in enumerate(signals.spec.cameras):
        stride = -(-max(camera.size) // _MAX_SAMPLED_SIDE)
        frozen = {}
        for index, recording in enumerate(signals.recordings):
            frames = recording.frames[camera_index][:, ::stride, ::stride]
            is_blank, is_repeat = _classify_frames(np.ascontiguousarray(frames))
            blank_count, limit = np.count_nonzero(is_blank), signals.count_frames(_MAX_BLANK_S)
            if blank_count > limit:
                text = f"{camera.name} is black or blank in {blank_count} of {len(frames)} frames"
                yield Finding(index, "black", text, blank_count / limit)
            else:
                frozen[index] = _measure_freezing(is_repeat, travels[index][1:] > _MIN_TRAVEL)
        yield from _find_frozen(frozen, camera.name, signals)


def _classify_frames(frames: NDArray[np.uint8]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Return which frames are blank, and which of those after the first repeat the one before."""
    rows = frames.reshape(len(frames), -1)
    is_uniform = np.ptp(frames[..., 1].reshape(len(frames), -1), axis=1) < _MIN_CONTRAST
    changes = (np.maximum(rows[1:], rows[:-1]) - np.minimum(rows[1:], rows[:-1])).max(1)
    return (rows.max(1) < _BLACK_LEVEL) | is_uniform, changes <= _MAX_CODEC_NOISE


def _measure_freezing(
    is_repeat: NDArray[np.bool_], is_moving: NDArray[np.bool_]
) -> tuple[float, int]:
    """Return the fraction of moving frames that are repeats, and the most of them in one run."""
    totals = np.cumsum([0, *is_moving])
    counts = np.diff(totals[find_runs(is_repeat)]).ravel()
    return counts.sum() / max(totals[-1], 1), int(counts.max(initial=0))


def _find_frozen(
    measures: dict[int, tuple[float, int]], name: str, signals: Signals
) -> Iterator[Finding]:
    """A camera may not see every motion, so a freeze must stand out among the episodes."""
    if not measures:
        return
    fractions, run_lengths = np.array(list(measures.values())).T
    run_limit = signals.count_frames(_MAX_FROZEN_S)
    severities = np.maximum.reduce(
        [
            fractions / _MAX_FROZEN_FRACTION,
            compute_robust_scores(fractions, 0.05) / _MAX_SCORE,
            compute_robust_scores(run_lengths, run_limit / _MAX_SCORE) / _MAX_SCORE,
        ]
    )
    for index, severity, fraction, length in zip(
        measures, severities, fractions, run_lengths, strict=True
    ):
        if severity > 1:
            text = (
                f"{name} repeats its frame during {fraction:.0%} of the robot's motion, for up "
                f"to {length / signals.fps:.1f} s"
            )
            yield Finding(index, "frozen", text, severity)


def check_camera_order(signals: Signals) -> Iterator[Finding]:
    """Find episodes in which two cameras each resemble the other's typical view."""
    cameras = signals.spec.cameras
    if len(cameras) < 2 or len(signals.recordings) < MIN_PEER_COUNT // 2:
        return
    views = np.array(
        [[_compute_view(frames) for frames in r.frames[: len(cameras)]] for r in signals.recordings]
    )
    distances = abs(views[:, :, None] - np.median(views, 0)).mean(-1)
    for first, second in combinations(range(len(cameras)), 2):
        direct = np.minimum(distances[:, first, first], distances[:, second, second])
        swapped = np.maximum(distances[:, first, second], distances[:, second, first])
        for index in np.flatnonzero(direct > swapped).tolist():
            text = f"{cameras[first].name} and {cameras[second].name} are swapped"
            yield Finding(index, "swapped", text, direct[index] / max(swapped[index], 1e-3))


def _compute_view(frames: NDArray[Any]) -> Array:
    """Return a tiny mean image of an episode, flattened."""
    mean = frames[:: -(-len(frames) // _VIEW_FRAME_COUNT)].mean(0).astype(np.uint8)
    return np.asarray(Image.fromarray(mean).resize(_VIEW_SIZE, Image.Resampling.BOX), float).ravel()
