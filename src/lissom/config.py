"""Every setting of training and of acting, with its default."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypedDict

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from lissom.errors import ConfigError
from lissom.presets import PRESETS, Preset
from lissom.records import Box, Record

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

DEFAULT_STEPS = 24_000
TEST_SEED = 100_000
"""Evaluation starts at this seed. Demonstrations and tuning keep below it."""

Encoder = Literal["convnet", "patches", "floraflow", "resnet18"]
Fusion = Literal["sum", "bottleneck"]
PointEncoder = Literal["near", "dp3"]
Head = Literal["mlp", "transformer", "rwkv-kan"]
Conditioning = Literal["adaln", "concat", "add", "start-only"]
Objective = Literal[
    "mean-flow", "flow-matching", "consistency-flow", "diffusion", "consistency", "regression"
]
Planning = Literal["adaptive", "uniform", "cold", "rtc", "streaming"]
Optimizer = Literal["adamw", "muon"]
Share = Annotated[float, Field(ge=0, lt=1)]
Keys = Annotated[
    tuple[str, ...], BeforeValidator(lambda keys: [keys] if isinstance(keys, str) else keys)
]


def _flattened(values: "ArrayLike") -> Any:
    import numpy as np  # Not before, so that `--help` is quick.

    return np.ravel(values).tolist()


def _format_overrides(overrides: Any) -> Any:
    """Convert a string, or a mapping such as `{"action[:3]": {"mode": "delta"}}`, to strings."""
    if not isinstance(overrides, Mapping):
        return [overrides] if isinstance(overrides, str) else overrides
    if not all(isinstance(fields, Mapping) for fields in overrides.values()):
        raise ValueError("each key must map to its fields, as in {'mode': 'delta'}")
    return [
        " ".join([key, *(f"{k}={','.join(map(str, _flattened(v)))}" for k, v in fields.items())])
        for key, fields in overrides.items()
    ]


SchemaOverrides = Annotated[tuple[str, ...], BeforeValidator(_format_overrides)]
SchemaOverridesArgument = str | Sequence[str] | Mapping[str, Mapping[str, Any]]
Numbers = Annotated[tuple[float, ...], BeforeValidator(_flattened)]

ATTENTION_HEADS = 4
KAN_GROUPS, STAGES = 4, 3
DP3_OUTPUTS = 64
PLANNERS_FOR: dict[Objective, tuple[Planning, ...]] = {
    "mean-flow": ("adaptive", "uniform", "cold"),
    "flow-matching": ("adaptive", "uniform", "cold", "rtc"),
    "consistency-flow": ("cold",),
    "diffusion": ("cold", "streaming"),
    "consistency": ("cold",),
    "regression": ("cold",),
}
"""The first is the default."""
ACTING = (
    *("planner", "flow_steps", "warm_start", "noise_scale"),
    *("restlessness", "ensemble", "smoothing"),
)
"""Settings that weights can do without: they need only the planner's `schedule`."""


