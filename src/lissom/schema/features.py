"""The named arrays that a state or an action is joined from, and keys that select values."""

import math
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from lissom.errors import ConfigError
from lissom.records import Record

SLICED_KEY = re.compile(r"(.+)\[(.*)\]")


class Feature(Record, frozen=True):
    """A named array of the dataset, and the part of it that the policy uses."""

    name: str
    shape: tuple[int, ...]
    """Shape of one frame in the dataset."""
    columns: tuple[int, ...]
    """Flat indices of the values used."""
    sliced_shape: tuple[int, ...]
    """Shape of those values alone, as in `state[:2]`; `shape` if all are used."""
    names: tuple[str, ...] = ()
    """The dataset's name for each value used, if it gives them."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size = math.prod(self.shape)
        inside = all(0 <= column < size for column in self.columns)
        if not inside or len(self.columns) != math.prod(self.sliced_shape):
            raise ValueError(f"the columns of '{self.name}' do not fit its shape")
        return self

    @property
    def is_sliced(self) -> bool:
        return len(self.columns) < math.prod(self.shape)

    @property
    def labels(self) -> list[str]:
        """A name for each value used, such as `state[0]` or `keypoint[3,1]`."""
        strides = [math.prod(self.shape[axis + 1 :]) for axis in range(len(self.shape))]
        indices = (
            [column // stride % n for stride, n in zip(strides, self.shape, strict=True)]
            for column in self.columns
        )
        return [self.name + str(index or "").replace(" ", "") for index in indices]

    def __str__(self) -> str:
        part = f", of which {len(self.columns)} values" if self.is_sliced else ""
        return f"{self.name} {self.shape}{part}"


def list_dimension_names(features: Sequence[Feature]) -> list[str]:
    """List the dataset's name for each joined value, or else its label."""
    return [name for feature in features for name in feature.names or feature.labels]


def slice_indices(key: str, name: str, shape: tuple[int, ...]) -> NDArray[np.intp]:
    """Return the flat indices that `key`, which is `name` or a slice of it, selects."""
    indices = np.arange(math.prod(shape)).reshape(shape)
    try:
        if key != name:
            indices = np.asarray(indices[_parse_slice(key[len(name) + 1 : -1], shape)])
        if not indices.size:
            raise IndexError("it selects nothing")
    except (IndexError, TypeError, ValueError) as error:
        raise ConfigError(
            f"'{key}' is not a slice of '{name}', which has shape {shape}: {error}."
        ) from None
    return indices


def find_indices(features: Sequence[Feature], key: str) -> list[int] | None:
    """Find the joined values that `key` selects, or None if one is not among `features`.

    A key is a feature, a slice of one, a dimension's name, the stem of the names `stem_0`,
    `stem_1`, ..., a glob pattern over the names, or several of these joined by `+`.
    """
    columns = [(feature.name, column) for feature in features for column in feature.columns]
    sliced = SLICED_KEY.fullmatch(key)
    for feature in features:
        if feature.name == key or (sliced and feature.name == sliced[1] and "]+" not in key):
            selected = slice_indices(key, feature.name, feature.shape).ravel().tolist()
            requested = [(feature.name, column) for column in selected]
            return list(map(columns.index, requested)) if set(requested) <= set(columns) else None
    names = list_dimension_names(features)
    numbered = re.escape(key) + r"_\d+"
    if key in names:
        return [names.index(key)]
    if key and (stems := [i for i, name in enumerate(names) if re.fullmatch(numbered, name)]):
        return stems
    if "+" in key:
        parts = [find_indices(features, part) for part in key.split("+")]
        return None if None in parts else [index for part in parts for index in part or ()]
    return [index for index, name in enumerate(names) if fnmatchcase(name, key)] or None


def _parse_slice(text: str, shape: tuple[int, ...]) -> tuple[int | slice, ...]:
    axes = text.split(",")
    if len(axes) > len(shape):
        raise IndexError("too many axes")
    index: list[int | slice] = []
    for axis, size in zip(axes, shape, strict=False):
        bounds = [int(part) if part.strip() else None for part in axis.split(":")]
        if any(bound and abs(bound) > size for bound in bounds[:2]):
            raise IndexError(f"{axis.strip()} is out of range")
        index.append(slice(*bounds) if len(bounds) > 1 else int(axis))
    return tuple(index)
