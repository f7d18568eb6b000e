"""The flow mathematics, against flows with closed-form answers."""

import math
from functools import partial

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from lissom.config import TrainConfig
from lissom.flow.objectives import adaptive_loss, flow_errors, mean_flow_target
from lissom.flow.paths import interpolate
from lissom.flow.samplers import sample_euler, sample_mean_flow
from lissom.flow.schedules import draw_intervals, warm_start_times
from lissom.nets.mlp_head import MlpHead

MEAN, SPREAD = 1.5, 0.4
COUPLING = torch.tensor([[0.3, -1.0, 0.5], [0.8, 0.1, -0.6], [-0.4, 0.9, 0.2]]).double()


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def intervals(batch=16, tokens=3):
    starts = 0.6 * torch.rand(batch, tokens, 1).double()
    return starts, starts + 0.05 + 0.35 * torch.rand_like(starts)


def coupled_field(z, starts, ends):
    """The exact average velocity of dz = D ⊙ Az, in which the tokens drive each other."""
    spans = ends - starts
    return (torch.linalg.matrix_exp(spans * COUPLING) @ z - z) / spans


def gaussian_spread(t):
    return ((t * SPREAD) ** 2 + (1 - t) ** 2).sqrt()


def gaussian_velocity(z, t, _=None):
    """E[x − e | z] for data from N(MEAN, SPREAD²)."""
    return MEAN + (t * SPREAD**2 - (1 - t)) / gaussian_spread(t) ** 2 * (z - t * MEAN)


def gaussian_field(z, starts, ends):
    end = ends * MEAN + gaussian_spread(ends) / gaussian_spread(starts) * (z - starts * MEAN)
    return (end - z) / (ends - starts)


def target_of(field, z, starts, ends, velocity):
    return mean_flow_target(field, z, starts, ends, velocity, field(z, starts, ends))


def test_time_runs_from_noise_to_data():
    times = torch.tensor([0.0, 0.25, 1.0])
    assert interpolate(torch.tensor(2.0), torch.tensor(10.0), times).tolist() == [2, 4, 10]


def test_target_has_the_right_sign():
    def growth(z, s, r):
        return z * torch.expm1(r - s) / (r - s)

    z, s, r = torch.tensor([1.0, 0.2, 0.9]).double()
    assert target_of(growth, z, s, r, z).item() == pytest.approx(1.4482, abs=1e-4)


def test_exact_field_is_its_own_target_when_tokens_interact():
    z, (starts, ends) = torch.randn(16, 3, 2).double(), intervals()
    target = target_of(coupled_field, z, starts, ends, COUPLING @ z)
    torch.testing.assert_close(target, coupled_field(z, starts, ends), atol=1e-5, rtol=0)


def test_a_tangent_of_ones_would_fail_that_test():
    z, (starts, ends) = torch.randn(16, 3, 2).double(), intervals()
    exact, velocity = coupled_field(z, starts, ends), COUPLING @ z
    slope = (coupled_field(z + 1e-6 * velocity, starts + 1e-6, ends) - exact) / 1e-6
    assert (velocity + (ends - starts) * slope - exact).abs().max() > 0.05


def test_exact_gaussian_field_is_its_own_target():
    z, (starts, ends) = torch.randn(16, 3, 2).double(), intervals()
    target = target_of(gaussian_field, z, starts, ends, gaussian_velocity(z, starts))
    torch.testing.assert_close(target, gaussian_field(z, starts, ends), atol=1e-5, rtol=0)


def test_float32_target_matches_forward_mode_differentiation():
    head = MlpHead(TrainConfig(width=64), 2)
    torch.nn.init.normal_(head.output.weight, std=0.1)
    field = partial(head, torch.randn(256, 64))
    (z, velocity), (starts, ends) = (
        torch.randn(2, 256, 12, 2),
        draw_intervals(256, 2, 10, 0.9, 0.15),
    )
    spans = ends - starts
    _, slope = torch.func.jvp(field, (z, starts, ends), (spans * velocity, spans, 0 * spans))
    error = target_of(field, z, starts, ends, velocity) - (velocity + slope)
    assert error.norm() < 0.005 * slope.norm()


