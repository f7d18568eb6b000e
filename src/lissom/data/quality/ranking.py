"""Run all checks, and rank the episodes by their findings."""

from collections import defaultdict
from dataclasses import dataclass

from lissom.data.quality import camera_checks, capture_checks, motion_checks
from lissom.data.quality.signals import Finding, Signals
from lissom.data.store import Episode, Episodes

_CHECKS = (
    capture_checks.check_timestamps,
    capture_checks.check_repeated_rows,
    capture_checks.check_jumps,
    capture_checks.check_actions,
    camera_checks.check_frames,
    camera_checks.check_camera_order,
    motion_checks.check_tracking,
    motion_checks.check_offsets,
    motion_checks.check_grasps,
    motion_checks.check_paths,
    motion_checks.check_idle_endings,
)
_MAX_SEVERITY = 10.0


@dataclass(frozen=True)
class Problem:
    """Something that will hurt training. The manual lists the values of `kind`."""

    kind: str
    text: str
    episode: int | None = None


@dataclass(frozen=True)
class Suspect:
    """An episode with problems.

    Attributes:
        episode: The dataset's number for it.
        score: The sum of the problems' severities, each from 1 to 10.
        reasons: The problems, the most severe first.
        selector: The value of `--exclude` that omits the affected frames.
    """

    episode: int | None
    score: float
    reasons: list[Problem]
    selector: str


def rank_episodes(signals: Signals, data: Episodes) -> dict[Episode, Suspect]:
    """Return the suspect episodes of `data`, the most suspect first."""
    by_index: dict[int, list[Finding]] = defaultdict(list)
    for check in _CHECKS:
        for finding in check(signals):
            by_index[finding.index].append(finding)
    suspects, names = {}, name_episodes(data)
    for index, findings in sorted(by_index.items()):
        findings.sort(key=lambda finding: -finding.severity)
        episode = signals.recordings[index].episode
        first_frame = min(finding.first_frame or 0 for finding in findings)
        suspects[episode] = Suspect(
            episode.number,
            round(sum(min(float(f.severity), _MAX_SEVERITY) for f in findings), 2),
            [Problem(finding.kind, finding.text, episode.number) for finding in findings],
            names[episode] + _format_frame_range(episode, first_frame),
        )
    return dict(sorted(suspects.items(), key=lambda item: -item[1].score))


def name_episodes(data: Episodes) -> dict[Episode, str]:
    """Return each episode's selector: its number, with its source if there are several."""
    has_several_sources = len({episode.source for episode in data.episodes}) > 1
    return {e: f"{e.source}:" * has_several_sources + str(e.number) for e in data.episodes}


def _format_frame_range(episode: Episode, first_frame: int) -> str:
    """Format the frames from `first_frame` on, as indices into the stored episode."""
    offset = episode.origin.first_frame if episode.origin else 0
    start, stop = offset + first_frame, offset + episode.length
    if stop < episode.stored.length:
        return f"[{start}:{stop}]"
    return f"[{start}:]" if start else ""
