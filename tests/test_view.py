import json
import subprocess

import av
import numpy as np
import pytest
import torch
from arms import TOP, sweeps
from samples import LISSOM

import lissom
from lissom.config import Replanning, TrainConfig
from lissom.folder.files import PolicyFiles
from lissom.nets.backbones import BACKBONES
from lissom.report.hud import KEYPOINT, PLAN, Hud
from lissom.tasks.catalog import TASKS
from lissom.viewing.probe import _in_frame
from lissom.viewing.watching import watch_task


def frames_in(video):
    with av.open(video) as container:
        return sum(1 for _ in container.decode(video=0))


def test_a_recording_is_shown_with_no_simulator(arm_policy, tmp_path):
    shown = lissom.view(arm_policy, data=sweeps(cameras=True), out=tmp_path, quiet=True)
    (held_out,) = lissom.load(arm_policy).manifest.data.held_out
    assert shown.title == f"episode {held_out}"
    assert frames_in(shown.video) == shown.steps == 60
    assert 0 < shown.outcome["plan_error_percent"] < 10
    page = shown.page.read_text()
    assert all(word in page for word in ("attention", "recorded", "shoulder_pan.pos", "latency"))


def test_a_rollout_is_the_one_that_eval_scores(push_policy, tmp_path):
    command = [*LISSOM, "view", push_policy, "--task", "drift-push", "--out", tmp_path, "--json"]
    shown = json.loads(subprocess.check_output(command))
    (scored,) = lissom.evaluate(push_policy, "drift-push", episodes=1, quiet=True).records
    assert (shown["steps"], shown["outcome"]["score"]) == (scored.steps, scored.score)
    assert frames_in(shown["video"]) == scored.steps


def test_a_franka_task_shows_keypoints_paths_attention_and_gauges(tmp_path):
    pytest.importorskip("mujoco")
    data = lissom.collect("conveyor", tmp_path / "set", episodes=2, quiet=True).dataset
    options = {"steps": 2, "width": 16, "batch_size": 8, "image_size": 32, "quiet": True}
    files = PolicyFiles.read(lissom.train(data, tmp_path / "policy", **options))
    episode = watch_task(files, TASKS["conveyor"], 0, Replanning(), lissom.Limits())
    sights = episode.ticks[5].sights.values()
    assert [(s.keypoints.shape, s.path.shape) for s in sights] == [((16, 2), (10, 2))] * 2
    assert sum(sight.attention for sight in sights) == pytest.approx(1)
    assert {"score", "belt_cm_per_s"} <= set(episode.ticks[5].gauges)
    views = Hud(episode).frame(5).crop((0, 64, 1152, 448))
    colours = {"#{:02x}{:02x}{:02x}".format(*rgb) for _, rgb in views.getcolors(2**20)}
    assert {KEYPOINT, PLAN} <= colours


@pytest.mark.parametrize("encoder", BACKBONES)
def test_a_keypoint_is_drawn_amid_the_pixels_that_its_cell_sees(encoder):
    backbone = BACKBONES[encoder](TrainConfig(keypoints=1))
    for name, layer in list(backbone.named_modules()):
        parent, _, own = name.rpartition(".")
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.constant_(layer.weight, 1 / layer.weight[0].numel())
        elif isinstance(layer, torch.nn.MaxPool2d):
            setattr(backbone.get_submodule(parent), own, torch.nn.AvgPool2d(3, 2, 1))
        elif isinstance(layer, torch.nn.GroupNorm | torch.nn.SiLU | torch.nn.ReLU):
            setattr(backbone.get_submodule(parent), own, torch.nn.Identity())
    pixels = torch.zeros(1, 3, 290, 350, requires_grad=True)
    maps = backbone(pixels)
    cell = 0, 0, maps.shape[2] // 2, maps.shape[3] // 2 - 1
    (seen,) = torch.autograd.grad(maps[cell], pixels)
    centre = [np.average(np.arange(len(s)) + 5.5, weights=s) for s in seen.sum((0, 1, 3))[None]]
    centre += [np.average(np.arange(len(s)) + 5.5, weights=s) for s in seen.sum((0, 1, 2))[None]]
    peak = torch.zeros_like(maps)
    peak[cell] = 50
    drawn = _in_frame(peak, backbone, (300, 360), 5, centered=False)[0].numpy() * (300, 360)
    np.testing.assert_allclose(drawn, centre, atol=0.5)


def test_a_tasks_text_stays_text_in_the_page(tmp_path):
    text = "<script>alert(1)</script>"
    ramp = np.linspace(0, 1, 12)[:, None]
    episodes = [{"state": ramp, "action": ramp + 0.1, "task": [t] * 12} for t in (text, "other")]
    data = lissom.Episodes.from_arrays(episodes)
    folder = lissom.train(data, tmp_path, steps=1, width=8, quiet=True)
    page = lissom.view(folder, data=data, episode=0, quiet=True).page.read_text()
    assert text not in page
    assert "&lt;script&gt;alert(1)" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "either --task or --data"),
        ({"task": "pusht", "data": "demos"}, "either --task or --data"),
        ({"task": "pusht", "episode": 1}, "--episode goes with --data"),
        ({"task": "drift-push"}, "does not fit"),
        ({"data": sweeps(cameras=True), "episode": 12}, "from 0 to 11"),
        ({"data": sweeps()}, TOP),
    ],
)
def test_bad_requests_are_refused_and_write_nothing(arm_policy, tmp_path, options, message):
    with pytest.raises(lissom.LissomError, match=message):
        lissom.view(arm_policy, out=tmp_path / "hud", quiet=True, **options)
    assert not (tmp_path / "hud").exists()
