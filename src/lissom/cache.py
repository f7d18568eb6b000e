"""Where Lissom keeps what it can make again."""

import hashlib
import os
from pathlib import Path

import platformdirs


def cache_folder(kind: str) -> Path:
    return Path(os.environ.get("LISSOM_CACHE") or platformdirs.user_cache_dir("lissom")) / kind


def build_cache_path(directory_name: str, source: str, suffix: str) -> Path:
    """Return the path in the cache of a file that is derived from the dataset at `source`."""
    digest = hashlib.sha256(bytes(Path(source).absolute())).hexdigest()[:16]
    return cache_folder(directory_name) / f"{digest}{suffix}"
