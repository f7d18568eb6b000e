"""Train the network that an editor needs beside the expert's, in the expert's units."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from pydantic import PositiveInt

from lissom.config import ACTING, TrainConfig
from lissom.data.demonstrations import Demonstrations
from lissom.data.readers.formats import Source, open_datasets
from lissom.errors import ConfigError, FolderError
from lissom.folder.atomic import writing
from lissom.folder.claim import contents_of, locked
from lissom.folder.files import PolicyFiles
from lissom.guard.files import GuardFiles
from lissom.guard.settings import Trained
from lissom.progress import say
from lissom.records import Record

LIFT_STEPS = 1000

_SETTINGS: dict[Trained, dict[str, Any]] = {
    # An agent's flow must learn its flaws, so its failures and its pauses count.
    "lift": {"keep_failed": True, "keep_idle": True, "episodes": None, "holdout": 0},
    "ddpm": {"objective": "diffusion"},
    "csa": {"objective": "consistency"},
    "residual": {"objective": "regression"},
}


class _Request(Record, frozen=True):
    editor: Trained
    steps: PositiveInt | None


def train_editor(
    folder: str | os.PathLike[str],
    editor: Trained,
    data: Source | Sequence[Source],
    out: str | os.PathLike[str],
    *,
    steps: int | None = None,
    overwrite: bool = False,
    quiet: bool = False,
) -> Path:
    """Return the editor's folder, which a guard of this policy takes as its `editor`.

    Args:
        data: For lift, recorded rollouts of the agent. For the others, the demonstrations.
        steps: By default 1000 for lift, which starts from the expert, and else the expert's.
    """
    out, work = Path(out), _Request.parse({"editor": editor, "steps": steps})
    policy, lift = PolicyFiles.read(Path(folder)), work.editor == "lift"
    expert = policy.manifest
    if contents_of(out) and not overwrite:
        raise FolderError(f"{out} is not empty. Pass --overwrite, or choose another --out.")
    kept = expert.config.model_dump(exclude={"minutes", "preset", *(() if lift else ACTING)})
    kept["steps"] = work.steps or (LIFT_STEPS if lift else expert.steps)
    config = TrainConfig.parse(kept | _SETTINGS[work.editor])
    demos = Demonstrations.select(open_datasets(data, out), config, expert.spec, quiet)
    if new := set(demos.spec.tasks) - set(expert.spec.tasks):
        raise ConfigError(f"The policy does not know the task {min(new)!r}.")
    manifest = expert.model_copy(
        update={
            "config": config,
            "steps": config.steps,
            "statistics": expert.statistics.unreached() if lift else expert.statistics,
            "data": expert.data.model_copy(update={"held_out": demos.held_out}),
        }
    )
    with writing(out), locked(out), TemporaryDirectory() as scratch:
        from lissom.training.correction import Correction
        from lissom.training.guard_graphs import export_graphs
        from lissom.training.loop import fit
        from lissom.training.team import Team
        from lissom.training.trainer import Trainer

        teach = Correction(expert) if editor == "residual" else None
        trainer = Trainer(demos, manifest, teach, Team("auto"))
        fit(trainer, manifest, policy if lift else None, Path(scratch), quiet)
        graphs = export_graphs(trainer.average.cpu(), manifest, pull=False)
        GuardFiles(work.editor, graphs).write(out, expert)
    say(f"saved     {out}", quiet)
    return out
