"""What an evaluation reports, for each episode and over all of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from lissom.config import Perturbation, Replanning
from lissom.data.motion import jerk, stalled_steps
from lissom.evaluation.intervals import Interval, mean_interval, share_interval
from lissom.evaluation.rollout import Rollout
from lissom.folder.manifest import Manifest
from lissom.tasks.catalog import Task


@dataclass(frozen=True)
class EpisodeResult:
    seed: int
    steps: int
    score: float
    success: bool | None
    jerk_mean: float | None
    """None in an episode too short to have a third difference."""
    jerk_max: float | None
    stalled_steps: int
    metrics: dict[str, float | None]

    @classmethod
    def measure(cls, rollout: Rollout, task: Task, manifest: Manifest) -> Self:
        jerks = jerk(rollout.actions, manifest.spec)
        positions = manifest.spec.state_rotations.continuous(np.array(rollout.states))
        positions = positions / manifest.statistics.state_scale
        # Where the robot's own columns are known, the world may move while it stalls.
        if tracked := [i for i in manifest.spec.anchors if i is not None]:
            positions = positions[:, tracked]
        elif not manifest.spec.inputs:
            positions = rollout.actions.astype(np.float64) / manifest.statistics.plan_scale[-1]
        return cls(
            seed=rollout.seed,
            steps=len(rollout.rewards),
            score=task.score(rollout.rewards),
            success=rollout.success,
            jerk_mean=float(jerks.mean()) if jerks.size else None,
            jerk_max=float(jerks.max()) if jerks.size else None,
            stalled_steps=stalled_steps(positions),
            metrics=dict(rollout.metrics),
        )


@dataclass(frozen=True)
class Evaluation:
    task: str
    episodes: int
    chunk: int
    delay: int
    cold: bool
    forecast: bool
    action_noise: float
    noise_correlation: float
    env_options: dict[str, Any]
    variations: list[str]
    """The visual variations of the episodes."""
    score: float
    score_interval: Interval | None
    success: float | None
    success_interval: Interval | None
    jerk_mean: float | None
    jerk_max: float | None
    demonstrations_jerk_mean: float | None
    demonstrations_jerk_max: float | None
    stalls: float
    """Share of episodes with a stall."""
    metrics: dict[str, float | None]
    """The mean of each of the task's own figures, over the episodes that have it."""
    records: list[EpisodeResult]

    @classmethod
    def summarise(
        cls,
        records: Sequence[EpisodeResult],
        task: Task,
        manifest: Manifest,
        how: Replanning,
        noise: Perturbation = Perturbation(),
    ) -> Self:
        scores = [record.score for record in records]
        successes = [bool(record.success) for record in records]
        judged = any(record.success is not None for record in records)
        jerks = [r.jerk_mean for r in records if r.jerk_mean is not None]
        return cls(
            task=task.name,
            episodes=len(records),
            **how.model_dump(),
            **noise.model_dump(),
            env_options=dict(task.env_options),
            variations=list(task.env.kwargs.get("variations", ())),
            score=fmean(scores),
            score_interval=mean_interval(scores),
            success=fmean(successes) if judged else None,
            success_interval=share_interval(successes) if judged else None,
            jerk_mean=fmean(jerks) if jerks else None,
            jerk_max=max(r.jerk_max or 0.0 for r in records) if jerks else None,
            demonstrations_jerk_mean=manifest.statistics.jerk_mean,
            demonstrations_jerk_max=manifest.statistics.jerk_max,
            stalls=fmean(record.stalled_steps > 0 for record in records),
            metrics=_means([record.metrics for record in records]),
            records=list(records),
        )

    def figures(self) -> dict[str, str]:
        """The headline figures as text, with 95% intervals in brackets."""
        return {
            "score": figure(self.score, ".3f", self.score_interval),
            "success": figure(self.success, ".1%", self.success_interval),
            "jerk": _jerk(self.jerk_mean, self.jerk_max),
            "demo jerk": _jerk(self.demonstrations_jerk_mean, self.demonstrations_jerk_max),
            "stalls": f"{self.stalls:.1%} of episodes",
        }

    def __str__(self) -> str:
        rows = {"task": f"{self.task}, {self.episodes} episodes", **self.figures()}
        if self.env_options:
            rows["options"] = ", ".join(f"{k}={v}" for k, v in self.env_options.items())
        if self.variations:
            rows["variation"] = ", ".join(self.variations)
        if self.metrics:
            rows["metrics"] = ", ".join(f"{k} {figure(v, '.3g')}" for k, v in self.metrics.items())
        return "\n".join(f"{name:9} {text}" for name, text in rows.items())


def _means(episodes: Sequence[dict[str, float | None]]) -> dict[str, float | None]:
    names = dict.fromkeys(name for metrics in episodes for name in metrics)
    known = {name: [v for m in episodes if (v := m.get(name)) is not None] for name in names}
    return {name: fmean(values) if values else None for name, values in known.items()}


def figure(value: float | None, style: str, interval: Interval | None = None) -> str:
    if value is None:
        return "n/a"
    bounds = f" [{interval[0]:{style}}, {interval[1]:{style}}]" if interval else ""
    return f"{value:{style}}{bounds}"


def _jerk(mean: float | None, largest: float | None) -> str:
    return f"mean {figure(mean, '.3g')}, max {figure(largest, '.3g')}"
