import errno
import itertools
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from samples import LISSOM, SMALL, flags, reaching_episodes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import lissom
from lissom.config import TrainConfig, TrainOptions
from lissom.folder.claim import claim_output
from lissom.training import loop
from lissom.training.checkpoint import Checkpoint
from lissom.training.trainer import WARMUP, Trainer, learning_rate

TINY = SMALL | {"steps": 5}
OFTEN = (
    "import lissom.cli, lissom.training.loop as l; l.CHECKPOINT_SECONDS = 0.1; lissom.cli.main()"
)
posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals and limits")


def weights(folder):
    return (folder / "weights.safetensors").read_bytes()


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def logged(folder, tag):
    return EventAccumulator(str(folder / "logs")).Reload().Scalars(tag)


def interrupt_at(monkeypatch, stop):
    learn = Trainer.learn

    def interrupted(self, step, rate):
        loss = learn(self, step, rate)
        if step == stop:
            monkeypatch.undo()
            raise KeyboardInterrupt
        return loss

    monkeypatch.setattr(Trainer, "learn", interrupted)
    return pytest.raises(KeyboardInterrupt)


def test_the_policy_learns_to_reach(reach_policy):
    assert lissom.evaluate(reach_policy, "Reach-v0", episodes=20, quiet=True).success >= 0.9


def test_tensorboard_reads_falling_losses(reach_policy):
    for tag in ("loss/train", "loss/held_out"):
        events = logged(reach_policy, tag)
        assert events[-1].step == SMALL["steps"]
        assert events[-1].value < events[0].value


@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
def test_resume_after_a_signal_reaches_the_same_weights(reach_zarr, reach_policy, tmp_path, name):
    command = [sys.executable, "-c", OFTEN, "train", reach_zarr, "--out", tmp_path, *flags(SMALL)]
    checkpoint = tmp_path / "checkpoint.safetensors"
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as run:
        while not (checkpoint.exists() and Checkpoint.read(checkpoint).step > 150):
            assert run.poll() is None
            time.sleep(0.05)
        run.send_signal(getattr(signal, name))
        errors = run.stderr.read()
    assert run.returncode != 0
    assert "Traceback" not in errors
    assert Checkpoint.read(checkpoint).step < SMALL["steps"]
    with pytest.raises(lissom.FolderError, match="has not finished"):
        lissom.load(tmp_path)

    lissom.train(reach_zarr, tmp_path, resume=True, quiet=True)
    assert weights(tmp_path) == weights(reach_policy)
    assert not checkpoint.exists()
    assert [e.step for e in logged(tmp_path, "loss/train")] == list(range(100, 801, 100))


@pytest.mark.parametrize("full_at", ["a checkpoint", "step.onnx"])
def test_resume_after_a_full_disk_reaches_the_same_weights(
    reach_zarr, reach_policy, tmp_path, monkeypatch, full_at
):
    fsync, calls = os.fsync, []

    def full(descriptor):
        calls.append(descriptor)
        late = full_at == "a checkpoint" and len(calls) > 6
        if late or (tmp_path / f"{full_at}.partial").exists():
            os.ftruncate(descriptor, 0)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        patch.setattr(loop, "CHECKPOINT_SECONDS", 0.1)
        with pytest.raises(lissom.FolderError, match=r"No space left.*--resume"):
            lissom.train(reach_zarr, tmp_path, quiet=True, **SMALL)
    assert not list(tmp_path.glob("*.partial"))
    lissom.train(reach_zarr, tmp_path, resume=True, quiet=True, **SMALL)
    assert weights(tmp_path) == weights(reach_policy)


@posix
def test_a_run_that_could_not_write_its_first_checkpoint_resumes(reach_zarr, tmp_path):
    command = [*LISSOM, "train", reach_zarr, "--out", tmp_path, *flags(TINY)]
    limited = ["sh", "-c", 'ulimit -f 20; exec "$@"', "sh", *command]
    failed = subprocess.run(limited, capture_output=True, text=True)
    assert failed.returncode == 1
    assert failed.stderr.splitlines()[-1].startswith("error: Cannot write")
    assert "Traceback" not in failed.stderr
    lissom.train(reach_zarr, tmp_path, resume=True, quiet=True, **TINY)
    assert lissom.load(tmp_path).manifest.steps == 5


