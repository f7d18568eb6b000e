"""The tasks whose goal only an agent knows."""

import numpy as np
import pytest

import lissom
from lissom.data.readers.formats import open_datasets
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrate

each_task = pytest.mark.parametrize("task", [TASKS[n] for n in ("slalom", "keypad", "charger")])


def play(task, seed, propose):
    env = task.make()
    observation, done = env.reset(seed=seed)[0], False
    while not done:
        for action in propose(observation)[:5]:
            observation, _, terminated, truncated, info = env.step(action)
            if done := terminated or truncated:
                break
    return info["is_success"], info["metrics"]["wrong_goal"]


@each_task
def test_the_expert_succeeds_a_seed_repeats_and_doing_nothing_fails(task):
    runs = [demonstrate(task.make(), task.expert_for(seed), seed) for seed in (0, *range(40))]
    np.testing.assert_equal(runs[0], runs[1])
    assert all(run["next.success"][-1] for run in runs)
    assert play(task, 0, lambda seen: np.zeros((5, len(seen["pose"])))) == (False, False)


@each_task
def test_the_program_knows_the_goal_and_often_fails(task):
    success, wrong = np.mean([play(task, seed, task.program) for seed in range(100)], axis=0)
    assert 0.25 < success < 0.75
    assert wrong == 0


@each_task
def test_a_skilled_way_to_another_goal_is_the_wrong_goal(task):
    env, outcomes = task.make(), []
    for seed in range(20):
        observation, expert, done = env.reset(seed=seed)[0], task.expert_for(seed), False
        while not done:
            mirrored = observation | {"hidden_goal": -observation["hidden_goal"]}
            observation, _, terminated, truncated, info = env.step(expert.act(mirrored))
            done = terminated or truncated
        outcomes.append((info["metrics"]["wrong_goal"], info["metrics"]["crashed"]))
    wrong, crashed = np.mean(outcomes, axis=0)
    assert wrong > 0.5
    assert crashed == 0


@each_task
def test_neither_the_scene_nor_the_camera_shows_the_goal(task):
    env = task.make(render=True, cameras=True)
    seen, shown = env.reset(seed=3)[0], env.render()
    np.testing.assert_array_equal(seen["observation.environment_state"], seen["scene"])
    env.unwrapped._goal = env.unwrapped._goal + 0.04
    np.testing.assert_array_equal(env.unwrapped._observe()["top"], seen["top"])
    assert (env.render() != shown).any()


def test_the_goal_is_recorded_only_when_asked_for(tmp_path):
    for with_goal in (False, True):
        out = tmp_path / str(with_goal)
        lissom.collect("charger", out, episodes=1, with_goal=with_goal, quiet=True)
        assert ("observation.goal" in open_datasets(out, None).columns) == with_goal
    with pytest.raises(lissom.TaskError, match="hides no goal"):
        lissom.collect("drift-push", tmp_path / "other", with_goal=True)
