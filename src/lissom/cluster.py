"""Run calls on a Ray cluster."""

import logging
import os
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from typing import Any

from lissom.errors import ConfigError, LissomError

RETRIES = 2
"""Further tries of a call whose process has died."""


@contextmanager
def on_cluster(
    address: str, call: Callable[[Any], Any], cores: int, gpus: int = 0
) -> Iterator[tuple[Callable[[Any], Future[Any]], int]]:
    """What starts the call there with one argument, and the cluster's number of cores."""
    # Under `uv run`, Ray would send the working folder to each node and install it there.
    os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
    try:
        import ray
    except ImportError:
        raise ConfigError(
            'A cluster needs the ray extra: in a clone of Lissom, pip install ".[ray]"'
        ) from None
    try:
        connection = ray.init(address, logging_level=logging.ERROR)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise ConfigError(f"Cannot use the Ray cluster at {address}: {error}") from None
    with redirect_stdout(sys.stderr), connection:  # Ray prints its news, which is not the result.
        resources = ray.cluster_resources()
        if gpus and not resources.get("GPU"):
            raise ConfigError(f"The Ray cluster at {address} has no GPU.")
        remote = ray.remote(num_cpus=cores, num_gpus=gpus, max_retries=RETRIES)(_apply)
        stored = ray.put(call)

        def submit(argument: object) -> Future[Any]:
            return remote.remote(stored, argument).future()

        try:
            yield submit, int(resources.get("CPU", 1))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from None
        except ray.exceptions.RayError as error:
            raise LissomError(f"The Ray cluster has failed: {str(error).splitlines()[0]}") from None


def _apply(call: Callable[[Any], Any], argument: object) -> Any:
    return call(argument)
