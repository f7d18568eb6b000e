import fcntl
import gc
import os
import re
import shutil
from pathlib import Path

import pytest
from arms import sweeps
from filelock import FileLock
from hypothesis import settings
from samples import SMALL, reaching_episodes, write_zarr

import lissom
from lissom.devices import present
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrations

# Two test processes share the cores, and threads that wait for each other then crawl.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Tracing a policy allocates so many objects that the default threshold costs a sixth of its time.
gc.set_threshold(100_000)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50)
settings.load_profile("seeded")

LONG = re.compile(
    "compare|distributed|franka|grippers|guard|methods|plugin|point|robomimic|running|training|view"
)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A test marked `alone` needs both cores, so the other process waits for it."""
    with Path(__file__).open() as shared:
        fcntl.flock(shared, fcntl.LOCK_EX if item.get_closest_marker("alone") else fcntl.LOCK_SH)
        return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Skip a test that could not create an OpenGL context, unless rendering is required."""
    report = yield
    error = call.excinfo.value if call.excinfo else None
    lacks_opengl = isinstance(error, lissom.TaskError) and "cannot render here" in str(error)
    if lacks_opengl and not os.environ.get("LISSOM_REQUIRE_RENDERING"):
        reason = "needs Mesa: sudo apt install libegl1 libopengl0 libgl1-mesa-dri"
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1] + 1, reason)
    return report


def pytest_collection_modifyitems(items):
    """Tests that run alone come first, and short files last, so that no process waits long."""
    alone = {item.path for item in items if item.get_closest_marker("alone")}
    items.sort(key=lambda item: (item.path not in alone, not LONG.search(item.path.stem)))
    for item in items:
        if item.get_closest_marker("gpu") and "cuda" not in present():
            item.add_marker(pytest.mark.skip("needs an NVIDIA GPU"))


@pytest.fixture(scope="session", autouse=True)
def private_and_offline(tmp_path_factory):
    """No test touches the user's caches, or any host."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LISSOM_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("HF_LEROBOT_HOME", str(tmp_path_factory.mktemp("lerobot")))
        patch.setenv("LISSOM_DEVICE", "cpu")  # Tests of a GPU ask for it.
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.delenv("LISSOM_API_KEY", raising=False)
        yield


@pytest.fixture(scope="session")
def opengl():
    """For tests that render in a subprocess, whose error the hook above cannot see."""
    with lissom.find_task("stack").make(cameras=True) as env:
        env.reset(seed=0)


@pytest.fixture(scope="session")
def public_data():
    path = Path(__file__).parents[2] / "shared/data"
    if not path.exists():
        pytest.skip("needs the public demonstrations in ../shared/data")
    return path


@pytest.fixture(scope="session")
def pusht_zarr(public_data):
    return public_data / "pusht_cchi_v7_replay.zarr"


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Return a function that fills a directory once for all test processes.

    Tests must not change such a directory.
    """
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def build(name, fill_directory):
        directory, marker = root / name, root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                fill_directory(directory)
                marker.touch()
        return directory

    return build


@pytest.fixture(scope="session")
def reach_zarr(build_once):
    return build_once("reach.zarr", lambda path: write_zarr(path, reaching_episodes()))


@pytest.fixture(scope="session")
def reach_policy(build_once, reach_zarr):
    """Trained without interruption."""
    return build_once("reach", lambda path: lissom.train(reach_zarr, path, quiet=True, **SMALL))


@pytest.fixture(scope="session")
def push_policy(build_once):
    def train(directory):
        data = demonstrations(TASKS["drift-push"], 10, quiet=True)
        lissom.train(data, directory, quiet=True, steps=50, width=16)

    return build_once("push", train)


@pytest.fixture(scope="session")
def arm_policy(build_once):
    """An SO-101 with two cameras, at 50 Hz."""
    options = {"steps": 250, "width": 32, "batch_size": 64, "image_size": 32, "quiet": True}
    return build_once("arm", lambda path: lissom.train(sweeps(cameras=True), path, **options))


@pytest.fixture(scope="session")
def slalom_demos(build_once):
    return build_once(
        "slalom-data", lambda path: lissom.collect("slalom", path, episodes=50, quiet=True)
    )


@pytest.fixture(scope="session")
def slalom_guard(build_once, slalom_demos):
    def train_and_calibrate(directory):
        lissom.train(slalom_demos, directory, steps=2500, width=64, quiet=True)
        lissom.calibrate(directory, slalom_demos, quiet=True)

    return build_once("slalom", train_and_calibrate)
