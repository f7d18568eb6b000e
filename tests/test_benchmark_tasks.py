"""ALOHA, Kitchen and Adroit, against their authors' environments. robomimic has its own file."""

import io
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest

import lissom
from lissom.tasks.demonstrate import replay_demonstration

ADROIT = ["hammer", "door", "pen", "relocate"]


def assert_allclose(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@pytest.mark.parametrize(
    "name", ["aloha/transfer-cube", "aloha/insertion", "kitchen", "adroit/door", "adroit/pen"]
)
def test_seed_repeats_start_and_idle_policy_fails(name):
    task = lissom.find_task(name)
    with task.make() as env:
        observations = [env.reset(seed=seed)[0] for seed in (1, 2, 1)]
        first, other, repeated = (o["observation.environment_state"] for o in observations)
        np.testing.assert_array_equal(first, repeated)
        assert not np.array_equal(first, other)
        action = observations[-1]["observation.state"]
        if name.startswith("adroit"):  # Its targets are normalized.
            action = (action - env.unwrapped.simulator.act_mean) / env.unwrapped.simulator.act_rng
        flags = [env.step(action)[2:4] for _ in range(task.env.max_episode_steps)]
        assert flags == [(False, False)] * (len(flags) - 1) + [(False, True)]
        assert env.metadata["render_fps"] == pytest.approx(task.fps)


@pytest.mark.parametrize("name", ["transfer-cube", "insertion"])
def test_aloha_matches_gym_aloha(name, monkeypatch):
    with lissom.find_task(f"aloha/{name}").make() as env:
        from dm_control.mujoco import Physics
        from gym_aloha.env import AlohaEnv

        monkeypatch.setattr(Physics, "render", lambda *_, **__: np.zeros(0))
        reference = AlohaEnv(name.replace("-", "_"), obs_type="pixels_agent_pos")
        start = reference.reset(seed=3)[0]["agent_pos"]
        assert_allclose(env.reset(seed=3)[0]["observation.state"], start)
        for action in start + np.random.default_rng(0).normal(0, 0.1, (30, 14)):
            observation, reward = env.step(action)[:2]
            expected, expected_reward = reference.step(action)[:2]
            assert_allclose(observation["observation.state"], expected["agent_pos"])
            assert 4 * reward == expected_reward
        object_poses = reference._env.physics.data.qpos[16:]
        assert_allclose(observation["observation.environment_state"], object_poses)


@pytest.mark.skipif(sys.platform != "linux", reason="the reference renders through EGL")
def test_aloha_frame_matches_gym_aloha():
    with lissom.find_task("aloha/transfer-cube").make(cameras=True) as env:
        frame = env.reset(seed=3)[0]["observation.images.top"].astype(int)
    script = (
        "import sys, numpy; from gym_aloha.env import AlohaEnv; "
        "env = AlohaEnv('transfer_cube', visualization_height=192, visualization_width=256); "
        "env.reset(seed=3); numpy.save(sys.stdout.buffer, env.render())"
    )
    environment = os.environ | {"MUJOCO_GL": "egl"}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment)
    expected = np.load(io.BytesIO(output)).astype(int)
    assert abs(frame - expected).mean() < 4  # The reference has shadows and multisampling.
    centers = [np.argwhere(f[..., 0] - f[..., 1] > 100).mean(0) for f in (frame, expected)]
    np.testing.assert_allclose(*centers, atol=1)


def test_object_color_changes_only_the_cube():
    frames = []
    for env_options in ({}, {"object_color": (0.5, 0.5, 0.5)}, {}):
        with lissom.find_task("aloha/transfer-cube", env_options).make(cameras=True) as env:
            frames.append(env.reset(seed=0)[0]["top"].astype(int))
    red, gray, red_again = frames
    np.testing.assert_array_equal(red, red_again)
    np.testing.assert_array_equal((red != gray).any(2), np.ptp(red, axis=2) > 0)
    assert np.ptp(gray, axis=2).max() == 0


@pytest.mark.parametrize("name", ADROIT)
def test_adroit_matches_gymnasium_robotics(name):
    task = lissom.find_task(f"adroit/{name}")
    with task.make() as env, gym.make(f"AdroitHand{name.title()}-v1") as reference:
        assert task.env.max_episode_steps == reference.spec.max_episode_steps
        env.reset(seed=3), reference.reset(seed=3)
        for action in np.random.default_rng(0).uniform(-1, 1, (20, *env.action_space.shape)):
            observation, expected = env.step(action)[0], reference.step(action)[0]
        joined = np.append(observation["robot"][int(name == "door") :], observation["objects"])
        assert_allclose(joined, expected)


def test_kitchen_matches_gymnasium_robotics():
    with (
        lissom.find_task("kitchen").make() as env,
        gym.make("FrankaKitchen-v1", disable_env_checker=True) as reference,
    ):
        env.reset(seed=3), reference.reset(seed=3)
        for velocities in np.random.default_rng(0).uniform(-1, 1, (10, 9)):
            expected = reference.step(velocities)[0]["observation"]
            observation = env.step(reference.unwrapped.data.ctrl)[0]
        assert_allclose(observation["observation.state"], expected[:9])
        assert_allclose(observation["observation.environment_state"], expected[18:39])


@pytest.mark.parametrize(
    ("name", "file_name", "episode_count", "expected_count"),
    [
        ("aloha/transfer-cube", "aloha/transfer_cube_scripted.npz", 3, 3),
        ("kitchen", "kitchen/kitchen.npz", 1, 1),
        ("adroit/door", "adroit/door.npz", 25, 8),
        ("adroit/pen", "adroit/pen.npz", 25, 19),
        ("adroit/relocate", "adroit/relocate.npz", 2, 2),
    ],
)
def test_demonstrations_replay(public_data, name, file_name, episode_count, expected_count):
    task = lissom.find_task(name)
    demonstrations = task.read_demonstrations(public_data / file_name)[:episode_count]
    with task.make() as env:
        episodes = [replay_demonstration(env, demonstration) for demonstration in demonstrations]
    assert sum(episode["next.success"].any() for episode in episodes) == expected_count


def test_kitchen_cameras_show_the_kettle():
    with lissom.find_task("kitchen").make(cameras=True) as env:
        start = env.reset(seed=0)[0]
        env.unwrapped.data.qpos[23] += 0.2  # The kettle's x.
        observation = env.step(start["robot"])[0]
    for camera in ("left_cap", "right_cap"):
        assert (abs(observation[camera].astype(int) - start[camera]) > 50).any(2).sum() > 100


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [
        ("aloha/insertion", "gym_aloha", "aloha"),
        ("robomimic/lift", "robosuite", "robomimic"),
        ("kitchen", "gymnasium_robotics", "gymnasium-robotics"),
        ("adroit/pen", "gymnasium_robotics", "gymnasium-robotics"),
    ],
)
def test_missing_extra_gives_install_command(name, module, extra, monkeypatch):
    packages = tuple(f"lissom.tasks.third_party.{p}" for p in ("aloha", "robomimic", "robotics"))
    for imported in [key for key in sys.modules if key.startswith(packages)]:
        monkeypatch.delitem(sys.modules, imported)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(lissom.TaskError, match=rf'pip install "\.\[{extra}\]"'):
        lissom.find_task(name).make()
