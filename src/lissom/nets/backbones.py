"""Convolutional networks that turn a frame into keypoint heat maps and descriptor maps."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import safetensors.torch
from torch import nn

from lissom.config import TrainConfig
from lissom.errors import ConfigError, one_line

RESNET_WEIGHTS = "timm/resnet18.a1_in1k"
IMAGENET_MEAN, IMAGENET_SCALE = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)

Layer = tuple[int, int, int]
"""Channels, kernel and stride."""


_CONVNET_LAYERS = [(32, 4, 4), (32, 3, 2), (32, 3, 1), (32, 3, 1)]


def _count_outputs(config: TrainConfig) -> int:
    return config.keypoints + config.descriptors


def _create_convolution(input_channels: int, layer: Layer) -> nn.Conv2d:
    channels, kernel, stride = layer
    return nn.Conv2d(input_channels, channels, kernel, stride, (kernel - stride + 1) // 2)


def _build_convnet(config: TrainConfig) -> nn.Sequential:
    """It has no normalization layers, so that ONNX Runtime fuses each ReLU with its convolution."""
    network, channels = nn.Sequential(), 3
    for layer in _CONVNET_LAYERS:
        convolution = _create_convolution(channels, layer)
        nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu" if network else "linear")
        network.extend([convolution, nn.ReLU(inplace=True)])
        channels = convolution.out_channels
    return network.append(nn.Conv2d(channels, _count_outputs(config), 1))


def _stack(layers: Sequence[Layer], last_stride: int, config: TrainConfig) -> nn.Sequential:
    stack, width = nn.Sequential(), 3
    for layer in layers:
        stack.extend([_create_convolution(width, layer), nn.GroupNorm(4, layer[0]), nn.SiLU()])
        width = layer[0]
    return stack.append(nn.Conv2d(width, _count_outputs(config), 3, last_stride, 1))


def _resnet18(config: TrainConfig) -> nn.Sequential:
    """Batch statistics would tie an action to the rest of its batch, so none are used."""
    try:
        from torchvision import models, ops
    except ImportError as error:
        raise ConfigError(
            f"resnet18 needs torchvision ({error}). Install the resnet extra: in a clone of "
            'Lissom, pip install ".[resnet]"'
        ) from None
    norm = ops.FrozenBatchNorm2d if config.pretrained else partial(nn.GroupNorm, 16)
    trunk = nn.Sequential()
    for name, layer in list(models.resnet18(norm_layer=norm).named_children())[:-2]:
        trunk.add_module(name, layer)
    return nn.Sequential(trunk, nn.Conv2d(512, _count_outputs(config), 1))


BACKBONES: dict[str, Callable[[TrainConfig], nn.Sequential]] = {
    "convnet": _build_convnet,
    "patches": partial(_stack, [(24, 4, 4), (32, 3, 2), (32, 3, 1)], 1),
    "floraflow": partial(_stack, [(32, 3, 2), (64, 3, 2), (64, 3, 2)], 2),
    "resnet18": _resnet18,
}


def load_pretrained(backbones: Sequence[nn.Module]) -> None:
    """Fill the trunks of ResNet-18s with ImageNet weights."""
    from huggingface_hub import hf_hub_download

    try:
        path = Path(hf_hub_download(RESNET_WEIGHTS, "model.safetensors"))
    except Exception as error:  # The Hub's client and its transport share no base.
        reason = one_line(error)
        raise ConfigError(f"Cannot get {RESNET_WEIGHTS} from the Hub: {reason:.300}") from None
    weights = safetensors.torch.load_file(path)
    for trunk in (backbone.get_submodule("0") for backbone in backbones):
        trunk.load_state_dict({name: weights[name] for name in trunk.state_dict()})
