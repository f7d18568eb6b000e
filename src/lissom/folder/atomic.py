"""Write a file so that a crash leaves either its old contents or its new ones."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lissom.errors import FolderError

PARTIAL = ".partial"


@contextmanager
def writing(path: Path, remedy: str | Callable[[], str] = "") -> Iterator[None]:
    """Report a full disk, or any other failure to write, as a `FolderError`."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        advice = remedy() if callable(remedy) else remedy
        raise FolderError(f"Cannot write to {path}: {reason}. {advice}".strip()) from error


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
