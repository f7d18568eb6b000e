"""Schema inference, overrides and migration. SciPy's rotations are the reference."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from poses import FPS, NAMES, ToolTask, create_dataset, draw_waves, encode_rotation
from samples import run_lissom, select
from scipy.spatial.transform import Rotation

import lissom
from lissom.config import TrainConfig
from lissom.folder.manifest import Manifest
from lissom.schema import geometry
from lissom.schema.names import infer_from_names
from lissom.training.planning import plan_run

FIXTURES = Path(__file__).parent / "fixtures"
REPRESENTATIONS = {"xyzw": "quaternion", "wxyz": "quaternion", "degrees": "euler"}


def summarize(schema, *fields):
    return [tuple(getattr(group, field) for field in fields) for group in schema.groups]


def create_manifest(data, **options):
    return plan_run(data, TrainConfig(holdout=0, **options), None, quiet=True)[0]


def create_joint_episodes(seed, dim=4, count=8):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, dim) + draw_waves(rng, dim) for _ in range(count)]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (
            "shoulder_pan.pos gripper.pos",
            [("joint", "position", None), ("gripper", "position", None)],
        ),
        ("joint_0_vel x.vel y.vel", [("joint", "velocity", None), ("cartesian", "velocity", None)]),
        ("wrist_roll wrist_pitch wrist_yaw", [("joint", None, None)] * 3),
        (
            "dx dy dz droll dpitch dyaw",
            [("cartesian", "delta", None), ("rotation", "delta", "euler")],
        ),
        (
            "ee.wx ee.wy ee.wz ee.gripper_pos",
            [("rotation", None, "rotvec"), ("gripper", "position", None)],
        ),
        ("rx ry rz", [("rotation", None, None)]),
        (
            "orientation.w orientation.x orientation.y orientation.z",
            [("rotation", None, "quaternion")],
        ),
        ("axis_1 axis_2 axis_3 force.x", [(None, None, None)] * 3 + [("other", None, None)]),
    ],
)
def test_names_give_quantity_mode_and_representation(names, expected):
    assert summarize(infer_from_names(names.split()), "quantity", "mode", "rotation") == expected


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize("form", NAMES)
def test_pose_targets_are_inferred(form, is_named):
    spec = select(ToolTask(form, is_named=is_named, length_unit=1000).create_dataset()).spec
    assert set(spec.action_schema.get_field("mode")) == {"position"}
    assert spec.anchors == (*range(spec.action_dim - 1), None)
    # Without names, Euler angles are known only as angles that wrap.
    is_scalar = form in ("euler", "degrees") and not is_named
    for schema in (spec.state_schema, spec.action_schema):
        group = schema.get_group(3)
        assert group.rotation == ("angle" if is_scalar else REPRESENTATIONS.get(form, form))
        assert group.period == {"degrees": 360, "euler": 2 * np.pi, "rotvec": 2 * np.pi}.get(form)


@pytest.mark.parametrize("frame", ["base", "tool"])
@pytest.mark.parametrize("mode", ["delta", "velocity"])
@pytest.mark.parametrize("form", NAMES)
def test_increments_are_inferred_with_scale_and_frame(form, mode, frame):
    seed = list(NAMES).index(form)
    is_named = form in ("euler", "degrees") or bool(seed % 2)
    task = ToolTask(form, mode, seed, is_named, frame=frame, scale=0.02)
    spec = select(task.create_dataset()).spec
    translation, rotation, gripper = spec.action_schema.groups
    assert (translation.quantity, rotation.rotation, gripper.quantity) == (
        "cartesian",
        "rotvec",
        "gripper",
    )
    assert (translation.measured, rotation.measured) == (
        (0, 1, 2),
        tuple(range(3, spec.state_dim - 1)),
    )
    for group in (translation, rotation):
        assert (group.mode, group.frame, group.list_undetermined_fields()) == (mode, frame, [])
        assert group.scale == pytest.approx([0.02 if mode == "delta" else 1] * 3, rel=0.02)
    state = task.create_episode(0)["state"][:, rotation.measured]
    reported = geometry.to_rotation(spec.state_schema.get_group(3), state)
    expected = ToolTask("rotvec", mode, seed).create_episode(0)["state"][:, 3:6]
    assert (reported * Rotation.from_rotvec(expected).inv()).magnitude().max() < 1e-6


def test_libero_layout_is_inferred_without_names():
    """Its state has a rotation vector that exceeds π and never flips, and two finger positions."""
    task = ToolTask("xyzw", "delta", centre=Rotation.from_rotvec([np.pi, 0, 0]))
    episodes = [task.create_episode(index) for index in range(8)]
    for episode in episodes:
        position, quaternion, gripper = np.split(episode["state"], [3, 7], axis=1)
        quaternion = quaternion * np.sign(quaternion[:, :1])
        angle = 2 * np.arccos(quaternion[:, 3:])
        vector = angle * quaternion[:, :3] / np.sin(angle / 2)
        episode["state"] = np.hstack([position, vector, 0.04 * gripper, -0.04 * gripper])
    spec = select(create_dataset(episodes)).spec
    assert summarize(spec.action_schema, "quantity", "mode", "measured") == [
        ("cartesian", "delta", (0, 1, 2)),
        ("rotation", "delta", (3, 4, 5)),
        ("gripper", "position", None),
    ]
    assert spec.state_schema.get_group(3).rotation == "rotvec"


def test_droid_layout_is_inferred_from_feature_names():
    task = ToolTask("euler", "delta", scale=0.075)
    episodes = [
        {
            "cartesian_position": episode["state"][:, :6],
            "gripper_position": episode["state"][:, 6:],
            "action.cartesian_velocity": episode["action"][:, :6],
            "action.gripper_position": episode["action"][:, 6:],
        }
        for episode in map(task.create_episode, range(8))
    ]
    data = lissom.Episodes.from_arrays(episodes, 15)
    spec = select(data, action=["action.cartesian_velocity", "action.gripper_position"]).spec
    assert summarize(spec.action_schema, "quantity", "mode") == [
        ("cartesian", "velocity"),
        ("rotation", "velocity"),
        ("gripper", "position"),
    ]
    assert spec.action_schema.groups[1].scale == pytest.approx([0.075 * 15] * 3, rel=0.02)
    assert spec.state_schema.get_group(3).rotation == "euler"


def test_differences_of_euler_angles_are_scalar_deltas():
    paths = [ToolTask("euler").create_episode(index)["state"][:, :6] for index in range(8)]
    episodes = [{"state": p[:-1], "action": np.diff(np.unwrap(p, axis=0), axis=0)} for p in paths]
    names = ["x", "y", "z", *NAMES["euler"]]
    schema = select(create_dataset(episodes, names, names)).spec.action_schema
    assert summarize(schema, "mode", "rotation", "measured")[1:] == [
        ("delta", None, (column,)) for column in (3, 4, 5)
    ]


@pytest.mark.parametrize("seed", range(6))
def test_mixed_modes_are_inferred_under_any_units_and_column_order(seed):
    rng = np.random.default_rng(seed)
    units, modes = 10 ** rng.uniform(-3, 3, 4), rng.choice(["position", "delta"], 4)
    state_order, action_order = rng.permutation(4), rng.permutation(4)
    episodes = []
    for path in create_joint_episodes(seed):
        path = units * np.vstack([np.tile(path[0], (10, 1)), path])
        actions = np.where(modes == "delta", np.diff(path, axis=0), path[1:])
        episodes.append({"state": path[:-1, state_order], "action": actions[:, action_order]})
    demos = select(create_dataset(episodes))
    assert summarize(demos.spec.action_schema, "mode", "measured") == [
        (modes[joint], (list(state_order).index(joint),)) for joint in action_order
    ]
    assert set(demos.idle) == {9}


def test_robosuite_scale_comes_from_the_file_and_the_tracking_gain_from_the_data(tmp_path):
    controller = {"type": "OSC_POSE", "output_max": [0.08] * 6, "output_min": [-0.08] * 6}
    task = ToolTask("xyzw", "delta", scale=0.02)
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        env_kwargs = {"robots": ["Panda"], "controller_configs": controller, "control_freq": FPS}
        file.create_group("data").attrs["env_args"] = json.dumps({"env_kwargs": env_kwargs})
        for index in range(4):
            episode, demo = task.create_episode(index), file.create_group(f"data/demo_{index}")
            demo["actions"], demo["obs/robot0_eef_pos"] = episode["action"], episode["state"][:, :3]
            demo["obs/robot0_eef_quat"] = episode["state"][:, 3:7]
    for group in select(tmp_path / "demos.hdf5").spec.action_schema.groups[:2]:
        assert (group.mode, group.scale, group.source) == ("delta", (0.08,) * 3, "metadata")
        assert group.tracking_gain == pytest.approx(0.25, rel=0.02)
    result = run_lissom(
        "inspect", tmp_path / "demos.hdf5", "--feature-schema", "actions[:3] scale=0.04"
    )
    assert "cartesian delta, in m, scale 0.04, tracking gain 0.5," in result.stdout


def test_public_datasets_are_inferred(public_data):
    cr5 = select(public_data / "lerobot/v21_cr5_av1", inputs="observation.state").spec
    assert summarize(cr5.action_schema, "quantity", "mode")[:6] == [("joint", "velocity")] * 6
    assert np.ravel(cr5.action_schema.get_field("scale")[:6]) == pytest.approx(1, abs=0.06)
    koch = select(public_data / "lerobot/v21_koch_novideo", inputs="observation.state").spec
    assert koch.measured_columns == [0, 1, 2, 3, 4, None]
    assert koch.action_schema.get_field("mode")[5] == "velocity"


def test_an_action_without_evidence_is_undetermined_until_overridden():
    paths = create_joint_episodes(0)
    data = create_dataset([{"state": path[:, :2], "action": path[:, 2:]} for path in paths])
    manifest = create_manifest(data)
    schema = manifest.spec.action_schema
    assert schema.groups[1].list_undetermined_fields() == ["mode"]
    assert "--feature-schema 'action[1] mode=" in schema.format_undetermined(
        schema.groups[1], ["mode"]
    )
    override = {"action": {"mode": "delta", "scale": [2, 3], "measured": "state"}}
    for overridden in (
        create_manifest(data, feature_schema=override),
        manifest.override_schema(["action mode=delta scale=2,3 measured=state"]),
    ):
        stored = Manifest.from_json(overridden.model_dump_json(), "policy.json")
        assert summarize(stored.spec.action_schema, "mode", "scale", "measured", "source") == [
            ("delta", (2,), (0,), "user"),
            ("delta", (3,), (1,), "user"),
        ]


def test_an_action_that_tracks_one_column_and_drives_another_is_undetermined():
    paths = create_joint_episodes(1, dim=1)
    velocities = [FPS * np.diff(path, axis=0) for path in paths]
    episodes = [
        {"state": np.hstack([path[:-1], velocity]), "action": velocity}
        for path, velocity in zip(paths, velocities, strict=True)
    ]
    assert summarize(select(create_dataset(episodes)).spec.action_schema, "mode") == [(None,)]
    named = select(create_dataset(episodes, ["joint_pos", "joint_vel"])).spec.action_schema
    assert summarize(named, "mode", "measured") == [("velocity", (0,))]


def test_a_declared_rotation_applies_to_its_counterpart_and_can_be_removed():
    still = ToolTask("rotvec", centre=Rotation.from_rotvec([2, 0, 0])).create_dataset()
    assert not select(still).spec.state_rotations.columns
    spec = select(still, feature_schema="action[3:6] rotation=rotvec").spec
    assert spec.state_rotations.vector_columns == spec.action_rotations.vector_columns == [3, 4, 5]
    overrides = ["action[3:7] rotation=none", "state[3:7] rotation=none"]
    spec = select(ToolTask("xyzw").create_dataset(), feature_schema=overrides).spec
    assert not spec.state_rotations.columns + spec.action_rotations.columns


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("action[0]", "expected 'KEY FIELD=VALUE"),
        ("wrist mode=delta", "'wrist' selects no action or input"),
        ("action[:3] speed=1", "'speed' is repeated, or is not one of quantity"),
        ("action[:3] mode=force", "mode is 'force'"),
        ("action[:3] rotation=quaternion", "needs 4 dimensions, not 3"),
        ("action[:3] scale=0", "non-zero"),
        ("action[:3] measured=force", "measured=force is not among the inputs"),
        ("action[3:7] order=zyx", "takes xyzw or wxyz"),
        ("qx mode=delta", r"select all of the rotation qx\+qy\+qz\+qw"),
    ],
)
def test_an_invalid_override_names_its_cause(override, message):
    with pytest.raises(lissom.ConfigError, match=message):
        select(ToolTask("xyzw", is_named=True).create_dataset(2), feature_schema=override)


@pytest.mark.parametrize(
    ("names", "is_measured", "quantity"),
    [
        ("a b wrist_roll", True, "joint"),
        ("", True, None),
        ("", False, "gripper"),
        ("a b jaw", True, "gripper"),
    ],
)
def test_a_two_valued_dimension_is_a_gripper_only_on_evidence(names, is_measured, quantity):
    steps = 90.0 * (np.arange(61) < 30)
    paths = [np.column_stack([path, steps]) for path in create_joint_episodes(2, dim=2)]
    episodes = [{"state": path[:-1, : 2 + is_measured], "action": path[1:]} for path in paths]
    spec = select(create_dataset(episodes, (), names.split())).spec
    assert (spec.action_schema.get_field("quantity")[2], spec.smooth_dims) == (quantity, [0, 1])


def test_keyboard_axes_are_deltas_and_only_the_gripper_is_discrete():
    episodes = []
    for path in create_joint_episodes(3, dim=3):
        keys = np.sign(path) * (abs(path) > 0.3)
        actions = np.column_stack([keys, np.zeros((61, 3)), np.where(np.arange(61) > 40, 1, -1)])
        episodes.append({"state": 0.01 * (keys.cumsum(0) - keys), "action": actions})
    spec = select(create_dataset(episodes)).spec
    assert [gripper.dim for gripper in spec.grippers] == [6]
    assert spec.action_schema.get_field("mode") == ["delta"] * 6 + ["position"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("format-1", [(None, "position", None)] * 2),
        (
            "format-2",
            [
                (None, "position", "angle"),
                ("rotation", "position", "quaternion"),
                ("gripper", "position", None),
            ],
        ),
        ("format-5", [("cartesian", "velocity", None), ("gripper", "position", None)]),
        ("format-6", [(None, "delta", None)] * 3),
    ],
)
def test_released_formats_derive_their_schema(name, expected):
    manifest = Manifest.from_json((FIXTURES / name / "policy.json").read_bytes(), name)
    assert summarize(manifest.spec.action_schema, "quantity", "mode", "rotation") == expected


def test_a_released_start_is_kept_only_for_a_single_task():
    texts = [(FIXTURES / name / "policy.json").read_bytes() for name in ("format-7", "format-3")]
    single, several = (Manifest.from_json(text, "policy.json") for text in texts)
    assert list(single.get_start().action) == json.loads(texts[0])["statistics"]["start"]
    assert several.get_start(several.spec.tasks[0]) is None


def test_each_task_has_its_own_start():
    starts = {"pick": 0.0, "place": 5.0}
    episodes = [
        {"state": path[:-1] + starts[task], "action": path[1:] + starts[task], "task": task}
        for path, task in zip(create_joint_episodes(4), ["pick"] * 6 + ["place"] * 2, strict=True)
    ]
    manifest = create_manifest(create_dataset(episodes))
    corrections = create_dataset(episodes[:2])
    tuned = plan_run(
        corrections,
        TrainConfig(),
        manifest.model_copy(update={"files": {"weights.safetensors": ""}}),
        True,
    )[0]
    for policy in (manifest, tuned):
        for task, offset in starts.items():
            start = policy.get_start(task.upper())
            assert abs(np.subtract([start.action, start.state], offset)).max() <= 2
    assert manifest.get_start("wipe") is None


@pytest.mark.parametrize("form", NAMES)
def test_geometry_matches_scipy(form):
    order = form if form in ("xyzw", "wxyz") else None
    group = lissom.FeatureGroup(
        indices=range(len(NAMES[form])),
        rotation=REPRESENTATIONS.get(form, form),
        order=order,
        period=360 if form == "degrees" else None,
    )
    first, second = (Rotation.random(50, np.random.default_rng(seed)) for seed in (0, 1))
    start, end = encode_rotation(first, form), encode_rotation(second, form)
    angles = (second * first.inv()).magnitude()
    np.testing.assert_allclose(geometry.from_rotation(group, first, start), start, atol=1e-9)
    np.testing.assert_allclose(geometry.compute_distance(group, start, end), angles, atol=1e-9)
    nearest = geometry.canonicalize(group, end, start)
    assert geometry.to_rotation(group, nearest).approx_equal(second).all()
    assert (
        np.linalg.norm(nearest - start, axis=1) <= np.linalg.norm(end - start, axis=1) + 1e-9
    ).all()
    middle = geometry.to_rotation(group, geometry.interpolate(group, start, end, 0.25))
    np.testing.assert_allclose((middle * first.inv()).magnitude(), angles / 4, atol=1e-9)
    np.testing.assert_allclose((second * middle.inv()).magnitude(), 3 * angles / 4, atol=1e-9)
