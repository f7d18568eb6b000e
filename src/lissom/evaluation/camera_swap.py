"""Replace an episode's frames with another's, to measure how much a policy uses its cameras."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lissom.data.recordings import Recording
from lissom.spec import Spec

# A policy ignores its cameras if replacing all frames stays below both.
_MIN_ERROR_INCREASE = 0.1
_MIN_PLAN_CHANGE = 0.15

IGNORED_MESSAGE = (
    "The policy ignores its cameras: another episode's frames hardly change its plans, so it "
    "will not react to where objects are. Check the keypoints with `lissom view`. Train for more "
    "steps, raise --image-size if objects are only a few pixels wide, or record demonstrations "
    "with more varied object positions."
)


@dataclass(frozen=True)
class CameraUse:
    """The plan error of `Replay`, when frames come from another episode.

    Attributes:
        errors: By camera name, with only that camera's frames replaced.
        all_cameras_error: With every camera's frames replaced.
        original_error: With the episode's own frames.
        plan_change: How much the plans change with every camera replaced, as a fraction of
            their error. It is the median over the action dimensions.
        ignored: Whether both that and the increase of the error are negligible.
    """

    errors: dict[str, float]
    all_cameras_error: float
    original_error: float
    plan_change: float
    ignored: bool

    def __str__(self) -> str:
        errors = self.errors | ({"all": self.all_cameras_error} if len(self.errors) > 1 else {})
        lines = [
            f"camera    {name}: error {error:.3g} with another episode's frames, "
            f"{self.original_error:.3g} with its own"
            for name, error in errors.items()
        ]
        return "\n".join(lines + [f"warning   {IGNORED_MESSAGE}"] * self.ignored)


def summarize_camera_use(spec: Spec, errors: Sequence[float], plan_change: float) -> CameraUse:
    """`errors` has the original's, and then one for each recording of `swap_cameras`."""
    original_error, *swapped_errors = errors
    names = [camera.name for camera in spec.cameras]
    error_increases = swapped_errors[-1] > (1 + _MIN_ERROR_INCREASE) * original_error
    return CameraUse(
        errors=dict(zip(names, swapped_errors, strict=False)),
        all_cameras_error=swapped_errors[-1],
        original_error=original_error,
        plan_change=plan_change,
        ignored=not error_increases and plan_change < _MIN_PLAN_CHANGE,
    )


def choose_donor(recording: Recording, candidates: Sequence[Recording]) -> Recording | None:
    """Return the next other episode among `candidates`, of the same task if there is one."""
    index = next(i for i, other in enumerate(candidates) if other.episode is recording.episode)
    others = [*candidates[index + 1 :], *candidates[:index]]
    same_task = (other for other in others if set(other.tasks) == set(recording.tasks))
    return next(same_task, others[0] if others else None)


def swap_cameras(recording: Recording, donor: Recording, camera_count: int) -> list[Recording]:
    """Return `recording` with each camera taken from `donor`, and then with all, if several.

    Frames are matched by their fraction of the episode, so that the phase stays about the same.
    """
    length = len(recording.actions)
    indices = np.linspace(0, len(donor.actions) - 1, length).round().astype(int)
    swapped = [frames[indices] for frames in donor.frames[:camera_count]]
    selections = [[index] for index in range(camera_count)]
    selections += [list(range(camera_count))] * (camera_count > 1)
    return [
        replace(
            recording,
            frames=[
                swapped[i] if i in selection else own for i, own in enumerate(recording.frames)
            ],
        )
        for selection in selections
    ]
