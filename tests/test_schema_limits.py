"""The policy's commands, in physical terms, for every rotation representation and unit."""

from dataclasses import replace

import numpy as np
import onnxruntime as ort
import pytest
import torch
from arms import scripted
from onnxscript import ir
from poses import NAMES, ToolTask, create_dataset, decode_rotation, draw_waves, encode_rotation
from scipy.spatial.transform import Rotation

import lissom
from lissom.config import TrainConfig
from lissom.control.limits import Bounds, Limiter
from lissom.control.step import ControlStep
from lissom.exporting.standalone import OUTPUTS, Standalone
from lissom.nets.model import FlowModel
from lissom.training.export import trace
from lissom.training.planning import plan_run


def create_standalone(data, **options):
    """The module that `export` traces, with seeded random weights."""
    config = TrainConfig(width=16, holdout=0, hindsight=False, **options)
    manifest = plan_run(data, config, None, quiet=True)[0]
    torch.manual_seed(0)
    model = FlowModel(manifest.spec, manifest.config, manifest.statistics).eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    return Standalone(ControlStep(model, manifest), manifest, lissom.Limits())


def run_standalone(module, states):
    inputs = {name: torch.tensor(value) for name, value in module.example().items()}
    actions = []
    with torch.no_grad():
        for state in torch.tensor(np.float32(states)):
            action, _, inputs["memory"] = module(inputs | {"state": state})
            actions.append(action.numpy())
    return np.array(actions, float)


def create_gimbal_episode(index):
    rng = np.random.default_rng(index)
    pitches = np.pi / 2 + np.linspace(-0.4, 0.4, 60) + rng.uniform(-0.1, 0.1)
    angles = np.column_stack([0.1 * draw_waves(rng, 1, 60), pitches, 0.1 * draw_waves(rng, 1, 60)])
    path = Rotation.from_euler("xyz", angles).as_euler("xyz")
    return {"state": path[:-1], "action": path[1:]}


def compute_step_angles(actions, form):
    rotations = decode_rotation(actions[:, 3:-1], form)
    return (rotations[1:] * rotations[:-1].inv()).magnitude()


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("form", NAMES)
def test_rotation_steps_are_bounded_whatever_is_planned(form, is_named):
    task, rng = ToolTask(form, is_named=is_named), np.random.default_rng(0)

    def plan_randomly(*_):
        return np.r_[0.4, 0, 0.3, encode_rotation(Rotation.random(rng=rng), form), 0]

    demonstrated = max(
        compute_step_angles(task.create_episode(i)["action"], form).max() for i in range(8)
    )
    policy = scripted(task.create_dataset(), plan_randomly, lissom.Limits())
    state = task.create_episode(9)["state"][0]
    actions = np.array([state] + [policy.act({"state": state}) for _ in range(40)], float)
    angles = compute_step_angles(actions, form)
    assert demonstrated < angles[1:].max() < 3 * demonstrated
    assert angles[0] < 8 * demonstrated
    if form == "6d":
        axes = actions[:, 3:9].reshape(-1, 2, 3)
        assert abs(axes @ axes.swapaxes(1, 2) - np.eye(2)).max() < 1e-5


@pytest.mark.parametrize("form", NAMES)
def test_demonstrated_rotations_pass_the_limiter_unchanged(form):
    task = ToolTask(form, is_named=True, is_flipped=True)
    manifest = plan_run(task.create_dataset(), TrainConfig(holdout=0), None, quiet=True)[0]
    limiter = Limiter(manifest, Bounds.of(manifest, lissom.Limits()))
    actions = np.float32([task.create_episode(index)["action"] for index in range(8)])
    np.testing.assert_allclose(
        limiter.apply(actions[:, 1:], actions[:, 0]), actions[:, 1:], atol=1e-5
    )


@pytest.mark.parametrize("mode", ["position", "delta", "velocity"])
@pytest.mark.parametrize("form", ["xyzw", "rotvec", "euler", "6d"])
def test_units_and_rotation_signs_change_no_physical_command(form, mode):
    original = ToolTask(form, mode, is_named=form == "euler")
    changed = replace(original, length_unit=1000, gripper_unit=255, is_flipped=True)
    commands, schemas = [], []
    for task in (original, changed):
        module = create_standalone(task.create_dataset())
        actions = run_standalone(module, task.create_episode(9)["state"][:12])
        actions[:, :3] /= 1 if mode == "delta" else task.length_unit
        actions[:, -1] /= task.gripper_unit
        if mode == "position":
            matrices = decode_rotation(actions[:, 3:-1], form).as_matrix().reshape(-1, 9)
            actions = np.hstack([actions[:, :3], matrices, actions[:, -1:]])
        commands.append(actions)
        schemas.append([g.model_dump(exclude={"scale"}) for g in module._spec.action_schema.groups])
    assert schemas[0] == schemas[1]
    np.testing.assert_allclose(*commands, atol=2e-3)


