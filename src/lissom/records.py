"""The base of all configuration and metadata: frozen, validated, and strict."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from lissom.errors import ConfigError


def _ordered(box: tuple[float, ...]) -> tuple[float, ...]:
    if any(low >= high for low, high in zip(box[:3], box[3:], strict=True)):
        raise ValueError("give the lowest x, y and z, and then the highest")
    return box


Box = Annotated[tuple[float, float, float, float, float, float], AfterValidator(_ordered)]


class Record(BaseModel, frozen=True):
    """Checks its values when built, and refuses unknown fields."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Build from plain values, or raise a `ConfigError` of one line."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise ConfigError(describe(error)) from None


def describe(error: ValidationError) -> str:
    problems = []
    for problem in error.errors()[:3]:
        field = ".".join(map(str, problem["loc"]))
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "missing":
            reason = f"{field} is missing"
        elif problem["type"] == "extra_forbidden":
            reason = f"{field} is not a known setting"
        elif field:
            reason = f"{field} is {problem['input']!r:.60}: {reason}"
        problems.append(reason)
    return "; ".join(problems) + "."
