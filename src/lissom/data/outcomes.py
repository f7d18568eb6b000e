"""Tell failed demonstrations from the rest, where a dataset says which is which."""

import numpy as np

from lissom.data.recordings import Recording
from lissom.errors import DatasetError

SUCCESS = "next.success"


def without_failures(recordings: list[Recording]) -> list[Recording]:
    """Drop the episodes that the dataset marks as failures.

    An explicit outcome always counts. The lack of a `next.success` flag counts only in a dataset
    where most episodes have one, since many recorders never set it.
    """
    unflagged = {r.episode for r in recordings if r.episode.failed is None and _lacks_success(r)}
    for source in {episode.source for episode in unflagged}:
        episodes = {r.episode for r in recordings if r.episode.source == source}
        if 2 * len(episodes & unflagged) >= len(episodes):
            unflagged -= episodes
    kept = [r for r in recordings if not r.episode.failed and r.episode not in unflagged]
    if not kept:
        raise DatasetError(
            f"All {len(recordings)} episodes are marked as failures. "
            "Pass --keep-failed to train on them."
        )
    return kept


def _lacks_success(recording: Recording) -> bool:
    try:
        return not np.any(np.asarray(recording.episode.stored.track(SUCCESS).read()))
    except DatasetError:  # It has no such flags.
        return False