@pytest.mark.parametrize(
    ("write_count", "advice", "retry"),
    [(0, "Run the same command again", "overwrite"), (1, "with --resume", "resume")],
)
def test_the_advice_after_a_failed_overwrite_works(
    reach_zarr, reach_policy, tmp_path, monkeypatch, write_count, advice, retry
):
    output_directory = shutil.copytree(reach_policy, tmp_path / "policy")
    calls = itertools.count()

    def fail_when_full(descriptor):
        if next(calls) >= write_count:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_when_full)
        with pytest.raises(lissom.FolderError, match=advice):
            lissom.train(reach_zarr, output_directory, overwrite=True, quiet=True, **TINY)
    assert weights(output_directory) == weights(reach_policy)
    lissom.train(reach_zarr, output_directory, quiet=True, **{retry: True}, **TINY)
    assert lissom.load(output_directory).manifest.steps == 5


def test_minutes_become_stored_steps(reach_zarr, tmp_path, monkeypatch):
    timed, counted = tmp_path / "timed", tmp_path / "counted"
    monkeypatch.setattr(loop, "steps_for", lambda _, step, __: 230 if step == WARMUP else None)
    with interrupt_at(monkeypatch, 210):
        lissom.train(reach_zarr, timed, quiet=True, **SMALL | {"steps": None, "minutes": 60})
    lissom.train(reach_zarr, timed, resume=True, quiet=True, minutes=60)
    lissom.train(reach_zarr, counted, quiet=True, **SMALL | {"steps": 230})
    assert lissom.load(timed).manifest.steps == 230
    assert weights(timed) == weights(counted)


def test_steps_for_minutes_ignore_the_slow_start():
    assert loop.steps_for(2, 10, [1 / 64] * 10) is None
    assert loop.steps_for(2, WARMUP, [3.0] + [1 / 64] * (WARMUP - 1)) == 120 * 64
    assert loop.steps_for(1, 15, [1.0] * 15) == 60


def test_learning_rate_rises_then_falls():
    rates = np.array([learning_rate(step, 1200, 2.0) for step in range(1200)])
    assert rates[[0, 199, 700, -1]] == pytest.approx([0.01, 2.0, 1.0, 0.0], abs=1e-4)


def test_a_policy_is_kept_until_its_replacement_is_ready(
    reach_zarr, reach_policy, tmp_path, monkeypatch
):
    folder = shutil.copytree(reach_policy, tmp_path / "policy")
    (folder / "notes.txt").write_text("mine")
    before = contents(folder)
    with pytest.raises(lissom.FolderError, match="already holds a policy"):
        lissom.train(reach_zarr, folder, quiet=True, **TINY)
    lissom.train(reach_zarr, folder, resume=True, quiet=True)
    assert contents(folder) == before

    with interrupt_at(monkeypatch, 2):
        lissom.train(reach_zarr, folder, overwrite=True, quiet=True, **TINY)
    assert lissom.load(folder).manifest.steps == SMALL["steps"]
    lissom.train(reach_zarr, folder, resume=True, quiet=True)
    assert lissom.load(folder).manifest.steps == 5
    assert (folder / "notes.txt").read_text() == "mine"
    assert [event.step for event in logged(folder, "loss/train")] == [5]


