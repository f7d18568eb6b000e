"""Conditioning on a task's text, and fine-tuning."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import flags, run_lissom, select, snapshot, write_zarr

import lissom
from lissom.config import TrainConfig
from lissom.data.demonstrations import split_episodes
from lissom.data.measuring import measure_statistics

GOALS = {"Go left": [-1, 0], "go right": [1, 0], "go up": [0, 1]}
OPTIONS = {"steps": 500, "width": 32, "batch_size": 128, "quiet": True}


def going(*tasks, seed=0):
    rng, episodes = np.random.default_rng(seed), []
    for task in tasks * 25:
        path = GOALS[task] + (rng.uniform(-1, 1, 2) - GOALS[task]) * 0.8 ** np.arange(31)[:, None]
        episodes.append({"state": path[:-1], "action": path[1:], "task": task})
    return episodes


def end_of(policy, **task):
    position = np.array([0.1, -0.3])
    policy.reset()
    for _ in range(25):
        position = policy.act({"state": position} | task)
    return position


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data = [lissom.Episodes.from_arrays(going(task), 10) for task in ("Go left", "go right")]
    return lissom.train(data, tmp_path_factory.mktemp("tasks"), **OPTIONS)


def test_the_text_chooses_the_behaviour(folder):
    policy = lissom.load(folder)
    assert policy.spec.tasks == ("Go left", "go right")
    np.testing.assert_allclose(end_of(policy, task=" go  LEFT\n"), [-1, 0], atol=0.15)
    np.testing.assert_allclose(end_of(policy, task="go right"), [1, 0], atol=0.15)


@pytest.mark.parametrize("task", [{}, {"task": "go up"}, {"task": 0}])
def test_an_unknown_task_lists_the_known_ones(folder, task):
    with pytest.raises(lissom.ObservationError, match="one of: 'Go left', 'go right'"):
        end_of(lissom.load(folder), **task)


def test_naming_the_inputs_does_not_drop_the_task():
    episodes = going("Go left", "go right")
    assert len(select(episodes, inputs="state").spec.tasks) == 2
    assert not select(episodes, ignore_task=True).spec.tasks
    assert not select(going("go up")).spec.tasks


@given(st.lists(st.sets(st.sampled_from("abcde")), min_size=1, max_size=30), st.floats(0, 0.99))
def test_no_task_is_held_out_altogether(tasks, share):
    trained, _ = split_episodes(tasks, share, 0)
    assert set().union(*(tasks[i] for i in trained)) == set().union(*tasks)


def test_fine_tuning_adds_a_task_and_leaves_its_parent_alone(folder, tmp_path):
    before, more = snapshot(folder), lissom.Episodes.from_arrays(going(*GOALS, seed=1))
    child = lissom.load(lissom.train(more, tmp_path, start_from=folder, steps=500, quiet=True))
    for task, goal in GOALS.items():
        np.testing.assert_allclose(end_of(child, task=task), goal, atol=0.2)
    assert snapshot(folder) == before
    parent = lissom.load(folder).manifest
    assert child.manifest.data.parent == parent.files["weights.safetensors"]
    assert set(child.manifest.data.trained) > set(parent.data.trained)


def test_fine_tuning_starts_from_the_parents_behaviour(reach_policy, reach_zarr, tmp_path):
    options = {"from": str(reach_policy), "steps": 1, "episodes": 5}
    result = run_lissom("train", reach_zarr, reach_zarr, "--out", tmp_path, *flags(options))
    assert "inputs    state (3,), of which 2 values; goal (2,)" in result.stderr
    seen = {"state": [150, 120], "goal": [180, 170]}
    child, parent = lissom.load(tmp_path), lissom.load(reach_policy)
    np.testing.assert_allclose(child.act(seen), parent.act(seen), atol=0.1)


def test_a_joint_that_starts_to_move_gets_a_scale_to_match():
    moving = going("go up")
    still = [e | {key: e[key] * [1, 0] for key in ("state", "action")} for e in moving]
    old, new = (
        measure_statistics(select(e, relative="none"), TrainConfig()) for e in (still, moving)
    )
    merged = old.extended(new)
    assert merged.plan_scale[2][0] == old.plan_scale[2][0]
    assert merged.plan_scale[2][1] > new.plan_scale[2][1]
    assert merged.action_high == new.action_high


def test_fine_tuning_refuses_what_the_weights_cannot_follow(folder, tmp_path):
    episodes = going("go up")
    untold = [{"state": e["state"], "action": e["action"]} for e in episodes]
    for data, options, message in [
        (lissom.Episodes.from_arrays(episodes), {"width": 64}, "width = 32"),
        (lissom.Episodes.from_arrays(episodes, 30), {}, "runs at 10 Hz"),
        (lissom.Episodes.from_arrays(episodes), {"fps": 30}, "10"),
        (lissom.Episodes.from_arrays([{"action": np.ones((5, 2))}]), {}, "no 'state'"),
        (
            lissom.Episodes.from_arrays([e | {"state": e["state"][:, :1]} for e in episodes]),
            {},
            "shape",
        ),
        (write_zarr(tmp_path / "a.zarr", untold), {}, "names none"),
    ]:
        with pytest.raises(lissom.LissomError, match=message):
            lissom.train(data, tmp_path / "out", start_from=folder, steps=1, **options)
    assert not (tmp_path / "out").exists()
