import json

import numpy as np
import pytest
from lerobot_samples import CAMERA, STATE, episodes_of, write_lerobot
from PIL import Image
from samples import run_lissom, select

import lissom
from lissom.config import TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.training.planning import plan_run
from lissom.training.trainer import Trainer

HOSTILE = "<script>$\\frac{$ [red]\x1b[2J{0}"


def waiting(idle):
    """An arm that settles towards a still target, with an encoder that flickers, and then goes."""
    action = np.column_stack([np.r_[np.zeros(idle), 1:31], np.full(idle + 30, 5.0)])
    t = np.arange(idle + 30)
    return {"state": action + np.column_stack([2 * 0.8**t, 0.01 * (t % 2)]), "action": action}


def test_idle_starts_are_reported_and_not_learned_from():
    episodes = [waiting(20), waiting(2), waiting(40)]
    demos = select(episodes)
    assert demos.idle.tolist() == [19, 0, 39]
    assert np.count_nonzero(demos.actions[demos.training.now, 0] == 0) == 1 + 2 + 1
    assert not select(episodes, keep_idle=True).idle.any()
    problems = lissom.inspect(lissom.Episodes.from_arrays(episodes, 10)).problems
    assert [problem.kind for problem in problems] == ["constant", "constant", "idle"]
    assert problems[1].text.endswith("action[1]")
    assert "2 of 3 episodes start idle, for 58 frames in all and 39 (3.9 s)" in problems[2].text


def test_waiting_on_a_moving_scene_and_a_steady_speed_are_not_idle():
    belt = waiting(20) | {"belt": np.arange(50.0) + 500}
    steady = {"state": np.arange(50.0), "action": np.r_[np.ones(30), np.linspace(1, 0, 20)]}
    assert not select([belt]).idle.any()
    assert not select([steady]).idle.any()


def test_the_report_has_ranges_a_sheet_and_text_as_text(tmp_path):
    episodes = episodes_of()
    episodes[2][STATE] = episodes[2][STATE].copy()
    episodes[2][STATE][3, 1] = np.nan
    root = write_lerobot(tmp_path / "set", episodes, tasks=[HOSTILE] * 4)
    printed = run_lissom("inspect", root, "--sheet", tmp_path / "sheet.png", "--json").stdout
    report = json.loads(printed, parse_constant=pytest.fail)
    assert (report["episodes"], report["frames"], report["fps"]) == (4, 52, 30)
    states = np.concatenate([episode[STATE] for episode in episodes])
    assert report["features"][STATE]["max"] == np.nanmax(states, axis=0).tolist()
    assert report["features"][CAMERA]["role"] == "camera"
    assert report["tasks"] == [HOSTILE]
    (problem,) = report["problems"]
    assert problem["episode"] == 2
    assert "nan at frame 3" in problem["text"]
    assert (np.asarray(Image.open(tmp_path / "sheet.png")).max(2) < 30).sum() > 8 * 32 * 24
    text = run_lissom("inspect", root).stdout
    assert "[red]\\x1b[2J{0}" in text
    assert "\x1b" not in text
    with pytest.raises(lissom.ConfigError, match="inside the dataset"):
        lissom.inspect(root, sheet=root / "sheet.png")


@pytest.mark.parametrize(
    ("name", "size", "kinds", "inputs"),
    [
        (
            "v20_gr1_sim_h264_multitask",
            (5, 2096, 20),
            {"missing", "constant"},
            [STATE, "observation.images.ego_view"],
        ),
        ("v21_cr5_av1", (5, 530, 10), {"constant", "idle"}, []),
        ("v21_koch_novideo", (5, 1217, 30), {"missing", "idle"}, [STATE]),
        ("v30_rebot_nocam", (1, 871, 30), {"idle"}, []),
        ("v30_so101_sim_av1", (6, 1782, 30), {"constant"}, []),
    ],
)
def test_public_sets_inspect_and_train(public_data, name, size, kinds, inputs):
    root = public_data / "lerobot" / name
    report = lissom.inspect(root)
    assert (report.episodes, report.frames, report.fps) == size
    assert {problem.kind for problem in report.dataset_problems} == kinds
    if inputs:
        with pytest.raises(lissom.DatasetError, match=f"--inputs {' '.join(inputs)}$"):
            select(root)
    manifest, demos = plan_run(
        open_datasets(root), TrainConfig(inputs=inputs, batch_size=32), None, True
    )
    trainer = Trainer(demos, manifest)
    assert max(trainer.learn(step, 1e-3) for step in range(5)) < 20
