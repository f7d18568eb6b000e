"""A running policy's own p-value."""

from pathlib import Path

from lissom.control.buffers import StepBuffers
from lissom.folder.manifest import Manifest
from lissom.guard.files import GATE, GuardFiles
from lissom.guard.gate import Gate
from lissom.guard.network import Network


class Monitor:
    """A flow finds its own plans typical anywhere, so it is the observation that is judged."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        files = GuardFiles.of_policy(folder, manifest)
        self._gate, self._network = (
            Gate.from_bytes(files.contents[GATE]),
            Network(files, manifest, 1),
        )

    def __call__(self, observed: StepBuffers) -> float:
        plan = observed.plan[0, self._network.past :]
        return self._gate.familiarity(self._network.see(observed, plan))
