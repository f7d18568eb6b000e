"""Faults of the robot or the operator, found by comparing an episode with the others."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from lissom.data.quality.signals import (
    MIN_PEER_COUNT,
    Array,
    Finding,
    Signals,
    compute_robust_deviation,
    compute_robust_scores,
)

_MAX_SCORE = 5.0
_MAX_IDLE_S, _KEPT_IDLE_S, _IDLE_TOLERANCE = 3.0, 1.0, 0.02
_MIN_OFFSET, _MAX_OFFSET_SCORE = 0.07, 4.5
_MIN_LANDMARK_DEVIATION, _MAX_LANDMARK_SCORE, _RIDGE = 0.01, 3.0, 1e-4
_LAGS_S, _TRACKING_WINDOW_S, _JITTER_FRACTION = (0.0, 0.05, 0.1, 0.2, 0.4), 1.0, 0.3
_MIN_TRACKING_ERROR, _MAX_TRACKING_RATIO, _TYPICAL_QUANTILE = 0.1, 2.5, 0.75
_MIN_GRIPPER_TRAVEL, _MIN_GRASPING_FRACTION = 0.35, 0.75
_PATH_POINT_COUNT, _NEIGHBOR_COUNT, _MAX_REFERENCE_COUNT = 32, 3, 200
_MAX_DISTANCE_RATIO, _MIN_PATH_DISTANCE, _PATH_RIDGE = 2.0, 0.02, 1e-3


def check_idle_endings(signals: Signals) -> Iterator[Finding]:
    for index, pose in enumerate(signals.poses):
        is_away = (abs(pose - pose[-1]) > _IDLE_TOLERANCE).any(1)
        if not is_away.any():
            if pose.size:
                yield Finding(index, "motionless", "the robot never moves", np.inf)
            continue
        idle_count = int(is_away[::-1].argmax())
        if (seconds := idle_count / signals.fps) > _MAX_IDLE_S:
            first_frame = len(pose) - idle_count + signals.count_frames(_KEPT_IDLE_S)
            text = f"the robot rests for the last {idle_count} frames ({seconds:.1f} s)"
            yield Finding(index, "ending", text, seconds / _MAX_IDLE_S, first_frame)


def check_offsets(signals: Signals) -> Iterator[Finding]:
    """A recalibrated joint has all of its landmarks shifted by the same amount."""
    selected = signals.select_joint_columns()
    for group in signals.iterate_peer_groups() if selected.size else ():
        landmarks = _compute_landmarks([signals.poses[index][:, selected] for index in group])
        shifts = landmarks - np.median(landmarks, 0)
        deviations = compute_robust_deviation(landmarks, _MIN_LANDMARK_DEVIATION)
        offsets = (shifts * deviations**-2).sum(1) / (deviations**-2).sum(0)
        tolerances = np.maximum(abs(offsets[:, None]) / 2, _MAX_LANDMARK_SCORE * deviations)
        is_consistent = (abs(shifts - offsets[:, None]) > tolerances).sum(1) <= 1
        limits = np.maximum(_MAX_OFFSET_SCORE * compute_robust_deviation(offsets, 0), _MIN_OFFSET)
        severities = abs(offsets) / limits * is_consistent
        for position in np.flatnonzero(severities.max(1) > 1).tolist():
            worst = severities[position].argmax()
            column = signals.columns[selected[worst]]
            offset = offsets[position, worst] * signals.ranges[column]
            text = f"{signals.names[column]} is offset by {offset:+.3g} throughout"
            yield Finding(group[position], "offset", text, severities[position, worst])


def _compute_landmarks(poses: list[Array]) -> Array:
    """Return (episodes, landmarks, columns) values that an offset of a column adds to.

    They are its start, end, extremes and mean, and the extremes of its residual given the other
    columns. That residual is small where joints move together, as when they keep a tool upright.
    """
    precision, landmarks = _compute_precision(poses, _RIDGE), []
    for pose in poses:
        residuals = np.quantile(pose @ (precision / precision.diagonal()), [0.1, 0.9], axis=0)
        landmarks.append([pose[0], pose[-1], pose.min(0), pose.max(0), pose.mean(0), *residuals])
    return np.array(landmarks)


def check_tracking(signals: Signals) -> Iterator[Finding]:
    """Find stretches in which a measured value does not follow its command as it usually does."""
    if len(signals.recordings) < MIN_PEER_COUNT // 2:
        return
    worst: dict[int, Finding] = {}
    for dim, column, is_position in _list_measured_pairs(signals):
        errors = _compute_tracking_errors(signals, dim, column, is_position)
        typical = np.quantile(errors, _TYPICAL_QUANTILE, method="lower")
        limit = max(_MAX_TRACKING_RATIO * typical, _MIN_TRACKING_ERROR)
        for index in np.flatnonzero(errors > limit).tolist():
            text = (
                f"{signals.names[column]} does not follow its command: it is off by at least "
                f"{errors[index]:.0%} of its range"
            )
            if index not in worst or errors[index] / limit > worst[index].severity:
                worst[index] = Finding(index, "tracking", text, errors[index] / limit)
    yield from worst.values()


def _list_measured_pairs(signals: Signals) -> Iterator[tuple[int, int, bool]]:
    """Yield each action dimension, its state column, and whether it is a position target."""
    spec = signals.spec
    for group in spec.action_schema.groups:
        if group.quantity == "gripper" or (group.is_incremental and group.is_spatial_rotation):
            continue
        if group.is_incremental and group.measured and group.frame == "base":
            pairs = list(zip(group.indices, group.measured, strict=True))
        else:
            pairs = [(dim, spec.measured_columns[dim]) for dim in group.indices]  # type: ignore[misc]
        for dim, column in pairs:
            if column is not None and column in signals.columns:
                yield dim, column, not group.is_incremental


def _compute_tracking_errors(signals: Signals, dim: int, column: int, is_position: bool) -> Array:
    """Return each episode's largest error over a window, at the lag that fits best.

    A fraction of the motion that is commanded in the window is tolerated, as timing jitter.
    """
    window, results = signals.count_frames(_TRACKING_WINDOW_S), []
    compare = _compare_positions if is_position else _compare_increments
    for lag in sorted({round(seconds * signals.fps) for seconds in _LAGS_S} | {1}):
        commands = [actions[: max(len(actions) - lag, 0), dim] for actions in signals.actions]
        measured = [states[lag:, column] for states in signals.states]
        results.append(
            [
                (abs(errors) - _JITTER_FRACTION * travels).max(initial=0)
                for errors, travels in compare(commands, measured, window)
            ]
        )
    return np.array(results[np.mean(results, 1).argmin()]) / signals.ranges[column]


def _compare_positions(
    commands: list[Array], measured: list[Array], window: int
) -> Iterator[tuple[Array, Array]]:
    """Yield each episode's mean error and commanded travel, in each window."""
    for command, state in zip(commands, measured, strict=True):
        steps = abs(np.diff(command, prepend=command[:1]))
        yield _sum_windows(command - state, window) / window, _sum_windows(steps, window)


