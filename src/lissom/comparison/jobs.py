"""The steps of a comparison. Each runs in a worker, and continues where it was cut off."""

import json
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import joblib

import lissom
from lissom.comparison.suite import Cell, Source
from lissom.devices import Device
from lissom.errors import FolderError
from lissom.folder.atomic import write_atomically, writing
from lissom.folder.files import CHECKPOINT, MANIFEST, PolicyFiles

Result = dict[str, Any]
Work = Callable[[Path], Result]


@dataclass(frozen=True)
class Job:
    out: Path
    after: Path | None
    """The folder of the job that it needs."""
    work: Work

    @property
    def record(self) -> Path:
        """Holds the result, once the job is done."""
        return self.out.with_suffix(".json")

    def run(self) -> None:
        if not self.out.parent.is_dir():
            raise FolderError(f"A worker cannot see {self.out.parent}. All must share --out.")
        # The comparison already has a job on each core.
        with joblib.parallel_config("sequential"), writing(self.out):
            write_atomically(self.record, json.dumps(self.work(self.out)).encode())

    def result(self) -> Result:
        try:
            return json.loads(self.record.read_bytes())
        except ValueError:
            raise FolderError(f"{self.record} is damaged. Delete it, and run again.") from None


def collect(source: Source, out: Path) -> Result:
    count, options = (
        source.demonstrations,
        source.model_dump(include={"observe", "only_solved", "max_steps"}),
    )
    made = lissom.collect(source.collect, out, episodes=count, resume=True, quiet=True, **options)
    return {"episodes": made.episodes, "solved": made.solved}


def train(data: str, options: dict[str, Any], device: Device, out: Path) -> Result:
    """A run that was cut off keeps its own options, and has no time to report."""
    begun, began = any((out / name).exists() for name in (CHECKPOINT, MANIFEST)), time.monotonic()
    lissom.train(data, out, resume=True, device=device, quiet=True, **({} if begun else options))
    return {"seconds": None if begun else time.monotonic() - began}


def act(trained: Path, acting: dict[str, Any], out: Path) -> Result:
    from lissom.training.export import with_acting

    out.mkdir(exist_ok=True)
    with_acting(PolicyFiles.read(trained), acting).write(out)
    return acting


def evaluate(policy: Path, cell: Cell, out: Path) -> Result:
    options = cell.replanning.model_dump() | cell.perturbation.model_dump()
    options |= {"seed": cell.seeds.start, "episodes": len(cell.seeds)}
    options |= {"max_steps": cell.source.max_steps}
    return asdict(lissom.evaluate(policy, cell.task, workers=1, quiet=True, **options))
