import copy

import pytest
import torch

from lissom.training.optimizer import MuonAdamW, orthogonalize

RATE, WEIGHT_DECAY = 0.01, 0.1


def build_optimizer(matrices, vectors):
    settings = {"lr": RATE, "weight_decay": WEIGHT_DECAY}
    return MuonAdamW(
        [
            {"params": matrices, "muon": True, **settings},
            {"params": vectors, "muon": False, **settings},
        ]
    )


def take_steps(optimizers, weights, seeds):
    for seed in seeds:
        generator = torch.Generator().manual_seed(seed)
        for weight in weights:
            gradient = torch.randn(weight.numel(), generator=generator).view(weight.shape)
            weight.grad = torch.empty_like(weight).copy_(gradient)
        for optimizer in optimizers:
            optimizer.step()


def create_weights():
    torch.manual_seed(0)
    convolution = torch.randn(16, 8, 3, 3).contiguous(memory_format=torch.channels_last)
    return [torch.randn(48, 16), torch.randn(48, 16), convolution, torch.randn(16)]


@pytest.mark.parametrize("shape", [(16, 64), (64, 16)])
@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values(shape, scale):
    matrices = scale * torch.randn(3, *shape, generator=torch.Generator().manual_seed(0))
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    diagonal = left.mT @ orthogonalize(matrices) @ right.mT
    assert (diagonal - 0.92 * torch.eye(16)).abs().max() < 0.3


def test_updates_match_those_of_pytorch():
    initial, weights = create_weights(), create_weights()
    take_steps([build_optimizer(weights[:3], weights[3:])], weights, range(5))
    expected = [w.flatten(1).clone() if w.ndim > 1 else w for w in create_weights()]
    settings = {"lr": RATE, "weight_decay": WEIGHT_DECAY}
    references = [
        torch.optim.Muon(expected[:3], adjust_lr_fn="match_rms_adamw", **settings),
        torch.optim.AdamW(expected[3:], betas=(0.9, 0.95), **settings),
    ]
    take_steps(references, expected, range(5))
    for start, actual, reference in zip(initial, weights, expected, strict=True):
        error = (actual.flatten() - reference.flatten()).norm()
        assert error < 0.05 * (actual - start).norm()


def test_a_restored_optimizer_continues_exactly():
    weights = create_weights()
    optimizer = build_optimizer(weights[:3], weights[3:])
    take_steps([optimizer], weights, range(2))
    copies = copy.deepcopy(weights)
    restored = build_optimizer(copies[:3], copies[3:])
    restored.load_state_dict(copy.deepcopy(optimizer.state_dict()))
    take_steps([optimizer], weights, [2])
    take_steps([restored], copies, [2])
    assert all(map(torch.equal, weights, copies))
