"""Infer the schemas of the state and the action: declarations first, names next, values last."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lissom.rotations import Rotations
from lissom.schema import increments, targets
from lissom.schema.assembly import (
    Relation,
    apply_relations,
    classify_increment,
    describe_gains,
    describe_pose_layouts,
)
from lissom.schema.features import Feature
from lissom.schema.groups import ActionMode, FeatureGroup, Schema
from lissom.schema.names import infer_from_features
from lissom.schema.overrides import apply_overrides, assign_fields
from lissom.schema.rotation_detection import describe_rotation, detect_rotations
from lissom.schema.transitions import Transitions

MAX_DISCRETE_VALUES = 4
_MIN_HOLD_FRAMES = 5  # Frames for which a discrete dimension keeps a value, on average.
_MIN_TRANSITIONS = 10
_CONCLUSIVE = 0.9  # Correlation that is evidence even against another hypothesis.


@dataclass(frozen=True)
class InferredSchemas:
    """
    Attributes:
        tracked: The state column that stays close to each action dimension, where one does.
        discrete: The action dimensions that jump among a few values and hold them.
    """

    state: Schema
    action: Schema
    tracked: dict[int, int]
    discrete: set[int]


def infer_schemas(
    inputs: Sequence[Feature],
    actions: Sequence[Feature],
    state_episodes: Sequence[NDArray[Any]],
    action_episodes: Sequence[NDArray[Any]],
    fps: float | None = None,
    metadata: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> InferredSchemas:
    """Infer the meaning of each dimension from (frames, dim) episodes.

    Args:
        metadata: Declarations that the dataset stores, in the syntax of `overrides`.
        overrides: The user's declarations, which outrank everything else.
    """

    def declare(state: Schema, action: Schema) -> tuple[Schema, Schema]:
        state, action = apply_overrides(state, action, inputs, actions, metadata, "metadata")
        return apply_overrides(state, action, inputs, actions, overrides)

    state, action = declare(
        infer_from_features(inputs, "position"), infer_from_features(actions, None)
    )
    frames = targets.PairedFrames(state_episodes, action_episodes)
    state, action = targets.share_rotations(
        detect_rotations(state, state_episodes), detect_rotations(action, action_episodes), frames
    )
    state = describe_pose_layouts(state, inputs)
    transitions = Transitions(state_episodes, action_episodes, Rotations.from_schema(state))
    analysis = _ActionAnalysis(state, action, frames, transitions, fps)
    discrete = analysis.run(_find_stepped_dims(action_episodes))
    state = describe_pose_layouts(analysis.state, inputs)
    action = describe_pose_layouts(analysis.action, actions)
    return InferredSchemas(*declare(state, action), analysis.tracked, discrete)


def _find_stepped_dims(episodes: Sequence[NDArray[Any]]) -> dict[int, NDArray[Any]]:
    """Map each dimension that jumps among a few values and holds them to those values."""
    actions = np.concatenate(episodes)
    changes = sum(np.count_nonzero(np.diff(episode, axis=0), axis=0) for episode in episodes)
    is_held = (changes > 0) & (_MIN_HOLD_FRAMES * changes <= len(actions))
    is_large = np.ptp(actions, axis=0) >= 0.2 * abs(actions).max(0)  # Not an encoder's last digit.
    values = {int(dim): np.unique(actions[:, dim]) for dim in np.flatnonzero(is_held & is_large)}
    return {dim: found for dim, found in values.items() if len(found) <= MAX_DISCRETE_VALUES}


class _ActionAnalysis:
    """Relates the action to the state, from the strongest evidence to the weakest."""

    def __init__(
        self,
        state: Schema,
        action: Schema,
        frames: targets.PairedFrames,
        transitions: Transitions,
        fps: float | None,
    ) -> None:
        self.state, self.action = state, action
        self.tracked = targets.find_tracked_columns(state, action, frames)
        self._frames, self._transitions, self._fps = frames, transitions, fps
        self._groups = [action.get_group(dim) for dim in range(len(action.names))]
        self._named = targets.match_names(state, action)
        self._relations: dict[int, Relation] = {}
        self._vector_dims: set[int] = set()
        self._is_zero = np.count_nonzero(frames.actions, axis=0) == 0

    def run(self, stepped: dict[int, NDArray[Any]]) -> set[int]:
        """Describe `action`, and return those of the `stepped` dimensions that are discrete."""
        self._relate_tracked()
        self._relate_loosely_tracked()
        # A keyboard drives most axes in steps, and rests each at zero.
        is_keyboard = 2 * len(stepped) > np.count_nonzero(~self._is_zero)
        switches = {
            dim
            for dim, values in stepped.items()
            if 0 not in values or (len(values) == 2 and not is_keyboard)
        }
        if len(self._transitions) >= _MIN_TRANSITIONS and self.state.names:
            self._relate_increments(switches)
        self._relate_by_siblings()
        self.action = apply_relations(self.state, self.action, self._relations, self._fps)
        self._relate_orientations()
        axes = set(np.flatnonzero(self.action.get_mask("mode", "delta", "velocity")).tolist())
        discrete = set(stepped) - axes
        if is_keyboard and axes.isdisjoint(stepped):
            discrete = set()  # Nothing tells its axes from a gripper.
        self._describe_grippers(discrete, has_increments=bool(axes))
        return discrete

    def _list_open_dims(self) -> list[int]:
        taken = self._relations.keys() | self._vector_dims
        return [dim for dim in range(len(self._groups)) if dim not in taken]

    def _list_counterparts(self) -> dict[int, int]:
        """Propose a state column for each open dimension: declared, by name, or by index."""
        measured = {d: r.measured for d, r in self._relations.items() if r.measured is not None}
        proposed = targets.align_dimensions(measured, len(self._groups), len(self.state.names))
        proposed |= self._named
        for group in self.action.groups:
            if group.measured and len(group.measured) == len(group.indices):
                proposed |= dict(zip(group.indices, group.measured, strict=True))
        return {dim: proposed[dim] for dim in self._list_open_dims() if dim in proposed}

    def _relate_tracked(self) -> None:
        for dim, column in self.tracked.items():
            group, reported = self._groups[dim], self.state.get_group(column)
            if group.is_incremental or reported.is_incremental or group.quantity == "other":
                continue  # A velocity or a torque is tracked too, by its own sensor.
            self._relations[dim] = Relation("position", column)

    def _relate_loosely_tracked(self) -> None:
        frames = self._frames
        tolerances = self.action.compute_unit_maxima(frames.actions.std(0))
        mostly_positions = 2 * len(self._relations) >= np.count_nonzero(np.ptp(frames.actions, 0))
        mostly_positions &= bool(self._relations)
        for dim, column in self._list_counterparts().items():
            group, actions, states = (
                self._groups[dim],
                frames.actions[:, dim],
                frames.states[:, column],
            )
            if group.is_incremental or group.is_spatial_rotation or group.quantity == "other":
                continue
            is_presumed = mostly_positions or group.mode == "position"
            if targets.is_correlated_in_one_unit(actions, states) or (
                is_presumed and targets.is_held_in_place(actions, states, tolerances[dim])
            ):
                self._relations[dim] = Relation("position", column)
            elif targets.compute_correlation(actions, states) > _CONCLUSIVE or (
                mostly_positions and dim in self._named
            ):
                self._relations[dim] = Relation("position")  # It is reported in another unit.

    def _relate_increments(self, switches: set[int]) -> None:
        transitions = self._transitions
        dims = [
            dim
            for dim in self._list_open_dims()
            if dim not in switches
            and self._groups[dim].quantity != "gripper"
            and self._groups[dim].rotation not in ("quaternion", "6d")
            and (self._groups[dim].mode, self._groups[dim].source) != ("position", "user")
        ]
        vectors = increments.match_vectors(self.state, self.action, dims, transitions)
        self._vector_dims = {dim for match in vectors for dim in match.dims}
        taken = {column for match in vectors for column in match.measured.indices}
        taken |= {relation.measured for relation in self._relations.values()} - {None}  # type: ignore[arg-type]
        is_free = ~self.state.get_mask("rotation", "quaternion", "6d")
        free = set(np.flatnonzero(is_free).tolist()) - taken
        correlations = transitions.correlate_columns(transitions.changes)
        proportions = transitions.correlate_columns(transitions.changes, centered=False)
        self._doubt_tracked(correlations, free)
        dims = [dim for dim in dims if dim not in self._vector_dims]
        declared = {d: c for d, c in self._list_counterparts().items() if self._groups[d].measured}
        searched = [dim for dim in dims if dim not in declared]
        matches = declared | increments.match_columns(
            self.state, searched, free - set(declared.values()), self._named, correlations
        )
        self._relations |= {d: Relation(None, c) for d, c in matches.items() if d in dims}
        # A counterpart that names or indices propose needs less evidence, as at constant speed.
        for dim, column in self._list_counterparts().items():
            is_expected = bool(matches or vectors) or self._groups[dim].is_incremental
            is_proportional = proportions[dim, column] > increments.MIN_PROPORTIONALITY
            if dim in dims and is_expected and is_proportional and column not in matches.values():
                matches[dim] = column
        gains = {
            dim: transitions.fit_gain([dim], transitions.changes[:, [column]])
            for dim, column in matches.items()
            if dim in dims
            and abs(proportions[dim, column]) > increments.MIN_PROPORTIONALITY
            and self._groups[dim].quantity != "other"
            and not self.state.get_group(column).is_incremental  # That would be a force.
        }
        vector_gains = [transitions.fit_gain(match.dims, match.motion) for match in vectors]
        fitted = [abs(gain) for gain in (*gains.values(), *vector_gains) if gain]
        default_mode = classify_increment(fitted, self._fps)
        for dim in set(matches) & set(dims):
            mode = self._select_mode(dim, default_mode if dim in gains else None)
            self._relations[dim] = Relation(mode, matches[dim], gains.get(dim))
        for match, gain in zip(vectors, vector_gains, strict=True):
            self._describe_vector(match, gain, self._select_mode(match.dims[0], default_mode))

    def _select_mode(self, dim: int, default: ActionMode | None) -> ActionMode | None:
        return self._groups[dim].mode if self._groups[dim].is_incremental else default

    def _doubt_tracked(self, correlations: NDArray[Any], free: set[int]) -> None:
        """Leave undetermined an unnamed action that both tracks one column and drives another."""
        for dim, relation in self._relations.items():
            if relation.measured is None or self._groups[dim].mode or not free:
                continue
            is_named = self.state.get_group(relation.measured).quantity is not None
            if not is_named and correlations[dim, list(free)].max() > _CONCLUSIVE:
                self._relations[dim] = replace(relation, mode=None)

    def _describe_vector(
        self, match: increments.VectorMatch, gain: float | None, mode: ActionMode | None
    ) -> None:
        group, orientation = self._groups[match.dims[0]], match.orientation
        fields = orientation.model_dump(include={"rotation", "order", "period"})
        self.state = describe_rotation(self.state, orientation.indices, **fields)
        fields = {"quantity": match.measured.quantity, "mode": mode, "frame": match.frame}
        if match.measured.is_spatial_rotation:
            fields["rotation"] = group.rotation if group.is_spatial_rotation else "rotvec"
            fields["order"] = (group.order or "xyz") if group.rotation == "euler" else None
            fields["period"] = 2 * np.pi  # `scale` converts the action to radians.
        scale = group.scale if len(group.indices) == 3 else None
        source = "inferred" if group.source == "metadata" and group.mode != mode else group.source
        fields |= {"measured": match.measured.indices, "scale": scale, "source": source}
        self.action = assign_fields(self.action, list(match.dims), fields)
        group = self.action.get_group(match.dims[0])
        fitted = describe_gains(group, mode, [gain] * 3, self._fps) if gain else {}
        self.action = assign_fields(
            self.action, list(match.dims), fitted | {"source": group.source}
        )

    def _relate_by_siblings(self) -> None:
        """Complete the increments that are too small to fit from those that are not."""
        fitted = {dim: r for dim, r in self._relations.items() if r.gain}
        counterparts = self._list_counterparts()
        for dim in self._list_open_dims():
            group = self._groups[dim]
            siblings = [
                relation
                for other, relation in fitted.items()
                if other in group.indices
                or (group.unit_group and self._groups[other].unit_group == group.unit_group)
            ]
            if group.quantity == "gripper":
                continue
            if siblings:
                gain = median(relation.gain or 0 for relation in siblings)
                self._relations[dim] = Relation(siblings[0].mode, counterparts.get(dim), gain)
            elif self._is_zero[dim] and fitted and group.mode != "position":
                # An unused axis is zero under any scale.
                mode = self._select_mode(dim, next(iter(fitted.values())).mode)
                self._relations[dim] = Relation(mode, None, 1.0)
            elif dim in self.tracked and self.state.get_group(self.tracked[dim]).is_incremental:
                reported = self.state.get_group(self.tracked[dim])
                self._relations[dim] = Relation(self._select_mode(dim, reported.mode))

    def _relate_orientations(self) -> None:
        """Find the counterpart of each rotation target that no column tracks directly."""
        for group in self.action.groups:
            if not group.is_spatial_rotation or group.is_incremental or group.measured:
                continue
            fields: dict[str, Any] = {"source": group.source}
            if reported := targets.find_same_orientation(group, self.state, self._frames):
                fields |= {"mode": "position", "measured": reported.indices}
                if reported.order:
                    self.state = describe_rotation(
                        self.state, reported.indices, order=reported.order
                    )
            elif targets.is_far_from_identity(group, self._frames):
                fields |= {"mode": "position"}
            self.action = assign_fields(self.action, list(group.indices), fields)

    def _describe_grippers(self, discrete: set[int], has_increments: bool) -> None:
        """An unnamed discrete dimension that the state measures like a joint may be a joint."""

        def describe(group: FeatureGroup) -> FeatureGroup:
            is_switch = group.indices[0] in discrete and group.quantity is None
            if is_switch and (has_increments or group.measured is None):
                group = group.replace(quantity="gripper")
            if group.mode is None and (is_switch or group.quantity == "gripper"):
                return group.replace(mode="position")
            return group

        self.action = Schema.from_groups(self.action.names, list(map(describe, self.action.groups)))
