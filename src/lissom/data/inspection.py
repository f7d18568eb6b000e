"""What is in a dataset, and what in it will hurt training."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lissom.config import SchemaOverridesArgument, TrainConfig
from lissom.data.contact_sheet import write_contact_sheet
from lissom.data.default_inputs import default_inputs
from lissom.data.meaning import infer_spec
from lissom.data.motion import idle_starts
from lissom.data.noise import ColumnNoise
from lissom.data.quality.ranking import Problem, Suspect, name_episodes, rank_episodes
from lissom.data.quality.signals import Signals
from lissom.data.readers.formats import Source, open_datasets
from lissom.data.recordings import Loader, Recording
from lissom.data.selection import choose_actions, features_of, sensors_of
from lissom.data.store import Episode, Episodes
from lissom.data.tracks import read_array
from lissom.errors import ConfigError, DatasetError
from lissom.report.inspection_page import write_inspection_page
from lissom.schema.names import infer_from_features
from lissom.spec import TASK, Camera, Feature, Sensor, Spec, split

_LISTED = 10  # Tasks, and problems of each kind, in the text form.


@dataclass(frozen=True)
class FeatureSummary:
    dtype: str
    shape: tuple[int, ...]
    role: str
    """With default options: input, camera, cloud, action, task or unused."""
    names: tuple[str, ...] = ()
    min: list[float | None] | None = None
    max: list[float | None] | None = None
    """Of each value, where it is finite."""

    def __str__(self) -> str:
        low, high = ([x for x in ends or () if x is not None] for ends in (self.min, self.max))
        span = f", from {min(low):.4g} to {max(high):.4g}" if low else ""
        return f"{self.dtype} {self.shape}{span}"


@dataclass(frozen=True)
class Inspection:
    source: str
    format: str
    episodes: int
    frames: int
    fps: float | None
    lengths: list[int]
    tasks: list[str]
    features: dict[str, FeatureSummary]
    schema: dict[str, Any] | None
    """The `state` and `action` schemas that training would use, if the action is known."""
    schema_lines: list[str]
    problems: list[Problem]
    suspects: list[Suspect]
    """The episodes with problems of their own, the most suspect first."""
    exclude: list[str]
    """The values of `exclude` that omit the suspect and the damaged episodes."""
    contact_sheet: Path | None
    report: Path | None = None

    @property
    def exclude_option(self) -> str:
        return shlex.join(["--exclude", *self.exclude]) if self.exclude else ""

    @property
    def dataset_problems(self) -> list[Problem]:
        """The problems that `suspects` does not list."""
        listed = {reason for suspect in self.suspects for reason in suspect.reasons}
        return [problem for problem in self.problems if problem not in listed]

    def __str__(self) -> str:
        rate = f"{self.fps:g} Hz" if self.fps else "no stored rate"
        lengths = f"{min(self.lengths)} to {max(self.lengths)} each"
        rows = [
            ("data", f"{self.source}: {self.format}, {rate}"),
            ("episodes", f"{self.episodes}, with {self.frames} frames, {lengths}"),
            *_first("task", [repr(task) for task in self.tasks]),
            *((f.role, f"{name}: {f}") for name, f in self.features.items() if f.role != "task"),
            *(("schema", line) for line in self.schema_lines),
            *([("sheet", str(self.contact_sheet))] if self.contact_sheet else []),
            *([("report", str(self.report))] if self.report else []),
        ]
        problems = self.dataset_problems
        for kind in dict.fromkeys(problem.kind for problem in problems):
            rows += _first(kind, [p.text for p in problems if p.kind == kind])
        rows += _first(
            "suspect",
            [f"episode {s.episode}: {'; '.join(r.text for r in s.reasons)}" for s in self.suspects],
        )
        rows += [("to omit", self.exclude_option)] if self.exclude else []
        rows += [] if self.problems else [("problems", "none found")]
        return "\n".join(f"{name:9} {text}" for name, text in rows)


def inspect(
    data: Source,
    *,
    sheet: str | os.PathLike[str] | None = None,
    report: str | os.PathLike[str] | None = None,
    decode: bool = True,
    feature_schema: SchemaOverridesArgument = (),
    quiet: bool = False,
) -> Inspection:
    """Describe a dataset, and rank its episodes by how suspect they are.

    Args:
        data: A dataset's path or Hub id, or episodes in memory.
        sheet: Image file for the contact sheet; by default, one in the cache folder.
        report: HTML file that shows each episode; by default, one in the cache directory.
        decode: Decode every frame into the cache that training uses, and check the cameras.
        feature_schema: Overrides of the inferred schema, as for `train`.
    """
    config = TrainConfig.parse({"feature_schema": feature_schema, "ignore_task": True})
    sheet = Path(sheet) if sheet else None
    report = Path(report) if report else None
    if report and report.suffix.lower() != ".html":
        raise ConfigError(f"The report {report} must end in .html.")
    dataset, problems = open_datasets(data, sheet, report), []
    try:
        actions = choose_actions(dataset, ())
    except ConfigError as error:
        actions, problems = (), [Problem("ambiguous", str(error))]
    names = default_inputs(dataset, [feature.name for feature in actions])
    found = sensors_of(dataset, names, TrainConfig())
    sensors = [sensor for sensor in found if dataset.has_files(sensor.name)]
    for sensor in (sensor for sensor in found if sensor not in sensors):
        reason = dataset.columns[sensor.name].unsupported or "is declared, and has no video files"
        problems.append(Problem("missing", f"{sensor.name} {reason}"))
    roles = {sensor.name: type(sensor).__name__.lower() for sensor in found}
    inputs = features_of(dataset, [name for name in names if name not in roles])
    survey = _Survey(dataset, inputs, actions, sensors)
    decoded = tuple(sensors) if decode else ()
    loader = Loader(dataset, skip_damaged=True, quiet=quiet)
    recordings, damage = loader.attach_frames(survey.intact, decoded)
    survey.damage |= damage
    spec = signals = None
    if recordings and actions:
        spec = infer_spec(dataset, config, inputs, actions, decoded, recordings)
        signals = Signals(recordings, spec)
    suspects = rank_episodes(signals, dataset) if signals else {}
    problems += [
        Problem("damaged", f"in {e}, {text}", e.number) for e, text in survey.damage.items()
    ]
    problems += [Problem("metadata", note) for note in dataset.notes]
    roles = dict.fromkeys(names, "input") | roles
    roles |= {f.name: "action" for f in actions} | ({TASK: "task"} if dataset.has_tasks else {})
    problems += [*survey.constant(), *(survey.idle(spec) if spec else ())]
    selectors = {e: name for e, name in name_episodes(dataset).items() if e in survey.damage}
    selectors |= {episode: suspect.selector for episode, suspect in suspects.items()}
    inspection = Inspection(
        source=dataset.source,
        format=dataset.format,
        episodes=len(dataset),
        frames=sum(episode.length for episode in dataset.episodes),
        fps=dataset.fps,
        lengths=[episode.length for episode in dataset.episodes],
        tasks=[task for task in survey.tasks if task],
        features={
            name: survey.summary(name, roles.get(name, "unused")) for name in dataset.columns
        },
        schema=None
        if spec is None
        else {"state": spec.state_schema.model_dump(), "action": spec.action_schema.model_dump()},
        schema_lines=spec.format_schemas() if spec else [],
        problems=problems + [reason for s in suspects.values() for reason in s.reasons],
        suspects=list(suspects.values()),
        exclude=[selectors[e] for e in dataset.episodes if e in selectors and e.number is not None],
        contact_sheet=write_contact_sheet(
            dataset, [s for s in found if isinstance(s, Camera)], sheet
        ),
    )
    return replace(inspection, report=write_inspection_page(inspection, signals, suspects, report))


class _Survey:
    """One pass over the episodes."""

    def __init__(
        self,
        data: Episodes,
        inputs: tuple[Feature, ...],
        actions: tuple[Feature, ...],
        sensors: Sequence[Sensor],
    ) -> None:
        self._data, self._inputs, self._actions = data, inputs, actions
        self._ranges: dict[str, Any] = {}
        self.tasks: dict[str, None] = {}
        self.damage: dict[Episode, str] = {}
        self.intact: list[Recording] = []
        for episode in data.episodes:
            self._measure(episode)
            try:
                self.intact.append(
                    Recording.read(episode, inputs, actions, sensors, data.has_tasks)
                )
                self.tasks |= dict.fromkeys(self.intact[-1].tasks)
            except DatasetError as error:
                self.damage[episode] = str(error)

    def summary(self, name: str, role: str) -> FeatureSummary:
        column = self._data.columns[name]
        summary = FeatureSummary(str(column.dtype), column.shape, role, column.names)
        if name not in self._ranges:
            return summary
        low, high = (
            [x if np.isfinite(x) else None for x in e.tolist()] for e in self._ranges[name]
        )
        return replace(summary, min=low, max=high)

    def constant(self) -> Iterator[Problem]:
        if not self.intact:
            return
        episodes = [np.hstack([r.states, r.actions]) for r in self.intact]
        features = self._inputs + self._actions
        jitter = split(features, ColumnNoise.estimate(episodes).is_jitter)
        for feature in features:
            low, high = self._ranges[feature.name]
            spans = np.ravel(high - low)
            widest = infer_from_features([feature], None).compute_unit_maxima(spans)
            still = spans <= np.maximum(1e-5 * abs(np.ravel(high)), 1e-3 * widest)
            still |= jitter[feature.name].ravel()
            if names := ", ".join(np.array(feature.names or feature.labels)[still]):
                yield Problem("constant", f"in {feature.name}, these never move: {names}")

    def idle(self, spec: Spec) -> Iterator[Problem]:
        if (idle := np.array(idle_starts(self.intact, spec))).any():
            seconds = f" ({idle.max() / spec.fps:.1f} s)" if spec.fps else ""
            yield Problem(
                "idle",
                f"{np.count_nonzero(idle)} of {len(idle)} episodes start idle, for {idle.sum()} "
                f"frames in all and {idle.max()}{seconds} at most; training leaves those out, "
                "unless a camera shows a cue",
            )

    def _measure(self, episode: Episode) -> None:
        for name, column in self._data.columns.items():
            try:
                if column.is_state:
                    values = read_array(episode, name, column.shape).astype(np.float64)
                    low, high = self._ranges.get(name, (np.inf, -np.inf))
                    finite = np.isfinite(values)
                    self._ranges[name] = (
                        np.minimum(low, values.min(0, initial=np.inf, where=finite)),
                        np.maximum(high, values.max(0, initial=-np.inf, where=finite)),
                    )
            except (DatasetError, TypeError, ValueError):
                continue  # It is reported if the column is one that training would use.


def _first(name: str, texts: Sequence[str]) -> list[tuple[str, str]]:
    more = [f"and {len(texts) - _LISTED} more, which --json lists"] * (len(texts) > _LISTED)
    return [(name, text) for text in [*texts[:_LISTED], *more]]
