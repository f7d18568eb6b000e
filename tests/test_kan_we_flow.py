"""RWKV, the splines and consistency flow, against their formulas."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.special import expit, softmax

from lissom.config import KAN_GROUPS, TrainConfig
from lissom.flow.consistency_flow import consistency_flow_errors
from lissom.nets.kan import KNOTS, REACH, SplineLayer
from lissom.nets.rwkv import TimeMixing, scan
from lissom.nets.rwkv_kan_head import RwkvKanHead

seeds = st.integers(0, 2**32 - 1)


def looped(keys, values, decay, bonus):
    """One sequence of (tokens, channels), in float64."""
    means = np.empty_like(values)
    for t in range(len(keys)):
        logits = [keys[i] - (t - 1 - i) * decay for i in range(t)] + [bonus + keys[t]]
        means[t] = (softmax(logits, axis=0) * values[: t + 1]).sum(0)
    return means


def randomised(module, seed):
    generator = torch.Generator().manual_seed(seed)
    for weight in module.requires_grad_(False).parameters():
        weight.normal_(0, 0.3, generator=generator)
    return module


@given(seeds, st.integers(1, 40), st.sampled_from([1, 30, 1000]))
def test_the_scan_is_the_plain_loop_even_with_large_keys(seed, tokens, size):
    rng = np.random.default_rng(seed)
    keys, values = rng.normal(size=(2, tokens, 5)) * [[[size]], [[1]]]
    arrays = [np.float32(a) for a in (keys, values, rng.exponential(size=5), rng.normal(size=5))]
    tensors = [torch.tensor(array[None], requires_grad=True) for array in arrays]
    means = scan(*tensors)
    np.testing.assert_allclose(means[0].detach(), looped(*map(np.float64, arrays)), atol=2e-4)
    means.sum().backward()
    assert all(tensor.grad is None or tensor.grad.isfinite().all() for tensor in tensors)


@given(seeds, st.integers(1, 9))
def test_time_mixing_gates_the_sum_of_a_scan_each_way(seed, count):
    layer = randomised(TimeMixing(8), seed).double()
    tokens = torch.tensor(np.random.default_rng(seed).normal(size=(1, count, 8)))
    gates, keys, values = np.split(layer.expand(layer.norm(tokens))[0].numpy(), 3, axis=1)
    own = layer.log_decay.exp().numpy(), layer.bonus.numpy()
    both = looped(keys, values, *own) + looped(keys[::-1], values[::-1], *own)[::-1]
    expected = tokens + layer.project(torch.tensor(expit(gates) * both))
    np.testing.assert_allclose(layer(tokens), expected, atol=1e-8)


@given(seeds)
def test_each_edge_is_scipys_spline_and_groups_do_not_mix(seed):
    layer, size = randomised(SplineLayer(12), seed), 12 // KAN_GROUPS
    inputs = np.random.default_rng(seed).uniform(-5, 5, (7, 12))
    # Three more on each side let SciPy reach the ends of the outer bases.
    knots = np.arange(-5, KNOTS + 5) * 2 * REACH / (KNOTS - 1) - REACH
    weights, expected = layer.weight.reshape(KAN_GROUPS, 1 + KNOTS, size, size), 0 * inputs
    for group, p, q in np.ndindex(KAN_GROUPS, size, size):
        (base, *coefficients), x = weights[group, :, p, q].tolist(), inputs[:, group * size + p]
        spline = BSpline(knots, np.pad(coefficients, 3), 3, extrapolate=False)
        expected[:, group * size + q] += base * x * expit(x) + np.nan_to_num(spline(x))
    np.testing.assert_allclose(layer(torch.tensor(inputs[None]).float())[0], expected, atol=1e-5)


@pytest.mark.parametrize("horizon", [1, 2, 3, 5, 16])
def test_every_token_of_the_head_hears_every_other_at_any_length(horizon):
    head = randomised(RwkvKanHead(TrainConfig(width=32, past=0, horizon=horizon), 2), 0)
    context, times = torch.ones(1, 32), torch.zeros(1, horizon, 1)
    jacobian = torch.autograd.functional.jacobian(
        lambda noisy: head(context, noisy, times, times + 1), torch.ones(1, horizon, 2)
    )
    assert (jacobian.abs().sum((0, 2, 3, 5)) > 0).all()


def test_consistency_flow_is_met_by_the_straight_flow_and_not_by_a_constant():
    generator, data = torch.Generator().manual_seed(0), torch.tensor([[[2.0, -1.0]]])
    noise, times = torch.randn(999, 1, 2, generator=generator), torch.linspace(0, 0.998, 999)

    def straight(noisy, starts, _):
        return (data - noisy) / (1 - starts).clamp(min=1e-6)

    def towards_zero(noisy, starts, _):
        return -noisy / (torch.where(starts < 0.5, 0.5, 1) - starts).clamp(min=1e-6)

    times = times.view(-1, 1, 1)
    for errors in consistency_flow_errors(straight, straight, data, noise, times):
        assert errors.max() < 1e-8
    gaps, missed = consistency_flow_errors(towards_zero, towards_zero, data, noise, times)
    assert gaps[(times % 0.5 > 0.491).flatten()].mean() > 1
    velocity_errors = (
        towards_zero((1 - times) * noise + times * data, times, 0) - data + noise
    ) ** 2
    np.testing.assert_allclose(missed, (1 - times) ** 2 * velocity_errors, rtol=1e-3, atol=1e-4)
