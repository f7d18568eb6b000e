"""Planning for the state that a late plan will meet."""

import numpy as np
import pytest
from arms import HOME, STATE, TOP, WRIST, pictures, scripted, sweeps
from samples import Reach, select

import lissom
from lissom.control.forecast import Forecast
from lissom.data.responses import fit_responses
from lissom.nets.model import FlowModel


def plant(actions):
    """A joint that lags its target, one driven by speed, a wheel that wraps, and a load."""
    state, speed, states = np.array([1.0, 2.0, 3.0, 0.0]), 0.0, []
    for target, velocity in actions:
        states.append(state.copy())
        speed = 0.3 * speed + 0.5 * (target - state[0])
        state += [speed, 0.1 * velocity, 0.2, speed]
        state[2] = (state[2] + np.pi) % (2 * np.pi) - np.pi
    return np.array(states)


def wander(seed):
    rng = np.random.default_rng(seed)
    smooth = np.cumsum(np.cumsum(rng.normal(0, 0.02, 60)) + rng.normal(0, 0.3))
    return np.column_stack([1 + smooth, rng.normal(size=60)])


def test_the_forecast_follows_a_known_plant_under_actions_that_it_has_not_seen():
    episodes = [{"state": plant(wander(seed)), "action": wander(seed)} for seed in range(30)]
    demos = select(episodes, relative=["state[0]", "none"])
    responses = fit_responses(demos)
    assert (responses[0].inertia, responses[0].gain) == pytest.approx((0.3, 0.5), abs=1e-3)
    actions = np.random.default_rng(99).normal(size=(20, 2)).astype(np.float32)
    states = plant(actions).astype(np.float32)
    motion = np.diff(np.unwrap(states, axis=0, discont=4), axis=0)[5:6]
    state, _ = Forecast(demos.spec, responses)(states[6:7], motion, actions[None, 6:9])
    np.testing.assert_allclose(np.exp(1j * state[0]), np.exp(1j * states[9]), atol=0.02)


def test_a_feedback_law_acts_the_same_whatever_the_delay():
    """Its plans hold only their first action, so entering one late would not do."""
    goal = np.add(HOME, [30, 20, -20, 10, 0, 0])
    policy = scripted(sweeps(), lambda _, state: state + 0.3 * (goal - state))

    for delay in range(4):
        policy.reset()
        state = HOME
        for tick in range(20):
            action = policy.replan({STATE: state}, delay=delay)[0]
            if tick > delay:
                np.testing.assert_allclose(action, state + 0.3 * (goal - state), atol=0.01)
            state = state + 0.6 * (action - state)


def test_a_late_plan_begins_with_the_actions_under_way(reach_policy):
    policy, observation = lissom.load(reach_policy), Reach().reset(seed=1)[0]
    first = policy.replan(observation)
    second = policy.replan(observation, steps_executed=2, delay=3)
    np.testing.assert_array_equal(second[:3], first[2:5])
    assert len(second) == 13


def test_the_forecast_starts_from_what_the_robot_really_got():
    seen = []

    def script(n, state):
        seen.append(state[0])
        return np.add(HOME, [20, 0, 0, 0, 0, 0])

    policy = scripted(sweeps(), script, lissom.Limits())
    for last in (None, HOME - [5, 0, 0, 0, 0, 0]):
        policy.reset()
        policy.act({STATE: HOME})
        plan = policy.replan({STATE: HOME}, delay=2, last_action=last)
        assert seen[-1] == pytest.approx(0.24 * plan[0, 0] + 0.6 * plan[1, 0], abs=0.01)
    assert seen[3] < 1 < 5 < seen[1]


def test_motion_is_per_tick_however_many_have_passed(arm_policy, monkeypatch):
    """For the state and for what the cameras see."""
    policy = lissom.load(arm_policy, backend="torch")
    context, seen = FlowModel.context, []
    monkeypatch.setattr(
        FlowModel,
        "context",
        lambda *given: seen.append((given[1], given[2]["keypoints"])) or context(*given),
    )
    top, wrist = pictures().values()
    for steps, delay in (1, 0), (4, 0), (4, 2):
        policy.reset()
        policy.act({STATE: HOME, TOP: top, WRIST: wrist})
        policy.replan({STATE: HOME + 4, TOP: wrist, WRIST: top}, steps_executed=steps, delay=delay)
    (state, points), (slow_state, slow_points), (_, late_points) = seen[1::2]
    for (now, before), (same, nearer) in (state, slow_state), (points, slow_points):
        np.testing.assert_allclose(4 * (same - nearer), now - before, atol=1e-4)
    np.testing.assert_allclose(late_points[0], 1.5 * points[0] - 0.5 * points[1], atol=1e-5)


@pytest.mark.parametrize(
    "timing",
    [{"steps_executed": 0}, {"steps_executed": 1.5}, {"delay": 10}, {"last_action": [np.nan, 0]}],
)
def test_bad_timing_is_named(reach_policy, timing):
    with pytest.raises(lissom.ObservationError, match=next(iter(timing))):
        lissom.load(reach_policy).replan(Reach().reset(seed=1)[0], **timing)
