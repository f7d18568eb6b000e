import base64
import io
import json
import re
import shlex

import numpy as np
import pytest
from lerobot_samples import CAMERA, STATE, write_lerobot
from PIL import Image

import lissom
from lissom.cli import app
from lissom.config import TrainConfig
from lissom.training.planning import plan_run

FPS, LENGTH, EPISODE_COUNT, FAULTY = 10, 60, 14, 5
WRIST = "observation.images.wrist"


def draw_frames(positions, rng, color):
    """A noisy frame for each position, with a bar that moves with it."""
    frames = np.clip(rng.normal(color, 2, (len(positions), 32, 48, 3)), 0, 255).astype(np.uint8)
    for frame, position in zip(frames, positions, strict=True):
        frame[8:24, int(6 + 24 * position) :][:, :6] = 255
    return frames


def create_episode(seed):
    """Reach a random goal, grasp, and return. The state follows the action by one frame."""
    rng = np.random.default_rng(seed)
    reach = np.sin(np.linspace(0, np.pi, LENGTH + 1))[:, None] ** 2
    joints = rng.normal(0, 0.01, 3) + reach * rng.uniform(0.6, 1.2, 3)
    path = np.column_stack([joints, np.arange(LENGTH + 1) > LENGTH // 2]).astype(np.float32)
    return {
        STATE: path[:-1].copy(),
        "action": path[1:].copy(),
        "timestamp": np.arange(LENGTH) / FPS,
        CAMERA: draw_frames(path[:-1, 0], rng, [60, 90, 140]),
        WRIST: draw_frames(path[:-1, 1], rng, [150, 120, 40]),
    }


def take_frames(episode, indices):
    episode |= {name: values[indices] for name, values in episode.items()}
    episode["timestamp"] = np.arange(len(indices)) / FPS


def add_to_joint(episode, frames, shift):
    for name in (STATE, "action"):
        episode[name][frames, 1] += shift


def remove_grasp(episode):
    episode[STATE][:, 3] = episode["action"][:, 3] = 0


def add_detour(episode):
    detour = -1.5 * np.hanning(LENGTH + 1)
    episode[STATE][:, 1] += detour[:-1]
    episode["action"][:, 1] += detour[1:]


FAULTS = {
    "black": lambda e: e[WRIST][20:30].fill(4),
    "frozen": lambda e: e.update({CAMERA: e[CAMERA][np.arange(LENGTH).clip(max=10)]}),
    "swapped": lambda e: e.update({CAMERA: e[WRIST], WRIST: e[CAMERA]}),
    "rate": lambda e: e.update(timestamp=2 * e["timestamp"]),
    "gap": lambda e: e.update(timestamp=e["timestamp"] + (np.arange(LENGTH) > 20)),
    "repeats": lambda e: take_frames(e, np.arange(LENGTH) // 2 * 2),
    "jump": lambda e: add_to_joint(e, slice(40, None), 0.4),
    "action": lambda e: e.update(action=e[STATE]),
    "offset": lambda e: add_to_joint(e, slice(None), 0.2),
    "tracking": lambda e: e[STATE][15:, 2].fill(e[STATE][15, 2]),
    "grasp": remove_grasp,
    "path": add_detour,
    "ending": lambda e: take_frames(e, np.arange(LENGTH + 130).clip(max=LENGTH - 1)),
    "motionless": lambda e: take_frames(e, np.zeros(LENGTH, int)),
}


def create_episodes(*kinds):
    episodes = [create_episode(seed) for seed in range(EPISODE_COUNT)]
    for index, kind in enumerate(kinds):
        FAULTS[kind](episodes[FAULTY + index])
    return episodes


def inspect_arrays(episodes, **options):
    return lissom.inspect(lissom.Episodes.from_arrays(episodes, FPS), quiet=True, **options)


def list_findings(inspection):
    return sorted((s.episode, reason.kind) for s in inspection.suspects for reason in s.reasons)


def test_clean_episodes_are_not_suspect():
    inspection = inspect_arrays(create_episodes())
    assert (inspection.suspects, inspection.exclude) == ([], [])
    assert "--exclude" not in str(inspection)


@pytest.mark.parametrize("kind", FAULTS)
def test_each_fault_is_found_in_its_episode_alone(kind):
    inspection = inspect_arrays(create_episodes(kind))
    assert [suspect.episode for suspect in inspection.suspects] == [FAULTY]
    assert (FAULTY, kind) in list_findings(inspection)
    assert (kind, FAULTY) in [(problem.kind, problem.episode) for problem in inspection.problems]


@pytest.mark.parametrize("seed", range(4))
def test_findings_do_not_depend_on_units_or_column_order(seed):
    rng = np.random.default_rng(seed)
    episodes = create_episodes(*rng.choice(list(FAULTS), 3, replace=False))
    scales, order = 10 ** rng.uniform(-3, 3, 4), rng.permutation(4)
    converted = [e | {k: (e[k] * scales)[:, order] for k in (STATE, "action")} for e in episodes]
    expected, actual = inspect_arrays(episodes), inspect_arrays(converted)
    assert list_findings(actual) == list_findings(expected) != []
    assert actual.exclude == expected.exclude


@pytest.mark.parametrize(
    "plant",
    [
        lambda e: take_frames(e, np.arange(LENGTH) // 4 * 4),
        lambda e: e.update({name: values[::3] for name, values in e.items()}),
        lambda e: e.update({name: np.delete(v, slice(8, 22), 0) for name, v in e.items()}),
        lambda e: add_to_joint(e, 30, 5.0),
    ],
    ids=["repeats", "rate", "gap", "spike"],
)
def test_a_capture_fault_widens_no_limit(plant):
    def measure_limits(episodes):
        data = lissom.Episodes.from_arrays(episodes, FPS)
        config = TrainConfig(inputs=STATE, holdout=0)
        statistics = plan_run(data, config, None, quiet=True)[0].statistics
        return statistics.action_step, statistics.action_high, statistics.state_step

    episodes = create_episodes()
    plant(episodes[-1])
    assert measure_limits(episodes) == measure_limits(episodes[:-1])


def test_a_frozen_camera_is_found_through_a_video_codec(tmp_path):
    episodes = [{k: e[k] for k in (STATE, CAMERA, "action")} for e in create_episodes("frozen")]
    write_lerobot(tmp_path / "data", episodes)
    assert list_findings(lissom.inspect(tmp_path / "data", quiet=True)) == [(FAULTY, "frozen")]


def test_the_printed_option_omits_the_suspects(tmp_path, capsys):
    episodes = create_episodes("grasp", "ending")
    write_lerobot(
        tmp_path / "data", [{k: e[k] for k in (STATE, CAMERA, "action")} for e in episodes]
    )
    app(["inspect", str(tmp_path / "data")])
    option = shlex.split(re.search(r"--exclude .*", capsys.readouterr().out)[0])
    assert option[1] == str(FAULTY)
    assert re.fullmatch(rf"{FAULTY + 1}\[\d+:\]", option[2])
    app(["inspect", str(tmp_path / "data"), "--json", *option])
    result = json.loads(capsys.readouterr().out)
    assert (result["episodes"], result["suspects"]) == (EPISODE_COUNT - 1, [])


def test_the_page_is_self_contained_ranked_and_escaped(tmp_path):
    episodes = create_episodes("black")
    renamed = [{"<script>x" if k == WRIST else k: v for k, v in e.items()} for e in episodes]
    page = inspect_arrays(renamed, report=tmp_path / "report.html").report.read_text()
    assert "<script" not in page
    assert "&lt;script&gt;x is black" in page
    assert re.findall(r'(?:src|href)="(?!data:|#)', page) == []
    numbers = [int(number) for number in re.findall(r"<h2>Episode (\d+)", page)]
    assert numbers[0] == FAULTY
    assert sorted(numbers) == list(range(EPISODE_COUNT))
    images = re.findall(r"jpeg;base64,([^\"]+)", page)
    assert len(images) == 2 * EPISODE_COUNT
    strip = np.asarray(Image.open(io.BytesIO(base64.b64decode(images[1]))))
    assert strip[:, 3 * 48 + 16 : 3 * 48 + 32].max() < 30 < strip[:, :48].mean()
    with pytest.raises(lissom.ConfigError, match=r"must end in \.html"):
        inspect_arrays(episodes, report=tmp_path / "report.png")
