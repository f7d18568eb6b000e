"""The processes that train one policy. The first leads: it alone plans, writes and speaks."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


class Team:
    """A process on its own, which has nothing to share.

    Attributes:
        local_rank: Its place among the processes of its machine.
    """

    rank, local_rank, size = 0, 0, 1

    def __init__(self, device: str) -> None:
        self.device = device

    def share(self, content: bytes = b"") -> bytes:
        """The leader's content, in every process."""
        return content

    def average(self, tensors: "Sequence[Tensor]") -> None:
        """Replace each tensor by its mean over the processes."""

    def wait(self) -> None:
        """Return once every process has come here."""


ALONE = Team("cpu")


@contextmanager
def join_team(device: str) -> Iterator[Team]:
    """The processes that torchrun started, or else this one."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield Team(device)
        return
    from lissom.training.distributed import DistributedTeam

    with DistributedTeam(device).connected() as team:
        yield team
