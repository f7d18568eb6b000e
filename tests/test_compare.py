"""Suites: their checks, shared and resumed work, failures, and a real Ray cluster."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import psutil
import pytest
from samples import LISSOM, flags, run_lissom, snapshot

import lissom
from lissom.comparison.graph import Graph
from lissom.comparison.methods import METHODS
from lissom.comparison.results import Comparison, Row, Run
from lissom.comparison.suite import Suite
from lissom.folder.files import PolicyFiles

SUITES = Path(__file__).parents[1] / "benchmarks/suites"
TINY = """
tasks = [{ task = "drift-push", demonstrations = 3 }]
episodes = 2
[options]
steps = 400
width = 8
batch_size = 8
encoder_blocks = 0
head_blocks = 1
"""


def suite(folder, text):
    (path := folder / "suite.toml").write_text(text)
    return path


def kill_the_trainer(out, root):
    """Among our own descendants, once it has a checkpoint."""
    deadline = time.monotonic() + 240
    while time.monotonic() < deadline:
        for lock in out.glob("trained/*/.lock"):
            if lock.with_name("checkpoint.safetensors").exists():
                for child in root.children(recursive=True):
                    try:
                        if str(lock) in [file.path for file in child.open_files()]:
                            return child.kill()
                    except psutil.Error:
                        continue
        time.sleep(0.05)
    raise AssertionError("No training began.")


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    """Three methods on one set of weights, and one that diverges. A worker is killed."""
    folder = tmp_path_factory.mktemp("compare")
    methods = '["mf-1", "mf-8", "mf-ws", { name = "a|b", learning_rate = 1e30 }]'
    path = suite(folder, f"methods = {methods}{TINY}")
    command = [*LISSOM, "compare", path, "--out", folder / "out", "--json", "--workers", "1"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as run:
        kill_the_trainer(folder / "out", psutil.Process(run.pid))
        output, errors = run.communicate()
    assert run.returncode == 1, errors
    return path, folder / "out", json.loads(output)


def test_a_killed_worker_and_a_failed_cell_lose_nothing_else(compared):
    _, out, result = compared
    assert [row["episodes"] for row in result["rows"]] == [2, 2, 2, 0]
    assert result["rows"][0]["runs"][0]["training_seconds"] is None  # It was resumed.
    (failure,) = result["failures"]
    assert failure.startswith("a|b on drift-push, seed 0: Training diverged")
    assert json.loads((out / "results.json").read_text()) == result
    assert "| a\\|b | n/a |" in (out / "results.md").read_text()
    assert sorted(path.stem for path in out.glob("*.png")) == ["jerk", "latency", "score"]


def test_methods_share_weights_and_score_as_eval_does(compared):
    runs = [row["runs"][0] for row in compared[2]["rows"][:3]]
    files = [PolicyFiles.read(Path(run["policy"])) for run in runs]
    assert len({own.weights for own in files}) == 1
    assert [own.manifest.config.planning for own in files] == ["cold", "cold", "uniform"]
    alone = lissom.evaluate(runs[1]["policy"], "drift-push", episodes=2, chunk=8, quiet=True)
    assert (
        alone.jerk_mean == runs[1]["evaluation"]["jerk_mean"] != runs[0]["evaluation"]["jerk_mean"]
    )


def test_an_edited_suite_does_only_what_is_new(compared, tmp_path):
    _, out, before = compared
    made = {path: path.stat().st_mtime_ns for path in out.glob("*/*.json")}
    path = suite(tmp_path, f'methods = ["mf-ws"]{TINY}[sweep]\naction_noise = [0, 9.5]')
    result = lissom.compare(path, out, workers=1, quiet=True)
    assert {path: path.stat().st_mtime_ns for path in made} == made
    assert [path.parent.name for path in set(out.glob("*/*.json")) - set(made)] == ["scores"]
    assert [row.value for row in result.rows] == [0, 9.5]
    assert result.rows[0].jerk_mean == before["rows"][2]["jerk_mean"] != result.rows[1].jerk_mean


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its process, and a call that runs a command on it and returns the JSON."""
    home = tmp_path_factory.mktemp("home")
    head = (
        "import ray, sys; from ray.cluster_utils import Cluster; "
        "cluster = Cluster(True, head_node_args={'num_cpus': 1, 'include_dashboard': False, "
        "'node_ip_address': '127.0.0.1', 'object_store_memory': 100_000_000}); "
        "print(cluster.address, flush=True); sys.stdin.read(); cluster.shutdown()"
    )
    # Keep Ray on loopback. Without this file it asks cloud metadata servers where it is,
    # and without a dead URL it tells its makers that usage reports are off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    env = os.environ | {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    env |= {"HOME": str(home), "RAY_USAGE_STATS_REPORT_URL": "none:"}
    env["RAY_worker_niceness"] = "0"  # Or a busy machine starves its workers.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": env}
    with subprocess.Popen([sys.executable, "-c", head], **pipes) as process:
        address = process.stdout.readline().strip()
        yield (
            psutil.Process(process.pid),
            lambda *command: run_lissom(*command, "--json", "--ray", address, env=env),
        )


