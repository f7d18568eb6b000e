"""The memory and time that training takes on a dataset, and on ten copies of it.

    uv run lissom collect pour --out demos --episodes 50
    uv run benchmarks/scaling.py demos

Each size runs in a process of its own, with an empty frame cache. Memory is Linux's count.
"""

import multiprocessing
import os
import shutil
import tempfile
import threading
import time
from pathlib import Path

import cyclopts
import psutil

from lissom.config import TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.training.planning import plan_run

STEPS = 100


def main(data: Path, *, copies: tuple[int, ...] = (1, 10)) -> None:
    print("episodes  frames  cache, GiB  first start, s  later start, s  step, ms  memory, MiB")
    for count in copies:
        with tempfile.TemporaryDirectory(dir=data.parent) as scratch:
            sources = [shutil.copytree(data, Path(scratch, str(i))) for i in range(count)]
            os.environ["LISSOM_CACHE"] = scratch
            process = multiprocessing.get_context("spawn").Process(target=measure, args=[sources])
            process.start()
            process.join()


def measure(sources: list[Path]) -> None:
    own, peak, starts = psutil.Process(), [0], []

    def watch() -> None:
        """Leave out the mapped cache, which the system gives up when it needs the room."""
        while True:
            memory = own.memory_info()
            peak[0] = max(peak[0], memory.rss - memory.shared)
            time.sleep(0.05)

    threading.Thread(target=watch, daemon=True).start()
    for _ in ("empty", "full"):
        began = time.perf_counter()
        manifest, demos = plan_run(open_datasets(sources), TrainConfig(), None, quiet=True)
        starts.append(time.perf_counter() - began)

    from lissom.evaluation.latency import time_calls
    from lissom.training.trainer import Trainer

    trainer, steps = Trainer(demos, manifest), iter(range(2 * STEPS))
    step = time_calls(lambda: trainer.learn(next(steps), 1e-3), STEPS).p50_ms
    cached = sum(path.stat().st_size for path in sources[0].parent.glob("frames/*"))
    print(
        f"{len(demos.ends):8} {len(demos.states):7} {cached / 2**30:11.2f} {starts[0]:15.1f} "
        f"{starts[1]:15.1f} {step:9.0f} {peak[0] / 2**20:12.0f}"
    )


if __name__ == "__main__":
    cyclopts.run(main)
