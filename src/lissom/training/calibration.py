"""Turn a policy into a guard, from episodes that its training never saw."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lissom.control.buffers import StepBuffers
from lissom.control.observations import ObservationWriter
from lissom.data.readers.formats import Source, open_datasets
from lissom.errors import ConfigError
from lissom.evaluation.chunks import Chunk, Chunks, episodes_of
from lissom.evaluation.replay import placed
from lissom.folder.atomic import writing
from lissom.folder.claim import locked
from lissom.folder.files import PolicyFiles
from lissom.guard.files import GATE, GUARD, GuardFiles
from lissom.guard.gate import Gate, check_enough
from lissom.guard.network import Network, Sight
from lissom.guard.settings import GuardConfig
from lissom.progress import say

_MOST = 10_000  # Chunks of either kind, unless alpha needs more.


@dataclass(frozen=True)
class Calibration:
    folder: Path
    episodes: int
    chunks: int
    least_alpha: float

    def __str__(self) -> str:
        return (
            f"gate      {self.chunks} chunks from {self.episodes} episodes that training never "
            f"saw, which allow an alpha from {self.least_alpha:.2g} up\n"
            "note      chunks of one episode are correlated, so the share of an expert's chunks "
            "that is edited is only about alpha; more episodes bring it closer\n"
            f"saved     {self.folder}"
        )


def calibrate(
    folder: str | os.PathLike[str],
    data: Source | Sequence[Source],
    *,
    alpha: float = GuardConfig().alpha,
    skip_damaged: bool = False,
    quiet: bool = False,
) -> Calibration:
    """Add a gate and its editors to a policy folder, in place of any that it has.

    Args:
        data: The demonstrations that it was trained on, and any others of the expert.
        alpha: The smallest that will be used. Too little data for it is an error.
    """
    folder, alpha = Path(folder), GuardConfig.parse({"alpha": alpha}).alpha
    policy = PolicyFiles.read(folder)
    manifest = policy.manifest
    if manifest.config.objective == "regression":
        raise ConfigError("A guard needs a flow, and this policy was trained by regression.")
    chunks = Chunks(manifest, open_datasets(data, None), skip_damaged, quiet)
    trained, unseen = chunks.trained, chunks.unseen
    if not trained:  # The score's scales may not come from the episodes that calibrate it.
        trained, unseen = unseen[1::2], unseen[::2]
        say("note      no episode is one that it was trained on, so half set the scales", quiet)
    check_enough(chunks.count(unseen), len(unseen), alpha)
    if not trained:
        raise ConfigError("One episode cannot calibrate. Add the data that it was trained on.")
    with writing(folder), locked(folder / GUARD):
        # PyTorch takes seconds to import, so bad input is refused first.
        from lissom.control.torch_backend import load_step
        from lissom.training.guard_graphs import export_graphs

        graphs = export_graphs(load_step(policy).model, manifest, pull=True)
        network = Network(GuardFiles("gate", graphs), manifest, threads=1)
        buffers = StepBuffers(manifest, 1)
        writer = ObservationWriter(manifest, buffers, 0)

        def sight(chunk: Chunk) -> Sight:
            with placed(chunk.recording, chunk.frame):
                writer.write(chunk.observation)
            return network.see(buffers, chunk.actions)

        fresh = list(chunks.of(unseen, max(_MOST, math.ceil(4 / alpha))))
        usual = list(map(sight, chunks.of(trained, _MOST)))
        gate = Gate.fit(usual, list(map(sight, fresh)), episodes_of(fresh))
        used = tuple(recording.fingerprint for recording in unseen)
        files = GuardFiles("gate", graphs | {GATE: gate.to_bytes()}, used)
        files.write(folder / GUARD, manifest)
    count = gate.scores.shape[1]
    return Calibration(folder / GUARD, len(unseen), count, 1 / (count + 1))
