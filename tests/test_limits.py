"""No sequence of inputs may give a command outside the limits."""

import numpy as np
import pytest
from arms import HOME, NAMES, STATE, SWING, assert_within, scripted, sweeps
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.transform import Rotation

import lissom
from lissom.data.motion import largest_steps
from lissom.robots.robot import Motion
from lissom.running.interpolation import Interpolator

ANYTHING = st.floats(width=32) | st.floats(-100, 100, width=32)
DATA = sweeps()
ACTIONS = np.array([episode.tracks["action"].read() for episode in DATA.episodes])
LOW, HIGH = ACTIONS.min((0, 1)), ACTIONS.max((0, 1))
STEP = abs(np.diff(ACTIONS, axis=1)).max((0, 1))


@pytest.fixture(scope="module")
def puppet():
    """A policy, and the plan that its network gives next."""
    plan = np.zeros((10, 6), np.float32)
    return scripted(DATA, lambda *_: plan, lissom.Limits(), holdout=0), plan


@given(
    st.lists(st.tuples(arrays("f", (10, 6), elements=ANYTHING), arrays("f", 6, elements=ANYTHING)))
)
def test_act_keeps_its_range_and_step_whatever_it_sees_or_plans(puppet, ticks):
    policy, plan = puppet
    plan[:] = HOME
    policy.reset()
    last, margin = policy.act({STATE: HOME}), 0.25 * (HIGH - LOW) * [1, 1, 1, 1, 1, 0] + 1e-4
    for plan[:], state in ticks:
        try:
            action = policy.act({STATE: state})
        except lissom.ObservationError:
            assert not np.isfinite(plan).all() or not (abs(state) < 100).all()
            continue
        path, last = np.vstack([last, policy.plan]), action
        assert ((LOW - margin <= path) & (path <= HIGH + margin)).all()
        assert (abs(np.diff(path, axis=0)) <= 1.5 * STEP + 1e-4)[:, :5].all()


def test_a_plan_inside_the_limits_is_untouched(puppet):
    policy, plan = puppet
    policy.reset()
    for tick in range(45):
        plan[:] = ACTIONS[3, tick : tick + 10]
        policy.act({STATE: plan[0]})
        np.testing.assert_array_equal(policy.plan, plan)


def test_an_arm_outside_the_range_is_led_back_and_not_thrown(puppet):
    policy, plan = puppet
    plan[:], pose = HOME, HOME - [90, 0, 0, 0, 0, 0]
    policy.reset()
    for _ in range(40):
        action = policy.act({STATE: pose})
        assert abs(action - pose)[0] < 6 * STEP[0]
        pose = action
    np.testing.assert_allclose(pose, HOME)


def test_a_first_pose_in_other_units_is_refused(puppet):
    policy, plan = puppet
    plan[:] = HOME
    policy.reset()
    with pytest.raises(lissom.ObservationError, match=r"shoulder_lift.pos is -682.7.*units"):
        policy.act({STATE: HOME * 4096 / 360})
    assert policy.plan is None
    assert np.isfinite(policy.act({STATE: 0 * HOME})).all()  # As a warm-up often gives.


def test_limits_can_be_set_or_lifted():
    def far(limits):
        policy = scripted(DATA, lambda *_: HOME + 10 * SWING, limits, holdout=0)
        return np.array([policy.act({STATE: HOME})[0] for _ in range(80)])

    assert far(None)[0] == 400
    assert far(lissom.Limits(margin=0))[-1] == pytest.approx(HIGH[0])
    assert far(lissom.Limits(ranges={NAMES[0]: (-5, 7)}))[-1] == 7
    assert np.diff(far(lissom.Limits(speed=0.5))).max() == pytest.approx(0.5 * STEP[0], rel=1e-4)
    with pytest.raises(lissom.ConfigError, match=r"no action 'elbow'.*elbow_flex.pos"):
        far(lissom.Limits(ranges={"elbow": (0, 1)}))


def test_a_glitch_in_the_demonstrations_does_not_raise_the_speed(puppet):
    episodes = np.tile(ACTIONS, (10, 1, 1))
    episodes[:, 0, 0], episodes[7, 20, 1] = 99, 99  # Left-over first frames, and a spike.
    np.testing.assert_allclose(largest_steps(episodes, puppet[0].spec), STEP, rtol=0.01)


