"""Measure the `Statistics` of the training episodes. Those stored in a dataset are not read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.config import TrainConfig
from lissom.data.camera_statistics import measure_camera
from lissom.data.carrying import find_carried, find_pushed
from lissom.data.demonstrations import Demonstrations
from lissom.data.goals import find_goals
from lissom.data.grippers import remove_glitches
from lissom.data.motion import compute_roughness, compute_state_steps, jerk, largest_steps
from lissom.data.noise import ColumnNoise
from lissom.data.quality.capture_checks import select_faultless
from lissom.data.recordings import Recording
from lissom.data.responses import fit_responses
from lissom.data.scenes import measure_scene
from lissom.data.statistics import Start, Statistics
from lissom.rotations import Respeller
from lissom.schema.groups import Schema
from lissom.spec import Spec

_PIXEL_FRAMES = 200
_JITTER_SCALE = 30  # As a multiple of the range of a column that only flickers.


def measure_statistics(
    demos: Demonstrations, config: TrainConfig, parent: Statistics | None = None
) -> Statistics:
    """Measure `demos`. When fine-tuning, rotations take the representation that `parent` has."""
    windows, spec = demos.training, demos.spec
    states, respeller = (
        demos.states[windows.now].astype(np.float64),
        Respeller(spec.state_rotations, spec.state_dim),
    )
    centre = np.array(parent.state_mean) if parent else spec.state_rotations.centre(states)
    states = respeller.nearest(states, centre)
    recordings = [r for i, r in enumerate(demos.recordings) if i not in demos.held_out]
    noise = ColumnNoise.estimate([spec.state_rotations.continuous(r.states) for r in recordings])
    state_scale = _floored(states.std(0), states.mean(0), spec.state_schema, noise)
    before = demos.states[windows.frames(np.array([-1]))[:, 0]]
    motion = states - respeller.nearest(before, states)
    plan_mean, plan_scale = _plan_scales(demos, config, states, parent)
    episodes = [recording.actions for recording in recordings]
    actions, rotations = np.concatenate(episodes), spec.action_rotations
    for gripper in spec.grippers:
        paths = remove_glitches([episode[:, gripper.dim] for episode in episodes])
        actions[:, gripper.dim] = np.concatenate(paths)
    # The range of a rotation vector is that of the vectors closest to its mean.
    middle = (
        np.add(parent.action_low, parent.action_high) / 2 if parent else rotations.centre(actions)
    )
    actions = Respeller(rotations, spec.action_dim).wrap_vectors(actions, middle)
    faultless = select_faultless(recordings, spec)
    kept = {recording.episode for recording in faultless}
    lengths = [len(recording.actions) for recording in demos.recordings]
    is_faultless = np.repeat([r.episode in kept for r in demos.recordings], lengths)
    is_trained = np.repeat([i not in demos.held_out for i in range(len(lengths))], lengths)
    # Every opening of a gripper stays within the range.
    in_range = is_faultless[is_trained, None] | ~spec.is_smooth
    bounded_states = states[is_faultless[windows.now]]
    jerks = [jerk(actions, spec) for actions in episodes if len(actions) > 3]
    sampled = windows.now[:: -(-len(windows) // _PIXEL_FRAMES)]
    pixels = [np.stack(demos.pictures(i, sampled)) for i in range(len(spec.cameras))]
    responses = fit_responses(demos)
    near = config.fusion == "sum"
    carried = find_carried(spec, responses, states, motion) if near else []
    goals = find_goals(demos, responses, state_scale) if config.hindsight and near else []
    pixels = [frames[:, ::2, ::2].reshape(-1, 3) for frames in pixels]
    return Statistics(
        state_mean=states.mean(0).tolist(),
        state_scale=state_scale.tolist(),
        motion_scale=np.maximum(motion.std(0), state_scale / 12).tolist(),
        plan_mean=plan_mean.tolist(),
        plan_scale=plan_scale.tolist(),
        action_low=actions.min(0, where=in_range, initial=np.inf).tolist(),
        action_high=actions.max(0, where=in_range, initial=-np.inf).tolist(),
        tracking_error=_measure_tracking_errors(faultless, spec).tolist(),
        action_step=largest_steps([r.actions for r in faultless], spec).tolist(),
        jerk_mean=float(np.mean([j.mean() for j in jerks])) if jerks else None,
        jerk_max=float(max(j.max() for j in jerks)) if jerks else None,
        roughness=compute_roughness(episodes, spec, plan_scale[config.past]),
        pixel_mean=tuple(values.mean(0).tolist() for values in pixels),
        pixel_scale=tuple(max(float(values.std()), 16.0) for values in pixels),
        cameras=tuple(measure_camera(demos, i) for i in range(len(spec.cameras))),
        scenes=tuple(measure_scene(demos, i) for i in range(len(spec.clouds))),
        carried=tuple(carried),
        goals=tuple(goals),
        pushed=tuple(() if carried else find_pushed(goals, responses, states, motion)),
        responses=responses,
        starts=tuple(_measure_start(demos, task) for task in range(len(spec.tasks)) or [None]),
        state_low=bounded_states.min(0).tolist(),
        state_high=bounded_states.max(0).tolist(),
        state_step=compute_state_steps([r.states for r in faultless], spec).tolist(),
    )


def _measure_tracking_errors(recordings: Sequence[Recording], spec: Spec) -> NDArray[np.float64]:
    """Measure how far each position target is from its counterpart, at most. Others get 0."""
    matrix, respeller = spec.measured_matrix, Respeller(spec.action_rotations, spec.action_dim)
    poses = [recording.states @ matrix for recording in recordings]
    errors = [
        abs(respeller.nearest(recording.actions, pose) - pose) * matrix.any(0)
        for recording, pose in zip(recordings, poses, strict=True)
    ]
    first_errors = np.median([episode[0] for episode in errors], axis=0)
    return np.maximum(np.quantile(np.concatenate(errors), 0.99, axis=0), first_errors)


def _measure_start(demos: Demonstrations, task_index: int | None) -> Start | None:
    """Return None for a task of the parent policy that `demos` do not contain."""
    if task_index is not None and task_index not in demos.tasks[demos.training.now]:
        return None
    frame = demos.typical_start(task_index)
    return Start(action=demos.actions[frame].tolist(), state=demos.states[frame].tolist())


def _plan_scales(
    demos: Demonstrations, config: TrainConfig, states: NDArray[Any], parent: Statistics | None
) -> tuple[NDArray[Any], NDArray[Any]]:
    """The mean and the scale of each token of a plan, less its anchors."""
    windows, spec = demos.training, demos.spec
    actions, origins = demos.actions[windows.now], states @ spec.anchor_matrix
    absolute = [anchor is None for anchor in spec.anchors]
    centre = parent.plan_mean[config.past] if parent else spec.action_rotations.centre(actions)
    near = origins + np.multiply(absolute, centre)
    respeller = Respeller(spec.action_rotations, spec.action_dim)
    mean, spread = np.empty((2, config.tokens, spec.action_dim))
    for token, offset in enumerate(range(-config.past, config.horizon)):
        targets = demos.actions[windows.frames(np.array([offset]))[:, 0]]
        targets = respeller.nearest(targets, near) - origins
        mean[token], spread[token] = targets.mean(0), targets.std(0)
    # A token that copies its anchor in the data will not on a robot that lags.
    scale = np.maximum(spread, 0.2 * spread.mean(0))
    # This floor is low, as errors grow with it and a still joint must stay still.
    return mean, scale.clip(min=np.maximum(1e-3 * actions.std(0), _resolution(actions)))


def _floored(
    spread: NDArray[Any], mean: NDArray[Any], schema: Schema, noise: ColumnNoise
) -> NDArray[Any]:
    """Scales that do not magnify the jitter of a column that barely moves."""
    scale = np.maximum(spread, 0.01 * schema.compute_unit_maxima(spread))
    scale = np.maximum(scale, 0.01 * abs(mean) * noise.is_noise)
    scale = np.maximum(scale, _JITTER_SCALE * noise.ranges * noise.is_jitter)
    return np.where(spread > _resolution(mean[None]), scale, np.maximum(abs(mean), 1.0))


def _resolution(values: NDArray[Any]) -> NDArray[Any]:
    """For each column, a difference about a hundred times float32's rounding."""
    return np.maximum(1e-5 * abs(values).max(0), 1e-9)
