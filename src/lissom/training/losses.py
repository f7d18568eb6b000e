"""What one batch costs a model."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from lissom import draws
from lissom.data.camera_reference import CameraReference
from lissom.data.demonstrations import Demonstrations
from lissom.folder.manifest import Manifest
from lissom.nets.camera_encoder import CameraEncoder
from lissom.nets.model import FlowModel
from lissom.nets.point_encoder import PointEncoder
from lissom.training.augment import Slide, StateAugmenter, slides
from lissom.training.batches import Batch
from lissom.training.camera_features import CameraFeatures
from lissom.training.objectives import OBJECTIVES, Lesson, Teach
from lissom.training.warp import Warp

_UNKNOWN = 0.1  # Share of samples that, like an episode's first tick, have no last command.
_LATE, _EARLY, _FINAL = 0.2, 0.5, 2.0  # Weights of a case that did not happen.
_EARLY_TICKS = 5


class Loss:
    def __init__(
        self, manifest: Manifest, demos: Demonstrations, teach: Teach | None = None
    ) -> None:
        self._config = config = manifest.config
        self._teach = teach or OBJECTIVES[config.objective]
        discount = config.discount ** torch.arange(-config.past, config.horizon).abs()[:, None]
        self._discount = discount / discount.mean()
        self._augment = StateAugmenter(manifest)
        camera_indices = range(len(manifest.spec.cameras))
        references = [CameraReference.from_demonstrations(demos, i) for i in camera_indices]
        self._camera_features = CameraFeatures(config, references)
        self._slide = Slide(manifest) if slides(manifest) else None
        self._warp = Warp(manifest) if manifest.steers_hand else None

    def __call__(
        self, model: FlowModel, batch: Batch, augment: bool, teacher: FlowModel | None = None
    ) -> tuple[Tensor, Tensor]:
        """The loss to descend, and the head's mean squared error."""
        config, size = self._config, len(batch.actions)
        states, actions = model.encoder.respell(batch.state, batch.previous), batch.actions
        trail = None if batch.older is None else model.encoder.changes(batch.older)
        final = None if batch.final is None else model.encoder.respell(*[batch.final] * 2)[0]
        astray = torch.zeros(size, dtype=torch.bool)
        if augment and self._slide and final is not None:
            states, actions = self._slide(*states, final, actions)
        if augment:
            states, trail, actions, astray = self._augment(*states, trail, actions)
        if augment and self._warp:
            # Samples that share a cloud must have their hands in the same place.
            same = batch.repeated(torch.arange(len(batch.clouds[0])))
            states, astray = (states[0][same], states[1][same]), astray[same]
            batch, states, actions = self._warp(batch, states, actions[same])
        plans = model.codec.encode(actions, model.codec.origin(states[0]))

        def look(network: FlowModel) -> tuple[Tensor, Tensor]:
            sensed, cost = {}, torch.zeros(())
            if network.cameras is not None:
                sensed["keypoints"], cost = self._encode_cameras(
                    network.cameras, batch, augment and network is model
                )
            if network.clouds is not None:
                sensed["shapes"] = _shapes(network.clouds, batch)
            return network.context(states, sensed, batch.task, trail, final), cost

        context, extra = look(model)
        known = look(teacher)[0] if teacher else context
        if model.grippers is not None and batch.history is not None and not config.gripper_weight:
            before, wanted = map(model.grippers.switches, (batch.history, batch.actions))
            wanted = torch.where(astray[:, None, None], before[:, :1], wanted)
            logits, recent = model.grippers(context), before[:, : config.horizon]
            ending = batch.remaining < config.horizon
            soon = _soon(wanted[:, config.past :], ending)
            extra = extra + _gripper_loss(
                logits, model.grippers.cases, recent, wanted, soon, ending
            )
            last = _last_switches(before, soon[:, -1], ending)
            context = context + model.grippers.tell(*last)
            if teacher and teacher.grippers:
                known = known + teacher.grippers.tell(*last)
        taught = partial(teacher.head, known) if teacher else None
        noise, weights = draws.normal(*plans.shape), self._discount * model.codec.weights
        lesson = Lesson(config, model.head, context, plans, noise, weights, taught)
        loss, errors = self._teach(lesson)
        return loss + extra, errors.detach().mean()

    def _encode_cameras(
        self, encoder: CameraEncoder, batch: Batch, augment: bool
    ) -> tuple[tuple[Tensor, Tensor], Tensor]:
        """Return each sample's current and previous camera features, and the keypoint loss."""
        features, motion, loss = self._camera_features(encoder, batch.cameras, augment)
        features, motion = batch.repeated(features), batch.repeated(motion)
        if augment:
            features, motion = self._camera_features.augment_features(features, motion)
        return (features.flatten(1), (features - motion).flatten(1)), loss


def _shapes(encoder: PointEncoder, batch: Batch) -> tuple[Tensor, Tensor]:
    """Now and a tick before. Those without a previous cloud are shown as still."""
    frames, moving = len(batch.clouds[0]), len(batch.previous_clouds[0])
    now = encoder.pool(batch.clouds, batch.state[:frames])
    with torch.no_grad():
        motion = torch.zeros_like(now)
        before = encoder.pool(batch.previous_clouds, batch.previous[:moving])
        motion[:moving] = now[:moving] - before
    return batch.repeated(now), batch.repeated(now - motion)


def _soon(ahead: Tensor, ending: Tensor) -> Tensor:
    """What the switches are in the next ticks and, if the plan reaches it, at the episode's end."""
    near = ahead[:, :_EARLY_TICKS]
    return torch.cat([near, torch.where(ending, ahead[:, -1], near[:, -1])[:, None]], dim=1)


def _gripper_loss(
    logits: Tensor, cases: Tensor, before: Tensor, wanted: Tensor, soon: Tensor, ending: Tensor
) -> Tensor:
    """Each sample teaches the case that was true and, less, the other if a switch is near.

    A switch that has missed its moment must follow at once. One that was early must stay.
    """
    cases = cases.view(-1, 1, 1)
    true = before[:, None, :1] == cases
    late = (before[:, None] == cases).any(2, keepdim=True) | (cases == 0)
    early = (soon[:, None] == cases).any(2, keepdim=True) & ~true
    staying = torch.where(ending, _FINAL, _EARLY)[..., None, None]
    weights = torch.where(true, 1.0, torch.where(early, staying, _LATE * late))
    targets = torch.where(early, cases, wanted[:, None]).relu()
    return len(cases) * functional.binary_cross_entropy_with_logits(logits, targets, weights)


def _last_switches(before: Tensor, early: Tensor, ending: Tensor) -> tuple[Tensor, Tensor]:
    """What the arm is told that the grippers did and when, so that it waits for them.

    It also meets switches that were thrown early. One that ends the demonstrations has any
    age, or the arm would start the task again once that release is no longer fresh.
    """
    kind = draws.uniform(len(before), 1)
    last = torch.where(kind < 0.5, before[:, 0], early) * (kind > _UNKNOWN)
    ages = (before == last[:, None]).cumprod(1).sum(1)
    since = draws.integers(2 * before.shape[1], len(before), 1)
    return last, torch.where(ending & (ages == 0), since, ages).clamp(min=1)
