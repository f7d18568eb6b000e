"""The checks before anything moves: do the robot and the scene resemble the demonstrations?"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from lissom.folder.manifest import Manifest
from lissom.robots.robot import Vector
from lissom.running.descriptions import format_unit
from lissom.running.envelope import Envelope, get_units_per_radian
from lissom.running.layout import Channel, CommandLayout
from lissom.running.results import Check
from lissom.running.scene import Frames, SceneModel
from lissom.schema.geometry import canonicalize, compute_distance
from lissom.spec import Camera

_RANGE_TOLERANCE = 0.25  # Of the widest range in the same unit group.
_ROTATION_TOLERANCE = math.radians(60)
_AGREEMENT_TOLERANCE = 0.1  # Of the range, or in radians for a 3D rotation.
_MAX_STATE_STDS = 8
_MAX_DISTANCE_RATIO = 0.7  # Below this, swapping cameras or channels explains a frame better.
_MIN_DISTANCE_GAIN = 0.02


def check_pose(
    pose: Vector, start: Vector, manifest: Manifest, layout: CommandLayout, envelope: Envelope
) -> Iterator[Check]:
    """Check each position of `pose` against its range, and each 3D rotation against `start`."""
    schema, (low, high) = layout.command_schema, envelope.allowed
    is_position = ~(layout.is_gripper | layout.is_incremental)
    spans = np.where(is_position & np.isfinite(high - low), high - low, 0)
    tolerances = _RANGE_TOLERANCE * schema.compute_unit_maxima(spans)
    middle = np.nan_to_num(envelope.demonstrated, posinf=0, neginf=0).mean(0)
    canonical = layout.canonicalize(pose, middle)
    for channel in layout.channels:
        group, indices = channel.command, list(channel.command.indices)
        if not is_position[indices[0]]:
            continue
        if group.is_spatial_rotation:
            angle = float(compute_distance(group, pose[indices], start[indices]))
            limit = _estimate_rotation_extent(channel, manifest, envelope) + _ROTATION_TOLERANCE
            text = f"{schema.format_key(group)} is {math.degrees(angle):.0f} deg from its start"
            remedy = (
                f", over the limit of {math.degrees(limit):.0f} deg. Turn the end effector nearer, "
                "and check the rotation's representation."
            )
            yield Check("pose", text + remedy * (angle > limit), angle <= limit)
            continue
        for i in indices:
            excess = max(low[i] - canonical[i], canonical[i] - high[i])
            is_far = bool(excess > tolerances[i]) and not envelope.is_stationary[i]
            unit = format_unit(group)
            text = f"{schema.names[i]} is at {pose[i]:.4g}{unit}"
            if is_far:
                text += (
                    f", far outside the policy's range of {low[i]:.4g} to {high[i]:.4g}{unit}. "
                    "Move the arm nearer, and check that the demonstrations are in the robot's "
                    "units."
                )
            else:
                text += f", and starts at {start[i]:.4g}{unit}"
            yield Check("pose", text, not is_far)


def check_counterparts(
    state: NDArray[np.float32], pose: Vector, manifest: Manifest, layout: CommandLayout
) -> Iterator[Check]:
    """Check that `pose` equals the `state` from which integrated actions take range and start."""
    scales = np.array(manifest.statistics.state_scale)
    scales = manifest.spec.state_schema.compute_unit_maxima(scales)
    for channel in layout.integrated_channels:
        if (measured := channel.measured) is None:
            continue
        group, reported = channel.command, channel.convert_state(state)
        distance = float(compute_distance(group, pose[list(group.indices)], reported))
        extent = 1 if group.is_spatial_rotation else 4 * scales[measured.indices[0]]
        if distance > _AGREEMENT_TOLERANCE * extent:
            unit = " rad" if group.is_spatial_rotation else format_unit(group)
            text = (
                f"The robot's {layout.command_schema.format_key(group)} is {distance:.3g}{unit} "
                f"from the input {manifest.spec.state_schema.format_key(measured)}, which should "
                "report the same pose. Check their frames, units and rotation representations."
            )
            yield Check("pose", text, False)


def check_state(
    state: NDArray[np.float32], pose: Vector | None, manifest: Manifest
) -> Iterator[Check]:
    """Check the values of `state` that are not in `pose`, and so not left to `check_pose`."""
    spec, statistics = manifest.spec, manifest.statistics
    mean, scale = np.array(statistics.state_mean), np.array(statistics.state_scale)
    deviation = np.zeros(spec.state_dim)
    for group in spec.state_schema.groups:
        indices = list(group.indices)
        deviation[indices] = abs(canonicalize(group, state[indices], mean[indices]) - mean[indices])
    is_checked = ~np.isin(state, np.array(() if pose is None else pose, np.float32))
    limit = np.maximum(_MAX_STATE_STDS * scale, spec.state_schema.compute_unit_maxima(scale))
    if (is_far := is_checked & (deviation > limit)).any():
        i = int(is_far.argmax())
        text = (
            f"{spec.state_labels[i]} is {state[i]:.4g}, where the demonstrations have "
            f"{mean[i]:.3g} ± {scale[i]:.3g}. Check the sensor and its units."
        )
        yield Check("state", text, False)
    elif is_checked.any():
        yield Check("state", f"{is_checked.sum()} other inputs are near their training means", True)


def check_scenes(
    cameras: Sequence[Camera], references: Sequence[Frames], live: Frames, path: Path
) -> Iterator[Check]:
    """Check each camera's `live` frame against `references`. `path` shows both."""
    models = [SceneModel(thumbnails) for thumbnails in references]
    distances = np.array([[model.measure_distance(frame) for model in models] for frame in live])
    for i, (camera, model) in enumerate(zip(cameras, models, strict=True)):
        name, distance, threshold = f"'{camera.name}'", distances[i, i], model.compute_threshold()
        swapped = [
            other.name
            for j, other in enumerate(cameras)
            if _is_closer(distances[i, j] + distances[j, i], distance + distances[j, j])
        ]
        bgr_distance = model.measure_distance(live[i][..., ::-1])
        measures = f"distance {distance:.2f}, limit {threshold:.2f}"
        if swapped:
            fault = f"The cameras {name} and '{swapped[0]}' look swapped"
        elif _is_closer(bgr_distance, distance) and bgr_distance <= threshold:
            fault = f"The camera {name} seems to give BGR frames, where RGB is expected"
        elif distance > threshold:
            fault = f"The camera {name} does not show the training scene ({measures})"
        else:
            text = f"{name} resembles the training data ({measures})"
            has_reference = len(references[i]) > 0
            yield Check("scene", text if has_reference else f"{name} has no training frame", True)
            continue
        yield Check("scene", f"{fault}: see {path}.", False)


def _is_closer(alternative: float, actual: float) -> bool:
    return alternative < min(_MAX_DISTANCE_RATIO * actual, actual - _MIN_DISTANCE_GAIN)


def _estimate_rotation_extent(channel: Channel, manifest: Manifest, envelope: Envelope) -> float:
    """Estimate the largest angle, in radians, between two demonstrated orientations."""
    group, statistics = channel.command, manifest.statistics
    low, high = envelope.demonstrated[:, group.indices]
    if channel.is_integrated and channel.measured and statistics.state_low:
        group = channel.measured
        low, high = np.array([statistics.state_low, statistics.state_high])[:, group.indices]
    factor = 2 if group.rotation == "quaternion" else 1 / get_units_per_radian(group)
    return factor * float(np.linalg.norm(high - low))
