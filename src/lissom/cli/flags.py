"""Flags of the form NAME=VALUE, whose names may have dots in them."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter
from pydantic import BeforeValidator, GetPydanticSchema

import lissom
from lissom.config import Limits
from lissom.data.options import DatasetOptions
from lissom.deployment import RunConfig
from lissom.errors import ConfigError
from lissom.guard.settings import GuardConfig

if TYPE_CHECKING:
    from lissom.data.readers.formats import Source


def texts(words: Sequence[str]) -> dict[str, str]:
    pairs = [word.partition("=") for word in words]
    if lone := [name for name, equals, _ in pairs if not equals]:
        raise ConfigError(f"Expected NAME=VALUE; got '{lone[0]}'.")
    counts = Counter(name for name, _, _ in pairs)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ConfigError(f"'{repeated[0]}' is given more than once; pass one NAME=VALUE for it.")
    return {name: text for name, _, text in pairs}


def values(words: Sequence[str]) -> dict[str, Any]:
    """Each is JSON, numbers with commas between them, or else text."""
    parsed: dict[str, Any] = texts(words)
    for name, text in parsed.items():
        with suppress(ValueError):
            parts = json.loads(f"[{text}]")
            parsed[name] = parts[0] if len(parts) == 1 else parts
    return parsed


PAIRS = Parameter(
    metavar="NAME=VALUE...",
    accepts_keys=False,
    consume_multiple=True,
    n_tokens=-1,
    show_default=False,
)
Words = Annotated[tuple[str, ...], PAIRS]


def _create_pairs_field(mapping_type: Any, parse: Callable[[Sequence[str]], Any]) -> Any:
    """Return a field type that is a tuple to Cyclopts, and `mapping_type` to pydantic.

    Cyclopts passes all of a flag's tokens only to a field that is annotated as a sequence.
    """
    validated_type = Annotated[mapping_type, BeforeValidator(parse)]
    schema = GetPydanticSchema(lambda _, handler: handler.generate_schema(validated_type))
    return Annotated[tuple[str, ...], schema, PAIRS]


if TYPE_CHECKING:
    Texts = dict[str, str]
    Ranges = dict[str, tuple[float, float]]
else:
    Texts = _create_pairs_field(dict[str, str], texts)
    Ranges = _create_pairs_field(dict[str, tuple[float, float]], values)


class RunFlags(RunConfig, frozen=True):
    __doc__ = RunConfig.__doc__
    bind: Texts = {}  # noqa: RUF012
    camera: Texts = {}  # noqa: RUF012


class GuardFlags(GuardConfig, frozen=True):
    __doc__ = GuardConfig.__doc__
    editor: str = GuardConfig().editor  # type: ignore[assignment]
    keys: Texts = {}  # noqa: RUF012


class DatasetFlags(DatasetOptions, frozen=True):
    __doc__ = DatasetOptions.__doc__
    rename: Texts = {}  # noqa: RUF012
    topics: Texts = {}  # noqa: RUF012

    def open(self, data: Sequence[str]) -> "Sequence[Source]":
        """Return the datasets `data` with these options applied."""
        if self == DatasetFlags():
            return data
        if not data:
            raise ConfigError(f"--{min(self.model_fields_set).replace('_', '-')} needs a dataset.")
        return [lissom.open_dataset(data, **dict(self))]


class LimitFlags(Limits, frozen=True):
    __doc__ = Limits.__doc__
    ranges: Ranges = {}  # noqa: RUF012
