"""The server and the client, on loopback ports that the tests open themselves."""

import http.client
import json
import os
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from arms import HOME, MockArm, pictures
from samples import LISSOM, Reach
from servers import foreign, raw
from websockets import ConnectionClosed, InvalidStatus

import lissom
from lissom.serving import server as serving
from lissom.serving.wire import pack

HERE = Path(__file__).parent
GOOD = {"state": np.array([150.0, 120.0]), "goal": np.array([110.0, 190.0])}


@pytest.fixture(scope="module")
def server(reach_policy):
    with lissom.serve(reach_policy, port=0) as running:
        yield running


def episode(policy, seed=0):
    env, actions = Reach(), []
    observation = env.reset(seed=seed)[0]
    policy.reset(seed)
    for _ in range(25):
        actions.append(policy.act(observation))
        observation = env.step(actions[-1])[0]
    return np.array(actions)


def port_of(url):
    return int(url.rpartition(":")[2])


def test_a_served_policy_acts_as_a_local_one(server, reach_policy):
    local = lissom.load(reach_policy)
    with lissom.connect(server.url, deadline=20) as remote:
        for seed in (0, 5):
            np.testing.assert_array_equal(episode(remote, seed), episode(local, seed))
        with pytest.raises(lissom.ObservationError, match="missing 'goal'"):
            remote.act({"state": [1, 2]})
        timing = {"steps_executed": 2, "delay": 3, "last_action": [140, 150]}
        np.testing.assert_array_equal(remote.replan(GOOD, **timing), local.replan(GOOD, **timing))
        np.testing.assert_array_equal(remote.plan, local.plan)
        assert remote.spec == local.spec
        assert remote.metadata["action_modes"] == ["position"] * 2


def test_cameras_tasks_and_grippers_are_served_as_they_act_locally():
    folder, run = HERE / "fixtures/format-2", dict(np.load(HERE / "fixtures/format-2.npz"))
    local = lissom.load(folder)
    with lissom.serve(folder, port=0) as server, raw(server.url) as ask:
        with lissom.connect(server.url, deadline=20) as remote:
            for tick in range(len(run["action"])):
                observation = {name: values[tick] for name, values in run.items()}
                action = local.act(observation)
                np.testing.assert_array_equal(remote.act(observation), action)
                spelt = {f"observation/{key}": value for key, value in observation.items()}
                spelt["prompt"] = spelt.pop("observation/task")
                np.testing.assert_array_equal(ask(spelt)[0], action)


def chunked(replan, chunk, goal=(110.0, 190.0), position=(195.0, 105.0)):
    position, actions = np.array(position), []
    while len(actions) < 24:
        for action in replan({"state": position, "goal": np.array(goal)})[:chunk]:
            position = position + 0.8 * (action - position)
            actions.append(action)
    return np.array(actions[:24])


@pytest.mark.parametrize("chunk", [1, 4, 8])
def test_a_client_that_does_not_say_how_many_actions_it_executed(server, reach_policy, chunk):
    local = lissom.load(reach_policy)
    with raw(server.url) as ask:
        expected = chunked(lambda seen: local.replan(seen, steps_executed=chunk), chunk)
        np.testing.assert_array_equal(chunked(ask, chunk), expected)


def test_an_arm_carried_to_its_start_in_a_pause_is_not_flung_back(reach_policy, monkeypatch):
    monkeypatch.setattr("lissom.serving.session._PAUSE", -0.9)  # A plan lasts a second.
    local = lissom.load(reach_policy)
    with lissom.serve(reach_policy, port=0) as server, raw(server.url) as ask:
        chunked(ask, 1)
        time.sleep(0.2)
        moved = GOOD | {"state": np.array([195.0, 105.0])}
        np.testing.assert_array_equal(ask(moved)[0], local.act(moved))
        time.sleep(0.2)  # Left where it was, it goes on.
        np.testing.assert_array_equal(ask(moved)[0], local.act(moved))


def test_a_jump_without_a_pause_restarts_the_plan_but_keeps_the_step_limit(server, reach_policy):
    with raw(server.url) as ask:
        last, moved = chunked(ask, 4)[-1], GOOD | {"state": np.array([195.0, 105.0])}
        expected = lissom.load(reach_policy).replan(moved, last_action=last)
        np.testing.assert_array_equal(ask(moved), expected)
    assert abs(expected[0] - last).max() < 0.3 * abs(moved["state"] - last).max()


@pytest.mark.skipif("OPENPI_PYTHON" not in os.environ, reason="needs a Python with openpi-client")
@pytest.mark.parametrize("chunk", [1, 4])
def test_openpis_own_client_and_broker(reach_policy, chunk):
    local = lissom.load(reach_policy)
    with lissom.serve(reach_policy, port=0, api_key="secret") as server:
        arguments = json.dumps([server.url, chunk, [110.0, 190.0], [195.0, 105.0]])
        command = [os.environ["OPENPI_PYTHON"], HERE / "openpi_side.py", arguments]
        output = subprocess.check_output(command, timeout=120, env=os.environ | {"no_proxy": "*"})
    expected = chunked(lambda seen: local.replan(seen, steps_executed=chunk), chunk)
    np.testing.assert_allclose(json.loads(output), expected, atol=1e-3)


