import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from lerobot_samples import episodes_of, numbers_of, write_lerobot
from samples import frames_of, joined, reaching_episodes, select, write_zarr

import lissom
from lissom.cli import app
from lissom.data import frame_cache


def create_numbered(lengths, column="state"):
    """Each value is 100 times its episode's number, plus its frame's index."""
    arrays = [100.0 * number + np.arange(length)[:, None] for number, length in enumerate(lengths)]
    return lissom.Episodes.from_arrays([{column: a, "action": a + 0.5} for a in arrays])


def read_values(data, column="state"):
    return [np.ravel(episode.track(column).read()).tolist() for episode in data.episodes]


BOUNDS = st.none() | st.integers(-7, 7)
SELECTORS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 1), BOUNDS, BOUNDS), max_size=3)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(SELECTORS, SELECTORS)
def test_selection_matches_python_slices(include, exclude):
    lengths = [8, 9, 10, 11, 12]
    values = read_values(create_numbered(lengths))

    def evaluate(selectors):
        return [
            {
                value
                for episode in values[first : first + count + 1]
                for value in episode[start:stop]
            }
            for first, count, start, stop in selectors
        ]

    def format_selectors(selectors):
        texts = (f"{first}-{first + count}[{a}:{b}]" for first, count, a, b in selectors)
        return [text.replace("None", "") for text in texts]

    options = {"include": format_selectors(include), "exclude": format_selectors(exclude)}
    included = set().union(*(evaluate(include) or values))
    expected = sorted(included.difference(*evaluate(exclude)))
    if not (expected and all(evaluate(include + exclude))):
        with pytest.raises(lissom.ConfigError, match=r"no frame|no episode"):
            lissom.open_dataset(create_numbered(lengths), **options)
        return
    actual = read_values(lissom.open_dataset(create_numbered(lengths), **options))
    contiguous = np.split(expected, np.flatnonzero(np.diff(expected) > 1) + 1)
    assert actual == [part.tolist() for part in contiguous]


def test_numbers_lists_and_nested_selections():
    data = create_numbered([3] * 6)
    for exclude in ([1, 3, 4], "1,3-4", "1 3 4", np.array([4, 3, 1])):
        assert [e.number for e in lissom.open_dataset(data, exclude=exclude).episodes] == [0, 2, 5]
    nested = lissom.open_dataset(lissom.open_dataset(data, include="2[1:]"), exclude="all[:1]")
    assert read_values(nested) == [[202]]
    assert nested.episodes[0].origin.first_frame == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"exclude": 6}, "6 is not among the episode numbers, which run from 0 to 5"),
        ({"include": "4-2"}, "4-2 is not among"),
        ({"include": "2..4"}, "is not an episode selector"),
        ({"exclude": -1}, "is not an episode selector"),
        ({"exclude": "other:1"}, "names no dataset"),
        ({"exclude": "all"}, "leave no episode"),
        ({"rename": {"qpos": "q"}}, "names 'qpos'. The columns are: state, action"),
        ({"rename": {"state": "action"}}, "two columns named 'action'"),
        ({"bag_rate": 10}, "only to ROS bags"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(lissom.ConfigError, match=message):
        lissom.open_dataset(create_numbered([3] * 6), **options)


def test_selected_frames_come_from_the_whole_datasets_cache(tmp_path, monkeypatch):
    write_lerobot(tmp_path / "data", episodes_of([12, 14, 16]))
    whole = select(lissom.open_dataset(tmp_path / "data"), holdout=0)
    expected = numbers_of(frames_of(whole))
    monkeypatch.delattr(frame_cache.FrameCache, "fill")
    part = select(lissom.open_dataset(tmp_path / "data", exclude=[0, "2[3:7]"]), holdout=0)
    kept = [*range(12, 29), *range(33, 42)]
    assert part.ends.tolist() == [14, 17, 26]
    np.testing.assert_array_equal(numbers_of(frames_of(part)), np.array(expected)[kept])
    np.testing.assert_array_equal(part.states, whole.states[kept])


def test_the_cli_selects_and_renames_when_it_joins(tmp_path):
    episodes = reaching_episodes(8)
    name = next(key for key in episodes[0] if key not in ("state", "action", "reward"))
    first = write_zarr(tmp_path / "monday", episodes[:4])
    renamed = [{"old" if k == name else k: v for k, v in e.items()} for e in episodes[4:]]
    second = write_zarr(tmp_path / "tuesday", renamed)
    command = ["train", str(first), str(second), "--out", str(tmp_path / "policy"), "--steps", "2"]
    with pytest.raises(lissom.ConfigError, match=r"ambiguous.*monday:1"):
        app([*command, "--exclude", "1"])
    app([*command, "--rename", f"old={name}", "--exclude", "monday:1", "--include", "tuesday:2-3"])
    stored = json.loads((tmp_path / "policy/policy.json").read_text())["data"]
    assert stored["frames"] == len(joined([episodes[i] for i in (0, 2, 3, 6, 7)], "action"))
    with pytest.raises(lissom.ConfigError, match="inside the dataset"):
        lissom.train(lissom.open_dataset(first, exclude=0), first / "policy")


def test_the_next_state_is_the_action(tmp_path):
    paths = np.cumsum(np.random.default_rng(0).normal(size=(6, 30, 2)), 1).astype(np.float32)
    data = lissom.Episodes.from_arrays([{"qpos": path} for path in paths])
    with pytest.raises(lissom.ConfigError, match="--action-from-state"):
        select(data)
    demos = select(data, action_from_state="qpos")
    np.testing.assert_array_equal(demos.states, paths.reshape(-1, 2))
    np.testing.assert_array_equal(demos.actions, paths[:, [*range(1, 30), 29]].reshape(-1, 2))
    assert demos.spec.anchors == (0, 1)
    folder = lissom.train(data, tmp_path / "policy", action_from_state="qpos", steps=2, quiet=True)
    assert lissom.load(folder).act({"qpos": paths[0, 0]}).shape == (2,)
    assert lissom.replay(folder, data, quiet=True).hold_still_error > 0
