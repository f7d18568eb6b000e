import io
import json

import numpy as np
import pytest
from PIL import Image
from rosbags import rosbag1
from rosbags.rosbag2 import StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

import lissom
from lissom.cli import app
from lissom.data.readers import formats

STORE = get_typestore(Stores.ROS2_JAZZY)
EPOCH, MILLISECOND = 1_700_000_000 * 10**9, 10**6
JOINTS = ["shoulder", "elbow", "wrist"]
TOP, WRIST = "/top/image_raw/compressed", "/wrist/color/image_raw/compressed"


def create_message(name, *fields):
    return STORE.types[name.replace("/", "/msg/")](*fields)


HEADER = create_message("std_msgs/Header", create_message("builtin_interfaces/Time", 0, 0), "")


def compute_joints(time_ms, seed=0):
    return np.sin(time_ms / 700 + np.arange(3) + seed)


def compute_frame(time_ms):
    return np.full((24, 32, 3), [time_ms // 20 % 256, 40, 200], np.uint8)


def create_joint_state(positions, names=JOINTS):
    return create_message(
        "sensor_msgs/JointState", HEADER, list(names), positions, 2 * positions, np.empty(0)
    )


def create_compressed_image(time_ms):
    Image.fromarray(compute_frame(time_ms)).save(buffer := io.BytesIO(), "png")
    content = np.frombuffer(buffer.getvalue(), np.uint8)
    return create_message("sensor_msgs/CompressedImage", HEADER, "png", content)


def create_topics(seed=0, duration_ms=2000):
    """Each topic's {time in milliseconds: message}, at 100, 40, 25 and 20 Hz."""

    def list_times(first, period):
        return range(first, duration_ms, period)

    return {
        "/joint_states": {
            t: create_joint_state(compute_joints(t, seed)) for t in list_times(0, 10)
        },
        "/arm/joint_commands": {
            t: create_joint_state(compute_joints(t + 100, seed)) for t in list_times(3, 25)
        },
        TOP: {t: create_compressed_image(t) for t in list_times(7, 40)},
        WRIST: {t: create_compressed_image(t) for t in list_times(11, 50)},
    }


def write_bag(path, topics, storage=StoragePlugin.MCAP):
    with Writer(path, version=9, storage_plugin=storage) as writer:
        connections = {
            topic: writer.add_connection(topic, next(iter(m.values())).__msgtype__, typestore=STORE)
            for topic, m in topics.items()
        }
        for time_ms, topic in sorted((t, name) for name in topics for t in topics[name]):
            message = topics[topic][time_ms]
            content = STORE.serialize_cdr(message, message.__msgtype__)
            writer.write(connections[topic], EPOCH + time_ms * MILLISECOND, content)
    return path


def compute_expected_arrays(seed=0, period_ms=50):
    ticks = np.arange(11, 1962, period_ms)

    def find_latest(first, period):
        return (ticks - first) // period * period + first

    return {
        "observation.state": np.array([compute_joints(t, seed) for t in find_latest(0, 10)]),
        "action": np.array([compute_joints(t + 100, seed) for t in find_latest(3, 25)]),
        "observation.images.top": np.array([*map(compute_frame, find_latest(7, 40))]),
        "observation.images.wrist": np.array([*map(compute_frame, find_latest(11, 50))]),
    }


def read_arrays(episode):
    return {name: np.array(list(episode.track(name).read())) for name in episode.tracks}


def assert_equal_arrays(actual, expected):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_array_equal(actual[name], expected[name], name)


@pytest.mark.parametrize("storage", list(StoragePlugin))
def test_frames_hold_the_newest_past_messages(tmp_path, storage):
    bag = write_bag(tmp_path / "bag", create_topics(), storage)
    (storage_file,) = (file for file in bag.iterdir() if file.suffix != ".yaml")
    for path in (bag, storage_file):
        data = lissom.open_dataset(path)
        assert data.fps == 20
        assert data.columns["action"].names == tuple(JOINTS)
        assert_equal_arrays(read_arrays(data.episodes[0]), compute_expected_arrays())
    faster = lissom.open_dataset(bag, bag_rate=100)
    assert_equal_arrays(read_arrays(faster.episodes[0]), compute_expected_arrays(period_ms=10))


def test_a_ros1_bag_is_read(tmp_path):
    store, name = get_typestore(Stores.ROS1_NOETIC), "sensor_msgs/msg/JointState"
    header = store.types["std_msgs/msg/Header"](0, HEADER.stamp, "")
    times = range(0, 500, 50)
    with rosbag1.Writer(tmp_path / "demo.bag") as writer:
        connection = writer.add_connection("/joint_states", name, typestore=store)
        for time_ms in times:
            message = store.types[name](header, JOINTS, *[compute_joints(time_ms)] * 3)
            content = store.serialize_ros1(message, name)
            writer.write(connection, EPOCH + time_ms * MILLISECOND, content)
    arrays = read_arrays(lissom.open_dataset(tmp_path / "demo.bag").episodes[0])
    assert_equal_arrays(arrays, {"observation.state": [*map(compute_joints, times)]})


def test_bags_train_like_the_equivalent_arrays(tmp_path):
    for seed, number in enumerate([1, 2, 10]):
        write_bag(tmp_path / "bags" / f"episode_{number}", create_topics(seed))
    arrays = [compute_expected_arrays(seed) for seed in range(3)]
    for episode, expected in zip(
        lissom.open_dataset(tmp_path / "bags").episodes, arrays, strict=True
    ):
        assert_equal_arrays(read_arrays(episode), expected)
    app(["train", str(tmp_path / "bags"), "--out", str(tmp_path / "policy"), "--steps", "2"])
    observation = {name: values[0] for name, values in arrays[0].items() if name != "action"}
    assert lissom.load(tmp_path / "policy").act(observation).shape == (3,)


def test_joints_are_matched_by_name_across_publishers(tmp_path):
    topics = create_topics()
    states = topics["/joint_states"]
    for time_ms in list(states)[1::2]:
        states[time_ms] = create_joint_state(compute_joints(time_ms)[::-1].copy(), JOINTS[::-1])
    states |= {t: create_joint_state(np.array([t / 1.0]), ["finger"]) for t in range(1, 2000, 10)}
    data = lissom.open_dataset(write_bag(tmp_path / "bag", topics))
    assert data.columns["observation.state"].names == (*JOINTS, "finger")
    state = read_arrays(data.episodes[0])["observation.state"]
    np.testing.assert_array_equal(state[:, :3], compute_expected_arrays()["observation.state"])
    np.testing.assert_array_equal(state[:, 3], np.arange(11, 1962, 50))


def test_topics_select_fields_raw_images_and_sparse_commands(tmp_path, capsys):
    topics = create_topics()
    topics["/gripper"] = {t: create_message("std_msgs/Float64", t / 1000) for t in (0, 1000)}
    padded = np.pad(compute_frame(0)[..., ::-1].reshape(24, -1), [(0, 0), (0, 4)]).ravel()
    image = create_message("sensor_msgs/Image", HEADER, 24, 32, "bgr8", 0, 100, padded)
    topics["/side"] = dict.fromkeys(range(11, 2000, 50), image)
    bag = write_bag(tmp_path / "bag", topics)
    mapping = {"action": "/joint_states.velocity+/gripper", "side": "/side", "q": "/joint_states"}
    arrays = read_arrays(lissom.open_dataset(bag, topics=mapping).episodes[0])
    assert arrays.keys() == mapping.keys()
    np.testing.assert_array_equal(arrays["action"][:, :3], 2 * arrays["q"])
    np.testing.assert_array_equal(arrays["action"][:, 3], np.arange(40) >= 20)
    np.testing.assert_array_equal(arrays["side"][0], compute_frame(0))
    app(["inspect", str(bag), "--json", "--topics", *(f"{k}={v}" for k, v in mapping.items())])
    assert json.loads(capsys.readouterr().out)["features"]["side"]["role"] == "camera"


@pytest.mark.parametrize(
    ("topic", "dropped_ms", "message"),
    [
        (TOP, range(1000, 1600), f"{TOP} has a gap: no message from 0.97 s to 1.61 s"),
        ("/joint_states", range(500, 900), "/joint_states has a gap: no message from 0.49 s"),
        (WRIST, range(1000, 4000), f"{WRIST} has a gap: no message from 0.96 s"),
        (WRIST, range(2500), f"{WRIST} has a gap: no message from 0.00 s to 2.51 s"),
        (WRIST, range(4000), f"there are no messages on {WRIST}"),
    ],
)
def test_a_gap_or_a_missing_topic_is_named(tmp_path, topic, dropped_ms, message):
    topics = create_topics(duration_ms=4000)
    write_bag(tmp_path / "bags/a", topics)
    topics[topic] = {t: m for t, m in topics[topic].items() if t not in dropped_ms}
    write_bag(tmp_path / "bags/b", {name: m for name, m in topics.items() if m})
    with pytest.raises(lissom.DatasetError, match=f"episode 1 .*{message}.*bags/b"):
        lissom.train(tmp_path / "bags", tmp_path / "policy", quiet=True)


def test_bad_options_and_files_are_named(tmp_path, monkeypatch):
    bag = write_bag(tmp_path / "bag", create_topics())
    with pytest.raises(lissom.DatasetError, match=r"no messages on /cmd\. It has: .*JointState"):
        lissom.open_dataset(bag, topics={"action": "/cmd"})
    with pytest.raises(lissom.LissomError, match="no field 'torque'"):
        lissom.open_dataset(bag, topics={"action": "/joint_states.torque"})
    (truncated := tmp_path / "cut.mcap").write_bytes(next(bag.glob("*.mcap")).read_bytes()[:900])
    with pytest.raises(lissom.DatasetError, match=r"cut\.mcap is damaged"):
        lissom.open_dataset(truncated)
    monkeypatch.setattr(formats, "find_spec", lambda name: None)
    with pytest.raises(lissom.DatasetError, match=r"pip install \"\.\[rosbag\]\""):
        lissom.open_dataset(bag)


@pytest.mark.parametrize(
    ("file_name", "format_name"),
    [("1.0.0/set-train.tfrecord-00000-of-00004", "RLDS"), ("a.pkl", "pickle"), ("a.csv", "CSV")],
)
def test_an_unsupported_format_is_named(tmp_path, file_name, format_name):
    (tmp_path / file_name).parent.mkdir(exist_ok=True)
    (tmp_path / file_name).touch()
    with pytest.raises(lissom.DatasetError, match=f"unsupported format: {format_name}.*from_arr"):
        lissom.open_dataset(tmp_path)
