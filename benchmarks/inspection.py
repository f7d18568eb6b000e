"""Time `lissom inspect` against decoding a dataset's video once, and at ten times its size.

uv run benchmarks/inspection.py DATA
"""

import os
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import av
import cyclopts
import joblib

import lissom

SIZE_FACTOR = 10


def decode_video(path: Path) -> None:
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_count = 1
        converter = av.video.reformatter.VideoReformatter()
        for frame in container.decode(video=0):
            converter.reformat(frame, format="rgb24").to_ndarray()


def measure_seconds(function: Callable[[], object]) -> tuple[float, float]:
    """Return the wall-clock and the CPU time of one call."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    function()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start


def measure_peak_bytes(function: Callable[[], object]) -> int:
    """Return the peak of Python's and NumPy's allocations. Mapped frames are not counted."""
    tracemalloc.start()
    function()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def main(data: Path) -> None:
    """Print ratios. The larger dataset repeats `data`, and both sizes use a filled frame cache.

    Args:
        data: A LeRobot dataset with videos.
    """
    jobs = [joblib.delayed(decode_video)(path) for path in data.rglob("*.mp4")]
    decode_times = measure_seconds(lambda: joblib.Parallel(-1, "threading")(jobs))
    with tempfile.TemporaryDirectory() as cache_directory:
        os.environ["LISSOM_CACHE"] = cache_directory
        cold_times = measure_seconds(lambda: lissom.inspect(data, quiet=True))
        for name, cold, decode in zip(("wall", "CPU"), cold_times, decode_times, strict=True):
            print(f"{name} time: {cold:.1f} s, {cold / decode:.2f} times that of decoding")

        def inspect_copies(count: int) -> None:
            # A selection keeps each copy's episodes in the one dataset's frame cache.
            copies = [lissom.open_dataset(data, include="all") for _ in range(count)]
            lissom.inspect(lissom.open_dataset(copies), quiet=True)

        for name, measure in [
            ("CPU time", lambda function: measure_seconds(function)[1]),
            ("peak memory", measure_peak_bytes),
        ]:
            small = measure(lambda: inspect_copies(1))
            large = measure(lambda: inspect_copies(SIZE_FACTOR))
            print(f"{name} at {SIZE_FACTOR} times the size: {large / small:.1f} times", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
