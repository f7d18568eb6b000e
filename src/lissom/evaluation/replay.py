"""Show a policy recorded episodes, and compare its plans with what was done."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import NonNegativeInt, PositiveInt

from lissom.config import TEST_SEED
from lissom.control.controller import Controller
from lissom.data.demonstrations import check_rate
from lissom.data.motion import idle_starts
from lissom.data.readers.formats import Source, open_datasets
from lissom.data.recordings import Loader, Recording
from lissom.data.store import Episode, Episodes
from lissom.errors import ConfigError, ObservationError
from lissom.evaluation.camera_swap import choose_donor, summarize_camera_use, swap_cameras
from lissom.evaluation.replay_results import Replay, ReplayedEpisode
from lissom.folder.files import PolicyFiles
from lissom.folder.manifest import Manifest, Provenance
from lissom.progress import progress_bar
from lissom.records import Record
from lissom.spec import TASK, Spec


class ReplayCase(NamedTuple):
    """An episode, the frame index to start at, and the episode whose frames replace its own."""

    recording: Recording
    start: int
    donor: Recording | None


class _Workload(Record, frozen=True):
    episodes: PositiveInt | None
    seed: NonNegativeInt


def replay(
    folder: str | os.PathLike[str],
    data: Source | Sequence[Source],
    *,
    episodes: int | None = None,
    seed: int = TEST_SEED,
    include_trained: bool = False,
    skip_damaged: bool = False,
    plot: str | os.PathLike[str] | None = None,
    quiet: bool = False,
) -> Replay:
    """Evaluate on the episodes of a dataset that the policy was not trained on.

    Args:
        episodes: Use at most this many of them.
        seed: Seed of the policy's noise.
        include_trained: Use the episodes that it was trained on too.
        skip_damaged: Leave out damaged episodes, as always if training did.
        plot: Image file to draw the plans and their errors in.
    """
    work = _Workload.parse({"episodes": episodes, "seed": seed})
    plot = Path(plot) if plot else None
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ConfigError(f"The plot {plot} must end in .png, .svg or .pdf.")
    files, dataset = PolicyFiles.read(Path(folder)), open_datasets(data, plot)
    manifest, spec = files.manifest, files.manifest.spec
    loader, recordings, starts = read_recordings(manifest, dataset, skip_damaged, quiet)
    chosen = recordings if include_trained else unseen(recordings, manifest.data)
    if not chosen:
        raise ConfigError(
            f"The policy was trained on every episode of {dataset.source}. Give it other "
            "episodes, or pass --include-trained to see how well it fits these."
        )
    chosen = loader.read_frames(chosen[: work.episodes], spec.sensors)
    # A single episode takes its replacement frames from one that is not replayed.
    candidates = chosen
    if spec.cameras and len(chosen) == 1 and (donor := choose_donor(chosen[0], recordings)):
        candidates = loader.read_frames([chosen[0], donor], spec.sensors)
    cases = [ReplayCase(r, starts[r.episode], choose_donor(r, candidates)) for r in chosen]
    result, replayed = replay_cases(files, cases, recordings, work.seed, quiet)
    result = replace(result, plot=plot)
    if plot:
        from lissom.report.replay_plot import plot_replay

        plot_replay(result, replayed, spec, plot)
    return result


def replay_cases(
    files: PolicyFiles,
    cases: Sequence[ReplayCase],
    dataset: Sequence[Recording],
    seed: int,
    quiet: bool,
) -> tuple[Replay, list[ReplayedEpisode]]:
    """Replay `cases`, and return the summary and the plans. `dataset` gives the action scales."""
    spec, controller = files.manifest.spec, None
    results: list[list[ReplayedEpisode]] = []
    with progress_bar("replay", quiet) as report:
        for recording, start, donor in cases:
            variants = [recording]
            if donor and spec.cameras:
                variants += swap_cameras(recording, donor, len(spec.cameras))
            seeds = [seed + len(results)] * len(variants)
            # Its actions are not executed here, so there is nothing for limits to step from.
            controller = controller or Controller(files, seeds, limits=None)
            controller.reset(seeds)
            plans = _compute_plans(controller, spec, variants, start)
            results.append([ReplayedEpisode(recording, start, own) for own in plans])
            report(len(results), len(cases), "")
    result, *swapped = (
        Replay.summarise(episodes, dataset, files.manifest)
        for episodes in zip(*results, strict=True)
    )
    if swapped:
        errors = [variant.error for variant in (result, *swapped)]
        changes = np.concatenate([abs(own.plans - last.plans) for own, *_, last in results])
        joint_errors = np.array([joint.policy for joint in result.joints]).clip(min=1e-12)
        plan_change = float(np.median(changes.mean((0, 1))[spec.smooth_dims] / joint_errors))
        result = replace(result, cameras=summarize_camera_use(spec, errors, plan_change))
    return result, [episodes[0] for episodes in results]


def read_recordings(
    manifest: Manifest, dataset: Episodes, skip_damaged: bool, quiet: bool
) -> tuple[Loader, list[Recording], dict[Episode, int]]:
    """A dataset's numbers as a policy reads them, and the frame that it starts each episode at."""
    spec = manifest.spec
    check_rate(spec, dataset.fps, dataset)
    loader = Loader(dataset, skip_damaged or manifest.config.skip_damaged, quiet)
    recordings = loader.read_numbers(spec.inputs, spec.actions, spec.sensors)
    idle = [0] * len(recordings) if manifest.config.keep_idle else idle_starts(recordings, spec)
    return loader, recordings, {r.episode: at for r, at in zip(recordings, idle, strict=True)}


def unseen(recordings: list[Recording], data: Provenance) -> list[Recording]:
    if data.trained is not None:
        trained = set(data.trained)
        return [recording for recording in recordings if recording.fingerprint not in trained]
    # Without fingerprints, the training set is known by its size.
    if sum(len(r.actions) for r in recordings[: data.episodes]) != data.frames:
        return recordings
    return [r for i, r in enumerate(recordings) if i in data.held_out or i >= data.episodes]


def _compute_plans(
    controller: Controller, spec: Spec, variants: Sequence[Recording], start: int
) -> NDArray[np.float32]:
    """Return (variants, steps, horizon, action_dim). The policy remembers its own plans."""
    plans = []
    for step in zip(*(observations(variant, spec, start) for variant in variants), strict=True):
        with placed(variants[0], step[0][0]):
            for row, (_, observation) in enumerate(step):
                controller.observe(row, observation)
            plans.append(controller.tick())
    return np.stack(plans, axis=1)


def observations(
    recording: Recording, spec: Spec, start: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    for frame in range(start, len(recording.actions)):
        observation: dict[str, Any] = spec.split(recording.states[frame])
        observation |= {
            c.name: f[frame] for c, f in zip(spec.sensors, recording.frames, strict=True)
        }
        if recording.tasks and spec.tasks:
            observation[TASK] = recording.tasks[frame]
        yield frame, observation


@contextmanager
def placed(recording: Recording, frame: int) -> Iterator[None]:
    """Say where in the dataset a refused observation is."""
    try:
        yield
    except ObservationError as error:
        raise ObservationError(f"At frame {frame} of {recording.episode}: {error}") from None
