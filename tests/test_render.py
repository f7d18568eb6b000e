"""`lissom render`, on generated ALOHA demonstrations."""

import json

import numpy as np
import pytest
from samples import frames_of, run_lissom, select, snapshot

import lissom
from lissom.data.lerobot_writer import LeRobotWriter

TASK = "aloha/transfer-cube"
SEEDS = [4, 5, 6]
OPTIONS = {"task": TASK, "workers": 1, "quiet": True}


@pytest.fixture(scope="module")
def arrays():
    with lissom.find_task(TASK).make() as env:
        starts = [env.reset(seed=seed)[0] for seed in SEEDS]
    offsets = np.random.default_rng(0).normal(0, 0.02, (len(SEEDS), 12, 14)).cumsum(1)
    return {
        "actions": (starts[0]["qpos"] + offsets).astype(np.float32),
        "initial_object_poses": np.array([start["env_state"] for start in starts]),
    }


@pytest.fixture
def source(arrays, tmp_path):
    np.savez(tmp_path / "demos.npz", **arrays)
    return tmp_path / "demos.npz"


def test_dataset_holds_what_evaluation_observes(source, arrays, tmp_path):
    result = lissom.render(source, tmp_path / "out", **OPTIONS)
    assert (result.episodes, result.frames, result.solved) == (3, 36, 0)
    with lissom.find_task(TASK).make(cameras=True) as env:
        expected = [env.reset(seed=SEEDS[-1])[0]]
        expected += [env.step(action)[0] for action in arrays["actions"][-1, :-1]]
    data = select(result.dataset, image_size=256, keep_idle=True)
    assert data.spec.shapes == {"observation.state": (14,), "observation.images.top": (192, 256, 3)}
    assert data.spec.fps == 50
    episode = data.recordings[-1]
    np.testing.assert_array_equal(episode.actions, arrays["actions"][-1])
    np.testing.assert_allclose(episode.states, [o["qpos"] for o in expected], atol=1e-5)
    assert abs(frames_of(data)[-12:].astype(int) - [o["top"] for o in expected]).mean() < 1


def list_observations(dataset):
    features = json.loads((dataset / "meta/info.json").read_text())["features"]
    return {name: f["shape"] for name, f in features.items() if name.startswith("observation")}


def test_command_renders_state(source, tmp_path):
    options = ["--observe", "state", "--episodes", 2, "--workers", 1, "--json"]
    result = run_lissom("render", source, "--task", TASK, "--out", tmp_path / "out", *options)
    assert json.loads(result.stdout)["frames"] == 24
    assert all(line.startswith("render") for line in result.stderr.splitlines())
    expected = {"observation.state": [14], "observation.environment_state": [7]}
    assert list_observations(tmp_path / "out") == expected


def test_evaluation_renders_the_cameras_of_the_dataset(source, tmp_path):
    cameras = {"cameras": ["angle", "left_wrist"], "image_size": (32, 64)}
    dataset = lissom.render(source, tmp_path / "out", **cameras, **OPTIONS).dataset
    assert list_observations(dataset) == {
        "observation.state": [14],
        "observation.images.angle": [32, 64, 3],
        "observation.images.left_wrist": [32, 64, 3],
    }
    spec = select(dataset).spec
    with lissom.find_task(TASK).make_for(spec) as env:
        observation = env.reset(seed=0)[0]
    assert {name: observation[name].shape for name in spec.shapes} == spec.shapes


def test_resumed_render_equals_uninterrupted_render(source, tmp_path, monkeypatch):
    options = OPTIONS | {"image_size": (24, 32)}
    expected = snapshot(lissom.render(source, tmp_path / "expected", **options).dataset)
    add_episode = LeRobotWriter.add

    def interrupt_second_episode(writer, episode, **notes):
        if writer.rows:
            raise KeyboardInterrupt
        add_episode(writer, episode, **notes)

    with monkeypatch.context() as patch:
        patch.setattr(LeRobotWriter, "add", interrupt_second_episode)
        with pytest.raises(KeyboardInterrupt):
            lissom.render(source, tmp_path / "out", **options)
    with pytest.raises(lissom.FolderError, match="--resume"):
        lissom.render(source, tmp_path / "out", **options)
    for change in ({"image_size": (48, 64)}, {"env_options": {"object_color": (0, 0, 1)}}):
        with pytest.raises(lissom.FolderError, match="was not collected on"):
            lissom.render(source, tmp_path / "out", resume=True, **options | change)
    for _ in range(2):  # The second call has nothing left to render.
        lissom.render(source, tmp_path / "out", resume=True, **options)
        assert snapshot(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"task": "aloha/insertion"}, r"initial_object_poses .* shape \(3, 14\)"),
        ({}, {"task": "kitchen"}, "does not fit the task 'kitchen': it has no lengths"),
        ({"actions": np.zeros((3, 5, 7))}, {}, r"actions .* shape \(3, 5, 14\)"),
        ({"actions": np.zeros((2, 5, 14))}, {}, r"initial_object_poses .* shape \(2, 7\)"),
        ({"actions": np.zeros((3, 0, 14))}, {}, "episode 0 .* one or more steps"),
        (
            {"actions": np.zeros((3, 5, 14)) + np.reshape([0, 0, np.nan], (3, 1, 1))},
            {},
            "episode 2 has a value that is not finite in its actions",
        ),
        ({}, {"task": "stack"}, "no recorded demonstrations"),
        ({}, {"task": None}, "Pass --task"),
        ({}, {"mask": "train"}, "no mask 'train'"),
        ({}, {"episodes": 0}, "episodes is 0"),
        ({}, {"cameras": ["side"]}, "no camera 'side'. Its cameras are .*top"),
        ({}, {"cameras": ["top"], "observe": "state"}, "go with --observe cameras"),
        ({}, {"env_options": {"color": 1}}, "color is not a known setting"),
        ({}, {"env_options": {"object_color": (0, 0, 255)}}, "object_color.2 is 255"),
    ],
)
def test_bad_input_is_refused_before_writing(arrays, tmp_path, changes, options, message):
    np.savez(tmp_path / "demos.npz", **arrays | changes)
    with pytest.raises(lissom.LissomError, match=message):
        lissom.render(tmp_path / "demos.npz", tmp_path / "out", **OPTIONS | options)
    assert not (tmp_path / "out").exists()


def test_corrupt_or_missing_file_is_named(source, tmp_path):
    source.write_bytes(source.read_bytes()[:500])
    with pytest.raises(lissom.DatasetError, match=r"demos\.npz .* cannot be read"):
        lissom.render(source, tmp_path / "out", **OPTIONS)
    with pytest.raises(lissom.DatasetError, match=r"no file of demonstrations at .*other\.npz"):
        lissom.render(tmp_path / "other.npz", tmp_path / "out", **OPTIONS)


def test_episode_lengths_must_cover_the_steps(tmp_path):
    steps = {"qpos": np.zeros((5, 30)), "ctrl": np.zeros((5, 9))}
    np.savez(tmp_path / "demos.npz", lengths=[2, 2], initial_qvel=np.zeros((2, 29)), **steps)
    with pytest.raises(lissom.DatasetError, match="sum to its 5 steps"):
        lissom.render(tmp_path / "demos.npz", tmp_path / "out", task="kitchen")
