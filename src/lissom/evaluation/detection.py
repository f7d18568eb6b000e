"""How well a gate tells an expert's fresh chunks from perturbed ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lissom.evaluation.chunks import Chunk, episodes_of
from lissom.evaluation.intervals import Interval, mean_interval
from lissom.evaluation.replay import placed
from lissom.guard.flaws import Flaw, Flawed
from lissom.guard.guard import Guard

Scored = NDArray[np.float64]
"""(chunks, 2): scores and p-values."""


@dataclass(frozen=True)
class Separation:
    auroc: float
    recall: float
    precision: float | None
    """With as many perturbed chunks as clean ones. None if nothing is flagged."""


@dataclass(frozen=True)
class Detection:
    alpha: float
    episodes: int
    chunks: int
    false_positives: float
    false_positives_interval: Interval | None
    """Over episodes, since chunks of one are correlated."""
    mean: Separation
    flaws: dict[str, Separation]

    @classmethod
    def summarise(cls, chunks: Sequence[Chunk], scored: dict[str, Scored], alpha: float) -> Self:
        from scipy.stats import mannwhitneyu

        clean = scored["none"]
        wrong = clean[:, 1] <= alpha
        counts = np.bincount(episodes_of(chunks), wrong)

        def separation(auroc: float, recall: float) -> Separation:
            flagged = recall + float(wrong.mean())
            return Separation(auroc, recall, recall / flagged if flagged else None)

        flaws = {
            name: separation(
                float(mannwhitneyu(own[:, 0], clean[:, 0]).statistic) / len(own) / len(clean),
                float((own[:, 1] <= alpha).mean()),
            )
            for name, own in scored.items()
            if name != "none"
        }
        means = (fmean(getattr(s, key) for s in flaws.values()) for key in ("auroc", "recall"))
        interval = mean_interval((counts * len(counts) / len(chunks)).tolist())
        rate = float(wrong.mean())
        return cls(alpha, len(counts), len(chunks), rate, interval, separation(*means), flaws)


def score_chunks(guard: Guard, chunks: Sequence[Chunk], flaw: Flaw, seed: int) -> Scored:
    """Each chunk gets a draw of the flaw of its own."""
    flawed = Flawed(flaw, guard.manifest, np.random.default_rng([seed, 6]), len(chunks))
    actions = np.array([chunk.actions for chunk in chunks])
    poses = np.array([c.recording.states[c.frame] for c in chunks]) @ guard.spec.anchor_matrix
    last = np.array([c.recording.actions[max(c.frame - 1, 0)] for c in chunks])
    scored = []
    for chunk, proposed in zip(chunks, flawed.chunks(actions, poses, last), strict=True):
        with placed(chunk.recording, chunk.frame):
            scored.append(guard.judge(chunk.observation, proposed))
    return np.array(scored)
