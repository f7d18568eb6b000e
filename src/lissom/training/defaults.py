"""The defaults that depend on the demonstrations."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from lissom.config import DEFAULT_STEPS, TrainConfig
from lissom.data.statistics import Statistics
from lissom.spec import Spec

_FEW_FRAMES, _MANY_FRAMES = 30_000, 60_000
_CALIBRATING_EPISODES, _CALIBRATING_FRAMES, _MOST_HELD = 4, 300, 0.12
_FLOW_STEPS = 10
_FAST, _BLUR = 40, 1 / 80  # Hertz, and seconds.
# Jerk, as a share of the present action's spread. People's is about 0.1 to 0.3.
_ROUGH, _SILKY = 0.25, 0.03
_LEAST_NOISE, _ENSEMBLE = 0.1, 0.3
_RESTLESSNESS, _WARMER = 4, 0.6
_CAMERA_FRAME_COUNTS = 2000, 10_000  # The two defaults below are interpolated between these.
_CAMERA_DROPOUTS, _CAMERA_WEIGHT_DECAYS = (0.2, 0.0), (0.2, 0.05)
_STEPS_PER_EPISODE, _MIN_CAMERA_STEPS = 100, 4000
_MAX_PIXEL_STEPS = 250_000_000  # Steps times the pixels of all cameras. It bounds the run's time.


def for_holdout(config: TrainConfig, lengths: Sequence[int]) -> TrainConfig:
    """A small dataset holds out enough to calibrate a guard's gate."""
    share = max(_CALIBRATING_EPISODES / len(lengths), _CALIBRATING_FRAMES / max(sum(lengths), 1))
    return _unless_given(config, {"holdout": round(min(max(share, config.holdout), _MOST_HELD), 3)})


def resolve_camera_defaults(config: TrainConfig, spec: Spec, frame_count: int) -> TrainConfig:
    """Dropout costs a camera policy precision, so it is only for data that would be memorized."""
    if not spec.cameras:
        return config
    dropout, weight_decay = (
        round(float(np.interp(frame_count, _CAMERA_FRAME_COUNTS, values)), 3)
        for values in (_CAMERA_DROPOUTS, _CAMERA_WEIGHT_DECAYS)
    )
    regularization = {"dropout": dropout, "weight_decay": weight_decay}
    return _unless_given(config, {"optimizer": "muon", "samples_per_frame": 8, **regularization})


def compute_default_steps(spec: Spec, episode_count: int) -> int:
    """Return the run length for `episode_count` training episodes. Few scenes are learned soon."""
    if not spec.cameras:
        return DEFAULT_STEPS
    pixel_count = sum(math.prod(camera.size) for camera in spec.cameras)
    steps = min(_STEPS_PER_EPISODE * episode_count, _MAX_PIXEL_STEPS // pixel_count, DEFAULT_STEPS)
    return max(steps, _MIN_CAMERA_STEPS)


def for_loss(config: TrainConfig, frames: int) -> TrainConfig:
    """A warm-started head can copy its prior, and so is slow to learn from what it sees.

    That matters where there is more data than a run can fit.
    """
    if config.objective == "regression":
        return _unless_given(config, {"discount": 0.9})
    hurried = config.planning == "adaptive" and frames >= _MANY_FRAMES
    return _unless_given(config, {"cold_starts": 0.5, "discount": 0.8} if hurried else {})


def for_amount(config: TrainConfig, frames: int, bent: bool) -> TrainConfig:
    """More data needs less regularising. Scenes that are `bent` never repeat, and need least."""
    scarcity = min(1, _FEW_FRAMES / frames)
    found = {
        name: round(getattr(config, name) * scarcity, 3) for name in ("dropout", "weight_decay")
    }
    return _unless_given(config, {"dropout": 0, "weight_decay": 0.01} if bent else found)


def for_acting(config: TrainConfig, spec: Spec, statistics: Statistics) -> TrainConfig:
    """Smooth data gets a smoother policy. So does control too fast for an arm to follow."""
    roughness = _ROUGH if statistics.roughness is None else min(statistics.roughness, _ROUGH)
    found = {
        # One step of an instantaneous velocity gives only the mean of all plans.
        "flow_steps": _FLOW_STEPS if config.objective in ("flow-matching", "diffusion") else 1,
        "noise_scale": round(config.noise_scale * max(roughness / _ROUGH, _LEAST_NOISE), 3),
        "ensemble": _ENSEMBLE if roughness < _SILKY else None,
        "smoothing": round(_BLUR * spec.fps, 3) if spec.fps and spec.fps >= _FAST else 0,
    }
    # Demonstrators pause for a gripper, and noise would spoil the grasp.
    if statistics.goals and not spec.switches and config.planning == "adaptive":
        restlessness = _unless_given(config, {"restlessness": _RESTLESSNESS}).restlessness
        found |= {"restlessness": restlessness, "warm_start": _WARMER} if restlessness else {}
    return _unless_given(config, found)


def _unless_given(config: TrainConfig, found: Mapping[str, object]) -> TrainConfig:
    """The settings of a preset or of a parent policy count as given."""
    return TrainConfig.parse(dict(found) | config.model_dump(exclude_unset=True))