def _compare_increments(
    commands: list[Array], measured: list[Array], window: int
) -> Iterator[tuple[Array, Array]]:
    """Like `_compare_positions`, for deltas or velocities with a gain that is fitted."""
    totals = [_sum_windows(command, window) for command in commands]
    changes = [_sum_windows(np.diff(state, prepend=state[:1]), window) for state in measured]
    joined = np.concatenate(totals)
    gain = joined @ np.concatenate(changes) / max(float(joined @ joined), 1e-30)
    for command, total, change in zip(commands, totals, changes, strict=True):
        yield change - gain * total, _sum_windows(abs(gain * command), window)


def _sum_windows(values: Array, window: int) -> Array:
    totals = np.cumsum(np.append(0, values))
    return totals[window:] - totals[:-window]


def check_grasps(signals: Signals) -> Iterator[Finding]:
    """Find episodes in which a gripper that nearly always moves does not."""
    columns = np.flatnonzero(signals.is_discrete)
    for group in signals.iterate_peer_groups():
        travels = np.array([np.ptp(signals.poses[index][:, columns], axis=0) for index in group])
        typical = np.median(travels, 0)
        is_still = travels <= _MIN_GRIPPER_TRAVEL * typical
        is_still &= (~is_still).mean(0) >= _MIN_GRASPING_FRACTION
        for position in np.flatnonzero(is_still.any(1)).tolist():
            column = is_still[position].argmax()
            fraction = travels[position, column] / typical[column]
            text = (
                f"there is no grasp: {signals.pose_names[columns[column]]} moves by "
                f"{fraction:.0%} of its usual travel"
            )
            yield Finding(group[position], "grasp", text, _MIN_GRIPPER_TRAVEL / max(fraction, 0.1))


def check_paths(signals: Signals) -> Iterator[Finding]:
    """Find paths that differ from their nearest neighbors, or that leave the visited region."""
    columns = signals.select_joint_columns()
    for group in signals.iterate_peer_groups() if columns.size else ():
        poses = [signals.poses[index][:, columns] for index in group]
        paths = np.array([_resample_path(pose) for pose in poses])
        # Whitening exposes poses that break the usual coordination of the joints.
        whitening = np.linalg.cholesky(_compute_precision(poses, _PATH_RIDGE))
        distances = np.hstack([_measure_paths(paths), _measure_paths(paths @ whitening)])
        ratios = distances / np.maximum(np.median(distances, 0), _MIN_PATH_DISTANCE)
        scores = compute_robust_scores(ratios, 0.05)
        severities = np.minimum(ratios / _MAX_DISTANCE_RATIO, scores / _MAX_SCORE).max(1)
        for position in np.flatnonzero(severities > 1).tolist():
            text = f"the path is {ratios[position].max():.1f} times as far from the others as usual"
            yield Finding(group[position], "path", text, severities[position])


def _measure_paths(paths: Array) -> Array:
    """Return each path's distance from its neighbors: point by point, and at its farthest point."""
    references = paths[:: -(-len(paths) // _MAX_REFERENCE_COUNT)]
    points, results = references.reshape(-1, paths.shape[2]), []
    for path in paths:
        aligned = np.linalg.norm(references - path, axis=2).mean(1)
        nearest = cdist(path, points).reshape(len(path), len(references), -1).min(2)
        neighbors = slice(1, _NEIGHBOR_COUNT + 1)  # The nearest may be the path itself.
        farthest = np.sort(nearest, 1)[:, neighbors].mean(1).max()
        results.append([np.sort(aligned)[neighbors].mean(), farthest])
    return np.array(results)


def _resample_path(pose: Array) -> Array:
    """Return points at equal arc lengths along `pose`, so that its timing does not matter."""
    lengths = np.cumsum(np.append(0, np.linalg.norm(np.diff(pose, axis=0), axis=1)))
    targets = np.linspace(0, lengths[-1], _PATH_POINT_COUNT)
    return np.column_stack([np.interp(targets, lengths, column) for column in pose.T])


def _compute_precision(poses: list[Array], ridge: float) -> Array:
    covariance = np.atleast_2d(np.cov(np.concatenate(poses).T))
    return np.linalg.inv(covariance + ridge * np.eye(len(covariance))).astype(np.float64)
