"""Build a `Spec` from the training episodes: their schema, and how the network encodes them."""

from collections.abc import Sequence

import numpy as np

from lissom.config import TrainConfig
from lissom.data.anchors import named_anchors, select_anchors
from lissom.data.grippers import create_grippers, find_named_grippers, with_reading
from lissom.data.recordings import Recording
from lissom.data.store import Episodes
from lissom.errors import ConfigError, DatasetError
from lissom.rotations import Rotations
from lissom.schema.features import Feature
from lissom.schema.groups import Schema
from lissom.schema.inference import InferredSchemas, infer_schemas
from lissom.schema.overrides import assign_fields
from lissom.schema.rotation_detection import find_gimbals
from lissom.schema.targets import PairedFrames
from lissom.spec import Camera, Cloud, Sensor, Spec, task_key


def infer_spec(
    data: Episodes,
    config: TrainConfig,
    inputs: tuple[Feature, ...],
    commanded: tuple[Feature, ...],
    sensors: tuple[Sensor, ...],
    recordings: Sequence[Recording],
) -> Spec:
    states, actions = [r.states for r in recordings], [r.actions for r in recordings]
    fps = data.fps or config.fps
    inferred = infer_schemas(
        inputs, commanded, states, actions, fps, data.feature_schema, config.feature_schema
    )
    schema, discrete = _select_discrete_dims(inferred, config.grippers, commanded)
    if config.relative:
        anchors = named_anchors(config.relative, inputs, len(schema.names))
        schema = _declare_targets(schema, anchors)
    else:
        anchors = select_anchors(inferred.state, schema, inferred.tracked)
    anchors = [None if dim in discrete else anchor for dim, anchor in enumerate(anchors)]
    frames = PairedFrames(states, actions)
    return Spec(
        inputs=inputs,
        actions=commanded,
        anchors=tuple(anchors),
        fps=fps,
        cameras=tuple(sensor for sensor in sensors if isinstance(sensor, Camera)),
        clouds=tuple(sensor for sensor in sensors if isinstance(sensor, Cloud)),
        tasks=() if config.ignore_task else _tasks(recordings),
        grippers=tuple(
            with_reading(gripper, frames.states, frames.actions, anchors)
            for gripper in create_grippers(discrete, actions)
        ),
        state_rotations=Rotations.from_schema(inferred.state, find_gimbals(inferred.state, states)),
        action_rotations=Rotations.from_schema(schema, find_gimbals(schema, actions)),
        state_schema=inferred.state,
        action_schema=schema,
    )


def _select_discrete_dims(
    inferred: InferredSchemas, keys: Sequence[str], actions: Sequence[Feature]
) -> tuple[Schema, list[int]]:
    """Return the action's schema under `--grippers keys`, and the dimensions to classify."""
    schema = inferred.action
    grippers = set(np.flatnonzero(schema.get_mask("quantity", "gripper")).tolist())
    if not keys:
        is_declared = schema.get_mask("source", "user") & ~schema.get_mask("quantity", None)
        dims = grippers | {dim for dim in inferred.discrete if not is_declared[dim]}
        return schema, sorted(dims) if len(dims) < len(schema.names) else []
    named = find_named_grippers(keys, actions)
    for dim in sorted(grippers - set(named)):
        schema = assign_fields(schema, [dim], {"quantity": "other"})
    for dim in named:
        mode = schema.get_group(dim).mode if dim in grippers else "position"
        schema = assign_fields(schema, [dim], {"quantity": "gripper", "mode": mode})
    return schema, named


def _declare_targets(schema: Schema, anchors: Sequence[int | None]) -> Schema:
    """Record that each group which `--relative` names is a position that its anchors measure."""
    for group in schema.groups:
        measured = [anchors[dim] for dim in group.indices]
        if None not in measured and not (group.is_incremental and group.source != "inferred"):
            schema = assign_fields(
                schema, group.indices, {"mode": "position", "measured": measured}
            )
    return schema


def adapt_spec(known: Spec, config: TrainConfig, recordings: Sequence[Recording]) -> Spec:
    """A trained policy's spec, with the tasks that these episodes add."""
    for gripper in known.grippers:
        values = np.concatenate([r.actions[:, gripper.dim] for r in recordings])
        low, high = gripper.levels[0], gripper.levels[-1]
        if np.mean(abs(values - values.clip(low, high)) > 0.25 * (high - low)) > 0.01:
            raise DatasetError(
                f"The gripper {known.action_names[gripper.dim]} goes from {values.min():.3g} to "
                f"{values.max():.3g} here, and the policy's from {low:.3g} to {high:.3g}. "
                "Check its units, or train a new policy on both datasets."
            )
    tasks = () if config.ignore_task else _tasks(recordings, known.tasks)
    spec = known.model_copy(update={"tasks": tasks, "fps": known.fps or config.fps})
    return spec.override_schema(config.feature_schema)


def _tasks(recordings: Sequence[Recording], known: Sequence[str] = ()) -> tuple[str, ...]:
    """Each task in the spelling that comes first, if there are several."""
    tasks, keys = list(known), {"", *map(task_key, known)}
    for recording in recordings:
        for text in dict.fromkeys(recording.tasks):
            if (key := task_key(text)) not in keys:
                tasks.append(text)
                keys.add(key)
    if len(tasks) < 2:
        return ()
    for recording in recordings:
        if not recording.tasks or not all(map(task_key, set(recording.tasks))):
            remedy = "" if known else " Pass --ignore-task to learn one behaviour from all."
            raise ConfigError(
                f"There are several tasks, and {recording.episode} names none.{remedy}"
            )
    return tuple(tasks)
