"""From a dataset to a policy folder."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from lissom.config import TrainConfig, TrainOptions
from lissom.data.demonstrations import Demonstrations
from lissom.data.readers.formats import Source, open_datasets
from lissom.data.store import Episodes
from lissom.devices import Device, requested
from lissom.errors import ConfigError, DatasetError
from lissom.folder.atomic import writing
from lissom.folder.claim import check_output, claim_output, format_recovery_advice
from lissom.folder.files import CHECKPOINT, MANIFEST, PolicyFiles
from lissom.folder.manifest import Manifest
from lissom.progress import say
from lissom.training.checkpoint import Checkpoint
from lissom.training.planning import plan_run, summary
from lissom.training.team import Team, join_team


def train(
    data: Source | Sequence[Source],
    out: str | os.PathLike[str],
    *,
    start_from: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    device: Device = "auto",
    quiet: bool = False,
    **options: Unpack[TrainOptions],
) -> Path:
    """Train a policy and return its folder. Under torchrun, all processes train it together.

    Args:
        data: A dataset's path or Hub id, episodes in memory, or a list of these.
        out: The policy folder to write. It must be new or empty.
        start_from: A policy folder to fine-tune.
        resume: Continue the run in `out` with its stored options, or start one.
        overwrite: Replace the policy in `out`, which stays whole while the new one trains.
        device: By default, a GPU if there is one.
        quiet: Print nothing.
        options: Fields of `TrainConfig`.
    """
    out, config = Path(out), TrainConfig.parse(options)
    episodes = open_datasets(data, out)
    with join_team(requested(device)) as team:
        if team.rank:
            _follow(episodes, team)
            return out
        with writing(out, lambda: f"Fix that. {format_recovery_advice(out, overwrite)}"):
            check_output(out, resume=resume, overwrite=overwrite)
            checkpoint, stored = _stored_run(out) if resume else (None, None)
            parent = PolicyFiles.read(Path(start_from)) if start_from and not stored else None
            if stored:
                _check_options(config, stored.config, out)
                manifest, demos = stored, _same_data(episodes, stored, out, quiet)
            else:
                manifest, demos = plan_run(
                    episodes, config, parent.manifest if parent else None, quiet
                )
            if stored and not checkpoint:
                team.share(b"")
                say(f"finished  {out} has nothing left to resume", quiet)
                return out
            say(summary(demos, episodes), quiet)
            with claim_output(out, resume=resume, overwrite=overwrite):
                # PyTorch takes seconds to import, so bad input is refused first.
                from lissom.training.loop import run_training

                run_training(demos, manifest, checkpoint or parent, out, team, quiet)
    say(f"saved     {out}", quiet)
    return out


def _follow(episodes: Episodes, team: Team) -> None:
    """Start from the leader's state. The first process of a machine fills its frame cache."""
    from lissom.training.loop import follow

    if not (content := team.share()):
        return
    start = Checkpoint.from_bytes(content, "The first process's state")
    if team.local_rank:
        team.wait()
    demos = _same_data(episodes, start.manifest, "the first process", quiet=True)
    if not team.local_rank:
        team.wait()
    follow(demos, start, team)


def _same_data(episodes: Episodes, stored: Manifest, run: object, quiet: bool) -> Demonstrations:
    demos = Demonstrations.select(episodes, stored.config, stored.spec, quiet)
    if (demos.spec, demos.digest()) != (stored.spec, stored.data.sha256):
        raise DatasetError(f"{episodes.source} is not the data that {run} was started on.")
    return demos


def _stored_run(out: Path) -> tuple[Checkpoint | None, Manifest | None]:
    """A checkpoint comes first: a policy beside it is one that is being replaced."""
    if (out / CHECKPOINT).is_file():
        checkpoint = Checkpoint.read(out / CHECKPOINT)
        return checkpoint, checkpoint.manifest
    return None, PolicyFiles.read(out).manifest if (out / MANIFEST).is_file() else None


def _check_options(given: TrainConfig, stored: TrainConfig, out: Path) -> None:
    for name in sorted(given.model_fields_set):
        if (new := getattr(given, name)) != (old := getattr(stored, name)):
            raise ConfigError(
                f"The run in {out} has {name} = {old}, and --resume cannot change that "
                f"to {new}. Leave the option out, or choose another --out."
            )
