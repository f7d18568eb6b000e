"""Agents behind a guard, in a run and through the proxy, on loopback ports of the tests' own."""

import json
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from samples import LISSOM
from servers import foreign, raw
from test_guard import noised, slalom_chunk

import lissom
from lissom.guard.agents import Agent, guard_for
from lissom.serving.wire import pack, unpack
from lissom.tasks.catalog import TASKS

PROGRAM = TASKS["slalom"].program


@pytest.fixture(scope="module")
def guard(slalom_guard):
    return lissom.Guard.load(slalom_guard)


def openpi_request():
    seen, chunk = slalom_chunk(steps=25)
    names = {"observation/state": "pose", "observation/environment_state": "scene"}
    return {theirs: seen[ours] for theirs, ours in names.items()} | {"prompt": "Left."}, chunk


def test_the_proxy_passes_requests_and_good_chunks_on_and_repairs_the_rest(guard):
    (request, chunk), heard = openpi_request(), []

    def answer(request):
        heard.append(request)
        return [chunk, noised(chunk), np.nan * chunk][len(heard) - 1]

    with foreign(answer) as url, lissom.serve(guard, agent=url, port=0) as proxy:
        with raw(proxy.url) as ask:
            assert ask(request).tobytes() == chunk.tobytes()
            ask.connection.send(pack(request))
            reply = unpack(ask.connection.recv(20))
            assert "actions must be finite" in ask(request)
    np.testing.assert_equal(heard, [request] * 3)
    verdict = guard(request, noised(chunk))
    np.testing.assert_array_equal(reply["actions"], verdict.actions)
    assert reply["guard"] == {"p_value": verdict.p_value, "edited": True}


def test_the_proxy_keeps_its_own_key_from_the_agent(slalom_guard, monkeypatch):
    monkeypatch.setenv("LISSOM_API_KEY", "secret")
    with lissom.serve(slalom_guard, port=0) as agent:
        with pytest.raises(lissom.ServerError, match="401"):
            lissom.serve(slalom_guard, agent=agent.url, port=0)
        monkeypatch.setenv("LISSOM_AGENT_KEY", "secret")
        with lissom.serve(slalom_guard, agent=agent.url, port=0) as proxy:
            with lissom.connect(proxy.url, deadline=20) as remote:
                assert remote.replan(slalom_chunk()[0]).shape == (10, 2)


def test_the_proxy_reconnects_to_an_agent_that_dropped_it(slalom_guard):
    request = openpi_request()[0]
    agent = lissom.serve(slalom_guard, port=0)
    with lissom.serve(slalom_guard, agent=agent.url, port=0) as proxy, raw(proxy.url) as ask:
        first = ask(request)
        agent.close()
        with lissom.serve(slalom_guard, port=int(agent.url.rpartition(":")[2])):
            np.testing.assert_array_equal(ask(request), first)


@pytest.mark.skipif("OPENPI_PYTHON" not in os.environ, reason="needs a Python with openpi-client")
def test_openpis_own_client_works_through_the_proxy(guard):
    seen, chunk = slalom_chunk()
    keys = {"observation.environment_state": "goal"}
    with foreign(lambda _: noised(chunk)) as url:
        with lissom.serve(guard.fork(keys=keys), agent=url, port=0, api_key="secret") as proxy:
            arguments = json.dumps([proxy.url, 8, seen["scene"].tolist(), seen["pose"].tolist()])
            script = Path(__file__).with_name("openpi_side.py")
            command = [os.environ["OPENPI_PYTHON"], script, arguments]
            output = subprocess.check_output(
                command, timeout=120, env=os.environ | {"no_proxy": "*"}
            )
    np.testing.assert_allclose(json.loads(output)[:8], guard(seen, noised(chunk)).actions[:8])


def test_an_agent_with_other_actions_is_refused(guard, arm_policy, push_policy):
    for other in (arm_policy, push_policy):  # Six joints, and two positions for two velocities.
        with pytest.raises(lissom.ProposalError, match="actions must be the same"):
            Agent(other, guard)
    with pytest.raises(lissom.ConfigError, match="says that it runs at 30"):
        guard_for({"fps": 30}, guard.fork(agent_fps=20, deltas=False))
    with pytest.raises(lissom.ConfigError, match="no MODULE:FUNCTION"):
        Agent("math:nothing", guard)


def test_a_faster_agent_s_chunks_come_at_the_guard_s_rate(guard):
    seen, chunk = slalom_chunk()
    agent = Agent(lambda _: chunk.repeat(3, axis=0) / 3, guard.fork(agent_fps=30, deltas=True))
    np.testing.assert_allclose(agent.replan(seen), chunk, atol=1e-6)


def test_an_openpi_agent_gets_its_own_keys_and_what_the_guard_ignores(guard):
    (seen, chunk), heard = slalom_chunk(), []
    with foreign(lambda request: heard.append(request) or chunk) as url:
        with Agent(url, guard.fork(keys={"hidden_goal": "route"})) as agent:
            agent.replan(seen | {"task": "Left."})
    assert {"observation/state", "route", "prompt"} <= set(heard[0])


@pytest.mark.alone
def test_a_run_guards_every_tick_between_a_slow_agent_s_replies(guard):
    calls = []

    def slow(observation):
        calls.append(time.sleep(0.25))
        return PROGRAM(observation)

    result = lissom.run(guard.fork(alpha=1), "slalom", agent=slow, seconds=2, quiet=True)
    (episode,) = result.episodes
    assert (episode.ticks, episode.held) == (20, 0)
    assert episode.edited == 20
    assert len(calls) < 15


def test_a_bad_chunk_stops_a_run_before_it_reaches_the_robot(slalom_guard):
    class Robot(lissom.Robot):
        arm, sent = lissom.Arm(["x", "y"], rate=None), []

        def observe(self):
            return lissom.Reading(None, slalom_chunk()[0])

        def send(self, command):
            self.sent.append(command)

    def agent(_):
        return slalom_chunk()[1] * (np.nan if len(Robot.sent) > 2 else 1)

    with pytest.raises(lissom.ProposalError, match="finite"):
        lissom.run(slalom_guard, Robot(), agent=agent, seconds=5, quiet=True)
    assert 2 < len(Robot.sent) < 20
    assert np.isfinite(Robot.sent).all()


def test_the_command_line_takes_a_function_as_the_agent(slalom_guard, tmp_path):
    (tmp_path / "mine.py").write_text("def ahead(observation):\n    return [[0, 0.3]] * 10\n")
    command = [*LISSOM, "run", slalom_guard, "--robot", "slalom", "--seconds", "0.5", "--json"]
    output = subprocess.check_output([*command, "--agent", "mine:ahead"], cwd=tmp_path)
    assert json.loads(output)["episodes"][0]["edited"] == 5
    refused = subprocess.run([*command, "--alpha", "0.1"], capture_output=True, text=True)
    assert "--alpha goes with --agent" in refused.stderr
