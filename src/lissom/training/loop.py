"""Drive a trainer to the end of its run, with progress, logs and checkpoints."""

import json
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import joblib
import torch

from lissom.data.demonstrations import Demonstrations
from lissom.errors import ConfigError
from lissom.folder.atomic import write_atomically
from lissom.folder.files import CHECKPOINT, LOGS, PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.progress import progress_bar, say
from lissom.training.camera_check import check_camera_use
from lissom.training.checkpoint import Checkpoint
from lissom.training.export import export_policy
from lissom.training.logs import ScalarLog
from lissom.training.team import Team
from lissom.training.trainer import WARMUP, Trainer

CHECKPOINT_SECONDS = 10
_WORK_PER_THREAD = 2**22  # Multiplications in one layer.
_WORK_PER_PIXEL = 8  # Its equivalent in a convolution, for each sample.
_LOG_STEPS = 100
_VALIDATE_STEPS = 500


def run_training(
    demos: Demonstrations,
    manifest: Manifest,
    start: Checkpoint | PolicyFiles | None,
    out: Path,
    team: Team,
    quiet: bool,
) -> None:
    """Train to the end, from a checkpoint, another policy or nothing, and write the policy."""
    with _room():
        trainer = Trainer(demos, manifest, team=team)
        manifest = fit(trainer, manifest, start, out, quiet)
    files = export_policy(trainer.average.cpu(), manifest, demos.views())
    files.write(out)
    (out / CHECKPOINT).unlink()
    if manifest.spec.cameras:
        check_camera_use(files, demos, quiet)


def follow(demos: Demonstrations, start: Checkpoint, team: Team) -> None:
    """Take each step with the leader, from the checkpoint that it shared."""
    step, steps = start.step, start.manifest.steps
    with _room(), _threads(_useful_threads(start.manifest)):
        trainer = Trainer(demos, start.manifest, team=team)
        trainer.restore(start.tensors)
        while step != steps:
            trainer.learn(step, trainer.rate(step, steps))
            step, steps = step + 1, steps or _agreed(team, None)


def fit(
    trainer: Trainer,
    manifest: Manifest,
    start: Checkpoint | PolicyFiles | None,
    out: Path,
    quiet: bool,
) -> Manifest:
    """Train with logs and checkpoints in `out`. Return the manifest with the run's length."""
    step, threads = 0, _useful_threads(manifest)
    if isinstance(start, Checkpoint):
        trainer.restore(start.tensors)
        step = start.step
        if trainer.team.size == 1 and start.threads <= joblib.cpu_count():
            threads = start.threads
        say(f"resumed   at step {step}", quiet)
    else:
        trainer.start(start)
    if (team := trainer.team).size > 1:
        team.share(Checkpoint(manifest, step, threads, trainer.state()).to_bytes())
        team.wait()
    say(f"device    {trainer.device.type}" + f", in {team.size} processes" * (team.size > 1), quiet)
    with _threads(threads):
        return _loop(trainer, manifest, step, out, quiet)


def _loop(trainer: Trainer, manifest: Manifest, step: int, out: Path, quiet: bool) -> Manifest:
    def save() -> float:
        """Return when the next is due. Saving never takes over a twentieth of the time."""
        began = time.monotonic()
        state = Checkpoint(manifest, step, torch.get_num_threads(), trainer.state())
        write_atomically(out / CHECKPOINT, state.to_bytes())
        return began + CHECKPOINT_SECONDS * max(1, 2 * (time.monotonic() - began))

    config, due = manifest.config, save()
    losses: list[float] = []
    durations: list[float] = []
    scalars: dict[str, float] = {}
    with (
        closing(ScalarLog(out / LOGS, step + 1)) as log,
        progress_bar("train", quiet, step) as report,
    ):
        while step != manifest.steps:
            began = time.monotonic()
            rate = trainer.rate(step, manifest.steps)
            losses.append(_finite(trainer.learn(step, rate), step))
            step += 1
            if manifest.steps is None and config.minutes:
                durations.append(time.monotonic() - began)
                if steps := _agreed(trainer.team, steps_for(config.minutes, step, durations)):
                    manifest = manifest.model_copy(update={"steps": steps})
                    due = save()
                    say(f"length    {config.minutes:g} minutes is {steps} steps", quiet)
            last = step == manifest.steps
            if last or step % _LOG_STEPS == 0:
                fresh = {"loss/train": statistics.fmean(losses), "learning_rate": rate}
                if manifest.data.held_out and (last or step % _VALIDATE_STEPS == 0):
                    fresh["loss/held_out"] = trainer.validate()
                log.add(step, fresh)
                scalars, losses = scalars | fresh, []
            report(step, manifest.steps, _note(scalars))
            if last or (manifest.steps and began > due):
                due = save()
    return manifest


def steps_for(minutes: float, step: int, durations: list[float]) -> int | None:
    """The steps that fit the time, once the warm-up or a quarter of the time has passed."""
    if step < WARMUP and sum(durations) < 15 * minutes:
        return None
    pace = statistics.fmean(durations[len(durations) // 4 :])  # The first steps are slow.
    return max(step, int(60 * minutes / pace))


def _agreed(team: Team, steps: int | None) -> int | None:
    """The leader's length of the run, once it has one."""
    return json.loads(team.share(json.dumps(steps).encode()))


@contextmanager
def _room() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise ConfigError(
            "The GPU has run out of memory. Continue with --resume, once it is free or with "
            "--device cpu. Or start again with --overwrite and a lower --batch-size."
        ) from error


def _finite(loss: float, step: int) -> float:
    if not math.isfinite(loss):
        raise ConfigError(
            f"Training diverged at step {step}: the loss is {loss}. Start again with "
            "--overwrite and a lower --learning-rate."
        )
    return loss


def _note(scalars: dict[str, float]) -> str:
    names = {"loss/train": "loss", "loss/held_out": "held out"}
    return ", ".join(f"{name} {scalars[tag]:.3f}" for tag, name in names.items() if tag in scalars)


def _useful_threads(manifest: Manifest) -> int:
    """Threads gain little on small products, and lose severalfold on a busy machine."""
    config, pixels = manifest.config, sum(math.prod(c.size) for c in manifest.spec.cameras)
    rows = config.tokens if config.head == "transformer" else 1
    points = sum(cloud.size for cloud in manifest.spec.clouds) * config.point_width**2 // 2
    points //= config.samples_per_frame
    work = config.batch_size * max(rows * config.width**2, _WORK_PER_PIXEL * pixels, points)
    return max(1, min(torch.get_num_threads(), work // _WORK_PER_THREAD))


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
