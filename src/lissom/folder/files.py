"""Read and write a finished policy folder."""

import hashlib
import io
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from lissom.errors import FolderError
from lissom.folder.atomic import write_atomically
from lissom.folder.manifest import Manifest

MANIFEST = "policy.json"
WEIGHTS = "weights.safetensors"
STEP = "step.onnx"
VIEWS = "views.png"
LEROBOT = "config.json"
CHECKPOINT = "checkpoint.safetensors"
LOGS = "logs"

_LEROBOT_TYPE = b'"type": "lissom"'  # Any other config.json is the user's own.


@dataclass(frozen=True)
class PolicyFiles:
    """The contents of a policy folder, checked and in memory."""

    manifest: Manifest
    weights: bytes
    step: bytes
    views: tuple[NDArray[np.uint8], ...] = ()
    """A training frame from each camera, at the size that the policy sees."""

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (folder / MANIFEST).is_file():
            if (folder / CHECKPOINT).is_file():
                raise FolderError(
                    f"Training in {folder} has not finished. Continue it with "
                    "`lissom train --resume`."
                )
            reason = f"it has no {MANIFEST}" if folder.is_dir() else "no such folder"
            raise FolderError(f"There is no policy at {folder}: {reason}.")
        manifest = Manifest.from_json(read_bytes(folder / MANIFEST), folder / MANIFEST)
        contents = {name: read_bytes(folder / name) for name in (WEIGHTS, STEP)}
        for name, content in contents.items():
            if digest(content) != manifest.files.get(name):
                raise FolderError(
                    f"{folder / name} is truncated or damaged: it does not match its "
                    f"checksum in {MANIFEST}. Copy the folder again."
                )
        return cls(manifest, contents[WEIGHTS], contents[STEP], _read_views(folder, manifest))

    def write(self, folder: Path) -> None:
        """Write the manifest last, so that it never vouches for a missing file."""
        contents = {WEIGHTS: self.weights, STEP: self.step}
        files = {name: digest(content) for name, content in contents.items()}
        manifest = self.manifest.model_copy(update={"files": files})
        if self.views:
            contents[VIEWS] = _picture(self.views)
        if not (folder / LEROBOT).exists() or _LEROBOT_TYPE in read_bytes(folder / LEROBOT):
            contents[LEROBOT] = _lerobot_config(manifest)
        contents[MANIFEST] = manifest.model_dump_json(indent=2).encode()
        for name, content in contents.items():
            write_atomically(folder / name, content)


def _lerobot_config(manifest: Manifest) -> bytes:
    """The least that LeRobot's commands need in order to hand a folder to the plugin."""
    action = {"type": "ACTION", "shape": [manifest.spec.action_dim]}
    return json.dumps({"type": "lissom", "output_features": {"action": action}}).encode()


def _picture(views: tuple[NDArray[np.uint8], ...]) -> bytes:
    """One frame above another."""
    width, content = max(view.shape[1] for view in views), io.BytesIO()
    rows = [np.pad(view, ((0, 0), (0, width - view.shape[1]), (0, 0))) for view in views]
    Image.fromarray(np.vstack(rows)).save(content, "png")
    return content.getvalue()


def _read_views(folder: Path, manifest: Manifest) -> tuple[NDArray[np.uint8], ...]:
    sizes = [camera.size for camera in manifest.spec.cameras]
    if not sizes or not (folder / VIEWS).exists():
        return ()
    try:
        with Image.open(folder / VIEWS, formats=["png"]) as image:
            picture = image.convert("RGB")
    except OSError as error:
        raise FolderError(f"{folder / VIEWS} is damaged ({error}). Delete it.") from None
    ends = np.cumsum([height for height, _ in sizes]).tolist()
    boxes = [
        (0, end - height, width, end) for (height, width), end in zip(sizes, ends, strict=True)
    ]
    return tuple(np.asarray(picture.crop(box)) for box in boxes)


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FolderError(f"Cannot read {path}: {error.strerror}.") from None


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
