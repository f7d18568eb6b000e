"""Datasets named by a Hugging Face Hub id."""

import os
import re
from pathlib import Path

from lissom.errors import DatasetError, one_line


def is_hub_id(text: str) -> bool:
    """Whether it has the form `user/name`, and is not plainly a mistyped file name."""
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", text, re.ASCII)
    return bool(named) and not text.endswith((".zarr", ".zip", ".hdf5", ".h5"))


def fetch_dataset(repo_id: str) -> Path:
    """Return the directory that LeRobot recorded under `repo_id`, or else a download.

    Older LeRobot versions also kept downloads there, which may be partial or out of date.
    Such a mirror is used only if the Hub cannot be reached.
    """
    from huggingface_hub import constants, snapshot_download

    home = os.environ.get("HF_LEROBOT_HOME") or Path(constants.HF_HOME, "lerobot")
    directory = Path(home, repo_id).expanduser()
    has_data = any(path.name != "meta" for path in directory.glob("[!.]*"))
    if has_data and not (directory / ".cache/huggingface/download").exists():
        return directory
    try:
        return Path(snapshot_download(repo_id, repo_type="dataset"))
    except Exception as error:  # The Hub's client and its transport share no base.
        if has_data:
            return directory
        reason = one_line(error)
        raise DatasetError(
            f"There is no dataset at {repo_id}, and the Hub did not give one: {reason:.300}"
        ) from None