class TrainConfig(Record, frozen=True):
    """How a policy is trained. The policy folder stores it.

    Attributes:
        preset: A paper's own set-up, in place of the defaults below.
        inputs: Columns that the policy sees, each whole or sliced, as in `state[:2]`.
            By default, all cameras, clouds and numeric columns but labels and the future.
        action: Columns that it commands. By default, `action` or `actions`.
        action_from_state: Where no action was recorded, inputs whose next value is the action.
        relative: For each action dimension, the input that it is a target for, or
            `none`, as in `state[:6] none`. By default, found from the data.
        grippers: Action dimensions that are discrete, as in `action[6]`, or `none`.
            By default, found from their names and values.
        feature_schema: The meaning of dimensions, where inference is wrong or undetermined, as in
            `'action[:3] quantity=cartesian mode=delta scale=0.05'`.
        fps: Control rate, where the dataset stores none.
        episodes: Use only this many episodes, from the first.
        skip_damaged: Leave out damaged episodes, and use the intact ones.
        keep_idle: Also learn from the frames before the robot first moves.
        wait_for_cue: Keep those frames if a camera shows a change that the robot waits for.
        keep_failed: Also learn from episodes that the dataset marks as failures.
        ignore_task: Learn one behaviour, even if the episodes name several tasks.
        holdout: Share of episodes to keep out of training. For a small dataset the default
            rises, to at most 0.12, so that a guard can be calibrated.
        steps: Optimiser steps; 24000 unless minutes is given. With cameras, 100 for each
            training episode, at least 4000, and fewer for many pixels.
        minutes: Train for about this long. It is turned into steps early in the run.
        seed: Seed of the weights, the batches and the held-out episodes.
        batch_size: Samples in a step.
        samples_per_frame: Samples that share one encoded frame or cloud; 8 with cameras.
        optimizer: AdamW alone, or with Muon on the hidden matrices, as is the default with cameras.
        learning_rate: Peak of the cosine schedule.
        weight_decay: Decoupled decay of weight matrices. The default falls past 30000 frames,
            and with cameras from 0.2 at 2000 frames to 0.05 at 10000.
        averaging: Share of itself that the weights' moving average keeps at each step.
        encoder: What turns each camera's frame into keypoints.
        pretrained: Start resnet18 from ImageNet weights, which come from the Hub.
        image_size: Frames are shrunk until their longer side is at most this.
        keypoints: Points that each camera is reduced to.
        descriptors: Appearance features that each keypoint carries beside its position.
        shift: Random shift of training frames, as a share of their shorter side.
        photometric: Strength of the random lighting and backgrounds in training.
        guidance: Weight of the losses that put keypoints on resting objects and distinct colors.
        camera_dropout: Fraction of samples that each camera is hidden from.
        fusion: Sum what is seen, with its motion, or join it with none in a narrow vector.
        attention: Let the state weigh several cameras. With `--attention=false`, only join them.
        points: Each point cloud is sampled to this many.
        crop: Keep only the points in this box: the lowest x, y and z, and then the highest.
        intrinsics: fx, fy, cx and cy of each depth map, in pixels. They make it a point cloud.
        camera_pose: For each depth map, the 4×4 matrix from its camera's frame to the robot's.
        depth_scale: Metres in a unit of depth. By default, integers are millimetres and
            floats metres.
        point_encoder: Give more detail to near points, or use 3D Diffusion Policy's network.
        from_hand: See clouds from the robot's hand, if the state holds its place in them.
        point_width: Features of each point, before they are pooled.
        warp: How far training scenes are bent, as a share of a cloud's spread.
        head: The network that denoises a plan.
        time_mixing: Give the rwkv-kan head its scans along the plan.
        channel_mixing: Give it RWKV's gated layers.
        kan: Give it splines. With `--kan=false`, plain layers take their place.
        conditioning: How a transformer's tokens learn their flow times.
        width: Width of the encoder and of the head.
        encoder_blocks: Residual blocks in the state encoder.
        head_blocks: Residual blocks in the head.
        dropout: Dropout in the state encoder. The default falls past 30000 frames, and with
            cameras from 0.2 at 2000 frames to 0 at 10000.
        state_noise: Noise on training states, as a share of their spread.
        pose_noise: Noise on the columns that actions are relative to, as a share of the
            action's spread about them, or more if that is small. It teaches the way back.
        hindsight: Find things that all demonstrations bring to one place, and learn to bring
            them to exactly where each one left them. Only from state.
        horizon: Actions in a plan, from the present one on.
        past: Earlier actions that are predicted along with a plan.
        history: Ticks of the state that the policy sees, the present one included.
        objective: What the head learns. consistency spends half of the steps on its teacher.
        acr: Weight of action consistency regularisation, in consistency-flow.
        planner: How a plan follows from the last. By default, adaptive for mean flow and
            flow matching, and cold for the others.
        monotone: Share of an adaptive planner's samples whose noise rises along the plan (p_m).
        cold_starts: Share of those that start from noise alone. From 60000 frames up, the
            default is 0.5.
        discount: A token's weight in the loss falls by this for each tick from the present.
            The default is 0.8 for an adaptive planner with that much data, and 0.9 for regression.
        gripper_weight: Denoise grippers with the arm, at this weight in the loss. By
            default they are classified.
        gripper_memory: Seconds for which the arm knows how long ago a gripper moved.
        flow_steps: Network calls for one plan; by default 10 for flow matching and diffusion.
        warm_start: How much of the last plan's near end survives into the next (s_a). The
            default is 0.6 for a restless policy.
        noise_scale: Scale of the noise when acting. Less is smoother; none stalls. The
            default falls for smooth demonstrations.
        restlessness: Noise that is added in a stall short of such a place, as a multiple of
            noise_scale. By default 4 if there is a place and no gripper.
        ensemble: Act on the mean of all plans, each weighted by exp(−ensemble · its age).
            By default, only for very smooth demonstrations. At 20 it has no effect.
        smoothing: Spread, in ticks, of a Gaussian that smooths each plan. By default, only
            from 40 Hz up.
    """

    preset: Preset | None = None
    inputs: Keys = ()
    action: Keys = ()
    action_from_state: Keys = ()
    relative: Keys = ()
    grippers: Keys = ()
    feature_schema: SchemaOverrides = ()
    fps: PositiveFloat | None = None
    episodes: PositiveInt | None = None
    skip_damaged: bool = False
    keep_idle: bool = False
    wait_for_cue: bool = True
    keep_failed: bool = False
    ignore_task: bool = False
    holdout: Share = 0.05
    steps: PositiveInt | None = None
    minutes: Annotated[float, Field(gt=0, le=1e6)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    batch_size: Annotated[int, Field(ge=2, le=65_536)] = 256
    samples_per_frame: Annotated[int, Field(ge=1, le=256)] = 4
    optimizer: Optimizer = "adamw"
    learning_rate: PositiveFloat = 3e-3
    weight_decay: NonNegativeFloat = 0.2
    averaging: Share = 0.998
    encoder: Encoder = "convnet"
    pretrained: bool = False
    image_size: Annotated[int, Field(ge=16, le=1024)] = 128
    keypoints: Annotated[int, Field(ge=1, le=256)] = 16
    descriptors: Annotated[int, Field(ge=0, le=64)] = 6
    shift: Annotated[float, Field(ge=0, le=0.25)] = 0.04
    photometric: Annotated[float, Field(ge=0, le=2)] = 1.0
    guidance: NonNegativeFloat = 0.1
    camera_dropout: Share = 0.25
    fusion: Fusion = "sum"
    attention: bool = True
    points: Annotated[int, Field(ge=16, le=16_384)] = 512
    crop: Box | None = None
    intrinsics: Numbers = ()
    camera_pose: Numbers = ()
    depth_scale: PositiveFloat | None = None
    point_encoder: PointEncoder = "near"
    from_hand: bool = True
    point_width: Annotated[int, Field(ge=8, le=1024)] = 64
    warp: Annotated[float, Field(ge=0, le=1)] = 0.25
    head: Head = "mlp"
    time_mixing: bool = True
    channel_mixing: bool = True
    kan: bool = True
    conditioning: Conditioning = "adaln"
    width: Annotated[int, Field(ge=8, le=4096)] = 128
    encoder_blocks: Annotated[int, Field(ge=0, le=32)] = 2
    head_blocks: Annotated[int, Field(ge=1, le=32)] = 2
    dropout: Share = 0.2
    state_noise: NonNegativeFloat = 0.01
    pose_noise: NonNegativeFloat = 0.2
    hindsight: bool = True
    horizon: Annotated[int, Field(ge=1, le=256)] = 10
    past: Annotated[int, Field(ge=0, le=256)] = 2
    history: Annotated[int, Field(ge=2, le=64)] = 2
    objective: Objective = "mean-flow"
    acr: NonNegativeFloat = 1.0
    planner: Planning | None = None
    monotone: Annotated[float, Field(ge=0, le=1)] = 0.9
    cold_starts: Annotated[float, Field(ge=0, le=1)] = 0.15
    discount: Annotated[float, Field(gt=0, le=1)] = 1.0
    gripper_weight: PositiveFloat | None = None
    gripper_memory: Annotated[float, Field(ge=0, le=10)] = 1.0
    flow_steps: Annotated[int, Field(ge=1, le=100)] = 1
    warm_start: Annotated[float, Field(ge=0, le=0.8)] = 0.4
    noise_scale: NonNegativeFloat = 0.4
    restlessness: Annotated[float, Field(ge=0, le=10)] = 0.0
    ensemble: NonNegativeFloat | None = None
    smoothing: NonNegativeFloat = 0.0

    @model_validator(mode="before")
    @classmethod
    def _from_preset(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        return PRESETS.get(str(values.get("preset")), {}) | values

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.steps and self.minutes:
            raise ValueError("Give steps or minutes, not both")
        if self.action and self.action_from_state:
            raise ValueError("Give action or action_from_state, not both")
        if self.pretrained and self.encoder != "resnet18":
            raise ValueError("Pretrained weights need --encoder resnet18")
        if self.planning not in (fitting := PLANNERS_FOR[self.objective]):
            raise ValueError(
                f"The objective {self.objective} cannot use the planner {self.planner}. "
                f"Choose {', '.join(fitting)}"
            )
        if self.objective == "regression" and self.flow_steps > 1:
            raise ValueError("Regression takes one network call, so flow_steps must be 1")
        if self.objective == "consistency" and self.minutes:
            raise ValueError("A consistency policy has two stages, so it needs steps, not minutes")
        if self.head != "transformer" and self.conditioning != "adaln":
            raise ValueError("Conditioning is a choice for the transformer head only")
        if self.head == "transformer" and self.width % ATTENTION_HEADS:
            raise ValueError(f"A transformer's width must be a multiple of {ATTENTION_HEADS}")
        if self.head != "rwkv-kan" and not (self.time_mixing and self.channel_mixing and self.kan):
            raise ValueError("Mixing and splines are choices for the rwkv-kan head only")
        if self.head == "rwkv-kan" and self.width % (unit := KAN_GROUPS << STAGES - 1):
            raise ValueError(f"The rwkv-kan head's width must be a multiple of {unit}")
        if self.history > 2 and self.fusion != "sum":
            raise ValueError("A bottleneck sees only the present, so history needs fusion = sum")
        return self

    @property
    def planning(self) -> Planning:
        """The planner, with its default filled in."""
        never_warm = self.objective == "flow-matching" and not self.warm_start
        return self.planner or ("cold" if never_warm else PLANNERS_FOR[self.objective][0])

    @property
    def schedule(self) -> str:
        """How noise varies along a plan in training. Planners that share it share weights."""
        return {"adaptive": "rising", "streaming": "staircase"}.get(self.planning, "flat")

    @property
    def tokens(self) -> int:
        return self.past + self.horizon

    @property
    def camera_feature_dim(self) -> int:
        """Features that one camera is reduced to: each keypoint's position and descriptors."""
        return self.keypoints * (2 + self.descriptors)

    @property
    def shape_width(self) -> int:
        """Features that one cloud is reduced to."""
        return DP3_OUTPUTS if self.point_encoder == "dp3" else self.point_width


class TrainOptions(TypedDict, total=False):
    """The fields of `TrainConfig`, as keyword arguments."""

    preset: Preset | None
    inputs: str | Sequence[str]
    action: str | Sequence[str]
    action_from_state: str | Sequence[str]
    relative: str | Sequence[str]
    grippers: str | Sequence[str]
    feature_schema: SchemaOverridesArgument
    fps: float | None
    episodes: int | None
    skip_damaged: bool
    keep_idle: bool
    wait_for_cue: bool
    keep_failed: bool
    ignore_task: bool
    holdout: float
    steps: int | None
    minutes: float | None
    seed: int
    batch_size: int
    samples_per_frame: int
    optimizer: Optimizer
    learning_rate: float
    weight_decay: float
    averaging: float
    encoder: Encoder
    pretrained: bool
    image_size: int
    keypoints: int
    descriptors: int
    shift: float
    photometric: float
    guidance: float
    camera_dropout: float
    fusion: Fusion
    attention: bool
    points: int
    crop: Sequence[float] | None
    intrinsics: "ArrayLike"
    camera_pose: "ArrayLike"
    depth_scale: float | None
    point_encoder: PointEncoder
    from_hand: bool
    point_width: int
    warp: float
    head: Head
    time_mixing: bool
    channel_mixing: bool
    kan: bool
    conditioning: Conditioning
    width: int
    encoder_blocks: int
    head_blocks: int
    dropout: float
    state_noise: float
    pose_noise: float
    hindsight: bool
    horizon: int
    past: int
    history: int
    objective: Objective
    acr: float
    planner: Planning | None
    monotone: float
    cold_starts: float
    discount: float
    gripper_weight: float | None
    gripper_memory: float
    flow_steps: int
    warm_start: float
    noise_scale: float
    restlessness: float
    ensemble: float | None
    smoothing: float


class Replanning(Record, frozen=True):
    """When plans are made and when they arrive.

    Attributes:
        chunk: Actions executed from each plan before the next is made.
        delay: Ticks from an observation to its plan's arrival. The robot waits for
            the first plan only, and later ones are made for the state that they will meet.
        cold: Make each plan from noise alone, with no warm start.
        forecast: With `--forecast=false`, a delayed plan is made for the state last observed.
    """

    chunk: PositiveInt = 1
    delay: NonNegativeInt = 0
    cold: bool = False
    forecast: bool = True

    def check(self, config: TrainConfig) -> None:
        if self.chunk > 1 and config.planning == "streaming":
            raise ConfigError("A streaming planner cleans one action a tick, so chunk must be 1.")
        if self.chunk + self.delay > (horizon := config.horizon):
            raise ConfigError(
                f"A chunk of {self.chunk} and a delay of {self.delay} need "
                f"{self.chunk + self.delay} actions from each plan, and this policy's "
                f"horizon is {horizon}."
            )


class Perturbation(Record, frozen=True):
    """Ornstein–Uhlenbeck noise on the actions that reach a task, apart from grippers.

    Attributes:
        action_noise: Its standard deviation σ, in the action's units.
        noise_correlation: Its correlation ρ from one tick to the next.
    """

    action_noise: NonNegativeFloat = 0.0
    noise_correlation: Annotated[float, Field(ge=0, le=1)] = 0.9


class Limits(Record, frozen=True):
    """What holds actions in. The defaults come from the demonstrations.

    Attributes:
        margin: Room beyond each end of their range, as a share of that range.
        speed: The largest step in a tick, as a multiple of theirs.
        ranges: The lowest and highest value of an action, by name, in place of theirs.
    """

    margin: Annotated[float, Field(ge=0, le=1000)] = 0.25
    speed: Annotated[float, Field(gt=0, le=1000)] = 1.5
    ranges: dict[str, tuple[float, float]] = {}  # noqa: RUF012

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        for name, (low, high) in self.ranges.items():
            if low > high:
                raise ValueError(f"The range of {name} must give its lowest value first")
        return self


class DemoConfig(Record, frozen=True):
    """The size of `lissom demo`.

    Attributes:
        demonstrations: Scripted demonstrations to learn from.
        steps: Optimiser steps; by default, as many as `lissom train` takes.
        episodes: Test episodes for each way of planning.
    """

    demonstrations: Annotated[int, Field(ge=1, le=TEST_SEED)] = 1000
    steps: PositiveInt | None = None
    episodes: PositiveInt = 100
