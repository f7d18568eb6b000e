"""Tell the formats apart by their files, without importing their libraries."""

import re
from collections.abc import Callable
from itertools import islice
from pathlib import Path

FEATURE_SCHEMA = "meta/feature_schema.json"
INFO = "meta/info.json"
HDF5_SUFFIXES = (".hdf5", ".h5", ".hdf")
ZARR_GROUP_FILES = (".zgroup", "zarr.json")
ROS_BAGS = "a ROS bag or MCAP file, or a directory of them"
_BAG_SUFFIXES = (".mcap", ".db3", ".bag")
_UNSUPPORTED_FORMATS = {
    r"\.tfrecord": "RLDS (TFRecord)",
    r"\.(pkl|pickle|pt)$": "pickle, which can run code when it is loaded",
    r"\.np[yz]$": "NumPy files",
    r"\.(csv|tsv)$": "CSV",
    r"\.rrd$": "a Rerun recording",
    r"\.(tar|tgz|gz|7z|rar)$": "an archive, which must be unpacked first",
}
_MAX_SCANNED_ENTRIES = 200


def is_lerobot(path: Path) -> bool:
    return (path / INFO).is_file()


def is_zarr(path: Path) -> bool:
    return path.suffix == ".zip" or any((path / name).is_file() for name in ZARR_GROUP_FILES)


def hdf5_files(path: Path) -> list[Path]:
    files = path.glob("[!.]*") if path.is_dir() else [path]
    return [file for file in files if file.suffix.lower() in HDF5_SUFFIXES]


def find_bags(path: Path) -> list[Path]:
    """Return the ROS bag at `path`, or those in that directory, in natural order of name."""
    if _is_bag(path):
        return [path]
    bags = [entry for entry in path.glob("[!.]*") if _is_bag(entry)]
    return sorted(bags, key=lambda bag: re.sub(r"\d+", lambda m: m[0].zfill(20), bag.name))


def _is_bag(path: Path) -> bool:
    return (path / "metadata.yaml").is_file() or (path.suffix in _BAG_SUFFIXES and path.is_file())


def describe_unsupported_format(path: Path) -> str | None:
    """Return the name of a well-known format that has no reader, if `path` is in one."""
    entries = [path, *islice(path.rglob("[!.]*"), _MAX_SCANNED_ENTRIES)]
    for pattern, name in _UNSUPPORTED_FORMATS.items():
        if any(re.search(pattern, entry.name, re.IGNORECASE) for entry in entries):
            return name
    return None


FORMATS: dict[str, tuple[Callable[[Path], object], str]] = {
    f"a LeRobot folder with {INFO}": (is_lerobot, "lerobot:read_lerobot"),
    "a zarr folder or zip file": (is_zarr, "zarr:read_zarr"),
    "a robomimic, Isaac Lab, ALOHA, ManiSkill or Minari HDF5 file, or a folder of them": (
        hdf5_files,
        "hdf5:read_hdf5",
    ),
}
"""For each format, its test, and its reader in this package."""
