"""What reaches training: gripper levels, consistent units, outcomes and default inputs."""

from dataclasses import replace

import numpy as np
import pytest
import safetensors.torch
import torch
from poses import ToolTask, create_dataset, draw_waves
from samples import select

import lissom
from lissom.config import TrainConfig
from lissom.data.readers.formats import open_datasets
from lissom.folder.files import WEIGHTS, PolicyFiles
from lissom.nets.model import FlowModel
from lissom.training.planning import plan_run
from lissom.training.start import initialise

NAMES = ["joint_1", "joint_2", "joint_3", "gripper"]


def create_episodes(closed=20.0, units=1.0, count=20, noise=0.0):
    rng, episodes = np.random.default_rng(0), []
    for _ in range(count):
        gripper = np.interp(range(61), [0, 30, 31, 60], [200, 200, closed, closed])
        path = units * np.c_[draw_waves(rng, 3), gripper + rng.normal(0, noise, 61)]
        episodes.append({"state": path[:-1].copy(), "action": path[1:].copy()})
    return episodes


def create_manifest(datasets, parent=None):
    data = open_datasets([create_dataset(episodes, NAMES, NAMES) for episodes in datasets])
    manifest = plan_run(data, TrainConfig(holdout=0, width=16), parent, quiet=True)[0]
    return manifest.model_copy(update={"files": {WEIGHTS: ""}})


@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("frames", [[10], [0], [59], [20, 21]])
def test_a_gripper_glitch_sets_no_level_and_no_range(frames, noise):
    episodes = create_episodes(noise=noise)
    episodes[3]["action"][frames, 3] = 4095
    manifest = create_manifest([episodes])
    assert manifest.spec.grippers[0].levels == pytest.approx([20, 200], abs=1)
    assert manifest.statistics.action_high[3] < 202


def test_an_opening_that_one_episode_holds_is_a_level():
    episodes = create_episodes(noise=0.3, count=60) + create_episodes(120, count=1)
    assert create_manifest([episodes]).spec.grippers[0].levels == pytest.approx(
        [20, 120, 200], abs=1
    )


def test_fine_tuning_adds_a_level_and_starts_from_the_parents_decisions():
    parent = create_manifest([create_episodes()])
    manifest = create_manifest([create_episodes(110)], parent)
    assert manifest.spec.grippers[0].levels == (20, 110, 200)
    old, new = (FlowModel(m.spec, m.config, m.statistics) for m in (parent, manifest))
    initialise(new, manifest, PolicyFiles(parent, safetensors.torch.save(old.state_dict()), b""))
    context, ones = torch.randn(5, 16), torch.ones(5, 1)
    torch.testing.assert_close(new.grippers(context), old.grippers(context).expand(-1, -1, -1, 2))
    both = ones.expand(-1, 2)
    torch.testing.assert_close(new.grippers.tell(both, both), old.grippers.tell(ones, ones))


@pytest.mark.parametrize("units", [[57.3] * 3 + [1], [1e-3] * 3 + [1], [11.4] * 3 + [1]])
def test_other_units_are_refused_when_joining_and_when_fine_tuning(units):
    original, converted = create_episodes(), create_episodes(units=np.array(units), count=3)
    with pytest.raises(lissom.DatasetError, match=r"joint_1 ranges .* in dataset 2 .* same units"):
        create_manifest([original, converted])
    with pytest.raises(lissom.DatasetError, match=r"joint_1 ranges .* the policy to start from"):
        create_manifest([converted], create_manifest([original]))


def test_only_a_change_of_units_is_refused():
    one_joint_still = create_episodes(units=np.array([1, 0.01, 1, 1]))
    assert create_manifest([one_joint_still, create_episodes()]).data.episodes == 40
    tasks = [ToolTask("xyzw", length_unit=unit) for unit in (1, 1000)]
    data = open_datasets([task.create_dataset(3) for task in tasks])
    with pytest.raises(lissom.DatasetError, match=r"action\[0\] ranges"):
        plan_run(data, TrainConfig(), None, quiet=True)


def test_explicit_failures_are_left_out_even_if_they_are_most():
    data = create_dataset(create_episodes(count=10))

    def mark_failures(count):
        return replace(data, episodes=[replace(e, failed=e.number < count) for e in data.episodes])

    assert [r.episode.number for r in select(mark_failures(8)).recordings] == [8, 9]
    with pytest.raises(lissom.DatasetError, match=r"All 10 episodes .* --keep-failed"):
        select(mark_failures(10))


def test_default_inputs_keep_sensors_and_drop_leaks():
    sensors = ["index_finger_force", "time_of_flight", "stage_position"]
    labels = ["isSuccess", "frameIndex", "leader_pos", "datagen_info/target_pose", "nextState"]
    rng = np.random.default_rng(0)
    episodes = [
        episode
        | {name: rng.random(60) for name in sensors + labels}
        | {"setpoint": episode["action"], "finished": np.arange(60) == 59}
        for episode in create_episodes(count=4)
    ]
    assert list(select(episodes).spec.shapes) == ["state", *sensors]
    uncommanded = [e | {"state": e["action"], "force": rng.random(60)} for e in create_episodes()]
    assert list(select(uncommanded).spec.shapes) == ["state", "force"]
