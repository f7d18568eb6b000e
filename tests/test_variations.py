"""Visual variations change the frames, and nothing else."""

import json

import numpy as np
import pytest
from samples import run_lissom

import lissom
from lissom.tasks.catalog import TASKS
from lissom.tasks.demonstrate import demonstrations

VARIATIONS = ["lighting", "table", "distractors", "camera"]


def observe_episodes(name, variations, seeds=(0,), env_options=None):
    """Return the observation after one step, for each seed."""
    task = lissom.find_task(name, env_options).with_variations(variations)
    with task.make(cameras=True) as env:
        action = (env.action_space.low + env.action_space.high) / 2
        return [env.reset(seed=seed) and env.step(action)[0] for seed in seeds]


@pytest.mark.parametrize(
    ("name", "camera"),
    [("aloha/transfer-cube", "top"), ("robomimic/lift", "agentview"), ("stack", "overhead")],
)
def test_variation_changes_frames_but_not_state(name, camera):
    (nominal,) = observe_episodes(name, [])
    for variation in VARIATIONS:
        (varied,) = observe_episodes(name, [variation])
        for key in ("observation.state", "observation.environment_state"):
            np.testing.assert_array_equal(varied[key], nominal[key])
        changed = (abs(varied[camera].astype(int) - nominal[camera]) > 10).any(2)
        assert changed.mean() > (0.15 if variation in ("lighting", "table") else 0.002), variation
    np.testing.assert_array_equal(observe_episodes(name, [])[0][camera], nominal[camera])


def test_seed_determines_the_variation():
    first, other, repeated = observe_episodes("stack", VARIATIONS, seeds=(1, 2, 1))
    np.testing.assert_array_equal(first["overhead"], repeated["overhead"])
    assert abs(first["overhead"].astype(int) - other["overhead"]).mean() > 10


def test_fixed_camera_moves_three_centimetres():
    (nominal,), (varied,) = (observe_episodes("stack", v) for v in ([], ["camera"]))
    np.testing.assert_array_equal(varied["wrist"], nominal["wrist"])

    def locate_target(frame):
        red, green, blue = frame.astype(int).transpose(2, 0, 1)
        return np.argwhere((red - blue > 100) & (green - blue > 100)).mean(0)

    pixel_size = 2 * 1.2 * np.tan(np.radians(45 / 2)) / 128  # 1.2 m above the table.
    shift = np.linalg.norm(locate_target(varied["overhead"]) - locate_target(nominal["overhead"]))
    assert shift * pixel_size == pytest.approx(0.03, abs=0.006)


def test_distractors_stand_on_the_table_clear_of_the_objects():
    options = {"seeds": range(5), "env_options": {"depth": True}}
    episodes = (observe_episodes("stack", v, **options) for v in ([], ["distractors"]))
    for nominal, varied in zip(*episodes, strict=True):
        covered = varied["overhead_depth"] < nominal["overhead_depth"] - 0.002
        assert covered.sum() > 20
        assert (1.2 - varied["overhead_depth"][covered]).max() < 0.061
        red, green, _ = nominal["overhead"].astype(int).transpose(2, 0, 1)
        assert not (covered & (red - green > 100)).any()


def test_evaluation_records_its_variations(tmp_path):
    data = demonstrations(TASKS["conveyor"], 2, quiet=True)
    lissom.train(data, tmp_path, steps=2, width=8, quiet=True)
    options = ["--episodes", 1, "--max-steps", 2, "--env-options", "speed=0.1", "--json"]
    variations = ["--variation", "table", "--variation", "camera", "lighting"]
    output = run_lissom("eval", tmp_path, "--task", "conveyor", *variations, *options).stdout
    assert json.loads(output)["variations"] == ["lighting", "table", "camera"]
    assert json.loads(output)["env_options"] == {"speed": 0.1}


@pytest.mark.parametrize(
    ("name", "variation", "message"),
    [("pusht", "table", "no visual variations. These do: pour"), ("pour", "fog", "Choose light")],
)
def test_unsupported_variation_is_refused(push_policy, name, variation, message):
    with pytest.raises(lissom.TaskError, match=message):
        lissom.evaluate(push_policy, name, variations=[variation])
