"""The control step on ONNX Runtime."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import onnxruntime as ort

from lissom.control.buffers import Binder, StepBuffers
from lissom.errors import FolderError, one_line
from lissom.folder.files import MANIFEST, STEP, PolicyFiles


def open_session(graph: bytes, name: str, batch: int, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # Failures arrive as exceptions.
    options.enable_mem_reuse = False  # Sharing buffers among small nodes costs more than it saves.
    # A known batch size lets the runtime fold away all arithmetic on shapes.
    options.add_free_dimension_override_by_name("batch", batch)
    with _explained(name):
        return ort.InferenceSession(graph, options, ["CPUExecutionProvider"])


def open_onnx(files: PolicyFiles, batch: int, threads: int) -> Binder:
    session = open_session(files.step, STEP, batch, threads)
    taken = {value.name for value in session.get_inputs()}

    def bind(buffers: StepBuffers) -> Callable[[], None]:
        with _explained(STEP):
            binding = session.io_binding()
            # These values share the arrays' memory, so a step copies nothing.
            for name, array in buffers.inputs.items():
                if name != "outlook" or name in taken:  # Format 2 has none.
                    binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array))
            for name, array in buffers.outputs.items():
                binding.bind_ortvalue_output(name, ort.OrtValue.ortvalue_from_numpy(array))
            run = partial(session.run_with_iobinding, binding)
            run()  # The first call is slow; spend it here.
        return run

    return bind


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's exceptions share no other base.
        raise FolderError(
            f"ONNX Runtime {ort.__version__} cannot run {name} as {MANIFEST} "
            f"describes it: {one_line(error)}"
        ) from None
