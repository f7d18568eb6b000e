"""Refuse to mix demonstrations that record one quantity in different units."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lissom.data.motion import compute_state_steps, largest_steps
from lissom.data.recordings import Recording
from lissom.data.statistics import Statistics
from lissom.errors import DatasetError
from lissom.schema.groups import Schema
from lissom.spec import Spec

_POSITION_RATIO = 8  # Encoder counts are 11 times degrees, and degrees 57 times radians.
_INCREMENT_RATIO = 20  # Careful corrections may be several times slower.
_MIN_STEPS = 2  # A range of fewer steps is noise.
_MIN_UNGROUPED_COLUMNS = 3


@dataclass(frozen=True)
class _Extent:
    """The range and the largest step of each dimension of a vector."""

    low: NDArray[Any]
    high: NDArray[Any]
    step: NDArray[Any]

    @classmethod
    def measure(cls, episodes: Sequence[NDArray[Any]], step: NDArray[Any]) -> Self:
        low, high = np.quantile(np.concatenate(episodes), [0.002, 0.998], axis=0)
        return cls(low, high, step)

    @property
    def magnitude(self) -> NDArray[Any]:
        return np.maximum(abs(self.low), abs(self.high))

    @property
    def span(self) -> NDArray[Any]:
        return self.high - self.low


def check_units(spec: Spec, recordings: Sequence[Recording], parent: Statistics | None) -> None:
    """Compare each dataset among `recordings` with the `parent` policy, or else with the first.

    Raises:
        DatasetError: Most of a unit group's moving dimensions are many times larger in one.
    """
    datasets = _split_by_dataset(recordings)
    if parent:
        name = "the policy to start from"
        state = _Extent(*map(np.array, (parent.state_low, parent.state_high, parent.state_step)))
        action = _Extent(
            *map(np.array, (parent.action_low, parent.action_high, parent.action_step))
        )
    elif len(datasets) > 1:
        name = f"dataset 1 ({datasets[0][0].episode.source})"
        state, action = _measure_extents(spec, datasets[0])
    else:
        return
    for number, dataset in enumerate(datasets, 1):
        extents = _measure_extents(spec, dataset)
        schemas = spec.action_schema, spec.state_schema
        for schema, expected, actual in zip(schemas, (action, state), extents[::-1], strict=True):
            if expected.low.size and (dim := _find_mismatch(schema, expected, actual)) is not None:
                raise DatasetError(
                    f"{schema.names[dim]} ranges from {actual.low[dim]:.4g} to "
                    f"{actual.high[dim]:.4g} in dataset {number} ({dataset[0].episode.source}), "
                    f"and from {expected.low[dim]:.4g} to {expected.high[dim]:.4g} in {name}. "
                    "Convert them to the same units."
                )


def _split_by_dataset(recordings: Sequence[Recording]) -> list[list[Recording]]:
    """Datasets in memory share one source, so a new one also begins where numbering restarts."""
    datasets: list[list[Recording]] = []
    for recording in recordings:
        episode, last = recording.episode, datasets[-1][-1].episode if datasets else None
        if not last or episode.source != last.source or (episode.number or 0) < (last.number or 0):
            datasets.append([])
        datasets[-1].append(recording)
    return datasets


def _measure_extents(spec: Spec, recordings: Sequence[Recording]) -> tuple[_Extent, _Extent]:
    states, actions = [r.states for r in recordings], [r.actions for r in recordings]
    return (
        _Extent.measure(states, compute_state_steps(states, spec)),
        _Extent.measure(actions, largest_steps(actions, spec)),
    )


def _find_mismatch(schema: Schema, first: _Extent, second: _Extent) -> int | None:
    """Find a dimension whose unit differs. One joint that moves in only one dataset does not."""
    is_gripper = schema.get_mask("quantity", "gripper")
    is_position = schema.get_mask("mode", "position")
    min_steps = _MIN_STEPS * (is_position & ~is_gripper)
    moves = (first.span > min_steps * first.step) & (second.span > min_steps * second.step)
    ratio = np.where(is_position, _POSITION_RATIO, _INCREMENT_RATIO)
    groups = [dims for dims in schema.list_unit_groups() if len(dims) > 1 or is_gripper[dims[0]]]
    ungrouped = sorted(set(range(len(moves))) - {dim for dims in groups for dim in dims})
    for small, large in ((first, second), (second, first)):
        differs = moves & (large.magnitude > ratio * small.magnitude)
        differs &= large.span > ratio / 2 * small.span
        for dims in (*groups, ungrouped):
            count, moving_count = differs[dims].sum(), moves[dims].sum()
            is_many = dims is ungrouped and count >= _MIN_UNGROUPED_COLUMNS
            if is_many or 2 * count > moving_count:
                return dims[int(differs[dims].argmax())]
    return None
