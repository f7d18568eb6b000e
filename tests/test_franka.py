import math
import os
import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from samples import LISSOM, frames_of, select

import lissom
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrate

mujoco = pytest.importorskip("mujoco")

from lissom.tasks.franka import pour, stack  # noqa: E402

NAMES = [name for name in TASKS if name.startswith(("pour", "conveyor", "stack"))]


def play(name, seed, change=lambda action: action, **options):
    """The last info, and every observation."""
    expert, done = TASKS[name].expert_for(seed), False
    with gym.make(TASKS[name].env, disable_env_checker=True, **options) as env:
        seen = [env.reset(seed=seed)[0]]
        while not done:
            observation, _, terminated, truncated, info = env.step(change(expert.act(seen[-1])))
            seen.append(observation)
            done = terminated or truncated
    return info, seen


@pytest.mark.parametrize("name", ["Pour", "Conveyor", "Stack"])
def test_each_is_a_registered_environment(name):
    with gym.make(f"lissom.tasks:lissom/{name}-v0", cameras=True, depth=True) as env:
        with pytest.warns(UserWarning, match="Box"):  # Its spaces are in metres, and unbounded.
            check_env(env.unwrapped, skip_render_check=True)
        assert {"robot", "wrist", "wrist_depth"} <= set(env.observation_space)
        assert mujoco.mjtEq.mjEQ_WELD not in env.unwrapped.model.eq_type


@pytest.mark.parametrize("name", ["pour", "pour/shifted", "conveyor", "conveyor/15.3", "stack"])
def test_the_expert_succeeds(name):
    assert np.mean([play(name, seed)[0]["is_success"] for seed in range(20)]) >= 0.95


@pytest.mark.parametrize("name", NAMES)
def test_a_seed_repeats_its_episode_and_doing_nothing_fails(name):
    np.testing.assert_equal(play(name, 3), play(name, 3))
    with TASKS[name].make() as env:
        start, done = env.reset(seed=3)[0]["robot"], False
        while not done:
            _, reward, terminated, truncated, info = env.step(start)
            assert (reward, info["is_success"]) == (0, False)
            done = terminated or truncated


@pytest.mark.parametrize("name", ["pour", "conveyor", "stack"])
def test_nothing_is_carried_by_an_open_hand(name):
    info, _ = play(name, 0, lambda action: np.append(action[:-1], 0.08))
    assert not info["is_success"]


def test_a_block_that_is_never_let_go_is_not_stacked():
    widths = []

    def never_reopening(action):
        widths.append(action[-1])
        return np.append(action[:-1], min(widths))

    info, _ = play("stack", 0, never_reopening)
    assert info["metrics"] == {"stack_1": False, "stack_2": False, "unreleased": True}


def test_blocks_side_by_side_count_as_one():
    env = stack.StackEnv()
    start = env.reset(seed=0)[0]["robot"]
    for block, offset in zip(stack.BLOCKS, (-0.021, 0.021), strict=False):
        env._put(block, np.append(stack.TARGET + np.array([offset, 0]), stack.EDGE / 2), 0)
    assert [env.step(start)[1] for _ in range(5)][-1] == pytest.approx(1 / 3)


def test_pouring_beside_the_pot_passes_only_floraflows_test():
    env, expert, done = pour.PourEnv(), TASKS["pour"].expert_for(0), False
    observation, _ = env.reset(seed=0)
    while not done:
        misled = observation | {"pot": observation["pot"] + [0.11, 0]}
        observation, _, done, _, info = env.step(expert.act(misled))
    assert info["metrics"]["floraflow_success"]
    assert not info["is_success"]
    assert info["metrics"]["spout_error_cm"] == pytest.approx(11, abs=1.5)


def test_shifted_starts_lie_five_to_ten_centimetres_outside_the_others():
    for starts, low, high in (("in-range", 0, 0), ("shifted", 0.05, 0.10)):
        env = pour.PourEnv(starts)
        for seed in range(100):
            seen = env.reset(seed=seed)[0]
            for spot, box in ((seen["can"][:2], pour.CAN_RANGE), (seen["pot"], pour.POT_RANGE)):
                assert low - 1e-6 <= math.dist(spot, spot.clip(*box)) <= high + 1e-6


