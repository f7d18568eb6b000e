"""Write the file."""

import os
from dataclasses import dataclass
from pathlib import Path

from lissom.config import Limits
from lissom.control.backends import Runtime
from lissom.errors import ConfigError, FolderError
from lissom.folder.atomic import write_atomically, writing
from lissom.folder.files import PolicyFiles

_MARK = "lissom.exported"  # The metadata key under which the file describes itself.
_REFUSAL = "refused: an input is not finite, is wildly out of range, or names no task"


@dataclass(frozen=True)
class Export:
    path: Path
    inputs: dict[str, str]
    outputs: dict[str, str]

    def __str__(self) -> str:
        lines = [f"input     {name}: {kind}" for name, kind in self.inputs.items()]
        lines += [f"output    {name}: {kind}" for name, kind in self.outputs.items()]
        return "\n".join([*lines, f"saved     {self.path}"])


def export(
    folder: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    limits: Limits | None = Limits(),
    overwrite: bool = False,
) -> Export:
    """Write all of `act`, resizing and limits included, as one ONNX file.

    Args:
        out: By default, `policy.onnx` in the folder.
        overwrite: Replace a file that is not an exported policy.
    """
    files, path = PolicyFiles.read(Path(folder)), Path(out or Path(folder, "policy.onnx"))
    limits = Runtime.parse({"limits": limits}).limits
    with writing(path):
        if path.is_dir() or (path.exists() and not overwrite and not _is_exported(path)):
            raise FolderError(
                f"{path} exists. Choose another --out, or pass --overwrite for a file."
            )
    # PyTorch takes seconds to import, so bad input is refused first.
    from onnxscript import ir

    from lissom.control.torch_backend import load_step
    from lissom.exporting.standalone import OUTPUTS, OWN_INPUTS, Standalone
    from lissom.training.export import trace

    if taken := set(files.manifest.spec.shapes) & {*OWN_INPUTS, *OUTPUTS}:
        raise ConfigError(f"The input '{min(taken)}' has a name that the exported file needs.")
    module = Standalone(load_step(files), files.manifest, limits)
    model = trace(module, module.example(), list(OUTPUTS))
    for node in model.graph:  # The runtime's error quotes the name.
        if node.op_type == "Gather" and getattr(node.inputs[0], "name", "") == "gate":
            node.name = _REFUSAL
    model.metadata_props[_MARK] = files.manifest.spec.model_dump_json()
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, ir.to_proto(model).SerializeToString())
    inputs, outputs = (
        {str(v.name): f"{v.dtype and v.dtype.numpy()} {tuple(v.shape or ())}" for v in values}
        for values in (model.graph.inputs, model.graph.outputs)
    )
    return Export(path, inputs, outputs)


def _is_exported(path: Path) -> bool:
    return path.suffix == ".onnx" and _MARK.encode() in path.read_bytes()
