"""Faults of the recorder that show in an episode's numbers."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.ndimage import maximum_filter

from lissom.data.quality.signals import Finding, Signals, find_runs
from lissom.data.recordings import Recording
from lissom.data.tracks import read_array
from lissom.errors import DatasetError
from lissom.spec import Spec

_TIMESTAMP = "timestamp"
_MAX_RATE_RATIO = 1.15
_MIN_GAP_S, _MIN_GAP_PERIODS = 0.1, 3.5
_MAX_REPEATED_FRACTION, _MAX_REPEAT_S = 0.3, 0.5
_MIN_JUMP, _MIN_JUMP_RATIO = 0.1, 3.0
_NEIGHBOR_STEPS = abs(np.arange(-5, 6))[:, None] > 1  # A spike makes two adjacent steps.
_MAX_COPIED_FRACTION = 0.5


def select_faultless(recordings: Sequence[Recording], spec: Spec) -> list[Recording]:
    """Return the recordings without a capture fault that overstates the robot's speed or range.

    A task in which half of the episodes have such a fault keeps them all.
    """
    signals = Signals(recordings, spec)
    checks = check_timestamps, check_repeated_rows, check_jumps
    faulty = {finding.index for check in checks for finding in check(signals)}
    for group in signals.iterate_peer_groups(min_count=1):
        if 2 * len(faulty.intersection(group)) >= len(group):
            faulty.difference_update(group)
    return [recording for index, recording in enumerate(recordings) if index not in faulty]


def check_timestamps(signals: Signals) -> Iterator[Finding]:
    fps = signals.spec.fps
    for index, recording in enumerate(signals.recordings):
        try:
            times = read_array(recording.episode, _TIMESTAMP, ())[:, 0].astype(np.float64)
        except (DatasetError, TypeError, ValueError):  # Timestamps are optional.
            continue
        intervals = np.diff(times)
        if not (len(intervals) and (period := float(np.median(intervals))) > 0):
            continue
        if fps and (ratio := max(period * fps, 1 / (period * fps))) > _MAX_RATE_RATIO:
            text = f"timestamps show {1 / period:.3g} Hz, and the dataset declares {fps:g} Hz"
            yield Finding(index, "rate", text, ratio / _MAX_RATE_RATIO)
        limit = max(_MIN_GAP_PERIODS * period, _MIN_GAP_S)
        frame = int(abs(intervals).argmax())
        if (gap := abs(intervals[frame])) > limit:
            text = f"timestamps change by {intervals[frame]:.3g} s after frame {frame}"
            yield Finding(index, "gap", text, gap / limit)


def check_repeated_rows(signals: Signals) -> Iterator[Finding]:
    """A pause is one long run of equal rows. A slow source gives many short runs."""
    for index, recording in enumerate(signals.recordings):
        rows = np.hstack([recording.states, recording.actions])
        is_repeat = (rows[1:] == rows[:-1]).all(1)
        lengths = np.diff(find_runs(is_repeat)).ravel()
        repeated = int(lengths[lengths < max(signals.count_frames(_MAX_REPEAT_S), 3)].sum())
        fraction = repeated / max(repeated + int((~is_repeat).sum()), 1)
        if fraction > _MAX_REPEATED_FRACTION and len(lengths) > 2:
            text = f"{fraction:.0%} of the rows during motion repeat the row before"
            yield Finding(index, "repeats", text, fraction / _MAX_REPEATED_FRACTION)


def check_jumps(signals: Signals) -> Iterator[Finding]:
    """A jump is one step that is far larger than its neighbors and than typical fast motion."""
    smooth = np.flatnonzero(~signals.is_discrete)
    steps = [abs(np.diff(pose[:, smooth], axis=0)) for pose in signals.poses]
    peaks = np.array([episode_steps.max(0, initial=0) for episode_steps in steps])
    typical_peaks = np.quantile(peaks, 0.9, 0, method="lower") * (len(peaks) > 1)
    for index, episode_steps in enumerate(steps):
        neighbors = maximum_filter(episode_steps, footprint=_NEIGHBOR_STEPS, mode="constant")
        limits = np.maximum(_MIN_JUMP_RATIO * np.maximum(neighbors, typical_peaks), _MIN_JUMP)
        if (severities := episode_steps / limits).max(initial=0) > 1:
            step, column = np.unravel_index(severities.argmax(), severities.shape)
            text = (
                f"{signals.pose_names[smooth[column]]} jumps by "
                f"{episode_steps[step, column]:.0%} of its range at frame {step + 1}"
            )
            yield Finding(index, "jump", text, severities.max())


def check_actions(signals: Signals) -> Iterator[Finding]:
    """Find actions that were never recorded: all zero, or a copy of the same frame's state."""
    for index, recording in enumerate(signals.recordings):
        states, actions = recording.states, recording.actions
        if not actions.any():
            yield Finding(index, "action", "the action is zero in every frame", np.inf)
            continue
        changes = np.flatnonzero((actions[1:] != actions[:-1]).any(1))
        state_columns = {column.tobytes() for column in states[changes].T}
        varying = (
            [column for column in actions[changes].T if np.ptp(column)] if changes.size else []
        )
        copied = [column.tobytes() in state_columns for column in varying]
        if copied and np.mean(copied) > _MAX_COPIED_FRACTION:
            yield Finding(index, "action", "the action equals the same frame's state", np.inf)
