"""Lissom's trainer and planner behind LeRobot's policy interface."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from huggingface_hub import snapshot_download
from lerobot.policies import PreTrainedPolicy
from torch import Tensor

from lerobot_policy_lissom.configuration_lissom import LissomConfig
from lissom.config import Limits, TrainConfig
from lissom.control.names import by_name
from lissom.control.onnx_backend import open_onnx
from lissom.control.planner import Planner
from lissom.data.readers.formats import open_datasets
from lissom.errors import ConfigError
from lissom.folder.files import PolicyFiles
from lissom.training.export import export_policy
from lissom.training.planning import plan_run
from lissom.training.trainer import Trainer

_LEROBOT_WEIGHTS = "model.safetensors"


class LissomPolicy(PreTrainedPolicy):
    """Each of its checkpoints is a Lissom policy folder too."""

    config_class = LissomConfig
    name = "lissom"

    def __init__(
        self,
        config: LissomConfig,
        dataset_meta: Any = None,
        files: PolicyFiles | None = None,
        **_: object,
    ) -> None:
        super().__init__(config)
        self._files = files
        self._planner: Planner | None = None
        if dataset_meta is not None and dataset_meta.total_episodes:
            options = TrainConfig.parse(config.options | {"holdout": 0})
            data, parent = open_datasets(dataset_meta.root), files.manifest if files else None
            self._manifest, self._demos = plan_run(data, options, parent, quiet=False)
            self._trainer = Trainer(self._demos, self._manifest)
            self._trainer.start(files)
            # LeRobot cannot save the optimiser's state for weights with their channels last.
            self.networks = self._trainer.networks.to(memory_format=torch.contiguous_format)
            self._files = None
            self.register_buffer("updates", torch.tensor(0))
        elif files:
            self._manifest = files.manifest
        else:
            raise ConfigError("A Lissom policy needs a dataset to train on, or --policy.path.")
        spec = self._manifest.spec
        self._names, config.chunk_size = set(spec.shapes), self._manifest.config.horizon
        if all(feature.names for feature in spec.actions):  # LeRobot orders the joints by these.
            config.action_feature_names = spec.action_names

    @classmethod
    def from_pretrained(
        cls,
        pretrained_name_or_path: str | Path,
        *,
        config: LissomConfig | None = None,
        revision: str | None = None,
        dataset_meta: Any = None,
        **_: object,
    ) -> Self:
        """From a checkpoint, or from any folder that `lissom.load` opens."""
        folder = Path(pretrained_name_or_path)
        if not folder.exists():
            folder = Path(snapshot_download(str(pretrained_name_or_path), revision=revision))
        files = PolicyFiles.read(folder)
        policy = cls(config or LissomConfig(), dataset_meta, files)
        resumed = (
            policy._files is None and policy._manifest.data.sha256 == files.manifest.data.sha256
        )
        if resumed and (folder / _LEROBOT_WEIGHTS).exists():  # It has more than the average.
            policy.load_state_dict(safetensors.torch.load_file(folder / _LEROBOT_WEIGHTS))
        return policy.eval()

    def _save_pretrained(self, save_directory: Path) -> None:
        self._exported().write(save_directory)
        self.config._save_pretrained(save_directory)
        if state := self.state_dict():
            safetensors.torch.save_file(state, save_directory / _LEROBOT_WEIGHTS)

    def get_optim_params(self) -> list[dict[str, Any]]:
        rate = self._manifest.config.learning_rate
        groups = self._trainer.build_parameter_groups()
        return [group | {"lr": rate * group["rate_scale"]} for group in groups]

    def forward(self, batch: dict[str, Any]) -> tuple[Tensor, dict[str, float]]:
        """LeRobot chooses the frames. Lissom reads them, with their neighbours, from its cache."""
        episodes, frames = (
            batch[key].flatten().numpy() for key in ("episode_index", "frame_index")
        )
        samples = self._demos.samples_at(episodes, frames)
        config = self._manifest.config
        size = max(config.batch_size, config.samples_per_frame * len(samples))
        drawn = self._trainer.batches.take(self._demos.training, samples, size, self.training)
        loss, error = self._trainer.loss(drawn, augment=self.training)
        return loss, {"squared_error": error.item()}

    def update(self) -> None:
        self._trainer.update_average(int(self.updates))
        self.get_buffer("updates").add_(1)
        self._files = self._planner = None

    def reset(self) -> None:
        if self._planner:
            self._planner.reset(self._seeds(len(self._planner.states)))

    def select_action(self, batch: dict[str, Any], **_: object) -> Tensor:
        return self._plan(batch, 1)[:, 0]

    def predict_action_chunk(self, batch: dict[str, Any], **_: object) -> Tensor:
        return self._plan(batch, self.config.n_action_steps)

    def _plan(self, batch: dict[str, Any], ticks: int) -> Tensor:
        seen = {key: value for key, value in batch.items() if key.startswith("observation.")}
        size = len(next(iter(seen.values())))
        if self._planner is None or len(self._planner.states) != size:
            bind, limits = open_onnx(self._exported(), size, 1), Limits.parse(self.config.limits)
            self._planner = Planner(self._manifest, bind, self._seeds(size), limits)
        seen["task"] = np.broadcast_to(np.array(batch.get("task", ""), object), size)
        named = by_name(seen, self._names)
        cameras = {camera.name for camera in self._manifest.spec.cameras}
        used = {k: _plain(v, k in cameras) if k in self._names else v for k, v in named.items()}
        for i in range(size):
            self._planner.observe(i, {key: value[i] for key, value in used.items()})
        return torch.tensor(self._planner.replan(ticks))

    def _seeds(self, count: int) -> range:
        return range(self.config.seed, self.config.seed + count)

    def _exported(self) -> PolicyFiles:
        if self._files is None:
            manifest = self._manifest.model_copy(update={"steps": int(self.updates)})
            with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
                self._files = export_policy(self._trainer.average, manifest, self._demos.views())
        return self._files


def _plain(values: Any, camera: bool) -> Any:
    """An array, with LeRobot's frames put back as the camera gave them."""
    if not isinstance(values, Tensor):
        return values
    array = values.numpy(force=True)
    if camera and array.ndim == 4 and array.dtype.kind == "f":
        # Plane by plane is five times faster.
        return np.stack(
            [(255 * plane + 0.5).astype(np.uint8) for plane in array.swapaxes(0, 1)], -1
        )
    return array
