from dataclasses import replace

import numpy as np
import pytest
import teleoperation
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import select

import lissom
from lissom.config import TrainConfig
from lissom.data.grippers import levels_of
from lissom.nets.gripper_head import GripperHead

OPEN, SHUT = 0.08, 0.02


def pick_and_place(seed):
    """The arm waits before each gripper move, and the episode ends on the release.

    Nothing observed tells how long it has waited, or what the gripper is doing.
    """
    rng = np.random.default_rng(seed)
    position, scene = rng.uniform(-1, 1, 2), rng.uniform(-1, 1, (2, 2)) + 3 * np.eye(2)[::-1]
    frames = []

    def go(target, grip, steps):
        nonlocal position
        for _ in range(steps):
            move = (target - position) * 0.4 / max(np.linalg.norm(target - position), 0.8)
            frames.append({"arm": position, "scene": scene, "action": [*(position + move), grip]})
            position = position + move

    go(scene[0], OPEN, rng.integers(18, 28))
    go(scene[0], SHUT, 3)
    go(scene[1], SHUT, rng.integers(25, 40))
    go(scene[1], OPEN, 1)
    return {key: np.array([frame[key] for frame in frames]) for key in frames[0]}


@pytest.fixture(scope="module")
def episodes():
    return [pick_and_place(seed) for seed in range(80)]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, episodes):
    data, out = lissom.Episodes.from_arrays(episodes, fps=10), tmp_path_factory.mktemp("pick")
    return lissom.train(data, out, steps=1500, width=48, batch_size=128, holdout=0.05, quiet=True)


def run(policy, seed, ticks=110):
    start = pick_and_place(seed)
    position, scene, actions = start["arm"][0], start["scene"][0], []
    policy.reset(seed)
    for _ in range(ticks):
        actions.append(policy.act({"arm": position, "scene": scene}))
        position = actions[-1][:2]
    return np.array(actions), scene


def test_the_gripper_shuts_at_the_object_and_releases_at_the_goal(folder):
    policy, released, exact = lissom.load(folder), 0, 0
    for seed in range(500, 540):
        actions, scene = run(policy, seed)
        assert set(actions[:, 2]) == {np.float32(OPEN), np.float32(SHUT)}
        places = actions[np.flatnonzero(np.diff(actions[:, 2])) + 1, :2]
        released += any(np.allclose(place, scene[1], atol=0.5) for place in places)
        exact += places.shape == scene.shape and np.allclose(places, scene, atol=0.3)
    assert released == 40
    assert exact >= 36


def test_the_arm_knows_how_long_ago_the_gripper_moved(folder):
    """It is told what training tells it: the ticks for which the last command has stood."""
    policy, told = lissom.load(folder, backend="torch"), []
    with pytest.MonkeyPatch.context() as patch:
        tell = GripperHead.tell
        patch.setattr(GripperHead, "tell", lambda *a: told.append(a[2].item()) or tell(*a))
        grips = run(policy, 500, ticks=30)[0][:, 2]
        policy.replan({"arm": [0, 0], "scene": np.eye(2)}, steps_executed=3)
    shut = np.flatnonzero(grips == np.float32(SHUT))[0]
    assert min(told[1 : shut + 1]) > 10
    assert told[shut + 1 :] == [*range(1, 30 - shut), 32 - shut]


def test_onnx_switches_as_pytorch_does(folder):
    onnx, reference = (run(lissom.load(folder, backend=b), 500)[0] for b in ("onnx", "torch"))
    np.testing.assert_allclose(onnx, reference, atol=1e-3)


def test_a_final_release_is_learned_from_and_is_not_relative(episodes):
    for episode in (episodes := [dict(episode) for episode in episodes[:4]]):
        episode["finger"] = episode["action"][:, 2]
    demos = select(episodes)
    assert demos.spec.anchors == (0, 1, None)
    assert set(demos.ends - 1) <= set(demos.training.now)