@pytest.mark.parametrize("averaged", [0, 8, 16])
def test_exact_field_of_a_single_point_has_no_error(averaged):
    def to_point(point, z, starts, ends):
        return (point - z) / (1 - starts)

    data, noise = torch.randn(2, 16, 3, 2).double()
    assert flow_errors(to_point, data, data, noise, *intervals(), averaged).max() < 1e-10


def test_samples_beyond_the_averaged_ones_are_flow_matching():
    def span(_, z, starts, ends):
        return (ends - starts).expand_as(z)

    data, noise = torch.randn(2, 16, 3, 2).double()
    errors = flow_errors(span, data, data, noise, *intervals(), 4)
    torch.testing.assert_close(errors[4:], (data - noise)[4:] ** 2)
    # For u = R − S the derivative is −D, so the residual is 2D − v.
    torch.manual_seed(1)
    starts, ends = intervals()
    errors = flow_errors(span, data, data, noise, starts, ends, 16)
    torch.testing.assert_close(errors, (2 * (ends - starts) - (data - noise)) ** 2)


def test_adaptive_loss_holds_its_divisor_constant():
    errors = torch.tensor([[4.0], [0.25]], requires_grad=True)
    adaptive_loss(errors).backward()
    assert errors.grad.ravel().tolist() == pytest.approx([0.25, 1.0], rel=0.01)


@pytest.mark.parametrize("steps", [1, 3])
def test_mean_flow_sampler_is_exact(steps):
    z, (starts, _) = torch.randn(16, 3, 2).double(), intervals()
    expected = torch.linalg.matrix_exp((1 - starts) * COUPLING) @ z
    torch.testing.assert_close(sample_mean_flow(coupled_field, z, starts, steps), expected)


def test_euler_sampler_converges_at_first_order():
    z, starts = torch.randn(16, 3, 2).double(), torch.zeros(16, 3, 1).double()
    coarse, fine = (
        (sample_euler(gaussian_velocity, z, starts, n) - (MEAN + SPREAD * z)).abs().max()
        for n in (100, 200)
    )
    assert fine < 0.02
    assert coarse / fine == pytest.approx(2, rel=0.05)


def test_training_reaches_a_gaussian_in_one_step():
    head = MlpHead(TrainConfig(past=0, horizon=2, width=32, head_blocks=1), 1)
    optimiser, context = torch.optim.Adam(head.parameters(), 5e-3), torch.zeros(256, 32)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 1000)
    for _ in range(1000):
        data, noise = MEAN + SPREAD * torch.randn(256, 2, 1), torch.randn(256, 2, 1)
        optimiser.zero_grad()
        errors = flow_errors(head, context, data, noise, *draw_intervals(256, 0, 2, 0.9, 0.15), 128)
        errors.mean().backward()
        optimiser.step()
        schedule.step()
    noise = torch.randn(256, 2, 1)
    sample = sample_mean_flow(partial(head, context), noise, torch.zeros_like(noise))
    assert (sample - (MEAN + SPREAD * noise)).square().mean().sqrt() < 0.2 * SPREAD


def test_warm_start_values():
    times = warm_start_times(past=2, horizon=4, near=0.75, far=0.0, curve=1.0)
    expected = [0.75, 0.75, 1 - math.sqrt(2) / 4, 0.5, 1 - math.sqrt(2) / 2, 0.0]
    assert times.ravel().tolist() == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 4), st.integers(2, 20), st.floats(0.1, 0.95), st.floats(0.5, 2))
def test_warm_start_falls_to_zero_without_collapsing(past, horizon, near, curve):
    times = warm_start_times(past, horizon, near, 0.0, curve).ravel()
    assert times[:past].tolist() == pytest.approx([near] * past, abs=1e-6)
    assert (times[past:].diff() < 0).all()
    assert (times[:-1] > 0).all()
    assert times[-1].item() == pytest.approx(0, abs=1e-6)


def test_training_intervals_are_ordered_and_cover_the_way_to_the_end():
    starts, ends = draw_intervals(20_000, past=2, horizon=10, monotone=0.9, cold=0.15)
    assert ((starts > -1e-6) & (starts <= ends) & (ends <= 1)).all()
    # The last token's schedule starts it near 0. It must be seen at every later time too.
    counts = starts[ends[:, -1, 0] == 1, -1].histc(10, 0, 1)
    assert counts.min() > 0.5 * counts.mean()
