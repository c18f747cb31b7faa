"""From prepared observations to one vector of features."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.model.custom import CustomNetwork
from ding_lite.model.inputs import View
from ding_lite.model.layers import ACTIVATIONS, MLP
from ding_lite.model.settings import ModelConfig
from ding_lite.utils.errors import ConfigError

_IMAGE_WIDTHS = (32, 64, 64, 512)


def make_encoder(inputs: View, cfg: ModelConfig, default_widths: Sequence[int], model: nn.Module | None = None) -> Any:
    """The built-in encoder, or the user's `model` in its place. Either has a `width`."""
    return Encoder(inputs, cfg, default_widths) if model is None else CustomNetwork(model, inputs, {"features": (-1,)})


def through(encoder: Any, head: MLP, obs: Mapping[str, Tensor]) -> Tensor:
    """`head(encoder(obs))`, in one pass where the encoder is only an MLP too."""
    if type(encoder) is Encoder and encoder.only_key:
        return head.forward(obs[encoder.only_key], after=encoder.mlp)
    return head.forward(encoder.forward(obs))


class Encoder(nn.Module):
    """A CNN for each image, and one MLP over all the other fields. `width` is the size of their joined features."""

    def __init__(self, inputs: View, cfg: ModelConfig, default_widths: Sequence[int]) -> None:
        super().__init__()
        self._images, widths = list(inputs.images), cfg.encoder_hidden_size_list
        self._vectors = [key for key in inputs.shapes if key not in inputs.images]
        image_widths = widths if widths is not None and not self._vectors else _IMAGE_WIDTHS
        self.cnns = nn.ModuleList(CNN(inputs.shapes[key], image_widths, cfg.activation) for key in self._images)
        size = sum(math.prod(inputs.shapes[key]) for key in self._vectors)
        vector_widths = [size, *(default_widths if widths is None else widths)] if self._vectors else [0]
        self.mlp = MLP(vector_widths, cfg.activation, activate_last=True)
        self.width = self.mlp.width + len(self._images) * image_widths[-1] if self._images else self.mlp.width
        is_plain = not self._images and [len(shape) for shape in inputs.shapes.values()] == [1]
        self.only_key = self._vectors[0] if is_plain else None

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        if self.only_key:
            return self.mlp.forward(obs[self.only_key])
        features = [cnn(obs[key]) for key, cnn in zip(self._images, self.cnns)]
        if self._vectors:
            features.append(self.mlp(torch.cat([obs[key].unsqueeze(-1).flatten(1) for key in self._vectors], 1)))
        return torch.cat(features, 1) if len(features) > 1 else features[0]


class CNN(nn.Module):
    """The network of Mnih et al. 2015. Images under 36 pixels a side, which it cannot take, get 3×3 kernels."""

    def __init__(self, shape: tuple[int, ...], widths: Sequence[int], activation: str) -> None:
        super().__init__()
        if len(widths) < 3:
            raise ConfigError(
                f"policy.model.encoder_hidden_size_list is {list(widths)}, but for an image it needs three "
                f"channel counts and then a width, as in {list(_IMAGE_WIDTHS)}."
            )
        channels, height, width = shape
        windows = ((8, 4), (4, 2), (3, 1)) if min(height, width) >= 36 else ((3, 1), (3, 2), (3, 1))
        self.convolutions = nn.ModuleList()
        for outputs, (kernel, stride) in zip(widths, windows):
            self.convolutions.append(nn.Conv2d(channels, outputs, kernel, stride))
            channels, height, width = outputs, (height - kernel) // stride + 1, (width - kernel) // stride + 1
        self.mlp = MLP([channels * height * width, *(widths[3:] or widths[-1:])], activation, activate_last=True)
        self._activation = activation

    def forward(self, x: Tensor) -> Tensor:
        for convolution in self.convolutions:
            x = ACTIVATIONS[self._activation](convolution(x))
        return self.mlp(x.flatten(1))
