import json

import numpy as np
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from samples import joined, reaching_episodes, select, write_zarr

from lissom import ConfigError, DatasetError, Episodes
from lissom.config import TrainConfig
from lissom.data.demonstrations import split_episodes
from lissom.data.measuring import measure_statistics
from lissom.data.motion import jerk, stalled_steps
from lissom.data.windows import Windows


@pytest.fixture
def episodes():
    return reaching_episodes(6)


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 3}, {"zarr_format": 3, "shards": 100}])
def test_zarr_gives_what_was_written_and_misses_no_chunk(tmp_path, episodes, layout):
    path = write_zarr(tmp_path / "a b.zarr", episodes, **layout)
    (path / "data/.DS_Store").write_bytes(b"\0")
    demos = select(path, inputs="state")
    np.testing.assert_array_equal(demos.states, joined(episodes, "state"))
    np.testing.assert_array_equal(demos.actions, joined(episodes, "action"))
    assert demos.ends.tolist() == [30, 61, 93, 126, 160, 190]

    (path / "data/action" / ("c/1/0" if layout else "1.0")).unlink()
    with pytest.raises(DatasetError, match=r"chunk .*action.* is missing"):
        select(path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("meta/episode_ends/0", None, "episode_ends.* is missing"),
        ("meta/episode_ends/.zarray", None, "needs meta/episode_ends"),
        ("data/state/1.0", b"\x02\x01", r"state is damaged"),
        ("data/state/1.0", b"", r"state is damaged"),
        ("data/state/.zarray", b'{"shape', "metadata .* is damaged"),
        ("data/state/.zarray", None, r"state.* no metadata"),
        (".zgroup", None, "not in a known format"),
    ],
)
def test_damaged_zarr_is_named(tmp_path, episodes, file, content, message):
    path = write_zarr(tmp_path / "a.zarr", episodes)
    (path / file).unlink()
    if content is not None:
        (path / file).write_bytes(content)
    with pytest.raises(DatasetError, match=message):
        select(path)


@pytest.mark.parametrize(
    ("ends", "message"),
    [([30, 30, 190], "Episode 1 .* no frames"), ([30, 100], "190 frames"), ([500], "frame 500")],
)
def test_wrong_episode_ends_are_refused(tmp_path, episodes, ends, message):
    path = write_zarr(tmp_path / "a.zarr", episodes)
    zarr.open_group(path).create_array("meta/episode_ends", data=np.array(ends), overwrite=True)
    with pytest.raises(DatasetError, match=message):
        select(path)


@pytest.mark.parametrize(
    ("array", "shape"), [("meta/episode_ends", [10**12]), ("data/state", [190, 10**12])]
)
def test_absurd_declared_size_is_refused(tmp_path, episodes, array, shape):
    metadata = write_zarr(tmp_path / "a.zarr", episodes) / array / ".zarray"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"shape": shape}))
    with pytest.raises((DatasetError, ConfigError), match="limit"):
        select(tmp_path / "a.zarr", inputs="state")


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1e300])
def test_bad_value_is_located_unless_it_is_unused(episodes, bad):
    episodes[2]["state"][4, 2] = bad
    with pytest.raises(DatasetError, match=r"episode 2 of memory, state\[2\] is .* at frame 4"):
        select(episodes)
    assert select(episodes, inputs="state[:2]").states.shape == (190, 2)
    assert select(episodes, episodes=2).states.shape == (61, 5)


def test_episodes_in_memory_must_agree(episodes):
    episodes[3]["goal"] = episodes[3]["goal"][:-1]
    with pytest.raises(DatasetError, match="Episode 3"):
        Episodes.from_arrays(episodes)


@pytest.mark.parametrize("fps", [0, -5, np.nan, "30"])
def test_a_rate_must_be_positive(episodes, fps):
    with pytest.raises(DatasetError, match="not a rate"):
        Episodes.from_arrays(episodes, fps)


def test_rate_comes_from_the_file_or_the_option(tmp_path, episodes):
    assert select(episodes).spec.fps is None
    assert select(episodes, fps=30).spec.fps == 30
    path = write_zarr(tmp_path / "a.zarr", episodes, attributes={"fps": 20})
    assert select(path).spec.fps == 20
    with pytest.raises(ConfigError, match="recorded at 20"):
        select(path, fps=30)


def test_default_inputs_leave_out_labels_and_the_future(episodes):
    for episode in episodes:
        frames = len(episode["state"])
        episode |= {"next_state": episode["state"], "img": np.zeros((frames, 32, 32, 3))}
        episode |= {"cloud": np.ones((frames, 512, 3)), "frame_index": np.arange(frames)}
        episode |= {"next_img": episode["img"], "depth": episode["img"]}
        episode |= {"next_cloud": episode["cloud"]}
    sensors = {"img": (32, 32, 3), "cloud": (512, 3)}
    assert select(episodes).spec.shapes == {"state": (3,), "goal": (2,), **sensors}


