"""LeRobot's own commands and SO-101 driver, in a Python that has LeRobot and the plugin."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from arms import HOME, STATE, TOP, WRIST, pictures, sweeps
from feetech import Servos

import lissom
from lissom.data.encoding import EncodedEpisode
from lissom.data.lerobot_writer import LeRobotWriter

pytestmark = pytest.mark.skipif(
    "LEROBOT_PYTHON" not in os.environ, reason="set LEROBOT_PYTHON, as the README says"
)
OPTIONS = '--policy.options={"width": 32, "image_size": 32, "batch_size": 64}'


@pytest.fixture
def lerobot(tmp_path):
    def run(command, *arguments):
        program = Path(os.environ["LEROBOT_PYTHON"]).with_name(command)
        env = os.environ | {"HF_HOME": str(tmp_path / "hub"), "SDL_VIDEODRIVER": "dummy"}
        result = subprocess.run(
            [program, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=env,
            cwd=tmp_path,
            stdin=subprocess.DEVNULL,
            timeout=600,
        )
        assert result.returncode == 0, result.stderr[-3000:]
        return result.stdout

    return run


@pytest.fixture(scope="module")
def blind_policy(tmp_path_factory):
    return lissom.train(sweeps(), tmp_path_factory.mktemp("blind"), steps=300, width=32, quiet=True)


def test_lerobot_trains_resumes_fine_tunes_and_evaluates(lerobot, tmp_path):
    writer, rng = LeRobotWriter(tmp_path / "data", 10, "pusht"), np.random.default_rng(0)
    for _ in range(4):
        path = 256 + np.cumsum(rng.normal(0, 9, (31, 2)), 0)
        frames = rng.integers(256, size=(30, 96, 96, 3), dtype=np.uint8)
        episode = {STATE: path[:-1], "observation.image": frames, "action": path[1:]}
        writer.add(EncodedEpisode.encode(episode, "", 10))
    data = "--dataset.repo_id=local/data", "--dataset.root=data", "--dataset.video_backend=pyav"
    common = *data, "--num_workers=0", "--save_freq=10", "--trackio.enable=false"
    lerobot(
        "lerobot-train", "--policy.type=lissom", OPTIONS, *common, "--steps=20", "--output_dir=a"
    )
    half, whole = (tmp_path / f"a/checkpoints/0000{n}/pretrained_model" for n in (10, 20))
    weights = (whole / "weights.safetensors").read_bytes()
    assert weights != (half / "weights.safetensors").read_bytes()
    assert lissom.load(whole).manifest.steps == 20
    (whole / "weights.safetensors").unlink()
    lerobot("lerobot-train", f"--config_path={half}/train_config.json", "--resume=true")
    assert (whole / "weights.safetensors").read_bytes() == weights

    own = lissom.train(tmp_path / "data", tmp_path / "own", steps=2, image_size=32, quiet=True)
    lerobot("lerobot-train", f"--policy.path={own}", *common, "--steps=2", "--output_dir=b")
    tuned = lissom.load(tmp_path / "b/checkpoints/last/pretrained_model").manifest
    assert tuned.data.parent == lissom.load(own).manifest.files["weights.safetensors"]

    for folder in (whole, own):
        task = "--env.type=pusht", "--env.episode_length=5", "--eval.use_async_envs=false"
        counts = "--eval.n_episodes=2", "--eval.batch_size=2"
        lerobot("lerobot-eval", f"--policy.path={folder}", *task, *counts, "--output_dir=eval")
        assert (
            json.loads((tmp_path / "eval/eval_info.json").read_text())["overall"]["n_episodes"] == 2
        )


def test_the_plugin_acts_as_the_policy_does(lerobot, arm_policy, tmp_path):
    seen = {STATE: HOME.astype(np.float32), TOP: pictures()["top"], WRIST: pictures()["wrist"]}
    np.savez(tmp_path / "seen.npz", **seen)
    program = (
        "import sys, numpy, torch\n"
        "from lerobot.policies.utils import prepare_observation_for_inference as prepare\n"
        "from lerobot_policy_lissom.modeling_lissom import LissomPolicy\n"
        "policy = LissomPolicy.from_pretrained(sys.argv[1])\n"
        "batch = prepare(dict(numpy.load('seen.npz')), torch.device('cpu'))\n"
        "print([policy.select_action(batch)[0].tolist() for _ in range(5)])"
    )
    policy, actions = (
        lissom.load(arm_policy),
        json.loads(lerobot("python", "-c", program, arm_policy)),
    )
    np.testing.assert_allclose(actions, [policy.act(seen) for _ in range(5)], atol=1e-3)


def test_lerobot_rollout_drives_an_so101(lerobot, blind_policy, tmp_path):
    servos = Servos(tmp_path)
    robot = f"--robot.port={servos.port}", "--robot.id=arm", f"--robot.calibration_dir={tmp_path}"
    how = "--strategy.type=base", "--fps=50", "--duration=1", "--play_sounds=false"
    lerobot(
        "lerobot-rollout",
        f"--policy.path={blind_policy}",
        "--robot.type=so101_follower",
        *robot,
        *how,
    )
    assert 20 < np.max(servos.goals, axis=0)[0] < 51


def test_lissom_run_drives_an_so101_and_leaves_it_holding(lerobot, blind_policy, tmp_path):
    servos = Servos(tmp_path)
    robot = "--robot", "so101", "--address", servos.port, "--set", "id=arm", "calibration_dir=."
    lerobot("lissom", "run", blind_policy, *robot, "--seconds", 0.2, "--dry-run")
    assert not servos.goals
    lerobot(
        "lissom", "run", blind_policy, *robot, "--seconds", 1, "--timeout", 2, "--record", "seen"
    )
    goals = np.array(servos.goals)
    np.testing.assert_allclose(goals[0], HOME, atol=0.2)
    assert 20 < goals[:, 0].max() < 51
    assert abs(np.diff(goals[:, :5], axis=0)).max() < 1.7  # 1.5 times the taught speed, at 100 Hz.
    assert servos.holding
    program = "from lerobot.datasets import LeRobotDataset as D; print(len(D('a/b', root='seen')))"
    assert lerobot("python", "-c", program).split()[-1] == "50"
