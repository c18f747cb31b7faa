"""The networks' building blocks: MLPs, noisy MLPs and the CNN."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import pairwise, zip_longest
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.engine.modes import eval_mode
from ding_lite.model.settings import ModelConfig
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.resources import require_memory

IMAGE_WIDTHS = (32, 64, 64, 512)
_ACTIVATIONS = dict(relu=nn.ReLU, tanh=nn.Tanh, elu=nn.ELU, gelu=nn.GELU, silu=nn.SiLU, leakyrelu=nn.LeakyReLU)


def _linear_layers(widths: Sequence[int], unbiased: int = 0) -> nn.ModuleList:
    """Linear layers between each pair of `widths`. The first `unbiased` of them have no bias."""
    size = 4 * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    # Five copies: the weights, their gradient, Adam's two means and a target's copy.
    require_memory(
        5 * size, f"A network with layers of {brief(list(widths))}", "Make those under policy.model smaller."
    )
    return nn.ModuleList(nn.Linear(*pair, bias=place >= unbiased) for place, pair in enumerate(pairwise(widths)))


class BatchNorm(nn.BatchNorm1d):
    """Batch norm that also takes a batch of one row, which has no variance, by using the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        with eval_mode(self) if self.training and len(x) == 1 else nullcontext():
            return super().forward(x)


class ImageLayerNorm(nn.GroupNorm):
    """Group norm with one group, written as the layer norm that it is, which can be compiled."""

    def __init__(self, channels: int) -> None:
        super().__init__(1, channels)

    def forward(self, x: Tensor) -> Tensor:
        normed = nn.functional.layer_norm(x, x.shape[1:], eps=self.eps)
        return normed * self.weight[:, None, None] + self.bias[:, None, None]


def activation_for(cfg: ModelConfig, width: int, of_images: bool = False) -> nn.Module:
    """Make the module that follows a hidden layer: any norm, the activation, and any dropout."""
    parts: list[nn.Module] = []
    if cfg.norm_type == "BN":
        parts.append(nn.BatchNorm2d(width) if of_images else BatchNorm(width))
    elif cfg.norm_type == "LN":
        parts.append(ImageLayerNorm(width) if of_images else nn.LayerNorm(width))
    parts.append(_ACTIVATIONS[cfg.activation]())
    if cfg.dropout and not of_images:
        parts.append(nn.Dropout(cfg.dropout))
    return nn.Sequential(*parts) if len(parts) > 1 else parts[0]


class Dense(nn.Module):
    """The base of the MLPs: it holds each hidden layer's activation.

    `skips` says for each hidden layer whether it adds its input to its output.
    """

    def __init__(self, widths: Sequence[int], cfg: ModelConfig, activate_last: bool = False) -> None:
        super().__init__()
        hidden = list(pairwise(widths if activate_last else widths[:-1]))
        self.activations = nn.ModuleList(activation_for(cfg, outputs) for _, outputs in hidden)
        self.skips = [cfg.residual and inputs == outputs for inputs, outputs in hidden]
        self.width = widths[-1]
        # Batch norm cancels a bias, whose gradient would then be mere rounding, of which Adam makes whole steps.
        self.batch_normed = len(hidden) if cfg.norm_type == "BN" else 0

    def through(self, layers: Iterable[Callable[[Tensor], Tensor]], x: Tensor) -> Tensor:
        """Pass `x` through `layers`, each followed by its activation and any skip connection."""
        for layer, activation, skip in zip_longest(layers, self.activations, self.skips):
            y = layer(x) if activation is None else activation(layer(x))
            x = x + y if skip else y
        return x


class MLP(Dense):
    """Linear layers of the given widths, input first. The last is a hidden one too if `activate_last`."""

    def __init__(self, widths: Sequence[int], cfg: ModelConfig, activate_last: bool = False) -> None:
        super().__init__(widths, cfg, activate_last)
        self.layers = _linear_layers(widths, self.batch_normed)

    @property
    def last_layers(self) -> list[nn.Module]:
        return [self.layers[-1]]

    def forward(self, x: Tensor) -> Tensor:
        return self.through(self.layers, x)


class NoisyMLP(Dense):
    """An MLP with learnt, factorised Gaussian noise on its weights (Fortunato et al. 2018), drawn for each row."""

    def __init__(self, widths: Sequence[int], cfg: ModelConfig, first_sigma: float = 0.4) -> None:
        super().__init__(widths, cfg)
        self.means = _linear_layers(widths, self.batch_normed)
        self.sigmas = _linear_layers(widths)
        for inputs, layer in zip(widths, self.sigmas):
            for parameter in layer.parameters():
                nn.init.constant_(parameter, first_sigma / math.sqrt(inputs))
        self.noise_sizes = [sum(pair) for pair in pairwise(widths)]

    def forward(self, x: Tensor, noise: Tensor | None = None) -> Tensor:
        """Apply the layers to `x` with `noise` on their weights, or without `noise` with their mean weights.

        `noise` is standard normal, (batch, sum(noise_sizes)).
        """
        if noise is None:
            return self.through(self.means, x)
        factors = noise.abs().sqrt().copysign(noise).split(self.noise_sizes, 1)
        layers = [partial(_noisy, *parts) for parts in zip(self.means, self.sigmas, factors)]
        return self.through(layers, x)


def _noisy(mean: nn.Module, sigma: nn.Module, factors: Tensor, x: Tensor) -> Tensor:
    """One noisy layer. `factors` has a column for each of its inputs, and then one for each of its outputs."""
    return torch.addcmul(mean(x), sigma(x * factors[:, : x.shape[1]]), factors[:, x.shape[1] :])


class CNN(nn.Module):
    """The network of Mnih et al. 2015. Images under 36 pixels a side, which it cannot take, get 3×3 kernels."""

    def __init__(self, shape: tuple[int, ...], widths: Sequence[int], cfg: ModelConfig) -> None:
        super().__init__()
        if len(widths) < 3:
            raise ConfigError(
                f"policy.model.encoder_hidden_size_list is {list(widths)}, but for an image it needs three "
                f"channel counts and then a width, as in {list(IMAGE_WIDTHS)}."
            )
        channels, height, width = shape
        windows = ((8, 4), (4, 2), (3, 1)) if min(height, width) >= 36 else ((3, 1), (3, 2), (3, 1))
        self.convolutions = nn.ModuleList()
        self.activations = nn.ModuleList(activation_for(cfg, outputs, of_images=True) for outputs in widths[:3])
        for outputs, (kernel, stride) in zip(widths, windows):
            self.convolutions.append(nn.Conv2d(channels, outputs, kernel, stride))
            channels = outputs
            height = (height - kernel) // stride + 1
            width = (width - kernel) // stride + 1
        self.mlp = MLP([channels * height * width, *(widths[3:] or widths[-1:])], cfg, activate_last=True)

    def forward(self, x: Tensor) -> Tensor:
        for convolution, activation in zip(self.convolutions, self.activations):
            x = activation(convolution(x))
        return self.mlp(x.flatten(1))


def initialise_orthogonally(module: Any, last_gain: float | None = None, is_normed: bool = False) -> None:
    """Give each layer orthogonal weights of gain √2 and zero biases. A head's `last_layers` get any `last_gain`.

    If `is_normed`, the hidden layers keep their biases. Layer norm of W·x alone is blind to the size of x.
    """
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        is_last = last_gain is not None and layer in module.last_layers
        nn.init.orthogonal_(layer.weight, last_gain if last_gain and is_last else math.sqrt(2))
        if layer.bias is not None and (is_last or not is_normed):
            nn.init.zeros_(layer.bias)
