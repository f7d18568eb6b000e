"""Rotations with several equivalent representations, as the network and the limiter see them."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, NonNegativeInt, PositiveFloat
from scipy.spatial.transform import Rotation

from lissom.records import Record
from lissom.schema.groups import Schema

Values = TypeVar("Values", bound=Any)
"""A NumPy array or a PyTorch tensor, with the vector on its last axis."""

_Columns = tuple[NonNegativeInt, ...]
_TINY = 1e-12


def _expand_first_column(columns: Any) -> Any:
    """Formats 2 to 7 store only the first of a quaternion's four consecutive columns."""
    return tuple(range(columns, columns + 4)) if isinstance(columns, int) else columns


class Rotations(Record, frozen=True):
    """The columns of a vector that hold rotations."""

    angles: dict[NonNegativeInt, PositiveFloat] = {}  # noqa: RUF012
    """The period of each column that wraps."""
    quaternions: tuple[Annotated[_Columns, BeforeValidator(_expand_first_column)], ...] = ()
    rotation_vectors: tuple[tuple[_Columns, PositiveFloat], ...] = ()
    """The columns and the period of each."""
    gimbals: tuple[_Columns, ...] = ()
    """Triples of `angles` that pass through gimbal lock, and so use both Euler solutions."""
    matrices: tuple[_Columns, ...] = ()
    """6D rotations: two axes of a rotation matrix."""

    @classmethod
    def from_schema(cls, schema: Schema, gimbals: Sequence[Sequence[int]] = ()) -> Self:
        """Collect the rotations of `schema`. An incremental angle or vector does not wrap."""
        fields: dict[str, Any] = {"angles": {}, "gimbals": gimbals}
        for group in schema.groups:
            if group.rotation in ("quaternion", "6d"):
                name = "quaternions" if group.rotation == "quaternion" else "matrices"
                fields.setdefault(name, []).append(group.indices)
            elif group.rotation == "rotvec" and not group.is_incremental:
                fields.setdefault("rotation_vectors", []).append((group.indices, group.period))
            elif group.rotation and not group.is_incremental:
                fields["angles"] |= dict.fromkeys(group.indices, group.period)
        fields["gimbals"] = [
            columns for columns in gimbals if set(columns) <= set(fields["angles"])
        ]
        return cls.parse(fields)

    @property
    def quaternion_columns(self) -> list[int]:
        return _flatten(self.quaternions)

    @property
    def vector_columns(self) -> list[int]:
        return _flatten([columns for columns, _ in self.rotation_vectors])

    @property
    def coupled_groups(self) -> list[tuple[int, ...]]:
        """Columns whose change is limited as one vector."""
        return [*self.quaternions, *(c for c, _ in self.rotation_vectors), *self.matrices]

    @property
    def ambiguous_columns(self) -> list[int]:
        """Those of 3D rotations whose equivalent representations differ in several columns."""
        return self.quaternion_columns + self.vector_columns + _flatten(self.gimbals)

    @property
    def columns(self) -> list[int]:
        return [*self.angles, *_flatten(self.coupled_groups)]

    def centre(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Compute a mean of (frames, dim) `values` that is independent of their representation."""
        for columns in self.gimbals:
            # The frame furthest from gimbal lock, with its middle angle in the principal range.
            cosines = np.cos(2 * np.pi * values[:, columns[1]] / self.angles[columns[1]])
            gimbal = Rotations(angles={i: self.angles[i] for i in columns}, gimbals=(columns,))
            values = Respeller(gimbal, values.shape[1]).nearest(values, values[cosines.argmax()])
        centre = values.mean(0, dtype=np.float64)
        for column, turn in self.angles.items():
            phase = np.angle(np.exp(2j * np.pi * values[:, column] / turn).mean())
            centre[column] = turn * phase / (2 * np.pi)
        for columns in self.quaternions:
            group = values[:, columns].astype(np.float64)
            axis = np.linalg.eigh(group.T @ group).eigenvectors[:, -1]
            centre[list(columns)] = axis * np.sign(axis[abs(axis).argmax()])
        for columns, period in self.rotation_vectors:
            radians = 2 * np.pi / period
            mean = Rotation.from_rotvec(radians * values[:, columns].astype(np.float64)).mean()
            centre[list(columns)] = mean.as_rotvec() / radians
        return centre

    def centred(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return each frame in the representation that is closest to the centre of all."""
        return Respeller(self, values.shape[1]).nearest(values, self.centre(values))

    def continuous(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Return an episode's (frames, dim) `values`, each closest to the one before."""
        values = values.astype(np.float64)
        if self.gimbals:
            respeller = Respeller(self, values.shape[1])
            for frame in range(1, len(values)):
                values[frame] = respeller.nearest(values[frame], values[frame - 1])
            return values
        for column, turn in self.angles.items():
            values[:, column] = np.unwrap(values[:, column], period=turn)
        for columns in self.quaternions:
            values[:, columns] *= _compute_continuous_signs(values[:, columns])
        for columns, period in self.rotation_vectors:
            vectors = values[:, columns]
            signs = _compute_continuous_signs(vectors)
            angles = signs * np.linalg.norm(vectors, axis=1, keepdims=True)
            axes = signs * vectors / (abs(angles) + _TINY)
            values[:, columns] = axes * np.unwrap(angles, period=period, axis=0)
        return values

    def compute_changes(self, values: NDArray[Any]) -> NDArray[np.float64]:
        """Compute the shortest change between consecutive frames of (frames, dim) `values`."""
        values = values.astype(np.float64)
        return Respeller(self, values.shape[1]).nearest(values[1:], values[:-1]) - values[:-1]


class Respeller:
    """The arithmetic, written once for NumPy and for the control step."""

    def __init__(
        self, rotations: Rotations, dim: int, convert: Callable[[Any], Any] = np.asarray
    ) -> None:
        def create_blocks(groups: Sequence[Sequence[int]]) -> Any:
            """`values @ blocks` sums each group's values into all of its columns."""
            if not groups:
                return None
            blocks = np.zeros((dim, dim), np.float32)
            for columns in groups:
                blocks[np.ix_(columns, columns)] = 1
            return convert(blocks)

        def create_vector(entries: dict[int, float], default: float = 0.0) -> Any:
            return convert(np.array([entries.get(i, default) for i in range(dim)], np.float32))

        angles, matrices = rotations.angles, rotations.matrices
        self._has_angles = bool(angles)
        self.turns = create_vector(angles)
        self.per_turn = create_vector({i: 1 / turn for i, turn in angles.items()})
        self.groups = create_blocks(rotations.coupled_groups)
        self.others = create_vector(dict.fromkeys(_flatten(rotations.coupled_groups), 0.0), 1)
        self.quaternion_blocks = create_blocks(rotations.quaternions)
        self.vector_blocks = create_blocks([columns for columns, _ in rotations.rotation_vectors])
        periods = {i: period for columns, period in rotations.rotation_vectors for i in columns}
        self.vector_periods = create_vector(periods)
        self.per_vector_period = create_vector({i: 1 / period for i, period in periods.items()})
        self.gimbal_blocks = create_blocks(rotations.gimbals)
        self.gimbal_signs = create_vector({columns[1]: -1.0 for columns in rotations.gimbals}, 1)
        self.gimbal_offsets = create_vector({i: angles[i] / 2 for i in _flatten(rotations.gimbals)})
        units = [*rotations.quaternions, *(c[:3] for c in matrices), *(c[3:] for c in matrices)]
        self.unit_blocks = create_blocks(units)
        self.not_unit = create_vector(dict.fromkeys(_flatten(units), 0.0), 1)
        first_to_second = np.zeros((dim, dim) if matrices else (), np.float32)
        for columns in matrices:
            first_to_second[columns[:3], columns[3:]] = 1
        self.first_to_second = convert(first_to_second) if matrices else None

    def nearest(self, values: Values, reference: Any) -> Values:
        """Return the representation of `values` that lies closest to `reference`."""
        values = self.wrap_angles(values, reference)
        if self.gimbal_blocks is not None:
            second = self.wrap_angles(values * self.gimbal_signs + self.gimbal_offsets, reference)
            gain = ((values - reference) ** 2 - (second - reference) ** 2) @ self.gimbal_blocks
            values = values + (second - values) * (gain > 0)
        if self.quaternion_blocks is not None:
            values = values - 2 * values * ((values * reference) @ self.quaternion_blocks < 0)
        return self.wrap_vectors(values, reference)

    def wrap_angles(self, values: Values, reference: Any) -> Values:
        """Shift each angle by whole periods, to lie closest to `reference`."""
        if self._has_angles:
            values = values - self.turns * ((values - reference) * self.per_turn).round()
        return values

    def wrap_vectors(self, values: Values, reference: Any) -> Values:
        """Extend each rotation vector by whole periods, to lie closest to `reference`."""
        if self.vector_blocks is None:
            return values
        angles = ((values * values) @ self.vector_blocks) ** 0.5
        axes = values / angles.clip(min=_TINY)  # The ONNX optimizer would drop a tiny addend.
        excess = angles - (axes * reference) @ self.vector_blocks
        return values - axes * self.vector_periods * (excess * self.per_vector_period).round()

    def unit(self, values: Values) -> Values:
        """Normalize quaternions, and orthonormalize 6D rotations by Gram–Schmidt."""
        if self.unit_blocks is None:
            return values
        values = values / ((values * values) @ self.unit_blocks + self.not_unit) ** 0.5
        if self.first_to_second is not None:
            first = values @ self.first_to_second
            values = values - first * ((values * first) @ self.unit_blocks)
            values = values / ((values * values) @ self.unit_blocks + self.not_unit) ** 0.5
        return values


def _compute_continuous_signs(vectors: NDArray[Any]) -> NDArray[np.float64]:
    """Compute (frames, 1) signs with which each of `vectors` points along the one before."""
    flips = np.copysign(1, (vectors[1:] * vectors[:-1]).sum(1))
    return np.cumprod(np.append(1, flips))[: len(vectors), None]


def _flatten(groups: Sequence[Sequence[int]]) -> list[int]:
    return [column for columns in groups for column in columns]