def test_resume_refuses_other_options_other_data_and_damage(reach_zarr, tmp_path, monkeypatch):
    with interrupt_at(monkeypatch, 2):
        lissom.train(reach_zarr, tmp_path, quiet=True, seed=3, **TINY)
    before = contents(tmp_path)
    with pytest.raises(lissom.FolderError, match="unfinished run"):
        lissom.train(reach_zarr, tmp_path, quiet=True, **TINY)
    with pytest.raises(lissom.ConfigError, match="seed = 3"):
        lissom.train(reach_zarr, tmp_path, resume=True, quiet=True, seed=0)
    episodes = reaching_episodes()
    episodes[7]["action"][3] += 1
    with pytest.raises(lissom.DatasetError, match="not the data"):
        lissom.train(lissom.Episodes.from_arrays(episodes), tmp_path, resume=True, quiet=True)
    assert contents(tmp_path) == before
    os.truncate(tmp_path / "checkpoint.safetensors", 20_000)
    with pytest.raises(lissom.FolderError, match="truncated"):
        lissom.train(reach_zarr, tmp_path, resume=True, quiet=True)


def test_unsuitable_output_folders_are_refused(reach_zarr, tmp_path):
    (tmp_path / "thesis.tex").write_text("")
    for out, resume, message in [
        (tmp_path, False, "other files, such as thesis.tex"),
        (tmp_path, True, "other files"),
        (tmp_path / "thesis.tex", False, "is a file"),
        (reach_zarr / "policy", False, "inside the dataset"),
    ]:
        with pytest.raises(lissom.LissomError, match=message):
            lissom.train(reach_zarr, out, resume=resume, quiet=True, **TINY)
    with (
        claim_output(tmp_path / "busy", resume=False, overwrite=False),
        pytest.raises(lissom.FolderError, match="Another process"),
    ):
        lissom.train(reach_zarr, tmp_path / "busy", quiet=True, **TINY)


def test_a_still_arm_stays_still_and_the_callers_random_state_is_kept(tmp_path):
    pose = np.tile([0.0, -90.0, 1e-3], (30, 1))
    data = lissom.Episodes.from_arrays([{"state": pose, "action": pose}])
    before = torch.get_rng_state()
    policy = lissom.load(lissom.train(data, tmp_path, quiet=True, steps=5, width=16))
    assert torch.equal(torch.get_rng_state(), before)
    np.testing.assert_allclose(policy.act({"state": pose[0] + 0.01}), pose[0], atol=0.005)


def test_a_joint_that_the_demonstrations_hold_is_held_after_a_bump(tmp_path):
    episodes = reaching_episodes()
    for parked, episode in enumerate(episodes):
        episode["wrist"] = np.full(len(episode["state"]), float(parked))
        episode["action"] = np.column_stack([episode["action"], episode["wrist"]])
    options = SMALL | {"inputs": ["state[:2]", "goal", "wrist"]}
    lissom.train(lissom.Episodes.from_arrays(episodes), tmp_path, quiet=True, **options)
    policy, limited = lissom.load(tmp_path, limits=None), lissom.load(tmp_path)
    scene = {"state": [120, 180], "goal": [170, 130]}
    for wrist in (30, 30, 35, 28, 35):
        assert policy.act(scene | {"wrist": wrist})[2] == pytest.approx(wrist, abs=0.2)
        # Its commands never moved in the demonstrations, so the step limit keeps the first.
        assert limited.act(scene | {"wrist": wrist})[2] == pytest.approx(30, abs=0.2)


def test_divergence_gives_no_policy(reach_zarr, tmp_path):
    with pytest.raises(lissom.ConfigError, match="diverged"):
        lissom.train(reach_zarr, tmp_path, quiet=True, learning_rate=1e20, **SMALL)
    assert not (tmp_path / "policy.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"step": 5}, "step is not a known setting"),
        ({"steps": 0}, "steps is 0"),
        ({"minutes": float("nan")}, "minutes is nan"),
        ({"steps": 5, "minutes": 1}, "not both"),
        ({"resume": True, "overwrite": True}, "not both"),
    ],
)
def test_bad_options_create_nothing(reach_zarr, tmp_path, options, message):
    with pytest.raises(lissom.ConfigError, match=message):
        lissom.train(reach_zarr, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_keyword_options_are_the_configs_fields():
    assert list(TrainOptions.__annotations__) == list(TrainConfig.model_fields)