BAD = [
    ("hello", "binary frame"),
    (b"\xc1\xff", "not valid openpi msgpack"),
    (b"\x93\x01\x02\x03", "must be a map"),
    ({}, "missing 'state'"),
    (GOOD | {"goal": np.zeros((1, 2))}, "no batch or time axis"),
    (GOOD | {"goal": np.array([np.nan, 0])}, "finite"),
    (GOOD | {"goal": {"a": 1}}, "must hold numbers"),
    (GOOD | {"steps_executed": -1}, "steps_executed is -1"),
    (GOOD | {"steps_executed": np.ones(2)}, "steps_executed is"),
    (GOOD | {"reset": "yes"}, "true or false"),
    (GOOD | {"reset": True, "lissom/seed": -1}, "seed is -1"),
    (GOOD | {"lissom/delay": 10**9}, "delay is"),
    (GOOD | {"lissom/last_action": "far"}, "last_action"),
    ({"observation/state": [1, 2], "observation.state": [3, 4], "goal": [1, 2]}, "only one"),
]


@pytest.mark.parametrize(("message", "reason"), BAD)
def test_a_bad_request_gets_its_reason_and_then_code_1011(server, message, reason):
    with raw(server.url) as ask:
        assert reason in ask(message)
        with pytest.raises(ConnectionClosed) as closed:
            ask.connection.recv(20)
    assert closed.value.rcvd.code == 1011


def test_sixteen_clients_with_one_stalled_and_one_sending_garbage(server, reach_policy):
    finished, refusals = threading.Event(), []

    def stall():
        """Begin a frame, and never finish it or read."""
        with raw(server.url) as ask:
            ask.connection.socket.sendall(b"\x82\xfe\xff\xff")
            finished.wait()

    def garble():
        while not finished.is_set():
            with raw(server.url) as ask:
                refusals.append(ask(BAD[len(refusals) % len(BAD)][0]))

    def behave(seed):
        with lissom.connect(server.url, deadline=20) as remote:
            together.wait(60)
            return episode(remote, seed)

    together = threading.Barrier(14)
    with ThreadPoolExecutor(16) as pool:
        rogues = [pool.submit(stall), pool.submit(garble)]
        try:
            results = list(pool.map(behave, range(14)))
        finally:
            finished.set()
        for rogue in rogues:
            rogue.result()
    assert refusals
    local = lissom.load(reach_policy)
    for seed, actions in enumerate(results):
        np.testing.assert_array_equal(actions, episode(local, seed))


def test_a_client_that_never_reads_loses_its_place(reach_policy, monkeypatch):
    monkeypatch.setattr(serving, "_PATIENCE", 0.3)
    monkeypatch.setattr(serving.Session, "answer", lambda *_: {"actions": np.zeros(2**16)})
    with lissom.serve(reach_policy, port=0, max_connections=1) as server:
        with raw(server.url, max_queue=1) as ask:
            with suppress(ConnectionClosed):
                for _ in range(100):
                    ask.connection.send(pack(GOOD))
            for _ in range(100):
                with suppress(InvalidStatus), raw(server.url):
                    return
                time.sleep(0.1)
    pytest.fail("The stalled client kept its place.")


def test_a_silent_client_is_dropped_and_lissoms_own_comes_back(arm_policy, monkeypatch):
    monkeypatch.setattr(serving, "_SILENCE", 0.1)
    arm = MockArm(frames=pictures())
    with lissom.serve(arm_policy, port=0, max_connections=2) as server, raw(server.url) as ask:
        with lissom.connect(server.url, deadline=5) as remote:
            time.sleep(0.8)
            lissom.connect(server.url).close()  # Its place is free again.
            assert "missing" in ask({})  # This one answered the pings.
            lissom.run(remote, arm, seconds=0.1, timeout=2, quiet=True)
    arm.assert_safe()


def test_act_never_takes_the_reply_to_a_request_that_a_run_left_behind():
    with foreign(lambda request: np.full(2, request["n"])) as url, lissom.connect(url) as remote:
        remote.send({"n": 0}, 1, 0, None)
        assert remote.act({"n": 1}).tolist() == [1, 1]


def test_a_request_may_come_in_fragments(server):
    with raw(server.url) as whole, raw(server.url) as parted:
        message = pack(GOOD)
        np.testing.assert_array_equal(parted([message[:9], b"", message[9:]]), whole(GOOD))


def test_a_send_that_nobody_reads_keeps_to_the_deadline():
    release = threading.Event()
    with foreign(None, stall=release) as url, lissom.connect(url, deadline=0.3) as remote:
        with pytest.raises(lissom.ServerError, match=r"timed out|in time"):
            remote.act({"frame": np.zeros(2**26, np.uint8)})
        release.set()


