"""Objectives, planners and heads in whole policies."""

import numpy as np
import pytest
import torch
from samples import reaching_episodes

import lissom
from lissom.config import PLANNERS_FOR, TrainConfig
from lissom.control.planner import Planner
from lissom.control.step import ControlStep
from lissom.evaluation.latency import typical_observations
from lissom.nets.transformer_head import TransformerHead
from lissom.training.planning import plan_run
from lissom.training.trainer import Trainer

REACH = {"inputs": ["state[:2]", "goal"], "width": 32, "batch_size": 64, "dropout": 0.0}
PAIRS = [(objective, planner) for objective, own in PLANNERS_FOR.items() for planner in own]


@pytest.fixture(scope="module")
def data():
    return lissom.Episodes.from_arrays(reaching_episodes())


def trained(data, steps, **options):
    manifest, demos = plan_run(data, TrainConfig(steps=steps, **REACH | options), None, True)
    trainer = Trainer(demos, manifest)
    for step in range(steps):
        trainer.learn(step, trainer.rate(step, steps))
    return trainer, manifest


def planner_of(trainer, manifest):
    """A planner on the weights in memory, which spares an export."""
    step = ControlStep(trainer.average, manifest)

    def bind(buffers):
        def run():
            outputs = step({name: torch.from_numpy(a) for name, a in buffers.inputs.items()})
            buffers.next_plan[...], buffers.next_memory[...] = outputs

        return run

    return Planner(manifest, bind, [0], None)


@pytest.mark.parametrize(
    "options",
    [{"objective": objective, "planner": planner} for objective, planner in PAIRS[1:]]
    + [{"head": "transformer", "head_blocks": 1, "history": 4}]
    + [{"head": "rwkv-kan", "head_blocks": 1, "horizon": 4, "width": 64}],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_each_method_learns_to_reach(data, options):
    steps = 700 if {"consistency", "diffusion", "rwkv-kan"} & set(options.values()) else 400
    planner, goal = planner_of(*trained(data, steps, **options)), np.array([175.0, 125.0])
    position = np.array([120.0, 170.0])
    for _ in range(30):
        planner.observe(0, {"state": np.append(position, 7), "goal": goal})
        position += 0.8 * (planner.replan()[0, 0] - position)
    assert np.linalg.norm(position - goal) < 10


@pytest.mark.parametrize(
    "options",
    [
        {"objective": "flow-matching", "planner": "rtc", "flow_steps": 2, "head": "transformer"},
        {"objective": "diffusion", "planner": "streaming", "flow_steps": 2, "smoothing": 1.0},
        {"preset": "amf"},
        {"head": "rwkv-kan"},
    ],
    ids=["rtc", "streaming", "amf", "rwkv-kan"],
)
def test_the_exported_step_acts_as_pytorch_does(data, options, tmp_path):
    small = {"steps": 30, "head_blocks": 1, "encoder_blocks": 0, "learning_rate": 0.03}
    folder = lissom.train(data, tmp_path, quiet=True, **REACH | small | options)
    onnx, reference = (lissom.load(folder, backend=name) for name in ("onnx", "torch"))
    for tick, observation in enumerate(typical_observations(onnx.manifest)[:12]):
        plans = [policy.replan(observation, delay=tick % 3) for policy in (onnx, reference)]
        np.testing.assert_allclose(*plans, atol=2e-3)
    assert lissom.evaluate(folder, "Reach-v0", episodes=3, workers=1, quiet=True).episodes == 3


def test_the_amf_preset_has_the_papers_size_and_horizons():
    config = TrainConfig(preset="amf")
    head = TransformerHead(config, 2)
    assert (len(head.blocks), *head.places.shape) == (8, 19, 256)
    assert (config.history, config.horizon, config.warm_start, config.monotone) == (9, 10, 0.5, 0.5)


@pytest.mark.parametrize("conditioning", ["adaln", "concat", "add", "start-only"])
def test_a_token_hears_its_own_times(conditioning):
    torch.manual_seed(0)
    config = TrainConfig(head="transformer", conditioning=conditioning, width=16)
    head = TransformerHead(config, 2)
    for weight in head.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    context, noisy, times = torch.randn(1, 16), torch.randn(1, 12, 2), torch.rand(1, 12, 1) / 2
    later = (times + 0.3).index_fill(1, torch.tensor([5]), 1.0)
    change = head(context, noisy, times, later) - head(context, noisy, times, times + 0.3)
    if conditioning == "start-only":
        assert not change.any()
    else:
        assert change.norm(dim=-1).argmax() == 5


def test_acting_sees_the_history_that_training_did(data):
    manifest, demos = plan_run(data, TrainConfig(history=5, **REACH), None, True)
    trainer, seen = Trainer(demos, manifest), []
    trainer.average.encoder.layers[0].register_forward_pre_hook(lambda _, x: seen.append(x[0]))
    planner, encoder = planner_of(trainer, manifest), trainer.average.encoder
    batch = trainer.batches.take(demos.training, np.arange(8), 8, shift=False)
    for state in batch.state.numpy():
        planner.observe(0, manifest.spec.split(state))
        planner.replan()
    encoder.embed(batch.state, batch.previous, encoder.changes(batch.older))
    torch.testing.assert_close(torch.cat(seen[:-1]), seen[-1])


def test_a_consistency_policy_resumes_exactly_after_its_teacher_is_done(data):
    whole, manifest = trained(data, 8, objective="consistency", dropout=0.2)
    demos = plan_run(data, manifest.config, None, True)[1]
    first, second = Trainer(demos, manifest), Trainer(demos, manifest)
    for step in range(6):
        first.learn(step, first.rate(step, 8))
    assert first.rate(4, 8) == first.rate(0, 8)
    second.restore(first.state())
    for step in range(6, 8):
        second.learn(step, second.rate(step, 8))
    np.testing.assert_equal(second.state(), whole.state())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"planner": "rtc"}, "Choose adaptive, uniform, cold"),
        ({"objective": "regression", "planner": "adaptive"}, "Choose cold"),
        ({"objective": "regression", "flow_steps": 4}, "one network call"),
        ({"objective": "consistency", "minutes": 1}, "needs steps"),
        ({"conditioning": "add"}, "transformer head only"),
        ({"head": "transformer", "width": 30}, "multiple of 4"),
        ({"preset": "floraflow", "history": 3}, "fusion = sum"),
    ],
)
def test_senseless_combinations_are_refused(options, message):
    with pytest.raises(lissom.ConfigError, match=message):
        TrainConfig.parse(options)
