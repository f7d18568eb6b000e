"""Read a suite file, and spell out every run that it asks for."""

import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, NonNegativeInt, PositiveInt

from lissom.comparison.methods import METHODS
from lissom.config import TEST_SEED, Perturbation, Replanning, TrainConfig
from lissom.errors import ConfigError
from lissom.records import Record
from lissom.tasks.catalog import Observe, find_task

MAX_CELLS = 100_000
_TRAINING = [name for name in TrainConfig.model_fields if name != "seed"]
_OPTIONS = [*_TRAINING, *Replanning.model_fields, *Perturbation.model_fields]
_ONLY_FOR = {
    "warm_start": ("adaptive", "uniform"),
    "monotone": ("adaptive",),
    "cold_starts": ("adaptive",),
}

Entries = Annotated[tuple[str | dict[str, Any], ...], Field(min_length=1)]


class Source(Record, frozen=True):
    """A task's demonstrations: a dataset, or the episodes of some task's expert.

    `max_steps` ends both those and the test episodes.
    """

    data: str | None = None
    collect: str = ""
    demonstrations: Annotated[int, Field(ge=1, le=TEST_SEED)] = 100
    observe: Observe | None = None
    only_solved: bool = False
    max_steps: PositiveInt | None = None


@dataclass(frozen=True)
class Cell:
    """One policy's episodes on one task."""

    method: str
    task: str
    value: Any
    """Of the option that is swept, if any."""
    source: Source
    config: TrainConfig
    replanning: Replanning
    perturbation: Perturbation
    seeds: range
    """Of the episodes."""

    def __str__(self) -> str:
        swept = "" if self.value is None else f" at {self.value}"
        return f"{self.method} on {self.task}{swept}, seed {self.config.seed}"


class Suite(Record, frozen=True):
    """Options apply in the order: `options`, a task's, a method's, and `sweep`."""

    methods: Entries
    tasks: Entries
    seeds: Annotated[tuple[NonNegativeInt, ...], Field(min_length=1)] = (0,)
    episodes: Annotated[int, Field(ge=1, le=1_000_000)] = 100
    first_episode: NonNegativeInt = TEST_SEED
    source: dict[str, Any] = {}  # noqa: RUF012
    options: dict[str, Any] = {}  # noqa: RUF012
    sweep: dict[str, Annotated[list[bool | int | float | str], Field(min_length=1)]] = Field(
        {}, max_length=1
    )

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = tomllib.loads(path.read_text("utf-8-sig"))
        except OSError as error:
            raise ConfigError(f"Cannot read the suite {path}: {error.strerror}.") from None
        except ValueError as error:
            raise ConfigError(f"{path} is not TOML in UTF-8: {error}.") from None
        _check_known("key", values, cls.model_fields, str(path))
        return cls.parse(values)

    def cells(self, home: Path) -> list[Cell]:
        """Datasets are looked for from `home`. Raises for anything that could not run."""
        _check_known("option", self.options, _OPTIONS, "[options]")
        _check_known("option", self.sweep, _OPTIONS, "[sweep]")
        _check_known("key", self.source, Source.model_fields, "[source]")
        methods = [_method(entry) for entry in self.methods]
        tasks = [_task(entry, self.source, home) for entry in self.tasks]
        swept = [{key: value} for key, values in self.sweep.items() for value in values] or [{}]
        if (count := len(methods) * len(tasks) * len(swept) * len(self.seeds)) > MAX_CELLS:
            raise ConfigError(f"The suite has {count} runs; the limit is {MAX_CELLS}.")
        _check_distinct("method", [name for name, _ in methods], " Give each its own name.")
        _check_distinct("task", [name for name, _, _ in tasks])
        _check_distinct("seed", self.seeds)
        _check_distinct("value", next(iter(self.sweep.values()), ()))
        return [
            self._cell(method, task, source, self.options | given | own | point, point, seed)
            for (task, source, given), seed, (method, own), point in product(
                tasks, self.seeds, methods, swept
            )
        ]

    def _cell(
        self,
        method: str,
        task: str,
        source: Source,
        options: Mapping[str, Any],
        point: Mapping[str, Any],
        seed: int,
    ) -> Cell:
        try:
            config = TrainConfig.parse(_among(options, _TRAINING) | {"seed": seed})
            replanning = Replanning.parse(_among(options, Replanning.model_fields))
            perturbation = Perturbation.parse(_among(options, Perturbation.model_fields))
            replanning.check(config)
        except ConfigError as error:
            raise ConfigError(f"For {method} on {task}: {error}") from None
        seeds = range(self.first_episode, self.first_episode + self.episodes)
        value = next(iter(point.values()), None)
        return Cell(method, task, value, source, config, replanning, perturbation, seeds)


def _method(entry: str | Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    given = {"method": entry} if isinstance(entry, str) else dict(entry)
    _check_known("key", given, ["name", "method", *_OPTIONS], "a method")
    method = str(given.pop("method", "default"))
    _check_known("method", [method], METHODS, "methods")
    name, options = str(given.pop("name", method)), METHODS[method] | given
    try:
        planning = TrainConfig.parse(_among(options, ["preset", "objective", "planner"])).planning
    except ConfigError as error:
        raise ConfigError(f"For {name}: {error}") from None
    for option, planners in _ONLY_FOR.items():
        if option in given and planning not in planners:
            raise ConfigError(
                f"{name} has the planner {planning}, on which {option} has no effect. "
                f"It serves: {', '.join(planners)}."
            )
    return name, options


def _task(
    entry: str | Mapping[str, Any], shared: Mapping[str, Any], home: Path
) -> tuple[str, Source, dict[str, Any]]:
    given = {"task": entry} if isinstance(entry, str) else dict(entry)
    _check_known("key", given, ["task", *Source.model_fields, *_OPTIONS], "a task")
    if "task" not in given:
        raise ConfigError('Each entry of tasks needs its name, as in task = "drift-push".')
    name, values = str(given["task"]), {**shared, **_among(given, Source.model_fields)}
    task, source = find_task(name), Source.parse(values)
    if source.data is None:
        collected = find_task(source.collect or name)
        if collected.expert is None:
            raise ConfigError(f"{collected.name} has no expert, so its entry needs data = PATH.")
        if collected.env.id != task.env.id:
            raise ConfigError(
                f"{name} cannot learn from {collected.name}, which has another scene."
            )
        collected.expert_for(0)  # A missing extra shows here.
        observe = source.observe or collected.observe
        collected.check_observes(observe)
        source = source.model_copy(update={"collect": collected.name, "observe": observe})
    elif unused := values.keys() - {"data", "max_steps"}:
        raise ConfigError(f"{name} has data, so it takes no {' or '.join(sorted(unused))}.")
    elif (path := home / Path(source.data).expanduser()).exists():
        source = source.model_copy(update={"data": str(path.resolve())})
    return name, source, _among(given, _OPTIONS)


def _among(values: Mapping[str, Any], names: Collection[str]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in names}


def _check_known(kind: str, names: Iterable[str], known: Collection[str], where: str) -> None:
    for name in names:
        if name not in known:
            guess = "".join(f"Did you mean {c}? " for c in get_close_matches(name, known, 1))
            raise ConfigError(
                f"Unknown {kind} '{name}' in {where}. {guess}Choose from: {', '.join(known)}."
            )


def _check_distinct(kind: str, values: Iterable[object], remedy: str = "") -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ConfigError(f"The suite lists the {kind} {value} twice.{remedy}")
        seen.add(value)
