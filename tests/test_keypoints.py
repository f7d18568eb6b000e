"""Background subtraction, the keypoint losses and photometric augmentation."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lissom
from lissom.config import Replanning, TrainConfig
from lissom.data.camera_reference import CameraReference
from lissom.folder.files import PolicyFiles
from lissom.nets.camera_encoder import spatial_softmax
from lissom.nets.model import FlowModel
from lissom.training.batches import Batches
from lissom.training.camera_features import CameraFeatures
from lissom.training.color_keypoints import ColorKeypointLoss, count_color_bins, find_palette
from lissom.training.defaults import compute_default_steps, resolve_camera_defaults
from lissom.training.object_keypoints import compute_object_loss, compute_object_targets
from lissom.training.photometric import PhotometricAugmentation
from lissom.training.planning import plan_run
from lissom.training.segmentation import MASK_MAX, Segmenter
from lissom.viewing.watching import watch_recording

TABLE, GRAY, SIDE, LENGTH = (70, 70, 70), (170, 170, 170), 64, 8
BEIGE, RED, BLUE = (200, 184, 136), (216, 40, 24), (24, 72, 216)
NO_SHIFT = torch.zeros(1, 2, dtype=torch.int64)


def draw_scene(corner, step):
    """A 4-pixel cube, and a far larger arm of the same color that extends along the top."""
    frame = np.full((SIDE, SIDE, 3), TABLE, np.uint8)
    frame[:12, : 10 + 6 * step] = GRAY
    frame[corner[0] : corner[0] + 4, corner[1] : corner[1] + 4] = GRAY
    return frame


def make_dataset(low, high, count):
    corners = np.random.default_rng(0).integers(low, high, (count, 2))
    episodes = [
        {
            "top": np.stack([draw_scene(corner, step) for step in range(LENGTH)]),
            "action": np.linspace(0, 1, LENGTH)[:, None],
        }
        for corner in corners
    ]
    return corners, lissom.Episodes.from_arrays(episodes)


@pytest.fixture(scope="module")
def segmenter():
    return create_segmenter(20, 50)


def create_segmenter(low, high):
    _, demos = plan_run(make_dataset(low, high, 20)[1], TrainConfig(), None, quiet=True)
    return Segmenter(CameraReference.from_demonstrations(demos, 0), margin=0)


def find_resting_objects(segmenter, frame, first_frame):
    crops, initial_crops = torch.tensor(frame[None]), torch.tensor(first_frame[None])
    return segmenter.compute_resting_objects(crops, initial_crops, NO_SHIFT)


@given(st.tuples(st.integers(16, 54), st.integers(6, 54)), st.integers(0, LENGTH - 1))
def test_the_object_target_is_centered_on_a_cube_with_the_arm_color(segmenter, corner, step):
    resting = find_resting_objects(segmenter, draw_scene(corner, step), draw_scene(corner, 0))
    assert resting.count_nonzero() == 16
    target = compute_object_targets(resting, (8, 8), 8).view(1, 1, 8, 8)
    centroid = 31.5 + 28 * spatial_softmax(target.log())[0]
    np.testing.assert_allclose(centroid, np.add(corner, 1.5), atol=1e-3)


def test_a_moved_object_is_foreground_and_no_longer_resting(segmenter):
    frame = draw_scene((40, 40), 3)
    assert not find_resting_objects(segmenter, frame, draw_scene((20, 20), 0)).any()
    foreground = segmenter.compute_foreground(torch.tensor(frame[None]), NO_SHIFT)
    assert (foreground[0, 40:44, 40:44] == MASK_MAX).all()
    assert not foreground[0, 20:24, 20:24].any()


def test_an_object_leaves_no_ghost_where_it_usually_starts():
    frame = draw_scene((45, 45), 0)
    assert find_resting_objects(create_segmenter(30, 34), frame, frame).count_nonzero() <= 17


def draw_colored_scene(corner):
    """A small red square in two shades, and a large blue one that never moves."""
    frame = np.full((SIDE, SIDE, 3), BEIGE, np.uint8)
    frame[:12, :12] = BLUE
    square = frame[corner[0] : corner[0] + 6, corner[1] : corner[1] + 6]
    square[:], square[:3] = RED, 0.7 * np.array(RED)
    return torch.tensor(frame[None])


def test_a_small_object_has_one_color_whatever_its_shading():
    commonest, *others = find_palette(count_color_bins(draw_colored_scene((30, 30))).numpy(), 2)
    blue, red = sorted(map(tuple, others))
    np.testing.assert_allclose([commonest, blue], [BEIGE, BLUE])
    np.testing.assert_allclose(red, 0.85 * np.array(RED), atol=8)


def test_a_view_of_one_color_has_no_color_loss():
    frames = torch.zeros(2, 32, 32, 3, dtype=torch.uint8)
    assert ColorKeypointLoss(count_color_bins(frames), 8)(torch.randn(2, 16, 4, 4), frames, 8) == 0


@given(st.tuples(st.integers(12, 52), st.integers(12, 52)))
def test_a_color_target_is_centered_on_its_color(corner):
    crops = draw_colored_scene(corner)
    targets = ColorKeypointLoss(count_color_bins(crops), 2).compute_targets(crops, (8, 8), 8)
    centroids = 31.5 + 28 * spatial_softmax(targets.log()).view(2, 2)
    np.testing.assert_allclose(centroids.amax(0), np.add(corner, 2.5), atol=0.4)


def test_a_static_scene_gives_no_keypoint_gradient():
    heat_maps = torch.randn(2, 4, 8, 8, requires_grad=True)
    targets = compute_object_targets(torch.zeros(2, SIDE, SIDE), (8, 8), 8)
    compute_object_loss(heat_maps, targets).backward()
    assert not heat_maps.grad.any()


@pytest.mark.parametrize("seed", range(3))
def test_keypoints_divide_two_objects_of_unequal_size(seed):
    saliency = torch.zeros(1, SIDE, SIDE)
    saliency[0, 10:13, 12:15] = saliency[0, 44:52, 40:48] = 1
    targets = compute_object_targets(saliency, (8, 8), 8)
    torch.manual_seed(seed)
    heat_maps = torch.randn(1, 4, 8, 8, requires_grad=True)
    optimizer = torch.optim.Adam([heat_maps], 0.2, betas=(0.9, 0.9))
    for _ in range(200):
        optimizer.zero_grad()
        compute_object_loss(heat_maps, targets).backward()
        optimizer.step()
    keypoints = 31.5 + 28 * spatial_softmax(heat_maps.detach()).view(4, 2)
    distances = torch.cdist(torch.tensor([[11, 13], [47.5, 43.5]]), keypoints)
    assert distances.amin(1).max() < 1


def test_a_keypoint_tracks_a_cube_with_the_arm_color_beyond_its_training_range(tmp_path):
    options = {"steps": 400, "width": 8, "batch_size": 128, "horizon": 2, "keypoints": 8}
    lissom.train(make_dataset(28, 40, 30)[1], tmp_path, quiet=True, **options)
    corners, dataset = make_dataset(22, 50, 8)
    files, keypoints = PolicyFiles.read(tmp_path), []
    for recording in plan_run(dataset, TrainConfig(), None, quiet=True)[1].recordings:
        (tick,) = watch_recording(files, recording, LENGTH - 1, 0, Replanning()).ticks
        keypoints.append(SIDE * tick.sights["top"].keypoints)
    errors = abs(np.array(keypoints) - (corners + 2)[:, None]).max(2).mean(0)
    assert errors.min() < 2


def test_the_shift_of_a_crop_is_undone_in_its_keypoints():
    config = TrainConfig(shift=0.1, keypoints=1, descriptors=0)
    manifest, demos = plan_run(make_dataset(30, 31, 3)[1], config, None, quiet=True)

    class CubeDetector(torch.nn.Module):
        def forward(self, crops):
            mask = (crops[..., 0] == GRAY[0]).float()
            mask[:, :14] = 0
            return compute_object_targets(mask, (7, 7), 8).view(-1, 1, 7, 7).clamp(min=1e-9).log()

    encoder = FlowModel(manifest.spec, config, manifest.statistics).cameras
    encoder.eyes[0] = CubeDetector()
    (batch,) = Batches(demos, manifest).draw(demos.training, 400).cameras
    compute_features = CameraFeatures(
        manifest.config, [CameraReference.from_demonstrations(demos, 0)]
    )
    compensated = compute_features(encoder, [batch], augment=False)[0]
    shifted = compute_features(encoder, [batch._replace(shifts=0 * batch.shifts)], False)[0]
    assert compensated.std(0).max() < 0.01 < 0.1 < shifted.std(0).min()


def test_photometric_augmentation_recolors_the_background_more_than_objects():
    torch.manual_seed(0)
    crops = torch.full((200, 16, 16, 3), 100, dtype=torch.uint8)
    foreground = torch.zeros_like(crops)
    foreground[:, :, :8] = MASK_MAX
    augmented = PhotometricAugmentation((16, 16), 1.0)(crops, foreground).float()
    left, next_left, right = (augmented[:, 8, column] for column in (6, 7, 8))
    assert (left - next_left).abs().mean() < 4 < 15 < (next_left - right).abs().mean()
    assert left.min() < 60 < 160 < left.max()
    assert (crops == 100).all()
    assert torch.equal(PhotometricAugmentation((16, 16), 0.0)(crops, foreground), crops)


@pytest.mark.parametrize("camera_count", [1, 2])
def test_defaults_do_not_depend_on_the_number_of_cameras(camera_count):
    frames = np.stack([draw_scene((30, 30), step) for step in range(LENGTH)])
    episode = {f"camera_{index}": frames for index in range(camera_count)}
    dataset = lissom.Episodes.from_arrays([episode | {"action": np.arange(LENGTH) / 8}])
    config = plan_run(dataset, TrainConfig(), None, quiet=True)[0].config
    assert (config.guidance, config.photometric) == (TrainConfig().guidance, 1)
    assert (config.optimizer, config.samples_per_frame) == ("muon", 8)


@pytest.mark.parametrize(
    ("frame_count", "episode_count", "side", "expected"),
    [
        (1000, 10, 100, (0.2, 0.2, 4000)),
        (6000, 60, 100, (0.1, 0.125, 6000)),
        (50_000, 500, 100, (0, 0.05, 24_000)),
        (50_000, 500, 200, (0, 0.05, 6250)),
    ],
)
def test_camera_defaults_follow_the_amount_of_data(frame_count, episode_count, side, expected):
    spec = SimpleNamespace(cameras=[SimpleNamespace(size=(side, side))])
    config = resolve_camera_defaults(TrainConfig(), spec, frame_count)
    steps = compute_default_steps(spec, episode_count)
    assert (config.dropout, config.weight_decay, steps) == expected


@pytest.mark.parametrize("camera_count", [1, 2, 3])
def test_camera_dropout_never_hides_all_object_keypoints(camera_count):
    frames = np.zeros((2, 16, 16, 3), np.uint8)
    config = TrainConfig(camera_dropout=0.5)
    camera_features = CameraFeatures(config, [CameraReference(frames, frames)] * camera_count)
    torch.manual_seed(0)
    ones = torch.ones(2000, camera_count, config.camera_feature_dim)
    kept = camera_features.augment_features(ones, ones)[1]
    assert kept[..., 0].any(1).all()
    assert kept[..., -1].mean() == pytest.approx(0.5, abs=0.04)