def test_randomised_looks_change_with_the_seed_and_leave_other_scenes_alone():
    plain, varied = pour.PourEnv(cameras=True), pour.PourEnv("randomised", cameras=True)
    before = plain.reset(seed=0)[0]
    first, second, again = (varied.reset(seed=seed)[0] for seed in (0, 1, 0))
    assert abs(first["overhead"].astype(int) - second["overhead"]).mean() > 10
    np.testing.assert_equal(first, again)
    np.testing.assert_equal(plain.reset(seed=0)[0], before)


def test_episodes_in_lockstep_each_see_their_own_scene():
    envs = [pour.PourEnv(cameras=True, depth=True) for _ in range(2)]

    def frames(env, seed):
        start = env.reset(seed=seed)[0]
        yield start
        yield env.step(start["robot"] + 0.01)[0]

    alone = [list(frames(env, seed)) for seed, env in enumerate(envs)]
    together = zip(*(frames(env, seed) for seed, env in enumerate(envs)), strict=True)
    np.testing.assert_equal([list(own) for own in zip(*together, strict=True)], alone)


def test_depth_and_the_traced_path_agree_with_the_picture():
    env = stack.StackEnv(cameras=True, depth=True)
    seen = env.reset(seed=1)[0]
    top = seen["red"] + [0, 0, stack.EDGE / 2, 0]
    row, column = (128 * env.trace(top[None], "overhead")[0]).astype(int)
    red, green, blue = seen["overhead"][row, column].astype(int)
    assert red > 2 * max(green, blue)
    assert seen["overhead_depth"][row, column] == pytest.approx(1.2 - stack.EDGE, abs=1e-3)


def test_a_joint_plan_is_traced_to_where_the_simulator_has_the_hand():
    env = pour.PourEnv()
    plan = env.reset(seed=0)[0]["robot"][None]
    x, y, z = env.data.site("tool").xpos
    extent = 2 * (1.2 - z) * math.tan(math.radians(45 / 2))
    expected = [[0.5 + (x - 0.5) / extent, 0.5 + y / extent]]
    np.testing.assert_allclose(env.trace(plan, "overhead"), expected, atol=1e-4)


@pytest.mark.parametrize("action", [np.zeros(4), np.full(5, np.nan)])
def test_a_wrong_action_is_refused(action):
    env = stack.StackEnv()
    env.reset(seed=0)
    with pytest.raises(lissom.TaskError, match="x, y, z, yaw, gripper"):
        env.step(action)


def test_a_collected_episode_holds_the_cameras_and_no_clock(tmp_path):
    lissom.collect("conveyor", tmp_path, episodes=1, quiet=True)
    demos, task = select(tmp_path), TASKS["conveyor"]
    expected = demonstrate(task.make(cameras=True), task.expert_for(0), 0)
    assert demos.spec.action_names == ["x", "y", "z", "yaw", "gripper"]
    np.testing.assert_array_equal(demos.states, expected["robot"])
    assert abs(frames_of(demos, 1).astype(int) - expected["wrist"]).mean() < 1.5


@pytest.mark.usefixtures("opengl")
def test_training_can_follow_rendering_in_one_process():
    script = (
        "import lissom; lissom.find_task('stack').make(cameras=True).reset(); import torch; "
        "torch.optim.AdamW([torch.zeros(1, requires_grad=True)])"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="EGL is for Linux")
def test_a_missing_driver_gives_the_install_command(tmp_path):
    command = [*LISSOM, "collect", "pour", "--episodes", "1", "--out", tmp_path / "set"]
    driverless = os.environ | {"__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    done = subprocess.run(command, env=driverless, capture_output=True, text=True)
    assert done.returncode
    assert "apt install libegl1" in done.stderr
    assert "Traceback" not in done.stderr
