"""The manual's commands parse, its links lead somewhere, and its programs run."""

import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from arms import HOME, WRIST, pictures
from samples import write_zarr

import lissom
from lissom.cli import app
from lissom.nets.model import HEADS
from lissom.tasks.catalog import TASKS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)


def run(page, *swaps, **given):
    """A page's programs, with the names that they take for granted."""
    names = {"__name__": page, "lissom": lissom, **given}
    for block in blocks(ROOT / "docs" / page, "python"):
        for old, new in swaps:
            block = block.replace(old, new)
        exec(block, names)
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        if "lissom" in (words := shlex.split(line, comments=True)):
            app.parse_args(words[words.index("lissom") + 1 :], exit_on_error=False)
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            titles = re.findall("^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles], path


def test_the_new_head_learns_the_new_task(tmp_path, monkeypatch):
    names, data, out = run("extending.md"), tmp_path / "data", tmp_path / "policy"
    monkeypatch.setitem(TASKS, "dock", names["DOCK"])
    monkeypatch.setitem(HEADS, "mlp", names["ConvolutionHead"])
    lissom.collect("dock", data, episodes=40, workers=1, quiet=True)
    lissom.train(data, out, steps=400, width=32, batch_size=64, dropout=0, quiet=True)
    assert lissom.evaluate(out, "dock", episodes=20, workers=1, quiet=True).success >= 0.9


def test_the_control_loop_runs_on_push_t(pusht_zarr, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    lissom.train(pusht_zarr, "runs/pusht", inputs=["keypoint", "state"], steps=1, width=8)
    assert run("running.md")["policy"].plan.shape == (10, 2)
    assert capsys.readouterr().out.strip() in (ROOT / "docs/running.md").read_text()


def test_the_readme_s_policy_acts(arm_policy):
    """This policy has one more camera."""
    swaps = ("runs/pick", arm_policy.as_posix()), ("act({", f"act({{{WRIST!r}: wrist, ")
    names = run(
        "../README.md", *swaps, joints=HOME, rgb=pictures()["top"], wrist=pictures()["wrist"]
    )
    assert names["action"].shape == HOME.shape


def test_the_client_acts(reach_policy):
    seen = {"state": [150, 150], "goal": [110, 190]}
    with lissom.serve(reach_policy, port=0) as server:
        names = run("serving.md", ("ws://127.0.0.1:8000", server.url), observation=seen)
    names["policy"].close()
    np.testing.assert_array_equal(names["action"], lissom.load(reach_policy).act(seen))


def test_the_guard_judges(slalom_guard):
    seen, executed = lissom.find_task("slalom").make().reset(seed=0)[0], []
    given = {"observation": seen, "chunk": lissom.load(slalom_guard).replan(seen)}
    robot = SimpleNamespace(execute=executed.append)
    run("guard.md", ("runs/pick", slalom_guard.as_posix()), robot=robot, **given)
    assert executed[0].shape == given["chunk"].shape


def test_training_takes_an_image_and_a_slice(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, img = np.linspace(0, 1, 60).reshape(20, 3), np.zeros((20, 16, 16, 3), np.uint8)
    write_zarr(tmp_path / "demos.zarr", [{"img": img, "state": path, "action": path[:, :2] ** 2}])
    run("training.md", ("minutes=10", "steps=1, width=8"))
    assert lissom.load("runs/pick").spec.shapes == {"state": (3,), "img": (16, 16, 3)}


def test_a_task_is_registered():
    with run("tasks.md")["env"] as env:
        assert "wrist_depth" in env.reset(seed=0)[0]
