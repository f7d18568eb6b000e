"""The request layouts of openpi's LIBERO, DROID and ALOHA clients, `--keys`, and other fields."""

import re

import numpy as np
import pytest
from arms import HOME, NAMES, STATE, TOP, WRIST, MockArm, pictures
from servers import build_openpi_request, foreign, pad_frame, raw

import lissom
from lissom.control.key_mapping import map_inputs_to_keys, map_keys_to_inputs
from lissom.serving.requests import decode_request
from lissom.spec import Camera

FRAMES = pictures()
DROID_KEYS = {
    STATE: "observation/joint_position+observation/gripper_position",
    TOP: "observation/exterior_image_1_left",
    WRIST: "observation/wrist_image_left",
}
LIBERO_KEYS = {TOP: "observation/image", WRIST: "observation/wrist_image"}
ALOHA_KEYS = {TOP: "images/cam_high"}


@pytest.mark.parametrize(
    ("client", "keys"), [("libero", LIBERO_KEYS), ("droid", DROID_KEYS), ("aloha", ALOHA_KEYS)]
)
def test_each_client_request_gives_the_local_plan(arm_policy, client, keys):
    expected = lissom.load(arm_policy).replan(
        {STATE: HOME, TOP: FRAMES["top"], WRIST: FRAMES["wrist"]}
    )
    with lissom.serve(arm_policy, port=0, keys=keys) as server, raw(server.url) as ask:
        np.testing.assert_allclose(ask(build_openpi_request(client)), expected, atol=0.05)


def decode_frame(frame, camera_shape, spec):
    camera = Camera(name=TOP, shape=camera_shape, size=camera_shape[:2])
    return decode_request({"top": frame}, spec.model_copy(update={"cameras": (camera,)}), {})[TOP]


@pytest.mark.parametrize("size", [(48, 64), (36, 64), (64, 36), (33, 97)])
def test_padding_is_removed_exactly(arm_policy, size):
    spec, frame = lissom.load(arm_policy).spec, np.full((*size, 3), 200, np.uint8)
    np.testing.assert_allclose(decode_frame(pad_frame(frame), (*size, 3), spec), frame, atol=80)
    assert decode_frame(pad_frame(frame), (*size, 3), spec).mean() > 198
    frame[: size[0] // 3] = 0  # A dark scene is not mistaken for padding.
    decoded = decode_frame(pad_frame(frame), (*size, 3), spec)
    assert abs(decoded - frame.astype(float)).mean() < 4


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.full((224, 224, 3), 9, np.uint8), "same proportions"),
        (pad_frame(np.full((60, 70, 3), 9, np.uint8)), "same proportions"),
        (pad_frame(np.full((35, 70, 3), 9, np.uint8)), r"\(112, 224, 3\) without its padding"),
        (np.zeros((3, 224, 224), np.float32), "expected one uint8"),
        (np.zeros((0, 224, 3), np.uint8), "expected one uint8"),
    ],
)
def test_a_frame_of_another_view_is_refused(arm_policy, frame, message):
    with lissom.serve(arm_policy, port=0) as server, raw(server.url) as ask:
        reply = ask({"state": HOME, "top": frame, "wrist": FRAMES["wrist"]})
    assert re.search(f"{TOP}.*{message}", reply)


def test_the_proxy_decodes_a_request_and_forwards_it_unchanged(slalom_guard):
    guard, forwarded = lissom.Guard.load(slalom_guard), []
    observation = lissom.find_task("slalom").make().reset(seed=0)[0]
    chunk = lissom.load(slalom_guard).replan(observation)
    pose = observation["pose"]
    request = {"arm": {"x": pose[:1], "rest": pose[1:]}, "environment_state": observation["scene"]}
    with foreign(lambda message: forwarded.append(message) or chunk) as url:
        keys = {STATE: "arm/x+arm/rest"}
        with lissom.serve(guard, agent=url, port=0, keys=keys) as proxy, raw(proxy.url) as ask:
            np.testing.assert_array_equal(ask(request), guard(observation, chunk).actions)
    np.testing.assert_equal(forwarded, [request])


