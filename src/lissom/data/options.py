"""The options that every command with a dataset accepts."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from pydantic import BeforeValidator, Field

from lissom.records import Record


def _to_selectors(values: Any) -> list[str]:
    is_collection = isinstance(values, Iterable) and not isinstance(values, str)
    return [str(value) for value in (values if is_collection else [values])]


Selectors = Annotated[tuple[str, ...], BeforeValidator(_to_selectors)]


class DatasetOptions(Record, frozen=True):
    """Which part of the datasets is read, and under which names.

    Attributes:
        include: Use only these episodes, as in `0-19 25`, or these frames, as in `7[30:200]`.
            With several datasets, prefix each with its dataset, as in `monday:0-19`.
        exclude: Omit these episodes or frames. `all[-15:]` is the end of every episode.
        rename: OLD=NEW for each column to rename, in every dataset that has it.
        topics: COLUMN=TOPIC for each column of a ROS bag. `+` joins numeric topics, and
            `/joint_states.velocity` selects a field. By default, joint states and cameras.
        bag_rate: The rate in Hz to resample a ROS bag to; by default, its slowest camera's.
    """

    include: Selectors = ()
    exclude: Selectors = ()
    rename: dict[str, str] = {}  # noqa: RUF012
    topics: dict[str, str] = {}  # noqa: RUF012
    bag_rate: Annotated[float, Field(gt=0, le=1000)] | None = None


class DatasetArguments(TypedDict, total=False):
    """The fields of `DatasetOptions`, as keyword arguments."""

    include: int | str | Sequence[int | str]
    exclude: int | str | Sequence[int | str]
    rename: Mapping[str, str]
    topics: Mapping[str, str]
    bag_rate: float | None
