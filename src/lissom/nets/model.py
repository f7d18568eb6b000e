"""The encoders and heads of one policy."""

from collections.abc import Mapping

from torch import Tensor, nn

from lissom.config import TrainConfig
from lissom.data.statistics import Statistics
from lissom.nets.camera_encoder import CameraEncoder
from lissom.nets.gripper_head import GripperHead
from lissom.nets.mlp_head import MlpHead
from lissom.nets.plan_codec import PlanCodec
from lissom.nets.point_encoder import PointEncoder
from lissom.nets.rwkv_kan_head import RwkvKanHead
from lissom.nets.state_encoder import StateEncoder
from lissom.nets.transformer_head import TransformerHead
from lissom.spec import Spec

HEADS = {"mlp": MlpHead, "transformer": TransformerHead, "rwkv-kan": RwkvKanHead}


class FlowModel(nn.Module):
    """A part that the spec has no use for is None."""

    def __init__(self, spec: Spec, config: TrainConfig, statistics: Statistics) -> None:
        super().__init__()
        self.encoder = StateEncoder(spec, config, statistics)
        self.codec = PlanCodec(spec, config, statistics)
        self.head = HEADS[config.head](config, len(self.codec.dims))
        self.cameras = (
            CameraEncoder(spec, config, statistics, self.encoder.width) if spec.cameras else None
        )
        self.grippers = GripperHead(spec, config) if spec.grippers else None
        self.tasks = nn.Embedding(len(spec.tasks), self.encoder.width) if spec.tasks else None
        self.clouds = PointEncoder(config, statistics, self.encoder.width) if spec.clouds else None

    def context(
        self,
        states: tuple[Tensor, Tensor],
        sensed: Mapping[str, tuple[Tensor, Tensor]],
        task: Tensor | None,
        trail: Tensor | None,
        final: Tensor | None = None,
    ) -> Tensor:
        """(batch, width), from the newest and the previous respelt state.

        `sensed` has the same two of the cameras' `keypoints` and of the clouds' `shapes`.
        `trail` is the state's earlier changes, the latest first, if the policy sees them.
        `final` is the respelt state that the episode ends in, if that is known.
        """
        features = self.encoder.embed(*states, trail, final)
        if self.tasks is not None:
            features = features + self.tasks(task)
        if self.clouds is not None:
            features = features + self.clouds(*sensed["shapes"])
        if self.cameras is not None:
            features = self.cameras(features, *sensed["keypoints"])
        return self.encoder.digest(features)
