"""Write the HUD's video and page for one episode."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import NonNegativeInt

from lissom.config import TEST_SEED, Limits, Replanning
from lissom.data.readers.formats import Source, open_datasets
from lissom.errors import ConfigError
from lissom.evaluation.replay import read_recordings, unseen
from lissom.evaluation.rollout import check_fit
from lissom.folder.atomic import write_atomically, writing
from lissom.folder.files import PolicyFiles
from lissom.progress import progress_bar
from lissom.records import Record
from lissom.report.hud import Hud, figure
from lissom.report.hud_page import render_hud_page
from lissom.report.shown import ShownEpisode
from lissom.report.video import encode_webm
from lissom.spec import ASSUMED_FPS
from lissom.tasks.catalog import Variation, find_task
from lissom.viewing.watching import watch_recording, watch_task

VIDEO, PAGE = "hud.webm", "hud.html"


class _Request(Record, frozen=True):
    episode: NonNegativeInt | None
    seed: NonNegativeInt
    limits: Limits | None


@dataclass(frozen=True)
class View:
    title: str
    steps: int
    outcome: dict[str, float | bool | None]
    latency_p50_ms: float
    video: Path
    page: Path

    def __str__(self) -> str:
        outcome = ", ".join(f"{name} {figure(value)}" for name, value in self.outcome.items())
        return (
            f"viewed    {self.title}, {self.steps} steps\noutcome   {outcome}\n"
            f"video     {self.video}\npage      {self.page}"
        )


def view(
    folder: str | os.PathLike[str],
    *,
    task: str | None = None,
    data: Source | Sequence[Source] | None = None,
    out: str | os.PathLike[str] | None = None,
    episode: int | None = None,
    seed: int = TEST_SEED,
    env_options: Mapping[str, Any] | None = None,
    keys: Mapping[str, str] | None = None,
    variations: Sequence[Variation] = (),
    chunk: int = 1,
    delay: int = 0,
    cold: bool = False,
    forecast: bool = True,
    limits: Limits | None = Limits(),
    quiet: bool = False,
) -> View:
    """Show a rollout of a task, or a recorded episode. See `Replanning` for the rest.

    Args:
        out: Folder for hud.webm and hud.html, which are replaced. By default, the policy's.
        episode: The dataset's number for it. By default, the first that was not trained on.
        seed: Of a task's start, and of the policy's noise.
        env_options: As in `evaluate`, like `keys` and `variations`.
    """
    work = _Request.parse({"episode": episode, "seed": seed, "limits": limits})
    replanning = Replanning.parse(
        {"chunk": chunk, "delay": delay, "cold": cold, "forecast": forecast}
    )
    if (task is None) == (data is None):
        raise ConfigError("Pass either --task or --data.")
    if task is not None and work.episode is not None:
        raise ConfigError("--episode goes with --data. A task's episode is chosen by --seed.")
    if task is None and (env_options or keys or variations):
        raise ConfigError("--env-options, --keys and --variation go with --task.")
    files, out = PolicyFiles.read(Path(folder)), Path(out or folder)
    replanning.check(files.manifest.config)
    if data is None:
        found = find_task(str(task), env_options).with_keys(keys).with_variations(variations)
        check_fit(files.manifest, found)
        shown, fps = watch_task(files, found, work.seed, replanning, work.limits), found.fps
    else:
        shown, fps = _watch_dataset(files, data, out, work, replanning)
    fps = fps or files.manifest.spec.fps or ASSUMED_FPS
    with writing(out, "Choose another --out."), progress_bar("draw", quiet) as report:
        out.mkdir(parents=True, exist_ok=True)
        video = encode_webm(Hud(shown).frames(report), fps)
        write_atomically(out / VIDEO, video)
        write_atomically(out / PAGE, render_hud_page(shown, video, fps).encode())
    latency = float(np.median([tick.latency_ms for tick in shown.ticks]))
    return View(
        shown.title, len(shown.ticks), dict(shown.outcome), latency, out / VIDEO, out / PAGE
    )


def _watch_dataset(
    files: PolicyFiles,
    data: Source | Sequence[Source],
    out: Path,
    work: _Request,
    replanning: Replanning,
) -> tuple[ShownEpisode, float | None]:
    dataset, manifest = open_datasets(data, out), files.manifest
    loader, recordings, starts = read_recordings(manifest, dataset, skip_damaged=True, quiet=True)
    chosen = unseen(recordings, manifest.data) or recordings
    if work.episode is not None:
        chosen = [r for r in recordings if r.episode.number == work.episode]
    if not chosen:
        numbers = [r.episode.number or 0 for r in recordings]
        raise ConfigError(
            f"{dataset.source} has no intact episode {work.episode}. Its episodes go from "
            f"{min(numbers)} to {max(numbers)}; `lissom inspect` names any that are damaged."
        )
    (recording,) = loader.read_frames(chosen[:1], manifest.spec.sensors)
    shown = watch_recording(files, recording, starts[recording.episode], work.seed, replanning)
    return shown, dataset.fps
