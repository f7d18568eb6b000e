"""Take hold of an output folder without harming what is already there."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from lissom.errors import ConfigError, FolderError
from lissom.folder.atomic import PARTIAL
from lissom.folder.files import CHECKPOINT, MANIFEST

_LOCK = ".lock"
# What a run can leave behind before its first checkpoint, and what file browsers add.
_DEBRIS = {_LOCK, CHECKPOINT + PARTIAL, ".DS_Store", "Thumbs.db", "desktop.ini"}


def contents_of(folder: Path) -> set[str]:
    """The names in an output folder that matter, if it exists."""
    if folder.exists() and not folder.is_dir():
        raise FolderError(f"{folder} is a file. Choose another --out.")
    return {path.name for path in folder.glob("*")} - _DEBRIS


def check_output(folder: Path, *, resume: bool, overwrite: bool) -> None:
    """Refuse a folder with contents, unless asked to continue or to replace them."""
    if resume and overwrite:
        raise ConfigError("Pass --resume or --overwrite, not both.")
    contents = contents_of(folder)
    if not contents or overwrite or (resume and contents & {CHECKPOINT, MANIFEST}):
        return
    if CHECKPOINT in contents:
        found = "an unfinished run. Continue it with --resume, replace it with --overwrite"
    elif MANIFEST in contents:
        found = "a policy. Replace it with --overwrite"
    else:
        found = f"other files, such as {min(contents)}. Write among them with --overwrite"
    raise FolderError(f"{folder} already holds {found}, or choose another --out.")


def format_recovery_advice(output_directory: Path, overwrite: bool) -> str:
    """Return how to continue a stopped run. Without a checkpoint, the old policy remains."""
    if not overwrite:
        return "Add --resume to continue."
    if (output_directory / CHECKPOINT).is_file():
        return "Replace --overwrite with --resume to continue."
    return "Run the same command again."


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create and lock the folder. The system releases the lock if the process is killed."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise FolderError(f"Another process is writing in {folder}.") from None
    with lock:
        yield


@contextmanager
def claim_output(folder: Path, *, resume: bool, overwrite: bool) -> Iterator[None]:
    with locked(folder):
        # Another run may have finished here since the caller checked.
        check_output(folder, resume=resume, overwrite=overwrite)
        if overwrite:  # A later --resume must not continue the run that is being replaced.
            (folder / CHECKPOINT).unlink(missing_ok=True)
        yield
