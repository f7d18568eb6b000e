import cv2
import numpy as np
import pytest
import safetensors.torch
import torch
from samples import select

import lissom
from lissom.config import TrainConfig
from lissom.data.measuring import measure_statistics
from lissom.images import resize
from lissom.nets import backbones
from lissom.nets.camera_encoder import spatial_softmax
from lissom.nets.model import FlowModel
from lissom.training import loop
from lissom.training.batches import Batches
from lissom.training.planning import plan_run
from lissom.training.trainer import Trainer

OPTIONS = {"steps": 500, "width": 32, "batch_size": 128, "image_size": 32, "quiet": True}


def picture(share, shape):
    """A bar that stands this share of the way across."""
    frame = np.full((*shape, 3), 40, np.uint8)
    frame[:, round((0.1 + 0.7 * share) * shape[1]) :][:, : shape[1] // 8] = (250, 120, 0)
    return frame


def observe(position, goal):
    """Each camera shows one coordinate of the goal, and nothing else does."""
    return {
        "arm": position,
        "top": picture(goal[0], (120, 160)),
        "side": picture(goal[1], (32, 32)),
    }


def looking(seed):
    start, goal = np.random.default_rng(seed).random((2, 2))
    path = goal + (start - goal) * 0.7 ** np.arange(13)[:, None]
    frames = [observe(position, goal) for position in path[:-1]]
    return {key: np.array([f[key] for f in frames]) for key in frames[0]} | {"action": path[1:]}


@pytest.fixture(scope="module")
def data():
    return lissom.Episodes.from_arrays([looking(seed) for seed in range(120)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory, data):
    return lissom.train(data, tmp_path_factory.mktemp("look"), horizon=4, **OPTIONS)


def reach(policy, goal):
    position = np.full(2, 0.5)
    policy.reset()
    for _ in range(15):
        position = policy.act(observe(position, goal))
    return position


@pytest.mark.parametrize("goal", [(0.15, 0.85), (0.85, 0.15), (0.2, 0.2)])
def test_the_policy_goes_where_two_cameras_of_different_sizes_say(folder, goal):
    np.testing.assert_allclose(reach(lissom.load(folder), goal), goal, atol=0.12)


def test_onnx_equals_pytorch(folder):
    onnx, reference = lissom.load(folder), lissom.load(folder, backend="torch")
    for tick in range(8):
        observation = observe([0.5, 0.1 * tick], [0.1 * tick, 0.9 - 0.1 * tick])
        np.testing.assert_allclose(onnx.act(observation), reference.act(observation), atol=1e-4)


def test_each_frame_is_encoded_once(folder):
    policy, batches = lissom.load(folder, backend="torch"), []

    def count(module, arguments):
        if isinstance(module, torch.nn.Conv2d) and module.in_channels == 3:
            batches.append(len(arguments[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(count):
        reach(policy, (0.2, 0.2))
    assert batches == [1] * 2 * 15


def test_acting_sees_the_pixels_that_training_did(folder, data):
    cached, seen = select(data, image_size=32, episodes=1).recordings[0].frames[0][0], looking(0)
    whole = {key: seen[key][0] for key in ("arm", "top", "side")}
    expected = lissom.load(folder).act(whole)
    np.testing.assert_array_equal(lissom.load(folder).act(whole | {"top": cached}), expected)
    flipped_twice = whole["top"][..., ::-1].copy()[..., ::-1]
    np.testing.assert_array_equal(lissom.load(folder).act(whole | {"top": flipped_twice}), expected)
    larger = whole["top"].repeat(3, 0).repeat(3, 1)
    np.testing.assert_allclose(
        lissom.load(folder).act(whole | {"top": larger}), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda o: o.update(wrist=o.pop("top")), r"missing 'top'.*'wrist'"),
        (lambda o: o.update(top=o["side"], side=o["top"]), "same proportions"),
        (lambda o: o.update(top=o["top"] / 255), "float64.*uint8"),
        (lambda o: o.update(top=o["top"].transpose(2, 0, 1)), "channels last"),
        (lambda o: o.update(top=o["top"][None]), r"\(1, 120, 160, 3\)"),
        (lambda o: o.update(side=o["side"][:0, :0]), r"\(0, 0, 3\)"),
    ],
)
def test_a_wrong_frame_is_refused_and_leaves_no_trace(folder, change, message):
    policy, twin = lissom.load(folder), lissom.load(folder)
    good, bad = observe([0.5, 0.5], [0.2, 0.3]), observe([0.1, 0.1], [0.9, 0.9])
    change(bad)
    for _ in range(2):
        np.testing.assert_array_equal(policy.act(good), twin.act(good))
        with pytest.raises(lissom.ObservationError, match=message):
            policy.act(bad)


@pytest.mark.parametrize("shape", [(480, 640), (600, 800), (720, 1280), (200, 150)])
def test_resizing_keeps_the_whole_view(shape):
    frame = cv2.resize(
        np.random.default_rng(0).integers(256, size=(9, 9, 3), dtype=np.uint8), shape[::-1]
    )
    (camera,) = select([{"eye": frame[None], "action": [[0]]}]).spec.cameras
    assert max(camera.size) == 128
    expected = cv2.resize(frame, camera.size[::-1], interpolation=cv2.INTER_AREA)
    assert abs(resize(frame, camera.size).astype(int) - expected).mean() < 1


def test_spatial_softmax_gives_the_place_of_a_peak():
    maps = torch.zeros(1, 2, 5, 9)
    maps[0, 0, 0, 6] = maps[0, 1, 1, 0] = maps[0, 1, 4, 0] = 50
    torch.testing.assert_close(spatial_softmax(maps), torch.tensor([[-1, 0.5, 0.25, -1]]))


def test_shifts_cover_the_margin_and_move_both_frames_of_a_pair():
    frames = np.zeros((30, 50, 60, 3), np.uint8)
    frames[..., 0], frames[..., 1] = np.mgrid[:50, :60]
    frames[..., 2] = np.arange(30)[:, None, None]
    data = lissom.Episodes.from_arrays([{"eye": frames, "action": np.arange(30.0)}])
    manifest, demos = plan_run(data, TrainConfig(samples_per_frame=4), None, quiet=True)
    torch.manual_seed(0)
    batch = Batches(demos, manifest).draw(demos.training, 2000)
    ((now, before, initial, _),) = batch.cameras
    assert now.shape == (500, 46, 56, 3)
    assert len(now[:, 0, 0, :2].unique(dim=0)) == 25
    assert torch.equal(now[:250, ..., :2], before[..., :2])
    assert torch.equal(now[..., :2], initial[..., :2])
    assert not initial[..., 2].any()
    ticks = now[:, 0, 0, 2].float()
    assert torch.equal(ticks.repeat(4), batch.actions[:, 2, 0])
    assert torch.equal((ticks[:250] - 1).relu(), before[:, 0, 0, 2].float())


def test_a_run_with_cameras_resumes_to_the_same_weights(data, tmp_path, monkeypatch):
    options, learn = OPTIONS | {"steps": 8, "episodes": 6, "encoder": "floraflow"}, Trainer.learn

    def interrupted(self, step, rate):
        if step == 4:
            monkeypatch.undo()
            raise KeyboardInterrupt
        return learn(self, step, rate)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", -1)
    monkeypatch.setattr(Trainer, "learn", interrupted)
    with pytest.raises(KeyboardInterrupt):
        lissom.train(data, tmp_path / "broken", **options)
    other = [looking(seed) for seed in range(6)]
    other[3]["side"][5] = 0
    with pytest.raises(lissom.DatasetError, match="not the data"):
        lissom.train(lissom.Episodes.from_arrays(other), tmp_path / "broken", resume=True)
    folders = [
        lissom.train(data, tmp_path / name, resume=True, **options) for name in ("broken", "whole")
    ]
    assert len({(folder / "weights.safetensors").read_bytes() for folder in folders}) == 1


def test_a_camera_alone_is_enough_and_resnet_exports(data, tmp_path):
    options = OPTIONS | {"steps": 2, "episodes": 3, "batch_size": 8}
    lissom.train(data, tmp_path, inputs="top", encoder="resnet18", **options)
    onnx, reference = lissom.load(tmp_path), lissom.load(tmp_path, backend="torch")
    for share in (0.1, 0.6):
        observation = {"top": picture(share, (120, 160))}
        np.testing.assert_allclose(onnx.act(observation), reference.act(observation), atol=1e-4)


def test_pretrained_weights_give_torchvisions_features(data, tmp_path, monkeypatch):
    import huggingface_hub
    from torchvision.models import resnet18

    published, pixels = resnet18(), torch.randn(4, 3, 64, 64)
    published(3 * pixels + 1)  # This moves its batch statistics off their defaults.
    safetensors.torch.save_file(published.state_dict(), tmp_path / "model.safetensors")
    config = TrainConfig(encoder="resnet18", pretrained=True, episodes=1)
    demos = select(data, episodes=1)
    eyes = FlowModel(demos.spec, config, measure_statistics(demos, config)).cameras.eyes
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, name: tmp_path / name)
    backbones.load_pretrained([eye.backbone for eye in eyes])
    expected = torch.nn.Sequential(*list(published.eval().children())[:-2])(pixels)
    torch.testing.assert_close(eyes[1].backbone[0](pixels), expected, atol=1e-4, rtol=1e-4)
