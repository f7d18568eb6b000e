"""Progress on standard error: a bar in a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

Report = Callable[[int, int | None, str], None]
"""Takes the amount done, the total if it is known, and a note."""

_LOG_SECONDS = 15


def printable(text: str) -> str:
    """Spell out control characters, so that a dataset's text cannot drive the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def say(text: str, quiet: bool = False) -> None:
    Console(stderr=True, quiet=quiet).out(printable(text), highlight=False)


@contextmanager
def progress_bar(label: str, quiet: bool, start: int = 0) -> Iterator[Report]:
    console = Console(stderr=True, quiet=quiet)
    columns = TextColumn(f"{label:9}"), BarColumn(20), TextColumn("{task.description}")
    began = logged = time.monotonic()

    def report(done: int, total: int | None, note: str) -> None:
        nonlocal logged
        now = time.monotonic()
        status = str(done)
        if done == total:
            status += f"/{total} in {timedelta(seconds=round(now - began))}"
        elif total and done > start:
            left = (now - began) * (total - done) / (done - start)
            status += f"/{total}, {timedelta(seconds=round(left))} left"
        status = f"{status}  {note}".strip()
        bar.update(task, completed=done, total=total, description=status)
        if bar.disable and (done == total or now - logged > _LOG_SECONDS):
            say(f"{label:9} {status}", quiet)
            logged = now

    shown = console.is_terminal and not quiet
    bar = Progress(*columns, console=console, refresh_per_second=2, disable=not shown)
    task = bar.add_task("", total=None)
    with bar if shown else nullcontext():
        yield report
