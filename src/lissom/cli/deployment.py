"""The commands that put a policy on a robot."""

import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import lissom
from lissom.cli.flags import GuardFlags, LimitFlags, RunFlags, Words, values
from lissom.cli.output import Flat, Json, show
from lissom.deployment import ServerConfig
from lissom.errors import ConfigError
from lissom.progress import say

ApiKey = Annotated[str | None, Parameter(help="By default, the variable LISSOM_API_KEY.")]


def run(
    policy: str,
    *,
    robot: str,
    address: str | None = None,
    settings: Annotated[Words, Parameter(name="--set")] = (),
    config: Annotated[RunFlags, Flat] = RunFlags(),
    limits: Annotated[LimitFlags, Flat] = LimitFlags(),
    like: Path | None = None,
    agent: str | None = None,
    guard: Annotated[GuardFlags, Flat] = GuardFlags(),
    api_key: ApiKey = None,
    as_json: Json = False,
) -> None:
    """Run a policy on a robot, in real time and within limits.

    Args:
        policy: A policy folder, or a server's ws:// address.
        robot: so101, so100, lerobot/TYPE, franka, ur, or a task.
        address: The robot's serial port or host.
        settings: The robot's own settings.
        like: For an openpi server, a policy folder trained on the same demonstrations.
        agent: A policy folder, a ws:// address or MODULE:FUNCTION that proposes the actions.
            The policy then guards them at every tick.
    """
    from lissom.running.operator import Keyboard
    from lissom.serving.client import is_address

    _interrupt_on_termination()
    with ExitStack() as stack:
        source: Any = policy
        _check_guarding(agent, guard.model_fields_set - {"keys"})
        if is_address(policy):
            remote = lissom.connect(
                policy, api_key=api_key, deadline=config.timeout, like=like, keys=guard.keys
            )
            source = stack.enter_context(remote)
        elif like or api_key or (guard.keys and not agent):
            raise ConfigError("--like, --keys and --api-key go with a server's address.")
        elif agent:
            source = lissom.Guard.load(policy, limits=limits, **guard.model_dump())
        result = lissom.run(
            source,
            robot,
            agent=agent,
            address=address,
            settings=values(settings),
            limits=limits,
            operator=Keyboard() if sys.stdin and sys.stdin.isatty() else None,
            **config.model_dump(),
        )
    show(result, as_json)


def serve(
    folder: Path,
    *,
    config: Annotated[ServerConfig, Flat] = ServerConfig(),
    agent: str | None = None,
    guard: Annotated[GuardFlags, Flat] = GuardFlags(),
    limits: Annotated[LimitFlags, Flat] = LimitFlags(),
    api_key: ApiKey = None,
) -> None:
    """Serve a policy over openpi's WebSocket protocol.

    Args:
        folder: The policy folder.
        agent: The ws:// address of another server, whose chunks the policy guards and passes
            on. Its key is the variable LISSOM_AGENT_KEY.
    """
    _interrupt_on_termination()
    _check_guarding(agent, guard.model_fields_set - {"keys"})
    source: Path | lissom.Guard = folder
    if agent:
        runtime: dict[str, Any] = {"threads": config.threads, "seed": config.seed, "limits": limits}
        source = lissom.Guard.load(folder, **runtime, **guard.model_dump())
    options: dict[str, Any] = config.model_dump() | {"keys": guard.keys}
    with lissom.serve(source, agent=agent, api_key=api_key, limits=limits, **options) as server:
        say(f"serving   {server.url}")
        with suppress(KeyboardInterrupt):
            server.wait()


def export(
    folder: Path,
    *,
    out: Path | None = None,
    limits: Annotated[LimitFlags, Flat] = LimitFlags(),
    overwrite: bool = False,
    as_json: Json = False,
) -> None:
    """Write a policy as one ONNX file that needs only ONNX Runtime.

    Args:
        folder: The policy folder.
        out: The file to write; by default, policy.onnx in the folder.
        overwrite: Replace a file that is not an exported policy.
    """
    show(lissom.export(folder, out, limits=limits, overwrite=overwrite), as_json)


def _check_guarding(agent: str | None, given: set[str]) -> None:
    if given and not agent:
        raise ConfigError(f"--{min(given).replace('_', '-')} goes with --agent.")


def _interrupt_on_termination() -> None:
    """Treat `kill` and a closed terminal as Ctrl-C, so that they too stop things in order."""
    for name in {"SIGTERM", "SIGHUP"} & set(dir(signal)):
        if signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), signal.default_int_handler)
