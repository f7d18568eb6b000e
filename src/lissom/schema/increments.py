"""Find the actions that are deltas or velocities: those that a state change is proportional to."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lissom.schema.geometry import to_rotation
from lissom.schema.groups import FeatureGroup, Schema
from lissom.schema.rotation_detection import list_open_columns
from lissom.schema.targets import list_orders
from lissom.schema.transitions import Array, Transitions

MIN_CORRELATION = 0.7
MIN_PROPORTIONALITY = 0.5
"""Smallest uncentered correlation. A position with an offset is correlated, not proportional."""

_MIN_VECTOR_CORRELATION = 0.6
_MAX_UNNAMED_TRIPLES = 32
_PREFERENCE = 0.1  # Added to the rank of a positive correlation, and of a named position.
_TIE = 0.01


@dataclass(frozen=True)
class VectorMatch:
    """Three action dimensions that are proportional to a 3D motion of the state.

    Attributes:
        measured: The state's rotation, or for a translation its Cartesian position.
        orientation: The state's rotation, with the representation and order that fit.
        motion: (frames, 3) change in each control step, in `frame`.
    """

    dims: tuple[int, ...]
    measured: FeatureGroup
    orientation: FeatureGroup
    frame: Literal["base", "tool"]
    motion: Array


def match_vectors(
    state: Schema, action: Schema, dims: Collection[int], transitions: Transitions
) -> list[VectorMatch]:
    """Match triples of `dims` with rotation increments, and with translations in the tool frame."""
    is_open = action.get_mask("quantity", None)
    triples = [group.indices for group in action.groups if len(group.indices) == 3]
    triples += [t for i in range(len(is_open) - 2) if is_open[list(t := (i, i + 1, i + 2))].all()]
    if not (triples := [triple for triple in triples if set(triple) <= set(dims)]):
        return []
    groups = [action.get_group(triple[0]) for triple in triples]
    ranked = []
    for measured, orientation, frame, motion in _list_motions(state, transitions):
        changes = transitions.changes[:, measured.indices]
        scores = transitions.correlate_vectors(triples, motion)
        # Adding the action to the measured values is the simpler model, where it fits as well.
        additive = np.zeros(len(triples))
        if changes.shape[1] == 3:
            additive = transitions.correlate_vectors(triples, changes)
        is_described = measured == orientation and state.get_group(measured.indices[0]).rotation
        margin = -_TIE if is_described else 5 * _TIE
        for triple, group, score, rival in zip(triples, groups, scores, additive, strict=True):
            is_declared = group.measured == measured.indices and group.is_spatial_rotation
            fits = group.quantity in (None, measured.quantity) and group.measured is None
            if is_declared or (fits and score > max(_MIN_VECTOR_CORRELATION, abs(rival) + margin)):
                rank = score + 2 * _TIE * (frame == group.frame) + _TIE * bool(is_described)
                ranked.append((rank, VectorMatch(triple, measured, orientation, frame, motion)))
    matches: list[VectorMatch] = []
    for _, match in sorted(ranked, key=lambda pair: -round(pair[0], 6)):
        if all(
            set(match.dims).isdisjoint(other.dims)
            and set(match.measured.indices).isdisjoint(other.measured.indices)
            for other in matches
        ):
            matches.append(match)
    return matches


def match_columns(
    state: Schema,
    dims: Sequence[int],
    columns: Collection[int],
    named: Mapping[int, int],
    correlations: Array,
) -> dict[int, int]:
    """Assign to each of `dims` the one of `columns` whose change it correlates with best."""
    ranks = abs(correlations) + _PREFERENCE * (correlations > 0)
    is_pose = state.get_mask("quantity", "joint", "cartesian", "rotation")
    ranks += _PREFERENCE * (is_pose & state.get_mask("mode", "position"))
    for dim, column in named.items():
        ranks[dim, column] += 1
    pairs = [
        (dim, column)
        for dim in dims
        for column in np.flatnonzero(abs(correlations[dim]) > MIN_CORRELATION).tolist()
        if column in columns
    ]
    matches: dict[int, int] = {}
    for dim, column in sorted(pairs, key=lambda pair: -round(float(ranks[pair]), 6)):
        if dim not in matches and column not in matches.values():
            matches[dim] = column
    return matches


def _list_motions(
    state: Schema, transitions: Transitions
) -> Iterator[tuple[FeatureGroup, FeatureGroup, Literal["base", "tool"], Array]]:
    """List the measured group, the orientation, the frame and the motion of each hypothesis."""
    positions = [g for g in state.groups if g.quantity == "cartesian" and len(g.indices) == 3]
    for orientation in _list_orientations(state, transitions):
        before, after = (
            to_rotation(orientation, values[:, orientation.indices])
            for values in (transitions.before, transitions.after)
        )
        base = (after * before.inv()).as_rotvec()
        yield orientation, orientation, "base", base
        yield orientation, orientation, "tool", before.apply(base, inverse=True)
        preceding = [group for group in positions if group.indices < orientation.indices]
        for position in preceding[-1:] if state.get_group(orientation.indices[0]).rotation else ():
            motion = before.apply(transitions.changes[:, position.indices], inverse=True)
            yield position, orientation, "tool", motion


def _list_orientations(state: Schema, transitions: Transitions) -> Iterator[FeatureGroup]:
    """List the state's rotations, and each triple that may be one, in each possible form."""
    for group in state.groups:
        is_valid = transitions.before[:, group.indices].any(1).all() or len(group.indices) == 3
        if group.is_spatial_rotation and not group.is_incremental and is_valid:
            yield from list_orders(group)
    triples = list(list_open_columns(state, 3))
    for columns in triples if len(triples) <= _MAX_UNNAMED_TRIPLES else ():
        magnitude = abs(transitions.before[:, columns]).max()
        is_named = state.get_group(columns[0]).quantity == "rotation"
        if 0 < magnitude < 1.01 * (360 if is_named else math.tau):
            period = math.tau if magnitude < 1.01 * math.tau else 360
            yield FeatureGroup(indices=columns, rotation="rotvec", period=period)
            yield FeatureGroup(indices=columns, rotation="euler", order="xyz", period=period)
