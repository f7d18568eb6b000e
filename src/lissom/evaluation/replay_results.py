"""What a replay reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from lissom.data.recordings import Recording
from lissom.evaluation.baselines import baseline_plans
from lissom.evaluation.camera_swap import CameraUse
from lissom.evaluation.gripper_events import Events, dividing_value, match_events
from lissom.folder.manifest import Manifest
from lissom.rotations import Respeller
from lissom.spec import ASSUMED_FPS, Spec

PLANNERS = ("policy", "hold_still", "constant_velocity")
EVENT_SECONDS = 1.0


@dataclass(frozen=True)
class ReplayedEpisode:
    recording: Recording
    start: int
    """The first frame that the policy was shown."""
    plans: NDArray[np.float32]

    def errors(
        self, spec: Spec, velocities: NDArray[np.bool_]
    ) -> tuple[NDArray[Any], NDArray[Any]]:
        """Sums of absolute errors, (planners, horizon, dim), and their counts, (horizon,)."""
        actions, horizon = (
            spec.action_rotations.continuous(self.recording.actions),
            self.plans.shape[1],
        )
        due = np.arange(self.start, len(actions))[:, None] + np.arange(horizon)
        recorded, inside = actions[due.clip(max=len(actions) - 1)], due < len(actions)
        baselines = baseline_plans(actions, velocities, horizon)
        plans = np.stack([self.plans, *(baselines[name][self.start :] for name in PLANNERS[1:])])
        gaps = Respeller(spec.action_rotations, spec.action_dim).nearest(plans, recorded) - recorded
        return (abs(gaps) * inside[..., None]).sum(1), inside.sum(0)


@dataclass(frozen=True)
class JointError:
    """Mean absolute errors over whole plans, in the dataset's units."""

    name: str
    velocity: bool
    """Whether it was taken to command a speed."""
    policy: float
    hold_still: float
    constant_velocity: float


@dataclass(frozen=True)
class GripperEvents:
    name: str
    rises: Events
    falls: Events


@dataclass(frozen=True)
class Replay:
    episodes: int
    frames: int
    episode_numbers: list[int | None]
    error: float
    """The mean over moving joints, each in units of its actions' standard deviation."""
    hold_still_error: float
    constant_velocity_error: float
    errors_ahead: dict[str, list[float]]
    """The same three, for each step of a plan."""
    joints: list[JointError]
    gripper_recall: float | None
    grippers: list[GripperEvents]
    plot: Path | None = None
    cameras: CameraUse | None = None
    """None without cameras, or if the dataset has a single episode."""

    @classmethod
    def summarise(
        cls,
        replayed: Sequence[ReplayedEpisode],
        dataset: Sequence[Recording],
        manifest: Manifest,
    ) -> Self:
        """The whole dataset says what each joint is, and how far it moves."""
        spec, smooth, names = manifest.spec, manifest.spec.smooth_dims, manifest.spec.action_names
        velocities = spec.action_schema.get_mask("mode", "delta", "velocity") & spec.is_smooth
        totals = zip(*(episode.errors(spec, velocities) for episode in replayed), strict=True)
        sums, counts = (np.sum(parts, axis=0) for parts in totals)
        actions = np.concatenate([recording.actions for recording in dataset])
        spreads = spec.action_rotations.centred(actions).std(0, dtype=np.float64)[smooth]
        # A joint that only jitters would count as much as one that works.
        moving = spreads > max(1e-3 * spreads.max(), 1e-5 * abs(actions).max())
        weights = np.divide(moving, spreads * moving.sum(), out=0 * spreads, where=moving)
        sums = sums[..., smooth]
        joints, ahead = sums.sum(1) / counts.sum(), sums @ weights / counts.clip(min=1)
        grippers = [
            _events(replayed, gripper.dim, dividing_value(actions[:, gripper.dim]), spec)
            for gripper in spec.grippers
        ]
        events = sum((e for gripper in grippers for e in (gripper.rises, gripper.falls)), Events())
        error, hold_still_error, constant_velocity_error = (joints @ weights).tolist()
        return cls(
            episodes=len(replayed),
            frames=sum(len(episode.plans) for episode in replayed),
            episode_numbers=[episode.recording.episode.number for episode in replayed],
            error=error,
            hold_still_error=hold_still_error,
            constant_velocity_error=constant_velocity_error,
            errors_ahead=dict(zip(PLANNERS, ahead.tolist(), strict=True)),
            joints=[
                JointError(names[dim], bool(velocities[dim]), *errors)
                for dim, errors in zip(smooth, joints.T.tolist(), strict=True)
            ],
            gripper_recall=events.matched / events.recorded if events.recorded else None,
            grippers=grippers,
        )

    def __str__(self) -> str:
        overall = self.error, self.hold_still_error, self.constant_velocity_error
        rows = [(j.name, j.policy, j.hold_still, j.constant_velocity) for j in self.joints]
        rows.append(("all, in spreads", *overall))
        width = max(len(row[0]) for row in rows)
        lines = [
            f"replayed  {self.episodes} episodes, {self.frames} frames",
            f"{'error':{width}}     policy  hold still  constant velocity",
            *(f"{name:{width}}  {a:9.3g}  {b:10.3g}  {c:17.3g}" for name, a, b, c in rows),
            *(f"gripper   {g.name} rises {g.rises}; falls {g.falls}" for g in self.grippers),
        ]
        if self.gripper_recall is not None:
            lines.append(f"recall    {self.gripper_recall:.0%} within {EVENT_SECONDS:g} s")
        if self.cameras:
            lines.append(str(self.cameras))
        return "\n".join(lines + [f"plot      {self.plot}"] * bool(self.plot))


def _events(
    replayed: Sequence[ReplayedEpisode], dim: int, divide: float, spec: Spec
) -> GripperEvents:
    tolerance = round(EVENT_SECONDS * (spec.fps or ASSUMED_FPS))
    rises, falls = Events(), Events()
    for episode in replayed:
        recorded = episode.recording.actions[episode.start :, dim] > divide
        made = episode.plans[:, 0, dim] > divide
        rises += match_events(recorded, made, tolerance)
        falls += match_events(~recorded, ~made, tolerance)
    return GripperEvents(spec.action_names[dim], rises, falls)
