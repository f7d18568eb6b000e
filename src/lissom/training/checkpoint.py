"""All that a run needs in order to continue, in one file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from lissom.errors import FolderError
from lissom.folder.manifest import Manifest


@dataclass(frozen=True)
class Checkpoint:
    manifest: Manifest
    step: int
    threads: int
    """A thread count sets the order of sums, so a resumed run keeps it."""
    tensors: dict[str, NDArray[Any]]

    @classmethod
    def from_bytes(cls, content: bytes, source: object) -> Self:
        try:
            tensors = safetensors.numpy.load(content)
            # safetensors gives the metadata of a file only. It is in the JSON header.
            metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])[
                "__metadata__"
            ]
            manifest = Manifest.from_json(metadata["manifest"], source)
            return cls(manifest, int(metadata["step"]), int(metadata["threads"]), tensors)
        except (safetensors.SafetensorError, KeyError, TypeError) as error:
            raise FolderError(
                f"{source} is truncated or damaged ({error}). Start again with --overwrite."
            ) from None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls.from_bytes(path.read_bytes(), path)

    def to_bytes(self) -> bytes:
        metadata = {
            "manifest": self.manifest.model_dump_json(),
            "step": str(self.step),
            "threads": str(self.threads),
        }
        return safetensors.numpy.save(self.tensors, metadata)
