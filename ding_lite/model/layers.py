"""Building blocks."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ding_lite.model import fused, small
from ding_lite.utils.errors import brief
from ding_lite.utils.resources import require_memory

Noise = Callable[[Sequence[int]], Tensor]
"""Draws standard normal values of a given shape."""
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "leakyrelu": functional.leaky_relu,
}


def _linear_layers(widths: Sequence[int]) -> nn.ModuleList:
    size = 4 * sum(inputs * outputs for inputs, outputs in pairwise(widths))
    # Its weights, their gradient, Adam's two means and a target's copy.
    require_memory(
        5 * size, f"A network with layers of {brief(list(widths))}", "Make those under policy.model smaller."
    )
    return nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))


class MLP(nn.Module):
    """Linear layers of the given widths, input first. The last is activated only if `activate_last`."""

    def __init__(self, widths: Sequence[int], activation: str, activate_last: bool = False) -> None:
        super().__init__()
        self.layers = _linear_layers(widths)
        self.width = widths[-1]
        self._activation, self._activate_last = activation, activate_last
        self._is_wide, self._views = fused.suits_layers(widths, activation), small.Views()
        self._by_layer: list[Any] = [layer._parameters for layer in self.layers]

    def forward(self, x: Tensor, frozen: bool = False, after: "MLP | None" = None) -> Tensor:
        """With `frozen`, gradients pass through to `x` and none are made for the weights.

        `after` is an MLP with the same activation, its last layer included, that `x` goes through first.
        """
        parameters = self._weights() if after is None else after._weights() + self._weights()
        if frozen:
            parameters = [tensor.detach() for tensor in parameters]
        if (self._is_wide or (after is not None and after._is_wide)) and fused.suits_input(x):
            return fused.run(x, parameters, self._activation, self._activate_last)
        if parameters and small.suits(x, self._activation):
            return small.run(x, parameters, self._views, self._activation, self._activate_last)
        for index in range(0, len(parameters), 2):
            x = functional.linear(x, parameters[index], parameters[index + 1])
            if self._activate_last or index + 2 < len(parameters):
                x = ACTIVATIONS[self._activation](x)
        return x

    @property
    def runs_in_numpy(self) -> bool:
        return self._activation in small.ACTIVATIONS and all(weight.is_cpu for weight in self._weights())

    def in_numpy(self, x: np.ndarray, after: "MLP") -> np.ndarray:
        arrays = self._views.of(after._weights() + self._weights())
        return small.forward(x, arrays, self._activation, self._activate_last)[-1]

    def _weights(self) -> list[Tensor]:
        # On small batches, calling the layers as modules would cost as much as their arithmetic.
        return [tensor for layer in self._by_layer for tensor in layer.values()]


def initialise_orthogonally(module: nn.Module, last_gain: float | None = None) -> None:
    """Gain √2 and zero biases throughout, with `last_gain` for the last layer if given."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, last_gain if last_gain and layer is layers[-1] else math.sqrt(2))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class NoisyMLP(nn.Module):
    """An MLP with learnt, factorised Gaussian noise on its weights (Fortunato et al. 2018), drawn for each row."""

    def __init__(self, widths: Sequence[int], activation: str, first_sigma: float = 0.4) -> None:
        super().__init__()
        self.means = _linear_layers(widths)
        self.sigmas = _linear_layers(widths)
        for inputs, layer in zip(widths, self.sigmas):
            for parameter in layer.parameters():
                nn.init.constant_(parameter, first_sigma / math.sqrt(inputs))
        self._widths, self._activation = list(widths), activation

    def forward(self, x: Tensor, noise: Noise | None = None) -> Tensor:
        for index, (mean, sigma) in enumerate(zip(self.means, self.sigmas)):
            x = ACTIVATIONS[self._activation](x) if index else x
            if noise is None:
                x = mean(x)
                continue
            sizes = self._widths[index : index + 2]
            drawn = noise((*x.shape[:-1], sum(sizes)))
            before, after = drawn.abs().sqrt_().copysign_(drawn).split(sizes, -1)
            x = torch.addcmul(mean(x), sigma(x * before), after)
        return x
