"""A served `act` on loopback, beside a bare WebSocket echo of its request plus a local `act`.

    uv run benchmarks/serving.py

Exits with 1 if a target is missed.
"""

import itertools
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median

import cyclopts
from peer import verdict
from rigs import arm_policy
from websockets.sync.client import connect

import lissom
from lissom.evaluation.latency import time_calls, typical_observations
from lissom.images import resize
from lissom.serving import wire

ROUNDS, CALLS, TARGET = 60, 50, 1.3
RIGS = [(0, 1, 1, 7), (0, 1, 1, 44), (1, 96, 96, 7), (3, 128, 128, 7), (2, 480, 640, 7)]
"""Cameras, height, width and joints."""
ECHO = """
import asyncio, sys
from websockets.asyncio.server import serve

async def echo(connection):
    async for message in connection:
        await connection.send(message)

async def main():
    async with serve(echo, "127.0.0.1", 0, compression=None, max_size=None) as server:
        print(f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}", file=sys.stderr, flush=True)
        await server.serve_forever()

asyncio.run(main())
"""


def main() -> int:
    """Print a Markdown table. The echo is set up as openpi's server and client are."""
    print("| inputs | request, kB | echo, ms | `act`, ms | served, ms | ratio |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        ratios = [time_rig(Path(scratch), *rig) for rig in RIGS]
    worst = max(ratios)
    return verdict({f"the worst ratio is {worst:.2f} (at most {TARGET})": worst <= TARGET})


def time_rig(scratch: Path, cameras: int, height: int, width: int, joints: int) -> float:
    local = lissom.load(arm_policy(scratch, cameras, height, width, joints=joints), device="cpu")
    seen = typical_observations(local.manifest)
    observations = itertools.cycle(seen)
    # The client sends frames at the policy's size, so the echo gets them that small too.
    small = {c.name: resize(seen[0][c.name], c.size) for c in local.spec.cameras}
    request = wire.pack({"state": seen[0]["state"].astype("f"), "steps_executed": 1} | small)
    with (
        process("-m", "lissom", "serve", scratch, "--port", 0, "--device", "cpu") as url,
        process("-c", ECHO) as echo_url,
        lissom.connect(url) as remote,
        connect(echo_url, compression=None, max_size=None, proxy=None) as echo,
    ):
        calls = [
            lambda: (echo.send(request), echo.recv()),
            lambda: local.act(next(observations)),
            lambda: remote.act(next(observations)),
        ]
        rounds = [[time_calls(call, CALLS).p50_ms for call in calls] for _ in range(ROUNDS)]
    echoed, acted, served = map(median, zip(*rounds, strict=True))
    ratio = median(remote / (bare + step) for bare, step, remote in rounds)
    name = f"{joints} joints" + (f", {cameras} of {width}×{height}" if cameras else "")
    cells = f"{len(request) / 1000:.1f} | {echoed:.3f} | {acted:.3f} | {served:.3f} | {ratio:.2f}"
    print(f"| {name} | {cells} |", flush=True)
    return ratio


@contextmanager
def process(*arguments: object) -> Iterator[str]:
    """A server in a process of its own, and the address that it prints."""
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            yield server.stderr.readline().split()[-1]
        finally:
            server.kill()


if __name__ == "__main__":
    cyclopts.run(main)