def test_sizes_and_connections_are_limited(reach_policy):
    with lissom.serve(reach_policy, port=0, max_connections=2, max_message_mb=0.01) as server:
        with raw(server.url) as first, raw(server.url) as second:
            with pytest.raises(lissom.ServerError, match=r"503.*limit of 2"):
                lissom.connect(server.url)
            with pytest.raises(ConnectionClosed, match=r"1009.*exceeds limit"):
                second(GOOD | {"padding": np.zeros(2000)})
            assert first(GOOD).shape == (10, 2)


def test_the_key_is_enforced_but_health_is_open(reach_policy, monkeypatch):
    with lissom.serve(reach_policy, port=0, api_key="secret") as server:
        for key in (None, "secre", "secrets"):
            with pytest.raises(lissom.ServerError, match=r"401.*API key"):
                lissom.connect(server.url, api_key=key)
        monkeypatch.setenv("LISSOM_API_KEY", "secret\n")
        with lissom.connect(server.url, deadline=20) as remote:
            assert remote.act(GOOD).shape == (2,)
            assert "secret" not in str(remote.metadata)
        health = http.client.HTTPConnection("127.0.0.1", port_of(server.url))
        health.request("GET", "/healthz")
        assert health.getresponse().status == 200


@pytest.mark.parametrize("origin", ["http://127.0.0.1", "null"])
def test_browsers_are_refused(server, origin):
    with pytest.raises(InvalidStatus, match="403"), raw(server.url, origin=origin):
        pass


@pytest.mark.parametrize("key", [None, "", " "])
@pytest.mark.parametrize("host", ["0.0.0.0", ""])
def test_any_address_but_loopback_needs_a_key(server, reach_policy, monkeypatch, host, key):
    assert server.url.startswith("ws://127.0.0.1:")
    monkeypatch.setattr(socket.socket, "bind", lambda *_: pytest.fail("It listened."))
    with pytest.raises(lissom.ConfigError, match="API key"):
        lissom.serve(reach_policy, host=host, port=0, api_key=key)


def test_a_port_in_use_is_explained(server, reach_policy):
    with pytest.raises(lissom.ServerError, match=r"Cannot listen.*in use"):
        lissom.serve(reach_policy, port=port_of(server.url))


def test_the_client_reconnects_without_a_leap_and_only_to_the_same_policy(
    reach_policy, push_policy
):
    with lissom.serve(reach_policy, port=0) as server:
        remote, port = lissom.connect(server.url, deadline=1), port_of(server.url)
        last = remote.act(GOOD)
    with lissom.serve(reach_policy, port=port):
        action = remote.act({"state": [199, 199], "goal": [199, 199]})
    assert (abs(action - last) <= 1.501 * np.array(remote.manifest.statistics.action_step)).all()
    with lissom.serve(push_policy, port=port), pytest.raises(lissom.ServerError, match="another"):
        remote.act(GOOD)


def test_a_late_reply_is_an_error_and_is_never_used():
    def answer(request):
        time.sleep(request["n"] == 0)
        return np.full((3, 2), request["n"])

    with foreign(answer) as url, lissom.connect(url, deadline=0.5) as remote:
        with pytest.raises(lissom.ServerError, match="in time"):
            remote.act({"n": 0})
        assert remote.act({"n": 1}).tolist() == [1, 1]


@pytest.mark.parametrize(
    ("reply", "message"),
    [
        ("Traceback\nKeyError: 'image'", "KeyError: 'image'"),
        (np.full((3, 2), np.nan), "not finite"),
        (np.zeros((3, 5)), r"shape \(3, 5\), not \(steps, 2\)"),
        (None, "no array"),
    ],
)
def test_a_bad_reply_is_explained(reach_policy, reply, message):
    with foreign(lambda _: reply) as url, lissom.connect(url, like=reach_policy) as remote:
        with pytest.raises(lissom.ServerError, match=message):
            remote.act(GOOD)


def test_a_foreign_server_drives_an_arm_only_under_the_limits_of_a_like_policy(arm_policy):
    requests, arm = [], MockArm(frames=pictures())
    with foreign(lambda request: requests.append(request) or np.full((20, 6), 1e6)) as url:
        with pytest.raises(lissom.ConfigError, match="--like"):
            lissom.run(url, arm)
        keys = {"observation.images.top": "observation/image"}
        with lissom.connect(url, like=arm_policy, keys=keys, deadline=5) as remote:
            assert (remote.act({"state": HOME} | pictures()) < HOME + 20).all()
            lissom.run(remote, arm, seconds=0.5, timeout=2, quiet=True)
    arm.assert_safe()
    assert set(requests[-1]) == {"observation/state", "observation/image", "observation/wrist"}
    assert 20 < arm.pose[0] < 51


def test_killing_the_server_in_mid_motion_stops_the_arm_within_its_limits(arm_policy):
    command = [*LISSOM, "serve", arm_policy, "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        class Killer(MockArm):
            def send(self, command):
                if abs(command - self.pose)[0] * 200 > 40:  # Degrees a second.
                    process.kill()
                super().send(command)

        arm = Killer(frames=pictures())
        try:
            with pytest.raises(lissom.ServerError, match="is gone"):
                lissom.run(
                    process.stderr.readline().split()[1], arm, seconds=9, timeout=2, quiet=True
                )
        finally:
            process.kill()
    arm.assert_safe()