def test_run_sends_the_task_and_the_droid_and_aloha_layouts(arm_policy):
    requests, keys = [], DROID_KEYS | ALOHA_KEYS
    with foreign(lambda request: requests.append(request) or np.tile(HOME, (20, 1))) as url:
        with lissom.connect(url, like=arm_policy, keys=keys, deadline=5) as remote:
            options = {"task": "Pick.", "seconds": 0.1, "timeout": 2, "dry_run": True}
            lissom.run(remote, MockArm(frames=FRAMES), quiet=True, **options)
    expected = {
        "observation/joint_position": HOME[:5],
        "observation/gripper_position": HOME[5:],
        "observation/wrist_image_left": FRAMES["wrist"],
        "images": {"cam_high": FRAMES["top"].transpose(2, 0, 1)},
        "prompt": "Pick.",
    }
    np.testing.assert_equal(requests[-1], expected)


def test_joined_keys_map_in_both_directions():
    inputs, shapes = {"a": [1, 2], "b": [3, 4, 5]}, {"a": (2,), "b": (3,)}
    keys = {"a+b": "x:1+y+z:3"}
    request = map_inputs_to_keys(inputs, keys)
    np.testing.assert_equal(request, {"x": [1], "y": [2], "z": [3, 4, 5]})
    np.testing.assert_equal(map_keys_to_inputs(request, keys, shapes), request | inputs)
    with pytest.raises(lissom.ConfigError, match=r"divide 3 values among \['x', 'y'\]"):
        map_inputs_to_keys(inputs, {"b": "x+y"})
    with pytest.raises(lissom.ObservationError, match=r"missing \['z'\]"):
        map_keys_to_inputs({"x": [1], "y": [2]}, keys, shapes)
    with pytest.raises(lissom.ObservationError, match="cannot divide 4 values"):
        map_keys_to_inputs(request | {"z": [3, 4]}, keys, shapes)


def test_keys_for_an_unknown_input_are_refused(arm_policy):
    with pytest.raises(lissom.ConfigError, match=r"--keys names \['side'\]"):
        lissom.serve(arm_policy, port=0, keys={"side": "observation/image"})


@pytest.mark.parametrize(("index", "value"), [(0, 1e30), (1, -400), (4, 1e3), (5, 1e30)])
def test_an_implausible_last_action_is_refused(arm_policy, index, value):
    observation, last_action = (
        {STATE: HOME, TOP: FRAMES["top"], WRIST: FRAMES["wrist"]},
        HOME.copy(),
    )
    last_action[index] = value
    message = f"last_action has {NAMES[index]}"
    with lissom.serve(arm_policy, port=0) as server, raw(server.url) as ask:
        assert message in ask(observation | {"lissom/last_action": last_action})
    with foreign(lambda _: np.tile(HOME, (10, 1))) as url:
        with lissom.connect(url, like=arm_policy, deadline=5) as remote:
            for policy in (remote, lissom.load(arm_policy)):
                with pytest.raises(lissom.ObservationError, match=message):
                    policy.replan(observation, last_action=last_action)


def test_a_last_action_at_a_pose_outside_the_range_is_accepted(arm_policy):
    pose = HOME + 90 * np.eye(6)[0]
    observation = {STATE: pose, TOP: FRAMES["top"], WRIST: FRAMES["wrist"]}
    assert 80 < lissom.load(arm_policy).replan(observation, last_action=pose)[0, 0] < 90


def test_the_server_publishes_the_feature_schema(arm_policy):
    spec = lissom.load(arm_policy).spec
    with lissom.serve(arm_policy, port=0) as server, lissom.connect(server.url) as remote:
        assert lissom.Schema.parse(remote.metadata["action_schema"]) == spec.action_schema
        assert remote.spec == spec
    assert remote.metadata["action_schema"]["groups"][0]["quantity"] == "joint"
