"""Every setting of running on a robot and of serving, with its default."""

from collections.abc import Mapping, Sequence
from operator import gt
from pathlib import Path
from typing import Annotated, Self, TypedDict

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from lissom.config import SchemaOverrides, SchemaOverridesArgument
from lissom.devices import ActingDevice
from lissom.records import Record


class RunConfig(Record, frozen=True):
    """How a policy is run on a robot.

    Attributes:
        episodes: Number of episodes.
        seconds: Longest episode; by default, twice the demonstrations' mean.
        rate: Ticks a second; by default and at most, the demonstrations' rate.
        servo_rate: Commands a second; by default, the robot's own.
        timeout: Seconds that a sensor, a command or a plan may be late before the arm is stopped.
        task: The task's text, for a policy with several and for the recording.
        start: The action that episodes start from, or the robot's pose if the actions are deltas
            or velocities; by default, that of a demonstration of the task.
        feature_schema: Overrides of the policy's feature schema, each as 'KEY FIELD=VALUE ...'.
        workspace: Lowest x y z and highest x y z of a Cartesian arm, in metres.
        bind: The robot's own key for an input. Several are joined by +.
        camera: The source of each camera, by name: an index, a device or a URL.
        dry_run: Read the sensors and plan, command nothing, and print a checklist.
        unchecked: Start even if the sensors look unlike the demonstrations.
        record: A LeRobot dataset that the episodes are added to.
        seed: Seed of the first episode.
        device: Where a policy folder's network runs; by default, on the faster.
    """

    episodes: PositiveInt = 1
    seconds: PositiveFloat | None = None
    rate: PositiveFloat | None = None
    servo_rate: Annotated[float, Field(gt=0, le=10_000)] | None = None
    timeout: PositiveFloat = 0.3
    task: str | None = None
    start: tuple[float, ...] = ()
    feature_schema: SchemaOverrides = ()
    workspace: tuple[float, float, float, float, float, float] | None = None
    bind: dict[str, str] = {}  # noqa: RUF012
    camera: dict[str, str] = {}  # noqa: RUF012
    dry_run: bool = False
    unchecked: bool = False
    record: Path | None = None
    seed: NonNegativeInt = 0
    device: ActingDevice = "auto"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.dry_run and self.record:
            raise ValueError("A dry run executes no action, so it has nothing to record")
        if self.workspace and any(map(gt, self.workspace[:3], self.workspace[3:])):
            raise ValueError("The workspace must give its lowest corner first")
        return self


class RunOptions(TypedDict, total=False):
    """The fields of `RunConfig`, as keyword arguments."""

    episodes: int
    seconds: float | None
    rate: float | None
    servo_rate: float | None
    timeout: float
    task: str | None
    start: Sequence[float]
    feature_schema: SchemaOverridesArgument
    workspace: Sequence[float] | None
    bind: Mapping[str, str]
    camera: Mapping[str, str]
    dry_run: bool
    unchecked: bool
    record: str | Path | None
    seed: int
    device: ActingDevice


class ServerConfig(Record, frozen=True):
    """How a policy is served.

    Attributes:
        host: Address to listen on. Any but loopback needs an API key.
        port: Port to listen on; 0 takes a free one.
        max_connections: Clients at one time. Further ones are refused.
        max_message_mb: Size of the largest request, in MiB.
        chunk: Actions that a client executes between requests, unless it says. By
            default this is told from the robot's pose.
        seed: Seed of the noise, unless a client gives its own.
        threads: Threads for one step.
        device: Where the network runs; by default, on the faster.
    """

    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65_535)] = 8000
    max_connections: PositiveInt = 32
    max_message_mb: PositiveFloat = 32
    chunk: PositiveInt | None = None
    seed: NonNegativeInt = 0
    threads: PositiveInt = 1
    device: ActingDevice = "auto"


class ServerOptions(TypedDict, total=False):
    """The fields of `ServerConfig`, as keyword arguments."""

    host: str
    port: int
    max_connections: int
    max_message_mb: float
    chunk: int | None
    seed: int
    threads: int
    device: ActingDevice
