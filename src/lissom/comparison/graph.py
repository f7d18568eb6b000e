"""Turn cells into jobs. A job's folder is named by all that it depends on, so it runs once."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from lissom.comparison import jobs
from lissom.comparison.jobs import Job
from lissom.comparison.suite import Cell, Source
from lissom.config import ACTING
from lissom.data.readers.formats import open_datasets
from lissom.devices import Device
from lissom.errors import LissomError
from lissom.evaluation.rollout import check_fit
from lissom.tasks.catalog import find_task
from lissom.training.planning import plan_run


@dataclass(frozen=True)
class Folders:
    """Of the jobs behind one cell."""

    trained: Path
    policy: Path
    scored: Path


class Graph:
    def __init__(self, out: Path, device: Device = "cpu") -> None:
        self.jobs: dict[Path, Job] = {}
        """By their folders, each after the one that it needs."""
        self._out, self._device = out, device
        self._digests: dict[str, str] = {}

    def add(self, cell: Cell) -> Folders:
        source, config, collected = cell.source, cell.config, None
        options = config.model_dump(exclude_unset=True) | {"objective": config.objective}
        learning = {name: value for name, value in options.items() if name not in ACTING}
        acting = {name: options[name] for name in ACTING if name in options}
        acting["planner"] = config.planning
        if source.data is None:
            name, origin = source.collect, source.model_dump_json(exclude=_unused(source))
            collected = self._add("data", name, origin, None, partial(jobs.collect, source))
        else:
            name, origin = Path(source.data).stem, self._digest(cell, source.data, learning)
        train = partial(jobs.train, source.data or str(collected), learning | acting, self._device)
        trained = self._add("trained", name, (origin, learning, config.schedule), collected, train)
        policy = self._add("policies", name, acting, trained, partial(jobs.act, trained, acting))
        how = cell.task, cell.replanning.model_dump(), cell.perturbation.model_dump(), cell.seeds
        key = (*how, source.max_steps) if source.max_steps else how
        scored = self._add("scores", cell.task, key, policy, partial(jobs.evaluate, policy, cell))
        return Folders(trained, policy, scored)

    def _add(self, kind: str, name: str, key: object, after: Path | None, work: jobs.Work) -> Path:
        digest = hashlib.sha256(_spelt([key, after and after.name]).encode()).hexdigest()
        out = self._out / kind / "-".join([*re.findall(r"\w+", name[:60]), digest[:12]])
        return self.jobs.setdefault(out, Job(out, after, work)).out

    def _digest(self, cell: Cell, data: str, learning: dict[str, Any]) -> str:
        """Of a dataset, once it is known to serve these options and this task."""
        key = _spelt([data, cell.task, learning | {"seed": 0}])
        if key not in self._digests:
            try:
                manifest, _ = plan_run(open_datasets(data, self._out), cell.config, None, True)
                check_fit(manifest, find_task(cell.task))
            except LissomError as error:
                raise type(error)(f"For {cell.method} on {cell.task}: {error}") from None
            self._digests[key] = manifest.data.sha256
        return self._digests[key]


def _unused(source: Source) -> set[str]:
    """Settings that name a folder only where they are in use."""
    return {name for name in ("only_solved", "max_steps") if not getattr(source, name)}


def _spelt(key: object) -> str:
    return json.dumps(key, sort_keys=True, default=str)
