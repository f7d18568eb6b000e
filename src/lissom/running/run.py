"""From a policy and a robot to finished episodes."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Unpack

from lissom.config import Limits
from lissom.control.backends import Runtime
from lissom.control.policy import Policy, load
from lissom.deployment import RunConfig, RunOptions
from lissom.errors import ConfigError
from lissom.guard.agents import Agent, AgentSource
from lissom.guard.guard import Guard
from lissom.robots.catalog import open_robot
from lissom.robots.robot import Robot, Simulation
from lissom.running.link import Source, Threaded
from lissom.running.operator import Operator
from lissom.running.results import Run
from lissom.running.runner import Runner
from lissom.running.timeouts import CallTimeoutError, call_in_thread
from lissom.serving.client import RemotePolicy, connect, is_address


def run(
    policy: str | os.PathLike[str] | Policy | RemotePolicy | Guard,
    robot: str | Robot,
    *,
    agent: AgentSource | None = None,
    address: str | None = None,
    settings: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    operator: Operator | None = None,
    quiet: bool = False,
    **options: Unpack[RunOptions],
) -> Run:
    """Run episodes in real time. On any error, and on Ctrl-C, the arm is stopped first.

    Args:
        policy: A policy folder, a server's `ws://` address, or a policy. With an `agent`, a
            calibrated folder or a guard.
        robot: A name such as `so101`, `franka`, `ur` or a task's, or a `Robot`, which is
            left open.
        agent: What proposes the actions, which are then guarded at every tick: a callable,
            `MODULE:FUNCTION`, a policy, its folder or its address.
        address: The port or the host of a named robot.
        settings: Further settings of a named robot.
        limits: By default, those of the policy.
        operator: Who starts and marks the episodes. By default, nobody is asked.
        options: Fields of `RunConfig`.
    """
    config = RunConfig.parse(options)
    with ExitStack() as stack:
        opened = _open(stack, policy, agent is not None, limits, config)
        source: Source
        guard = None
        if isinstance(opened, RemotePolicy):
            manifest, source = opened.known(), opened
        else:
            planner = opened if isinstance(opened, Policy) else Agent(agent, opened)  # type: ignore[arg-type]
            if isinstance(planner, Agent):
                guard = stack.enter_context(planner).guard
            manifest, source = opened.manifest, stack.enter_context(closing(Threaded(planner)))
        limits = Runtime.parse({"limits": limits or opened.limits}).limits or Limits()
        taught = manifest.spec.fps
        if taught and config.rate and config.rate > taught:
            raise ConfigError(
                f"--rate is {config.rate:g}, and a policy may not play faster than it was "
                f"taught: {taught:g} Hz."
            )
        if isinstance(robot, str):
            named = open_robot(robot, address, settings or {}, manifest.spec)
            robot = stack.enter_context(_close_robot(named))
        elif address or settings:
            raise ConfigError("An address and settings go with a robot's name.")
        if not (rate := config.rate or taught or (isinstance(robot, Simulation) and robot.fps)):
            raise ConfigError(
                "The policy's dataset gave no rate. Pass the one it had, with --rate."
            )
        manifest, views = manifest.override_schema(config.feature_schema), opened.views
        runner = Runner(stack, manifest, views, source, robot, config, limits, rate, quiet, guard)
        runner.prepare()
        return runner.run(operator or Operator())


@contextmanager
def _close_robot(robot: Robot) -> Iterator[Robot]:
    """`close` may take long to park an arm, so it is timed out only if the driver has hung."""
    is_hung = False
    try:
        yield robot
    except CallTimeoutError:
        is_hung = True
        with suppress(Exception):
            call_in_thread(robot.close, "close", robot.arm.stop_timeout)
        raise
    finally:
        if not is_hung:
            robot.close()


def _open(
    stack: ExitStack, policy: Any, guarding: bool, limits: Limits | None, config: RunConfig
) -> Policy | RemotePolicy | Guard:
    remote = isinstance(policy, str) and is_address(policy)
    folder = not (remote or isinstance(policy, Policy | RemotePolicy | Guard))
    if folder and not guarding:
        return load(policy, device=config.device, limits=limits or Limits())
    if config.device == "cuda":
        raise ConfigError("--device goes with a policy folder that runs without an agent.")
    if folder:
        return Guard.load(policy, limits=limits or Limits())
    if guarding != isinstance(policy, Guard):
        raise ConfigError("An agent goes with a guard or a calibrated folder, and a guard with it.")
    return stack.enter_context(connect(policy, deadline=config.timeout)) if remote else policy
