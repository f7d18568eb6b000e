"""What LeRobot's commands need to know before the policy is built."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lerobot.configs import FeatureType, NormalizationMode, PolicyFeature, PreTrainedConfig
from lerobot.optim import LRSchedulerConfig, OptimizerConfig
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from lissom.config import Limits, TrainConfig
from lissom.folder.files import PolicyFiles


@OptimizerConfig.register_subclass("lissom")
@dataclass
class LissomOptimizer(OptimizerConfig):
    """Each parameter group has its own `lr` and `weight_decay`, so these two are unused."""

    def build(self, params: list[dict[str, Any]]) -> Optimizer:
        from lissom.training.optimizer import MuonAdamW

        return MuonAdamW(params)


@LRSchedulerConfig.register_subclass("lissom")
@dataclass
class LissomSchedule(LRSchedulerConfig):
    num_warmup_steps: int | None = None

    def build(self, optimizer: Optimizer, num_training_steps: int) -> LambdaLR:
        from lissom.training.trainer import learning_rate

        steps = num_training_steps
        return LambdaLR(optimizer, lambda step: learning_rate(min(step, steps - 1), steps, 1.0))


@PreTrainedConfig.register_subclass("lissom")
@dataclass
class LissomConfig(PreTrainedConfig):
    """The policy keeps its own history and scales, so it takes one raw frame at a time."""

    # Those of `lissom train`, as in '{"horizon": 16}'.
    options: dict[str, Any] = field(default_factory=dict)
    # Those of `lissom.Limits`, as in '{"margin": 0.1}'.
    limits: dict[str, Any] = field(default_factory=dict)
    # Of the noise when acting.
    seed: int = 0
    output_features: dict[str, PolicyFeature] | None = field(default_factory=dict)
    push_to_hub: bool = False
    chunk_size: int = TrainConfig().horizon
    n_action_steps: int = 1
    action_feature_names: list[str] | None = None
    normalization_mapping: dict[str, NormalizationMode] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.device = "cpu"
        super().__post_init__()
        if TrainConfig.parse(self.options).objective == "consistency":
            raise ValueError("A consistency policy has two stages, so it needs `lissom train`.")
        Limits.parse(self.limits)
        if theirs := {"steps", "minutes", "holdout"} & set(self.options):
            raise ValueError(f"LeRobot's own flags set {sorted(theirs)}, so options may not.")
        if not self.output_features and self.pretrained_path:  # A folder with no config.json.
            dim = PolicyFiles.read(Path(self.pretrained_path)).manifest.spec.action_dim
            self.output_features = {"action": PolicyFeature(FeatureType.ACTION, (dim,))}

    def get_optimizer_preset(self) -> LissomOptimizer:
        from lissom.training.trainer import MAX_GRADIENT_NORM

        return LissomOptimizer(lr=0.0, weight_decay=0.0, grad_clip_norm=MAX_GRADIENT_NORM)

    def get_scheduler_preset(self) -> LissomSchedule:
        return LissomSchedule()

    def validate_features(self) -> None:
        """Lissom checks them against the dataset, and against every observation."""

    observation_delta_indices = action_delta_indices = reward_delta_indices = None
