import gymnasium as gym
import numpy as np
import pytest
from samples import Reach

import lissom
from lissom.evaluation.intervals import mean_interval, share_interval
from lissom.evaluation.latency import time_calls
from lissom.evaluation.rollout import check_fit
from lissom.tasks.catalog import TASKS


class Stuck(Reach):
    def step(self, action):
        return self.observe(), 0.0, False, False, {}


class ThreeJoints(Reach):
    action_space = gym.spaces.Box(-1, 1, (3,))


gym.register("Stuck-v0", Stuck, max_episode_steps=25)
gym.register("ThreeJoints-v0", ThreeJoints)


def test_a_record_matches_a_hand_written_loop(reach_policy):
    result = lissom.evaluate(reach_policy, "Reach-v0", episodes=3, seed=7, quiet=True)
    env, policy = Reach(), lissom.load(reach_policy, seed=9)
    observation, actions, total = env.reset(seed=9)[0], [], 0
    for _ in range(40):
        actions.append(policy.act(observation))
        observation, reward, *_ = env.step(actions[-1])
        total += reward
    a = np.array(actions, float)
    jerks = np.hypot(*(a[3:] - 3 * a[2:-1] + 3 * a[1:-2] - a[:-3]).T)
    record = result.records[2]
    assert (record.seed, record.steps) == (9, 40)
    measured = record.score, record.jerk_mean, record.jerk_max
    assert measured == pytest.approx((total, jerks.mean(), jerks.max()), rel=1e-3)
    assert result.score == pytest.approx(np.mean([r.score for r in result.records]))


def test_results_do_not_depend_on_the_workers(push_policy):
    one, two = (
        lissom.evaluate(push_policy, "drift-push", episodes=23, workers=n, quiet=True)
        for n in (1, 2)
    )
    assert one == two
    assert [record.seed for record in one.records] == list(range(100_000, 100_023))


def test_a_stuck_robot_stalls_and_an_unjudged_task_has_no_success(reach_policy):
    result = lissom.evaluate(reach_policy, "Stuck-v0", episodes=1, quiet=True)
    assert (result.stalls, result.records[0].stalled_steps) == (1, 25)
    assert result.success is None
    assert result.score_interval is None
    assert "n/a" in str(result)


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("drift-push", {}, "does not fit.*missing 'state'"),
        ("pusht", {}, r"does not fit.*'state' has shape \(5,\)"),
        ("ThreeJoints-v0", {}, "does not fit.*2 continuous"),
        ("Reach-v0", {"chunk": 8, "delay": 3}, "horizon is 10"),
        ("Reach-v0", {"episodes": 0}, "episodes is 0"),
        ("Reach-v0", {"episodes": 10**12}, "episodes is"),
        ("Reach-v0", {"delay": -1}, "delay is -1"),
    ],
)
def test_a_misfit_is_refused(reach_policy, task, options, message):
    with pytest.raises(lissom.LissomError, match=message):
        lissom.evaluate(reach_policy, task, **options)


def test_another_rate_is_refused(push_policy):
    manifest = lissom.load(push_policy).manifest
    spec = manifest.spec.model_copy(update={"fps": 30})
    with pytest.raises(lissom.TaskError, match="10 Hz, and the policy at 30"):
        check_fit(manifest.model_copy(update={"spec": spec}), TASKS["drift-push"])


def test_share_interval_matches_newcombes_example():
    # Newcombe (1998), Two-sided confidence intervals for the single proportion.
    assert share_interval([True] * 81 + [False] * 182) == pytest.approx((0.2553, 0.3662), abs=1e-4)


def test_mean_interval_matches_the_normal_one_on_normal_data():
    values = np.random.default_rng(0).normal(size=400)
    margin = 1.96 * values.std() / 20
    expected = values.mean() - margin, values.mean() + margin
    assert mean_interval(values) == pytest.approx(expected, abs=0.05 * margin)


def test_latency_percentiles_leave_out_the_warm_up(monkeypatch):
    now, durations = [0.0], iter([9.0] * 10 + [i / 1000 for i in range(101)])
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    latency = time_calls(lambda: now.__setitem__(0, now[0] + next(durations)), 101)
    measured = latency.p50_ms, latency.p99_ms, latency.max_ms, latency.rate_hz
    assert measured == pytest.approx((50, 99, 100, 1000 / 99))
