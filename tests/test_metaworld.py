"""Meta-World's tasks, against Meta-World's own way of making them."""

import pickle

import metaworld
import numpy as np
import pytest
from metaworld.policies import ENV_POLICY_MAP
from samples import select

import lissom
from lissom.config import TEST_SEED, TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.tasks.demonstrate import demonstrate
from lissom.tasks.metaworld_names import NAMES
from lissom.training.planning import plan_run


def test_all_fifty_are_named():
    assert sorted(f"{name}-v3" for name in NAMES) == sorted(metaworld.ALL_V3_ENVIRONMENTS)


@pytest.mark.parametrize("name", NAMES)
def test_a_seed_repeats_its_start_and_the_expert_solves_the_task(name):
    task = lissom.find_task(f"metaworld/{name}")
    with task.make() as env:
        first = env.reset(seed=0)[0]
        runs = (demonstrate(env, task.expert_for(seed), seed) for seed in range(3))
        assert any(run["next.success"][-1] for run in runs)
        tested = env.reset(seed=TEST_SEED)[0]
        np.testing.assert_equal(env.reset(seed=0)[0], first)
        assert not env.step(np.zeros(4))[2]
    scenes = (start["observation.environment_state"] for start in (first, tested))
    assert not np.array_equal(*scenes)


@pytest.mark.filterwarnings("ignore:Constant")
@pytest.mark.parametrize("name", ["box-close", "disassemble", "drawer-open", "window-close"])
def test_an_episode_is_the_one_that_meta_world_gives(name):
    """In these, the first of a reset's two layouts leaves a trace."""
    task = lissom.find_task(f"metaworld/{name}")
    with task.make() as env:
        ours, start = demonstrate(env, task.expert_for(0), 0), env.unwrapped.world._last_rand_vec
    kind, expert = metaworld.ALL_V3_ENVIRONMENTS[f"{name}-v3"], ENV_POLICY_MAP[f"{name}-v3"]()
    own, layout = kind(), {"rand_vec": start, "env_cls": kind, "partially_observable": False}
    own.set_task(metaworld.Task(f"{name}-v3", pickle.dumps(layout)))
    seen, successes = own.reset()[0], []
    for robot, objects, goal, action in zip(
        *(ours[key] for key in ("robot", "objects", "goal", "action")), strict=True
    ):
        np.testing.assert_allclose([*robot, *objects, *goal], [*seen[:18], *seen[36:]], atol=1e-6)
        np.testing.assert_allclose(action, expert.get_action(seen).clip(-1, 1), atol=1e-4)
        seen, *_, info = own.step(action)
        successes.append(info["success"])
    assert successes == [0] * (len(successes) - 1) + [1]


def test_doing_nothing_fails():
    with lissom.find_task("metaworld/pick-place").make() as env:
        env.reset(seed=0)
        steps = [env.step(np.zeros(4)) for _ in range(500)]
    assert not any(reward or ended for _, reward, ended, _, _ in steps)
    assert [truncated for *_, truncated, _ in steps].index(True) == 499


def test_the_hand_and_what_it_holds_are_found_in_a_collected_dataset(tmp_path):
    lissom.collect("metaworld/pick-place", tmp_path, episodes=10, quiet=True)
    manifest, _ = plan_run(open_datasets(tmp_path), TrainConfig(), None, True)
    assert [gripper.dim for gripper in select(tmp_path).spec.grippers] == [3]
    responses, carried = manifest.statistics.responses, manifest.statistics.carried
    assert {i: r.driver for i, r in enumerate(responses) if r.gain} == {0: 0, 1: 1, 2: 2}
    assert {thing.column: thing.carrier for thing in carried} == {4: 0, 5: 1, 6: 2}
    assert manifest.config.smoothing == 1


def test_the_camera_is_upright():
    with lissom.find_task("metaworld/reach").make(cameras=True) as env:
        picture = env.reset(seed=0)[0]["observation.images.corner2"]
    assert picture[:10].mean() < 20 < picture[-10:].mean()  # The sky is black.


def test_a_misspelt_name_lists_the_choices():
    with pytest.raises(lissom.TaskError, match="assembly, basketball"):
        lissom.find_task("metaworld/pick-place-v3")
