"""What calibration adds to a policy folder, and what a trained editor's folder holds."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from lissom.errors import FolderError
from lissom.folder.atomic import write_atomically
from lissom.folder.files import WEIGHTS, digest, read_bytes
from lissom.folder.manifest import Manifest
from lissom.guard.settings import Trained
from lissom.records import Record

FORMAT = 1
GUARD, INDEX = "guard", "guard.json"
ENCODE, FIELD, PULL, GATE = "encode.onnx", "field.onnx", "pull.onnx", "gate.safetensors"


class Index(Record, frozen=True):
    format: int = FORMAT
    kind: Literal["gate"] | Trained
    expert: str
    """SHA-256 of the weights that it belongs to."""
    calibrated: tuple[str, ...]
    """Fingerprints of the episodes that calibrated a gate."""
    files: dict[Literal["encode.onnx", "field.onnx", "pull.onnx", "gate.safetensors"], str]
    """SHA-256 of each."""


@dataclass(frozen=True)
class GuardFiles:
    kind: str
    contents: dict[str, bytes]
    calibrated: tuple[str, ...] = ()

    @classmethod
    def of_policy(cls, folder: Path, expert: Manifest) -> Self:
        remedy = "Run `lissom guard calibrate` on it."
        if not (folder / GUARD / INDEX).is_file():
            raise FolderError(f"The policy at {folder} has not been calibrated. {remedy}")
        return cls.read(folder / GUARD, expert, remedy)

    @classmethod
    def read(cls, folder: Path, expert: Manifest, remedy: str) -> Self:
        try:
            values = json.loads(read_bytes(folder / INDEX))
            if values["format"] > FORMAT:
                raise FolderError(f"{folder / INDEX} is of a newer format. Upgrade Lissom.")
            index = Index.parse(values)
            if not {ENCODE, FIELD, *[PULL, GATE] * (index.kind == "gate")} <= set(index.files):
                raise ValueError("it lists too few files")
        except (KeyError, TypeError, ValueError) as error:
            raise FolderError(f"{folder / INDEX} is damaged ({error}). {remedy}") from None
        if index.expert != expert.files[WEIGHTS]:
            raise FolderError(f"{folder} was made for other weights than this policy's. {remedy}")
        contents: dict[str, bytes] = {name: read_bytes(folder / name) for name in index.files}
        for name, checksum in index.files.items():
            if digest(contents[name]) != checksum:
                raise FolderError(f"{folder / name} is truncated or damaged. {remedy}")
        return cls(index.kind, contents, index.calibrated)

    def write(self, folder: Path, expert: Manifest) -> None:
        """Write the index last, so that it never vouches for a missing file."""
        files = {name: digest(content) for name, content in self.contents.items()}
        owner = {"kind": self.kind, "expert": expert.files[WEIGHTS], "calibrated": self.calibrated}
        index = Index.parse(owner | {"files": files}).model_dump_json(indent=2).encode()
        for name, content in (self.contents | {INDEX: index}).items():
            write_atomically(folder / name, content)
