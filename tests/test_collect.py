import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from samples import frames_of, run_lissom, select, snapshot

import lissom
from lissom.data import lerobot_writer
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrate

CAMERA, STATE = "observation.images.top", "observation.state"
HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def collected(tmp_path_factory):
    root = tmp_path_factory.mktemp("collected")
    result = run_lissom(
        "collect",
        "drift-push",
        "--out",
        root,
        "--episodes",
        3,
        "--seed",
        7,
        "--observe",
        "cameras",
        "--json",
    )
    assert json.loads(result.stdout)["episodes"] == 3
    return root


def assert_same_as_lerobot(root, saved):
    """`saved` is what `lerobot_side.py read` made of the dataset."""
    theirs = np.load(saved)
    inputs = [name for name in theirs if name.startswith("observation")]
    demos = select(root, inputs=inputs)
    states = [theirs[f.name].reshape(len(demos.states), -1) for f in demos.spec.inputs]
    np.testing.assert_array_equal(demos.states, np.hstack(states))
    np.testing.assert_array_equal(demos.actions, theirs["action"])
    assert [task for r in demos.recordings for task in r.tasks] == theirs["task"].tolist()
    assert demos.ends.tolist() == np.bincount(theirs["episode_index"]).cumsum().tolist()
    np.testing.assert_allclose(demos.actions.mean(0), theirs["action mean"], rtol=1e-4)
    np.testing.assert_allclose(demos.actions.std(0), theirs["action std"], rtol=1e-3)
    for i, camera in enumerate(demos.spec.cameras):
        # Builds of FFmpeg may round a colour differently.
        np.testing.assert_allclose(frames_of(demos, i), theirs[camera.name].astype(int), atol=2)
    return demos


def test_lissom_reads_what_lerobot_wrote():
    demos = assert_same_as_lerobot(
        HERE / "fixtures/lerobot-0.7.1", HERE / "fixtures/lerobot-0.7.1.npz"
    )
    assert len(demos.spec.cameras) == 2
    assert demos.spec.action_names == ["pan", "lift"]


@pytest.mark.skipif(
    "LEROBOT_PYTHON" not in os.environ,
    reason="set LEROBOT_PYTHON, as the README says",
)
@pytest.mark.parametrize("observe", ["state", "cameras"])
def test_lerobot_reads_what_lissom_wrote(tmp_path, observe):
    root, saved = tmp_path / "set", tmp_path / "read.npz"
    lissom.collect("drift-push", root, episodes=3, observe=observe, quiet=True)
    command = [os.environ["LEROBOT_PYTHON"], HERE / "lerobot_side.py", "read", root, saved]
    subprocess.run(command, check=True, env=os.environ | {"HF_HOME": str(tmp_path)})
    assert_same_as_lerobot(root, saved)


def test_the_dataset_holds_what_the_expert_saw_and_did(collected):
    task, demos = TASKS["drift-push"], select(collected)
    assert demos.spec.shapes == {STATE: (2,), CAMERA: (128, 128, 3)}
    assert demos.spec.fps == 10
    run, recording = (
        demonstrate(task.make(cameras=True), task.expert_for(8), 8),
        demos.recordings[1],
    )
    np.testing.assert_array_equal(recording.states, run["agent"].astype(np.float32))
    np.testing.assert_array_equal(recording.actions, run["action"].astype(np.float32))
    errors = abs(recording.frames[0].astype(int) - run["top"])
    assert errors.mean() < 1.5
    gaps = [abs(frame.astype(int) - run["top"]).sum((1, 2, 3)) for frame in recording.frames[0]]
    assert np.argmin(gaps, axis=1).tolist() == list(range(len(gaps)))
    assert not [p for p in lissom.inspect(collected).problems if p.kind != "idle"]


def test_the_stored_statistics_are_those_of_all_episodes(collected):
    stats, actions = (
        json.loads((collected / "meta/stats.json").read_text()),
        select(collected).actions,
    )
    for key in ("min", "max", "mean", "std"):
        np.testing.assert_allclose(stats["action"][key], getattr(actions, key)(0), rtol=1e-5)
    assert np.shape(stats[CAMERA]["mean"]) == (3, 1, 1)


def test_a_policy_trained_on_it_runs_in_the_task(collected, tmp_path):
    lissom.train(collected, tmp_path, steps=2, batch_size=8, width=16, image_size=32, quiet=True)
    assert lissom.evaluate(tmp_path, "drift-push", episodes=2, quiet=True).episodes == 2


@pytest.mark.parametrize("writes", range(6, 11))
def test_a_crash_at_any_write_loses_one_episode_at_most(collected, tmp_path, monkeypatch, writes):
    """The first episode takes six writes, and the second five."""
    calls, write = iter(range(99)), lerobot_writer.write_atomically
    options = {"episodes": 3, "seed": 7, "observe": "cameras", "quiet": True}

    def crash(path, content):
        if next(calls) == writes:
            path.with_name(f"{path.name}.partial").write_bytes(content[:100])
            raise KeyboardInterrupt
        write(path, content)

    monkeypatch.setattr(lerobot_writer, "write_atomically", crash)
    with pytest.raises(KeyboardInterrupt):
        lissom.collect("drift-push", tmp_path, **options)
    left, whole = select(tmp_path), select(collected)
    assert len(left.ends) == (2 if writes > 8 else 1)
    np.testing.assert_array_equal(frames_of(left), frames_of(whole)[: len(left.states)])
    lissom.collect("drift-push", tmp_path, resume=True, **options)
    assert snapshot(tmp_path) == snapshot(collected)


def test_a_first_episode_without_its_totals_is_saved_again(tmp_path):
    lissom.collect("drift-push", tmp_path, episodes=1, quiet=True)
    whole = snapshot(tmp_path)
    (tmp_path / "meta/info.json").unlink()
    lissom.collect("drift-push", tmp_path, episodes=1, resume=True, quiet=True)
    assert snapshot(tmp_path) == whole


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("drift-push", {}, "not empty"),
        ("drift-push", {"resume": True, "seed": 7}, "was not collected"),
        ("drift-push", {"resume": True, "observe": "cameras"}, "was not collected"),
        ("drift-push", {"seed": 99_950}, "kept for evaluation"),
        ("drift-push", {"observe": "sound"}, "observe"),
        ("pusht", {}, "no scripted expert. These do: drift-push"),
    ],
)
def test_bad_requests_change_nothing(collected, task, options, message):
    before = snapshot(collected)
    with pytest.raises(lissom.LissomError, match=message):
        lissom.collect(task, collected, **options)
    assert snapshot(collected) == before
