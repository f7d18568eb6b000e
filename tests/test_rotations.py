import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import select
from scipy.spatial.transform import Rotation

import lissom
from lissom.data.motion import jerk
from lissom.rotations import Respeller, Rotations

SPIN = Rotation.from_rotvec([0.02, 0.05, -0.03])


def wrap(angles):
    return (angles + np.pi) % (2 * np.pi) - np.pi


def turning(seed):
    """A yaw that crosses ±π, and an orientation whose quaternions come with either sign."""
    rng = np.random.default_rng(seed)
    yaw = wrap(rng.uniform(1.8, 3) + 0.05 * np.arange(41))
    start = Rotation.from_rotvec(rng.normal([2.5, 0, 0], 0.4))
    quaternions = np.array([(SPIN**t * start).as_quat() for t in range(41)])
    signs = rng.choice([-1, 1], (2, 40, 1))
    return {
        "state": np.column_stack([yaw[:-1], signs[0] * quaternions[:-1]]),
        "action": np.column_stack([yaw[1:], signs[1] * quaternions[1:]]),
    }


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    data = lissom.Episodes.from_arrays([turning(seed) for seed in range(60)])
    out = tmp_path_factory.mktemp("turn")
    return lissom.train(data, out, steps=600, width=32, batch_size=128, quiet=True)


def test_rotations_are_found_and_made_relative(folder):
    manifest = lissom.load(folder).manifest
    expected = Rotations(angles={0: 2 * np.pi}, quaternions=((1, 2, 3, 4),))
    assert manifest.spec.state_rotations == manifest.spec.action_rotations == expected
    assert manifest.spec.anchors == (0, 1, 2, 3, 4)
    assert max(manifest.statistics.action_step) < 0.051
    assert jerk(turning(0)["action"], manifest.spec).max() < 1e-3


@pytest.mark.parametrize("backend", ["onnx", "torch"])
def test_the_policy_turns_smoothly_through_the_wrap_whatever_the_sign(folder, backend):
    policy, state = lissom.load(folder, backend=backend), turning(500)["state"][0]
    state[0], yaws = 2.6, []
    for tick in range(25):
        state[1:] *= -1 if tick % 3 else 1
        action = policy.act({"state": state})
        assert wrap(action[0] - state[0]) == pytest.approx(0.05, abs=0.02)
        turned = Rotation.from_quat(action[1:]) * Rotation.from_quat(state[1:]).inv()
        assert (turned * SPIN.inv()).magnitude() < 0.03
        assert action[1:] @ state[1:] > 0
        np.testing.assert_allclose(np.linalg.norm(policy.plan[:, 1:], axis=1), 1, atol=1e-5)
        assert abs(policy.plan[:, 0]).max() <= np.pi + 1e-6
        state = action
        yaws.append(action[0])
    assert yaws[0] > 2 > -2 > yaws[-1]


def test_degrees_from_zero_wrap_too():
    angle = (300 + 3.0 * np.arange(41)[:, None]) % 360
    spec = select([{"state": angle[:-1], "action": angle[1:]}]).spec
    assert (spec.action_rotations.angles, spec.anchors) == ({0: 360}, (0,))


def test_look_alikes_are_left_alone():
    t, rng = np.arange(200), np.random.default_rng(0)
    zero, sign = 0.0 * t, np.sign(np.sin(t / 9 + 1))
    for columns in [
        [np.cos(t / 9), np.sin(t / 9), zero, zero],
        [zero, zero, zero, sign],
        np.eye(4)[t // 50].T,
        [3.1 * sign],
        [rng.uniform(-np.pi, np.pi, 200)],
        [8 * (t % 50) / 50],
    ]:
        values = np.column_stack(columns)
        spec = select([{"state": values, "action": values}]).spec
        assert spec.state_rotations == spec.action_rotations == Rotations()


@given(st.integers(0, 999))
def test_the_nearest_spelling_is_the_same_rotation(seed):
    rng = np.random.default_rng(seed)
    values, reference = np.concatenate(
        [rng.normal(0, 9, (2, 2)), Rotation.random(2, rng).as_quat()], 1
    )
    nearest = Respeller(Rotations(angles={1: 2 * np.pi}, quaternions=((2, 3, 4, 5),)), 6).nearest(
        values, reference
    )
    assert nearest[0] == values[0]
    assert nearest[1] - reference[1] == pytest.approx(wrap(values[1] - reference[1]), abs=1e-5)
    assert Rotation.from_quat(nearest[2:]).approx_equal(Rotation.from_quat(values[2:]))
    assert nearest[2:] @ reference[2:] >= 0
