"""A Gymnasium id with environment options, nested observations and a key mapping."""

import gymnasium as gym
import numpy as np
import pytest
from samples import Reach

import lissom

KEYS = {"state": "robot.arm.position", "goal": "scene.target"}


class NestedReach(Reach):
    """`Reach` under other keys. It has a required option."""

    def __init__(self, reward_scale):
        self.reward_scale, spaces = reward_scale, Reach.observation_space
        arm = gym.spaces.Dict(arm=gym.spaces.Dict(position=spaces["state"]))
        scene = gym.spaces.Dict(target=spaces["goal"])
        self.observation_space = gym.spaces.Dict(robot=arm, scene=scene)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, self.reward_scale * reward, *rest

    def observe(self):
        flat = super().observe()
        return {"robot": {"arm": {"position": flat["state"]}}, "scene": {"target": flat["goal"]}}


gym.register("NestedReach-v0", NestedReach, max_episode_steps=10)


def test_nested_environment_scores_as_the_flat_one(reach_policy):
    options = {"episodes": 3, "quiet": True}
    expected = lissom.evaluate(reach_policy, "Reach-v0", **options)
    env_options = {"reward_scale": 2, "max_episode_steps": 40}
    result = lissom.evaluate(
        reach_policy, "NestedReach-v0", env_options=env_options, keys=KEYS, **options
    )
    assert [record.steps for record in result.records] == [40] * 3
    np.testing.assert_allclose(result.score, 2 * expected.score)
    assert result.env_options == env_options


@pytest.mark.parametrize(
    ("env_options", "keys", "message"),
    [
        ({}, KEYS, "missing 1 required .* 'reward_scale'"),
        ({"reward_scale": 1, "gain": 1}, KEYS, "unexpected keyword argument 'gain'"),
        ({"reward_scale": 1}, {}, r"missing 'state'.*robot\.arm\.position"),
        ({"reward_scale": 1}, {"goal": "target"}, r"observation 'target'.*scene\.target"),
    ],
)
def test_bad_option_or_key_is_named(reach_policy, env_options, keys, message):
    with pytest.raises(lissom.TaskError, match=message):
        lissom.evaluate(reach_policy, "NestedReach-v0", env_options=env_options, keys=keys)
