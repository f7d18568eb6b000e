"""Noise on a task's actions, and what training does so that a policy recovers."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from samples import reaching_episodes, select

import lissom
from lissom.config import Perturbation, TrainConfig
from lissom.tasks.perturbations import ActionNoise
from lissom.training.augment import StateAugmenter
from lissom.training.planning import plan_run


class Echo(gym.Env):
    def reset(self, *, seed=None, options=None):
        return None, {}

    def step(self, action):
        return action, 0, False, False, {}


def test_action_noise_has_its_spread_and_correlation_and_spares_grippers():
    env = ActionNoise(Echo(), Perturbation(action_noise=0.3, noise_correlation=0.8), [0, 2])

    def episode(seed):
        env.reset(seed=seed)
        return [env.step(np.ones(3))[0] - 1 for _ in range(20)]

    noise = np.array([episode(seed) for seed in range(1000)])
    assert not noise[..., 1].any()
    np.testing.assert_allclose(noise[..., ::2].std((0, 2)), 0.3, rtol=0.06)
    for lag in (1, 5):
        found = np.corrcoef(noise[:, lag:, 0].ravel(), noise[:, :-lag, 0].ravel())[0, 1]
        assert found == pytest.approx(0.8**lag, abs=0.03)
    np.testing.assert_array_equal(episode(7), noise[7])


def test_noise_lowers_a_score_and_is_reported(reach_policy):
    quiet, noisy = (
        lissom.evaluate(reach_policy, "Reach-v0", episodes=5, action_noise=sigma, quiet=True)
        for sigma in (0, 20)
    )
    assert noisy.score < 1.5 * quiet.score < 0
    assert (noisy.action_noise, noisy.noise_correlation) == (20, 0.9)


def test_a_displaced_robot_is_given_the_velocity_that_leads_back():
    rng, episodes = np.random.default_rng(0), []
    for _ in range(10):
        actions = np.repeat(rng.uniform(-1, 1, (20, 2)), 10, axis=0)
        speed, states = np.zeros(2), [np.zeros(2)]
        for action in actions[:-1]:
            speed = 0.8 * speed + 0.2 * action * [0.01, -0.03]
            states.append(states[-1] + speed)
        episodes.append({"state": np.array(states), "action": actions})
    config = TrainConfig(state_noise=0, horizon=40, past=0, pose_noise=0.05)
    manifest, _ = plan_run(lissom.Episodes.from_arrays(episodes), config, None, True)
    torch.manual_seed(0)
    still = torch.zeros(200, 2)
    (state, _), _, actions, _ = StateAugmenter(manifest)(
        still, still, None, torch.zeros(200, 40, 2)
    )
    assert state.abs().max() > 0.005
    arrived = state + actions.sum(1) * torch.tensor([0.01, -0.03])
    assert arrived.abs().max() < 0.02 * state.abs().max()


@pytest.mark.parametrize(("failures", "kept"), [(0, 10), (3, 7), (5, 10), (10, 10)])
def test_failed_episodes_are_left_out_where_most_succeed(failures, kept):
    episodes = [
        episode | {"next.success": np.arange(len(episode["goal"])) > (99 if i < failures else 20)}
        for i, episode in enumerate(reaching_episodes(10))
    ]
    assert [r.episode.number for r in select(episodes).recordings] == list(range(10 - kept, 10))
    assert len(select(episodes, keep_failed=True).ends) == 10
