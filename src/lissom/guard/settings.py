"""Every setting of a guard, with its default."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypedDict

from pydantic import Field

from lissom.records import Record

Trained = Literal["lift", "ddpm", "csa", "residual"]
"""Editors with a network of their own."""
AGENT_KEY = "LISSOM_AGENT_KEY"
CHUNK = 5
"""Actions that an evaluation executes from each of an agent's chunks."""


class GuardConfig(Record, frozen=True):
    """When a guard steps in, and how.

    Attributes:
        alpha: The share of an expert's own chunks that is edited. At 1, every chunk is.
        editor: warm-start, grip, low-pass, or a folder from `lissom guard train`.
        keep: How much of a chunk survives into its edit, from 0 to 1. Each editor has a default.
        agent_fps: The rate of the agent's actions, if it does not say and is not the guard's.
        deltas: Whether actions that are not positions are moves in one tick, and not
            velocities. Needed only where the rates differ.
        keys: An agent's, a server's or a client's key for an input. Several are joined by +.
    """

    alpha: Annotated[float, Field(gt=0, le=1)] = 0.005
    editor: str | Path = "warm-start"
    keep: Annotated[float, Field(gt=0, lt=1)] | None = None
    agent_fps: Annotated[float, Field(ge=0.1, le=10_000)] | None = None
    deltas: bool | None = None
    keys: dict[str, str] = {}  # noqa: RUF012


class GuardOptions(TypedDict, total=False):
    """The fields of `GuardConfig`, as keyword arguments."""

    alpha: float
    editor: str | Path
    keep: float | None
    agent_fps: float | None
    deltas: bool | None
    keys: Mapping[str, str]