def test_an_analogue_gripper_does_not_wait_for_its_own_reading(tmp_path):
    policy = lissom.load(
        lissom.train(teleoperation.demonstrations(), tmp_path, steps=2000, width=64, quiet=True)
    )
    assert [(gripper.dim, gripper.reading) for gripper in policy.spec.grippers] == [(5, 5)]
    assert sum(teleoperation.solves(policy, seed) for seed in range(500, 530)) >= 25


def test_each_gripper_rests_at_the_level_that_its_switches_count():
    t = np.arange(60)
    actions = np.column_stack(
        [np.repeat([5, 7, 9], 20), np.sin(t), t, np.sin(t / 3), -1.0 * (t > 9)]
    )
    head = GripperHead(select([{"state": t, "action": actions}]).spec, TrainConfig())
    actions = torch.tensor(actions, dtype=torch.float32)
    blurred = actions + torch.tensor([0.7, 0, 0, 0, -0.3])
    assert torch.equal(head.command(blurred, head.switches(blurred) > 0), actions)


def decisions(chance, ticks):
    """The first tick at which a switch with that chance in each tick is thrown."""
    spec = select([pick_and_place(0)], fps=10).spec
    head, charge = GripperHead(spec, TrainConfig()), torch.zeros(1, 1)
    logits = torch.full((1, 3, 12, 1), chance).logit()
    for tick in range(1, ticks):
        on, charge = head.decide(logits, -torch.ones(1, 1), charge)
        if on[0, 2]:
            return tick
    return None


def test_a_switch_is_thrown_at_the_median_of_its_wait_and_never_by_a_faint_chance():
    assert decisions(0.51, 5) == 1
    assert decisions(0.1, 99) == pytest.approx(np.log(0.5) / np.log(0.9), abs=1.5)
    assert decisions(0.005, 2000) is None


def dims(columns, names=()):
    actions = np.column_stack(columns).astype(np.float32)
    data = lissom.Episodes.from_arrays(
        [{"state": np.zeros(len(part)), "action": part} for part in np.split(actions, 2)]
    )
    data.columns["action"] = replace(data.columns["action"], names=tuple(names))
    return [gripper.dim for gripper in select(data, holdout=0).spec.grippers]


def test_grippers_are_told_from_joints():
    t = np.arange(200)
    wave, steps = np.sin(t / 9), np.sign(np.sin(t / 15 + 1))
    assert dims([wave, steps, wave]) == [1]
    assert dims([wave, wave, wave], ["gripper.x", "gripper_pose_3", "left_gripper.pos"]) == [2]
    assert dims([wave, np.tanh(20 * wave)]) == []  # A quick joint is still not a jump.
    assert dims([wave, 90 + 0.088 * steps]) == []
    assert dims([wave, t // 100]) == []  # It differs only between episodes.
    assert dims([wave, t % 2]) == []
    assert dims([steps, np.roll(steps, 9), wave]) == []


def test_the_override_takes_slices_names_or_none(episodes):
    assert not select(episodes[:3], grippers="none").spec.grippers
    assert select(episodes[:3], grippers="action[1:]").spec.smooth_dims == [0]
    for key, message in [("arm[0]", "not part of the action"), ("action", "at least one")]:
        with pytest.raises(lissom.ConfigError, match=message):
            select(episodes[:3], grippers=key)


@given(st.lists(st.floats(-100, 100, width=32), min_size=1, max_size=200))
def test_levels_rise_and_reach_near_both_ends(values):
    levels, span = levels_of(np.float32(values)), max(values) - min(values)
    assert levels == sorted(set(levels))
    assert min(values) <= levels[0] <= min(values) + span / 15
    assert max(values) - span / 15 <= levels[-1] <= max(values)


def test_an_analogue_gripper_keeps_the_levels_where_it_dwells():
    path = np.interp(range(300), [0, 80, 85, 180, 185, 299], [1, 1, 40, 40, 12, 12])
    assert levels_of(np.float32(path)) == [1, 12, 40]
