"""Talk to LeRobot, which runs in an environment of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path


class Peer(subprocess.Popen[str]):
    """A script that answers each count on its standard input with a line of JSON."""

    def __init__(
        self, script: str, python: Path | None, *arguments: object, threads: int = 1
    ) -> None:
        launcher = [str(python)] if python else ["uv", "run", "--quiet", "--script"]
        super().__init__(
            [*launcher, str(Path(__file__).with_name(script)), *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"OMP_NUM_THREADS": str(threads), "HF_HUB_OFFLINE": "1"},
        )

    def ask(self, count: int) -> dict:
        print(count, file=self.stdin, flush=True)
        if not (reply := self.stdout.readline()):
            sys.exit("LeRobot's side did not start; see its error above.")
        return json.loads(reply)


def verdict(checks: dict[str, bool]) -> int:
    """Print each claim, and return the exit status."""
    for claim, holds in checks.items():
        print("ok    " if holds else "MISSED", claim)
    return int(not all(checks.values()))
