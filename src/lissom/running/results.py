"""What happened in a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lissom.running.clock import Timing


@dataclass
class EpisodeRun:
    seed: int
    ticks: int = 0
    limited: int = 0
    """Ticks whose action the loop changed, to keep the arm's limits."""
    held: int = 0
    """Ticks at which the plan had run out, so the arm was held still."""
    success: bool | None = None
    score: float | None = None
    """A task's own."""
    edited: int = 0
    """Ticks at which a guard changed the agent's chunk."""

    def __str__(self) -> str:
        outcome = {True: ", success", False: ", failure", None: ""}[self.success]
        score = "" if self.score is None else f", score {self.score:.3f}"
        counts = f"{self.edited} edited, " * bool(self.edited) + f"{self.limited} limited"
        return f"{self.ticks} ticks, {counts}, {self.held} held{outcome}{score}"


@dataclass(frozen=True)
class Check:
    """One line of the checklist. Its `topic` is schema, pose, state, camera or scene."""

    topic: str
    text: str
    passed: bool


def format_checklist(checklist: Sequence[Check]) -> str:
    """Format one line for each check, under a heading."""
    lines = [f"  {'ok' if c.passed else 'FAILED':7} {c.topic:7} {c.text}" for c in checklist]
    return "\n".join(["checklist", *lines])


@dataclass(frozen=True)
class Run:
    episodes: list[EpisodeRun]
    policy: Timing | None
    servo: Timing | None
    latency_p50_ms: float | None
    """From an observation to its plan."""
    latency_p99_ms: float | None
    delay: int
    """Ticks of that latency which were being made up for at the end."""
    dry_run: bool
    recording: Path | None
    checklist: list[Check]
    """What was checked before anything moved."""

    def __str__(self) -> str:
        marks = [episode.success for episode in self.episodes if episode.success is not None]
        rows = {
            "episodes": f"{len(self.episodes)}"
            + (f", {sum(marks)} of {len(marks)} succeeded" if marks else "")
            + (", as a dry run" if self.dry_run else ""),
            "policy": self.policy,
            "servo": self.servo,
            "latency": self.latency_p50_ms
            and f"p50 {self.latency_p50_ms:.2f} ms, p99 {self.latency_p99_ms:.2f} ms, "
            f"a delay of {self.delay} ticks",
            "saved": self.recording,
        }
        lines = [f"{name:9} {text}" for name, text in rows.items() if text]
        return "\n".join(lines + [format_checklist(self.checklist)] * self.dry_run)
