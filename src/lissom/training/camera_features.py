"""Encode a training batch's frames, with their augmentation and auxiliary losses."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from lissom import draws
from lissom.config import TrainConfig
from lissom.data.camera_reference import CameraReference
from lissom.images import margin
from lissom.nets.camera_encoder import CameraEncoder, cell_side
from lissom.training.batches import CameraBatch
from lissom.training.color_keypoints import ColorKeypointLoss, count_color_bins
from lissom.training.object_keypoints import compute_object_loss, compute_object_targets
from lissom.training.photometric import PhotometricAugmentation
from lissom.training.segmentation import Segmenter

_FEATURE_NOISE_STD = 0.01  # Keypoint coordinates run from −1 to 1.
_OBJECT_LOSS_WEIGHT = 6.0  # It has one unit of target mass, and the color loss one per color.


class CameraFeatures:
    """Computes all cameras' features for training. `references` has one entry per camera."""

    def __init__(self, config: TrainConfig, references: Sequence[CameraReference]) -> None:
        self._config = config
        self._pipelines = [_CameraPipeline(config, reference) for reference in references]

    def __call__(
        self, encoder: CameraEncoder, batches: Sequence[CameraBatch], augment: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the features, their change since the previous frame, and the keypoint loss.

        The first two have the shape (frames, cameras, features).
        """
        results = [
            pipeline.encode_batch(encoder, index, batch, augment)
            for index, (pipeline, batch) in enumerate(zip(self._pipelines, batches, strict=True))
        ]
        features, motion, losses = zip(*results, strict=True)
        return torch.stack(features, 1), torch.stack(motion, 1), torch.stack(losses).sum()

    def augment_features(self, features: Tensor, motion: Tensor) -> tuple[Tensor, Tensor]:
        """Add noise to (samples, cameras, features), and apply camera dropout.

        A sample that would lose every camera keeps the object keypoints, or everything if none
        are trained. The robot's appearance predicts the actions too, and a policy that relies
        on it follows its own errors.
        """
        config = self._config
        if config.guidance:
            features = features + _FEATURE_NOISE_STD * draws.normal(*features.shape)
        kept = draws.uniform(*features.shape[:2], 1) >= config.camera_dropout
        restored = ~kept.any(1, keepdim=True)
        if config.guidance:
            indices = torch.arange(config.camera_feature_dim) // (2 + config.descriptors)
            restored = restored & (indices < _count_object_keypoints(config))
        kept = kept | restored
        return features * kept, motion * kept


def _count_object_keypoints(config: TrainConfig) -> int:
    """The first quarter of the keypoints follows resting objects, and the next half colors."""
    return -(-config.keypoints // 4)


class _CameraPipeline:
    """One camera. Frames with a previous frame show motion, and the others are augmented."""

    def __init__(self, config: TrainConfig, reference: CameraReference) -> None:
        height, width = reference.frames.shape[1:3]
        edge = margin((height, width), config.shift)
        self._config, self._crop_size = config, (height - 2 * edge, width - 2 * edge)
        self._segmenter = Segmenter(reference, edge)
        bin_pixels = count_color_bins(torch.from_numpy(reference.frames))
        self._color_loss = ColorKeypointLoss(bin_pixels, config.keypoints // 2)
        self._photometric = PhotometricAugmentation(self._crop_size, config.photometric)

    def encode_batch(
        self, encoder: CameraEncoder, camera_index: int, batch: CameraBatch, augment: bool
    ) -> tuple[Tensor, Tensor, Tensor]:
        config, crops, pair_count = self._config, batch.crops, len(batch.previous_crops)
        if augment and config.photometric:
            originals, shifts = crops[pair_count:], batch.shifts[pair_count:]
            augmented = self._photometric(
                originals, self._segmenter.compute_foreground(originals, shifts)
            )
            crops = torch.cat([crops[:pair_count], augmented])
        maps = encoder.eyes[camera_index](crops)
        features = encoder.pool_keypoints(maps)
        motion, loss = torch.zeros_like(features), torch.zeros(())
        if encoder.moving:
            with torch.no_grad():  # This spares a backward pass over the previous frames.
                previous = encoder.pool_keypoints(encoder.eyes[camera_index](batch.previous_crops))
                motion[:pair_count] = features[:pair_count] - previous
        if config.guidance:
            grid, stride = maps.shape[2:], cell_side(self._crop_size, maps)
            loss = config.guidance * self._compute_keypoint_loss(maps, batch, stride)
            features = features + self._compute_offsets(batch.shifts, grid, stride)
        return features, motion, loss

    def _compute_keypoint_loss(self, maps: Tensor, batch: CameraBatch, stride: int) -> Tensor:
        """Targets come from the crops before their augmentation."""
        count = _count_object_keypoints(self._config)
        objects = self._segmenter.compute_resting_objects(
            batch.crops, batch.initial_crops, batch.shifts
        )
        targets = compute_object_targets(objects, maps.shape[2:], stride)
        object_loss = _OBJECT_LOSS_WEIGHT * compute_object_loss(maps[:, :count], targets)
        return object_loss + self._color_loss(maps[:, count:], batch.crops, stride)

    def _compute_offsets(self, shifts: Tensor, grid: Sequence[int], stride: int) -> Tensor:
        """Return what undoes the crops' `shifts`. Only a keypoint on an object is then steady."""
        axes = zip(shifts.unbind(1), grid, strict=True)
        offsets = [shift * (2 / (stride * max(cell_count - 1, 1))) for shift, cell_count in axes]
        keypoint_offsets = functional.pad(torch.stack(offsets, 1), (0, self._config.descriptors))
        return keypoint_offsets.repeat(1, self._config.keypoints)
