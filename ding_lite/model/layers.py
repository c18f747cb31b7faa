"""Building blocks."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
    "leakyrelu": functional.leaky_relu,
}


class MLP(nn.Module):
    """Linear layers of the given widths, input first. The last is activated only if `activate_last`."""

    def __init__(self, widths: Sequence[int], activation: str, activate_last: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, outputs) for inputs, outputs in pairwise(widths))
        self.width = widths[-1]
        self._activation = activation
        # On small batches a module's call and its attribute lookups cost as much as its arithmetic.
        last = len(self.layers) - 1
        self._plan: list[tuple[Any, bool]] = [
            (layer._parameters, activate_last or index < last) for index, layer in enumerate(self.layers)
        ]

    def forward(self, x: Tensor) -> Tensor:
        activation = ACTIVATIONS[self._activation]
        for parameters, activated in self._plan:
            x = functional.linear(x, parameters["weight"], parameters["bias"])
            if activated:
                x = activation(x)
        return x


def initialise_orthogonally(module: nn.Module, last_gain: float | None = None) -> None:
    """Gain √2 and zero biases throughout, with `last_gain` for the last layer if given."""
    layers = [layer for layer in module.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
        nn.init.orthogonal_(layer.weight, last_gain if last_gain and layer is layers[-1] else math.sqrt(2))
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
