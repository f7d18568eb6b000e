import gymnasium as gym
import numpy as np
import pytest
import zarr
from gymnasium.utils.env_checker import check_env

from lissom import TaskError
from lissom.tasks.catalog import TASKS, find_task
from lissom.tasks.demonstrate import demonstrations
from lissom.tasks.drift_push import BLOCK, ZONE, DriftPushEnv
from lissom.tasks.drift_push_expert import DriftPushExpert


def play(name, seed, act):
    """The best reward, the success, and every observation."""
    env, rewards, done = TASKS[name].make(), [], False
    seen = [env.reset(seed=seed)[0]]
    while not done:
        observation, reward, terminated, truncated, info = env.step(act(seen))
        seen.append(observation)
        rewards.append(reward)
        done = terminated or truncated
    return max(rewards), info["is_success"], seen


def hold_still(seen):
    return seen[0]["agent"] if "agent" in seen[0] else seen[0]["state"][:2]


def expert_results(episodes, view):
    results = []
    for seed in range(episodes):
        expert = DriftPushExpert(seed)
        results.append(play("drift-push", seed, lambda s, e=expert: e.act(view(s)))[:2])
    return np.mean(results, axis=0)


@pytest.mark.parametrize("name", ["pusht", "drift-push"])
def test_a_seed_repeats_its_episode_and_doing_nothing_fails(name):
    runs = [play(name, seed, hold_still) for seed in (0, 0, *range(1, 10))]
    np.testing.assert_equal(runs[0], runs[1])
    assert len({tuple(hold_still(seen)) for _, _, seen in runs}) == 10
    assert not any(success for _, success, _ in runs)
    assert np.mean([score for score, _, _ in runs]) < 0.25


def test_drift_push_is_a_gymnasium_environment():
    with pytest.warns(UserWarning, match="Box"):  # Its spaces are in pixels, and unbounded.
        check_env(DriftPushEnv(), skip_render_check=True)


def test_zones_are_small_and_drift_half_a_block_in_eight_steps():
    zones = np.array([[o["zones"] for o in play("drift-push", s, hold_still)[2]] for s in range(5)])
    drift = np.linalg.norm(zones[:, 8:] - zones[:, :-8], axis=-1).mean()
    assert 0.4 < drift / BLOCK < 0.55
    assert ZONE <= 2 * BLOCK


def test_overlap_is_the_share_of_both_blocks_under_the_better_assignment():
    env = DriftPushEnv()
    zones = env.reset(seed=0)[0]["zones"]
    for first, second, expected in [
        (zones[0], zones[1], 1.0),
        (zones[1], zones[0] + [ZONE / 2, 0], 0.75),
        (zones[0], zones[0], 0.5),
    ]:
        for block, position in zip(env._blocks, (first, second), strict=True):
            block.position, block.angle = tuple(position), 0.3
        assert env._overlap() == pytest.approx(expected)


def test_the_expert_succeeds_only_if_it_keeps_looking():
    def last_look(seen):
        return seen[(len(seen) - 1) // 8 * 8]

    score, success = expert_results(200, lambda seen: seen[-1])
    assert success >= 0.95
    assert expert_results(50, last_look)[0] < score - 0.2
    # Even with the pusher and the blocks in full view, old news of the zones costs it.
    stale = expert_results(50, lambda seen: seen[-1] | {"zones": last_look(seen)["zones"]})
    assert stale[1] < success - 0.3


def test_demonstrations_replay_and_vary_in_order_and_assignment():
    data = demonstrations(TASKS["drift-push"], 20, quiet=True)
    actions, blocks = ([e.track(key).read() for e in data.episodes] for key in ("action", "blocks"))
    seen = play("drift-push", 13, lambda seen: actions[13][len(seen) - 1])[2]
    np.testing.assert_array_equal([o["blocks"] for o in seen[:-1]], blocks[13])
    moved_first = [(abs(b - b[0]).sum(2) > 20).argmax(0).argmin() for b in blocks]
    leftmost = [b[-1, :, 0].argmin() for b in blocks]
    assert len(set(zip(moved_first, leftmost, strict=True))) == 4


def test_pusht_is_gym_pusht_step_for_step():
    rng = np.random.default_rng(0)
    ours, theirs = TASKS["pusht"].make(), gym.make("gym_pusht:gym_pusht/PushT-v0")
    rewards = set()
    for seed in range(3):
        state = theirs.reset(seed=seed)[0]
        np.testing.assert_array_equal(ours.reset(seed=seed)[0]["state"], state)
        for _ in range(300):
            action = (state[2:4] + rng.normal(0, 60, 2)).astype(np.float32)
            state, *expected, _ = theirs.step(action.astype(np.float64))
            observation, *outcome, _ = ours.step(action)
            np.testing.assert_array_equal(observation["state"], state)
            assert outcome == pytest.approx(expected)
            rewards.add(outcome[0])
    assert len(rewards) > 20


def test_pusht_pictures_are_gym_pushts_own():
    ours = TASKS["pusht"].make(cameras=True)
    theirs = gym.make("gym_pusht:gym_pusht/PushT-v0", obs_type="pixels")
    for seed in range(3):
        np.testing.assert_array_equal(ours.reset(seed=seed)[0]["img"], theirs.reset(seed=seed)[0])


@pytest.mark.parametrize("episode", [1, 100, 205])
def test_pusht_observes_what_the_dataset_recorded(pusht_zarr, episode):
    root = zarr.open_group(pusht_zarr, mode="r")
    rows = slice(*root["meta/episode_ends"][episode - 1 : episode + 1])
    data = {key: root["data"][key][rows] for key in ("state", "keypoint", "action")}
    env = TASKS["pusht"].make().unwrapped
    env.reset(seed=0)
    start = data["state"][0].tolist()
    env.agent.position, env.block.angle, env.block.position = start[:2], start[4], start[2:4]
    for frame in range(1, 45):
        observation = env.step(data["action"][frame - 1])[0]
        for key in observation:
            np.testing.assert_allclose(observation[key], data[key][frame], atol=0.5)


@pytest.mark.parametrize("name", ["push-t", "no such/task!", "absent_module:Env-v0", "", "a:b:c"])
def test_an_unknown_task_lists_the_known_ones(name):
    with pytest.raises(TaskError, match="pusht, drift-push"):
        find_task(name)


def test_a_plain_gymnasium_observation_is_called_state():
    assert find_task("Pendulum-v1").make().reset(seed=0)[0]["state"].shape == (3,)