@pytest.mark.parametrize(
    ("text", "index"),
    [
        (":2", np.s_[:2]),
        ("-1", np.s_[-1]),
        ("1:, 0", np.s_[1:, 0]),
        ("::2,1:", np.s_[::2, 1:]),
        ("2,1", np.s_[2, 1]),
    ],
)
def test_slices_mean_what_they_do_in_numpy(text, index):
    points = np.random.default_rng(0).random((9, 4, 3), np.float32)
    demos = select([{"points": points, "action": points[:, 0]}], inputs=f"points[{text}]")
    expected = np.array([frame[index] for frame in points])
    np.testing.assert_array_equal(demos.states, expected.reshape(9, -1))
    assert demos.spec.inputs[0].sliced_shape == expected.shape[1:]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"inputs": "stat"}, "no 'stat'. It has: state, goal"),
        ({"inputs": "state[:9]"}, "out of range"),
        ({"inputs": "state[3]"}, "out of bounds"),
        ({"inputs": "state[2:2]"}, "selects nothing"),
        ({"inputs": "state[0,0]"}, "too many axes"),
        ({"inputs": "state[x]"}, "not a slice"),
        ({"inputs": "state[::0]"}, "not a slice"),
        ({"inputs": ["state", "state[0]"]}, "once"),
        ({"inputs": "action"}, "part of the action"),
        ({"episodes": 7}, "has 6"),
        ({"relative": "state[0]"}, "1 columns for 2"),
        ({"inputs": "goal", "relative": "state[:2]"}, "not among the inputs"),
    ],
)
def test_bad_selection_is_explained(episodes, options, message):
    with pytest.raises(ConfigError, match=message):
        select(episodes, **options)


def test_targets_are_relative_to_the_columns_they_track(episodes):
    assert select(episodes, inputs=["goal", "state"]).spec.anchors == (2, 3)
    assert select(episodes, relative="none").spec.anchors == (None, None)
    assert select(episodes, relative=["none", "goal[1]"]).spec.anchors == (None, 4)


def test_velocities_and_constants_are_not_relative(episodes):
    for episode in episodes:
        velocity = episode["action"] - episode["state"][:, :2]
        episode["action"] = np.hstack([velocity, episode["state"][:, 2:]])
    assert select(episodes).spec.anchors == (None, None, None)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 16))
def test_windows_never_leave_their_episode(lengths, horizon):
    chosen = np.arange(0, len(lengths), 2)
    episode_of = np.repeat(range(len(lengths)), lengths)
    windows = Windows.over(np.cumsum(lengths), chosen, 0 * episode_of, 0 * episode_of + horizon)
    frames = windows.frames(np.arange(-3, horizon))
    assert (episode_of[frames] == episode_of[windows.now, None]).all()
    assert set(np.diff(frames).ravel()) <= {0, 1}
    kept = np.bincount(episode_of[np.unique(windows.now)], minlength=len(lengths))
    assert (2 * kept[::2] >= lengths[::2]).all()
    assert not kept[1::2].any()


@given(st.integers(1, 300), st.floats(0, 0.99), st.integers(0, 99))
def test_split_is_a_partition_that_leaves_something_to_train_on(count, share, seed):
    trained, held_out = split_episodes([set()] * count, share, seed)
    assert sorted([*trained, *held_out]) == list(range(count))
    assert len(trained) >= 1
    assert abs(len(held_out) - share * count) <= 1


def test_held_out_episodes_do_not_touch_the_statistics(episodes):
    before = select(episodes)
    for array in episodes[before.held_out[0]].values():
        array += 1000
    measured = [measure_statistics(d, TrainConfig()) for d in (before, select(episodes))]
    assert measured[0] == measured[1]


def test_still_columns_are_not_magnified(episodes):
    for episode in episodes:
        jitter = 1e-3 * (np.arange(len(episode["state"])) % 2)
        episode["state"] = np.column_stack([episode["state"], jitter])
    scale = measure_statistics(select(episodes, inputs="state"), TrainConfig()).state_scale
    assert scale[2] == 7
    assert scale[3] > 0.01


def test_jerk_of_a_cubic():
    t = np.arange(10.0)[:, None]
    actions = np.hstack([t**3 * [3, 4] + t**2, t > 4])
    spec = select([{"state": t, "action": actions}]).spec
    assert spec.smooth_dims == [0, 1]
    np.testing.assert_allclose(jerk(actions, spec), np.full(7, 30))


def test_stalls_are_stretches_without_travel():
    moving = 0.1 * np.arange(30.0)
    positions = np.concatenate([moving, np.full(25, 9.0), moving])[:, None]
    assert stalled_steps(positions) == 25
    assert stalled_steps(np.delete(positions, range(30, 36), axis=0)) == 0
    assert stalled_steps(np.column_stack([positions, np.arange(85)])) == 0


def test_push_t_demonstrations(pusht_zarr):
    demos = select(pusht_zarr, inputs=["keypoint", "state"])
    assert demos.spec.state_rotations.angles == {22: 2 * np.pi}
    assert (len(demos.ends), *demos.states.shape) == (206, 25_650, 23)
    assert demos.spec.anchors == (18, 19)