@pytest.mark.parametrize("is_named", [False, True])
def test_euler_angles_pass_through_gimbal_lock(is_named):
    names = NAMES["euler"] * is_named
    module = create_standalone(
        create_dataset(list(map(create_gimbal_episode, range(8))), names, names)
    )
    states = create_gimbal_episode(9)["state"]
    commanded = Rotation.from_euler("xyz", run_standalone(module, states))
    assert module._spec.action_rotations.gimbals == ((0, 1, 2),)
    assert (commanded * Rotation.from_euler("xyz", states).inv()).magnitude().max() < 0.15


@pytest.mark.parametrize(
    ("level", "noise", "options"),
    [(0.5, 0.003, {}), (0, 0.003, {}), (0, 0, {}), (0.5, 0.003, {"relative": "none"})],
)
def test_first_action_steps_from_the_measured_pose(level, noise, options):
    """The last joint is held still and sags, so it is not learned as relative."""
    rng = np.random.default_rng(0)
    paths = [np.c_[draw_waves(rng, 2), level + rng.normal(0, noise, 61)] for _ in range(8)]
    data = create_dataset([{"state": p[:-1] - [0, 0, 0.01], "action": p[1:]} for p in paths])
    pose = np.array([0.9, -0.9, -1.0])
    policy = scripted(data, lambda *_: [0, 0, level], lissom.Limits(), **options)
    assert policy.spec.anchors[2] is None
    for action in (
        policy.act({"state": pose}),
        run_standalone(create_standalone(data, **options), [pose])[0],
    ):
        assert (abs(action - pose) < [0.6, 0.6, 0.06]).all()


def test_a_pose_in_other_units_is_refused_beside_a_wider_unit():
    task = ToolTask(
        "rotvec", is_named=True, centre=Rotation.from_rotvec([0.5, 0, 0]), length_unit=1000
    )
    state = task.create_episode(0)["state"][0]
    policy = scripted(task.create_dataset(), lambda *_: state, lissom.Limits())
    with pytest.raises(lissom.ObservationError, match=r"pose of rx .* units"):
        policy.act({"state": state * [1, 1, 1, 57.3, 57.3, 57.3, 1]})


@pytest.mark.parametrize("form", NAMES)
def test_continuous_values_are_the_same_rotations_without_jumps(form):
    task = ToolTask(form, is_named=True, is_flipped=True)
    manifest = plan_run(task.create_dataset(), TrainConfig(holdout=0), None, quiet=True)[0]
    actions = task.create_episode(0)["action"]
    continuous = manifest.spec.action_rotations.continuous(actions)[:, 3:-1]
    expected = decode_rotation(actions[:, 3:-1], form)
    assert decode_rotation(continuous, form).approx_equal(expected, atol=1e-5).all()
    assert abs(np.diff(continuous, axis=0)).max() < (4 if form == "degrees" else 0.07)


def test_the_traced_graph_handles_rotations_as_pytorch_does():
    def create_episode(index):
        parts = [ToolTask(form, is_flipped=True).create_episode(index) for form in ("rotvec", "6d")]
        parts = [{key: part[key][:59, 3:-1] for key in part} for part in parts]
        parts.append(create_gimbal_episode(index))
        return {key: np.hstack([part[key] for part in parts]) for key in parts[0]}

    module = create_standalone(create_dataset(list(map(create_episode, range(8)))), horizon=1)
    rotations = module._spec.action_rotations
    assert (
        list(map(len, (rotations.rotation_vectors, rotations.matrices, rotations.gimbals)))
        == [1] * 3
    )
    states, inputs = create_episode(9)["state"][::6], module.example()
    model = ir.to_proto(trace(module, inputs, list(OUTPUTS)))
    session = ort.InferenceSession(model.SerializeToString())
    for state, expected in zip(states, run_standalone(module, states), strict=True):
        action, _, inputs["memory"] = session.run(None, inputs | {"state": np.float32(state)})
        np.testing.assert_allclose(action, expected, atol=1e-4)
