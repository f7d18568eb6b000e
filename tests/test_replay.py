import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from samples import reaching_episodes, run_lissom, select

import lissom
from lissom.evaluation.baselines import baseline_plans
from lissom.evaluation.gripper_events import Events, dividing_value, match_events


def test_errors_are_those_of_act_on_the_held_out_episodes(reach_policy, reach_zarr, tmp_path):
    plot = tmp_path / "plans.png"
    printed = run_lissom(
        "eval", reach_policy, "--data", reach_zarr, "--plot", plot, "--seed", 4, "--json"
    )
    result, policy, episodes = (
        json.loads(printed.stdout),
        lissom.load(reach_policy),
        reaching_episodes(),
    )
    assert tuple(result["episode_numbers"]) == policy.manifest.data.held_out
    errors, holds = [], []
    for seed, number in enumerate(result["episode_numbers"], 4):
        episode, actions = episodes[number], episodes[number]["action"]
        policy.reset(seed)
        for t in range(len(actions)):
            policy.act({key: episode[key][t] for key in ("state", "goal")})
            errors += list(abs(policy.plan[: len(actions) - t] - actions[t : t + 10]))
            holds += list(abs(actions[max(t - 1, 0)] - actions[t : t + 10]))
    for key, expected in [("policy", errors), ("hold_still", holds)]:
        np.testing.assert_allclose(
            [j[key] for j in result["joints"]], np.mean(expected, 0), rtol=1e-3
        )
    assert result["error"] < 0.5 * result["hold_still_error"]
    assert len(Image.open(plot).getcolors(10**6)) > 100


def test_trained_episodes_are_recognised_in_any_dataset(reach_policy):
    episodes, held_out = reaching_episodes(63), lissom.load(reach_policy).manifest.data.held_out
    result = lissom.replay(reach_policy, lissom.Episodes.from_arrays(episodes[::-1]), quiet=True)
    assert {62 - number for number in result.episode_numbers} == {*held_out, 60, 61, 62}
    seen = lissom.Episodes.from_arrays([episodes[min(set(range(9)) - set(held_out))]])
    with pytest.raises(lissom.ConfigError, match="--include-trained"):
        lissom.replay(reach_policy, seen)
    assert lissom.replay(reach_policy, seen, include_trained=True, quiet=True).episodes == 1


def test_a_format_1_policy_replays_its_held_out_episodes():
    folder = Path(__file__).parent / "fixtures/format-1"
    data = lissom.load(folder).manifest.data
    episodes = lissom.Episodes.from_arrays(reaching_episodes(data.episodes))
    assert tuple(lissom.replay(folder, episodes, quiet=True).episode_numbers) == data.held_out


def test_baselines_are_exact_for_the_motion_that_they_assume():
    actions = np.column_stack([3.0 * np.arange(20), np.full(20, 2.0)])
    plans = baseline_plans(actions, np.array([False, True]), horizon=4)
    np.testing.assert_array_equal(plans["constant_velocity"][5], actions[5:9])
    np.testing.assert_array_equal(plans["hold_still"][5], [[12, 0]] * 4)


def test_velocity_commands_are_told_from_targets():
    t = np.arange(200)[:, None]
    state = np.hstack([np.sin(t / 9), np.cos(t / 14)])
    action = np.column_stack([state[1:, 0], 10 * np.diff(state[:, 1]), 5 + np.sin(t[1:, 0] / 5)])
    demos = select([{"state": state[:-1], "action": action}])
    assert demos.spec.action_schema.get_field("mode") == ["position", "delta", None]


@pytest.mark.parametrize(
    ("made", "expected"),
    [
        ("0001100000110", Events(2, 2, 0)),
        ("0000111111111", Events(2, 1, 0)),
        ("0000001100000", Events(2, 0, 1)),
        ("0101010000000", Events(2, 1, 2)),
        ("1111111111111", Events(2, 0, 0)),
    ],
)
def test_gripper_events_match_once_and_within_the_tolerance(made, expected):
    recorded, made = (np.array(list(text)) == "1" for text in ("0001100000110", made))
    assert match_events(recorded, made, tolerance=2) == expected


def test_one_wide_opening_does_not_hide_the_usual_ones():
    assert 2 < dividing_value(np.repeat([2.0, 30, 100], [500, 400, 5])) < 30
