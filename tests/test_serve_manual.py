"""Execute every `lissom serve` command of the manual, and request a plan from it."""

import os
import re
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from arms import HOME, STATE, TOP, WRIST, pictures
from samples import LISSOM
from servers import build_openpi_request, foreign, raw
from websockets import InvalidStatus

import lissom

ROOT = Path(__file__).parents[1]
AGENT_URL = "ws://127.0.0.1:8000"


def list_serve_commands():
    """Return the distinct commands, each as its words."""
    pages = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    text = "".join(re.findall("```sh\n(.*?)```", "".join(map(Path.read_text, pages)), re.DOTALL))
    commands = (shlex.split(line, comments=True) for line in text.replace("\\\n", "").splitlines())
    return sorted({tuple(words) for words in commands if "lissom serve" in " ".join(words)})


COMMANDS = list_serve_commands()


@contextmanager
def start_server(words, directory, agent_url=AGENT_URL):
    """Run a command on a free loopback port, and yield its address."""
    program_index = words.index("lissom")
    variables = {word.partition("=")[0]: "secret" for word in words[:program_index]}
    replacements = {AGENT_URL: agent_url, "0.0.0.0": "127.0.0.1", "8001": "0"}
    arguments = [replacements.get(word, word) for word in words[program_index + 1 :]]
    command = [*LISSOM, *arguments, *([] if "--port" in arguments else ["--port", "0"])]
    with subprocess.Popen(
        command, cwd=directory, env=os.environ | variables, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            first_line = process.stderr.readline()
            assert first_line.startswith("serving"), first_line
            yield first_line.split()[1]
        finally:
            process.terminate()
    assert process.returncode == 0


@pytest.mark.parametrize("words", [c for c in COMMANDS if "--agent" not in c], ids=" ".join)
def test_a_serve_command_serves_a_two_camera_policy(words, arm_policy, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/pick").symlink_to(arm_policy)
    observation = {STATE: HOME, TOP: pictures()["top"], WRIST: pictures()["wrist"]}
    request = build_openpi_request("droid") if "--keys" in words else observation
    headers = {"Authorization": "Api-Key secret"} if words[0] != "lissom" else {}
    with start_server(words, tmp_path) as url:
        with raw(url, additional_headers=headers) as ask:
            plan = ask(request)
        if headers:
            with pytest.raises(InvalidStatus, match="401"), raw(url):
                pass
    np.testing.assert_allclose(plan, lissom.load(arm_policy).replan(observation), atol=0.05)


@pytest.mark.parametrize("words", [c for c in COMMANDS if "--agent" in c], ids=" ".join)
def test_a_proxy_command_guards_an_agent(words, slalom_guard, slalom_demos, tmp_path):
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs/pick").symlink_to(slalom_guard)
    options = {}
    if "--editor" in words:
        options["editor"] = editor = tmp_path / words[words.index("--editor") + 1]
        lissom.train_editor(slalom_guard, "lift", slalom_demos, editor, steps=2, quiet=True)
    observation = lissom.find_task("slalom").make().reset(seed=0)[0]
    request = {STATE: observation["pose"], "observation/environment_state": observation["scene"]}
    chunk = lissom.load(slalom_guard).replan(request | observation)
    chunk += 0.3 * np.random.default_rng(0).standard_normal(chunk.shape, np.float32)
    verdict = lissom.Guard.load(slalom_guard, **options)(request, chunk)
    assert verdict.reason == "unfamiliar"
    with foreign(lambda _: chunk) as agent_url, start_server(words, tmp_path, agent_url) as url:
        with raw(url) as ask:
            np.testing.assert_array_equal(ask(request), verdict.actions)