def turning():
    """A yaw that wraps and a quaternion that changes sign, each by 0.05 rad a tick."""
    episodes = []
    for start in np.linspace(0, 6, 12):
        angles = start + 0.05 * np.arange(41)
        turns = Rotation.from_rotvec(angles[:, None] * [0.48, 0.6, 0.64]).as_quat(canonical=True)
        path = np.column_stack([(angles + np.pi) % (2 * np.pi) - np.pi, turns])
        episodes.append({"state": path[:-1], "action": path[1:]})
    return lissom.Episodes.from_arrays(episodes, 10)


@given(st.integers(0, 1000))
@settings(max_examples=10)
def test_rotations_step_the_short_way_and_stay_rotations(seed):
    rng = np.random.default_rng(seed)

    def anywhere(*_):
        return np.append(rng.uniform(-np.pi, np.pi), Rotation.random(rng=rng).as_quat())

    policy, start = scripted(turning(), anywhere, lissom.Limits()), anywhere()
    assert policy.spec.action_rotations.quaternions == ((1, 2, 3, 4),)
    path = np.array([policy.act({"state": start}) for _ in range(60)], float)
    assert abs(path[:, 0]).max() < np.pi + 0.05
    assert abs(np.diff(np.unwrap(path[:, 0]))).max() == pytest.approx(0.075, rel=0.01)
    np.testing.assert_allclose(np.linalg.norm(path[:, 1:], axis=1), 1, atol=1e-5)
    turns = Rotation.from_quat(path[1:, 1:]) * Rotation.from_quat(path[:-1, 1:]).inv()
    # The limit is the length of the four columns' largest steps, each at most 0.025.
    assert 0.075 < turns.magnitude().max() < 1.5 * 0.05 * 2**0.5 + 1e-4


@st.composite
def motions(draw):
    scale = draw(arrays(float, 3, elements=st.sampled_from([1e-3, 1.0, 500.0])))
    speed = scale * draw(arrays(float, 3, elements=st.floats(0.1, 10)))
    acceleration = speed / draw(st.floats(0.02, 1))
    jerk = acceleration / draw(st.floats(0.005, 0.5))
    return Motion(-scale, scale, speed, acceleration, jerk, draw(st.sampled_from([0.002, 0.01])))


ORDERS = st.tuples(
    st.sampled_from(["follow", "follow", "follow", "travel", "brake"]),
    arrays(float, (2, 3), elements=st.floats(-1.2, 1.2) | st.floats(), fill=st.nothing()),
    st.integers(1, 40),
)


@given(
    motions(),
    arrays(float, 3, elements=st.floats(-1.3, 1.3)),
    st.lists(ORDERS, min_size=3, max_size=20),
)
@settings(max_examples=150)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_commands_keep_range_speed_acceleration_and_jerk_whatever_the_targets(
    motion, start, orders
):
    path = [start * motion.high] * 3
    interpolator = Interpolator(motion, path[0])
    for kind, targets, steps in orders:
        targets = targets * motion.high
        arguments = {"follow": (targets, steps * motion.period), "travel": targets[:1], "brake": ()}
        getattr(interpolator, kind)(*arguments[kind])
        path += [interpolator.step() for _ in range(steps)]
    interpolator.brake()
    while not interpolator.resting:
        path.append(interpolator.step())
    assert_within(motion, np.array(path + path[-1:] * 3))
    assert len(path) < sum(order[2] for order in orders) + 3 / motion.period


@pytest.mark.parametrize("rate", [10, 30, 100])
def test_interpolation_passes_through_its_targets_without_stopping_at_them(rate):
    one, each = np.ones(1), 1200 // rate
    interpolator = Interpolator(
        Motion(-2 * one, 2 * one, 3 * one, 30 * one, 1500 * one, 1 / 1200), 0 * one
    )
    targets, path = 1 - np.cos(2 * np.arange(1, 2 * rate)[:, None] / rate), []
    for tick in range(int(1.4 * rate)):
        interpolator.follow(targets[tick : tick + 2 + rate // 10], 1 / rate)
        path += [interpolator.step()[0] for _ in range(each)]
        assert path[-1] == pytest.approx(targets[tick, 0], abs=0.015)
    assert 1200 * np.diff(path)[400:1400].min() > 0.8  # The curve's own is over 1.2 there.