def test_a_ray_cluster_gives_the_same_result_with_a_worker_killed(compared, cluster, tmp_path):
    path, out = suite(tmp_path, f'methods = ["mf-1"]{TINY}'), tmp_path / "out"
    with ThreadPoolExecutor() as pool:
        killed = pool.submit(kill_the_trainer, out, cluster[0])
        output = cluster[1]("compare", path, "--out", out).stdout
        killed.result()
    (run,) = json.loads(output)["rows"][0]["runs"]
    assert run["training_seconds"] is None
    assert run["evaluation"] == compared[2]["rows"][0]["runs"][0]["evaluation"]


def test_a_ray_cluster_collects_and_evaluates_as_one_process_does(compared, cluster, tmp_path):
    policy = compared[2]["rows"][0]["runs"][0]["policy"]
    how = {"episodes": 23, "max_steps": 20}
    printed = cluster[1]("eval", policy, "--task", "drift-push", *flags(how)).stdout
    local = lissom.evaluate(policy, "drift-push", workers=1, quiet=True, **how)
    assert json.loads(printed) == json.loads(json.dumps(asdict(local)))
    cluster[1]("collect", "drift-push", "--out", tmp_path / "far", *flags(how))
    lissom.collect("drift-push", tmp_path / "near", workers=1, quiet=True, **how)
    assert snapshot(tmp_path / "far") == snapshot(tmp_path / "near")


def test_a_cluster_without_a_gpu_is_named_and_not_waited_for(cluster, tmp_path):
    path = suite(tmp_path, f'methods = ["mf-1"]{TINY}')
    refused = cluster[1]("compare", path, "--out", tmp_path / "out", "--device", "cuda")
    assert "has no GPU" in refused.stderr


def test_twelve_methods_take_eight_trainings(tmp_path):
    graph = Graph(tmp_path)
    methods = tuple(name for name, options in METHODS.items() if "preset" not in options)
    cells = Suite(methods=methods, tasks=("drift-push",), seeds=(0, 1)).cells(tmp_path)
    assert len({graph.add(cell).trained for cell in cells}) == 2 * 8
    assert len(cells) == len({graph.add(cell).scored for cell in cells}) == 2 * 12


@pytest.mark.parametrize("path", sorted(SUITES.glob("*.toml")), ids=lambda path: path.stem)
def test_the_included_suites_are_valid(path):
    assert Suite.read(path).cells(path.parent)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('method = ["amf"]', "Did you mean methods"),
        ('methods = ["fm8"]', "Choose from: default, fm-8"),
        ('methods = [{ method = "amf", warmstart = 0.2 }]', "Did you mean warm_start"),
        ('methods = [{ method = "mf-1", planner = "rtc" }]', "For mf-1.*Choose adaptive"),
        ('methods = [{ method = "fm-8", warm_start = 0.5 }]', "warm_start has no effect"),
        ('methods = [{ method = "sdp", chunk = 8 }]', "chunk must be 1"),
        ('methods = [{ method = "fm-8", delay = 3 }]', "horizon is 10"),
        ('methods = ["amf", { method = "amf", width = 8 }]', "amf twice"),
        ("methods = []", "at least 1"),
        ('tasks = ["pusht"]', "needs data"),
        ('tasks = ["metaworld/box"]', "box-close"),
        ('tasks = [{ task = "stack", collect = "pour" }]', "another scene"),
        ('tasks = [{ task = "stack", demos = 5 }]', "from: task, data, collect"),
        ("seeds = [1, 1]", "seed 1 twice"),
        ("options = { seed = 1 }", "Unknown option 'seed'"),
        ("sweep = { delay = [0], chunk = [1] }", "at most 1"),
        ("sweep = { action_noise = [0, -1] }", "action_noise is -1"),
        ("seeds = [", "not TOML"),
    ],
)
def test_a_bad_suite_is_refused_before_any_work(text, message, tmp_path):
    lines = {"methods": 'methods = ["amf"]', "tasks": 'tasks = ["drift-push"]'}
    path = suite(tmp_path, "\n".join((lines | {text.split()[0]: text}).values()))
    with pytest.raises(lissom.LissomError, match=message):
        lissom.compare(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_data_that_does_not_fit_and_a_strangers_folder_are_refused(reach_zarr, tmp_path):
    data = os.path.relpath(reach_zarr, tmp_path)
    text = f'\ufeffmethods = ["amf"]\r\ntasks = [{{ task = "drift-push", data = "{data}" }}]'
    with pytest.raises(lissom.TaskError, match=r"For amf on drift-push: .* does not fit"):
        lissom.compare(suite(tmp_path, text), tmp_path / "out")
    with pytest.raises(lissom.FolderError, match="other files"):
        lissom.compare(suite(tmp_path, text), tmp_path)


def test_a_row_pools_its_seeds_with_wilsons_interval():
    def run(outcomes):
        records = [{"score": float(x), "success": x, "jerk_mean": 2.0} for x in outcomes]
        return Run(0, Path(), evaluation={"records": records}, latency_ms=1.0)

    (cell,) = Suite(methods=("amf",), tasks=("drift-push",)).cells(Path())
    row = Row.pool(cell, [run([True] * 50), run([True] * 40 + [False] * 10), Run(2, Path(), "x")])
    np.testing.assert_allclose([row.score, *row.score_interval], [0.9, 0.8256, 0.9448], atol=1e-4)
    line = "| amf | 0.900 [0.826, 0.945] | 90% [83%, 94%] | 2 | 1.00 | 100 |"
    assert str(Comparison(Path(), None, [row], [])).endswith(line)
