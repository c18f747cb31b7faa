"""A small MLP's forward and backward pass in NumPy, as one autograd node.

At these sizes torch spends longer dispatching than computing, and its tanh is several times slower than NumPy's.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

ACTIVATIONS = ("relu", "tanh")


class Views:
    """NumPy views of parameters, made again whenever those have moved."""

    def __init__(self) -> None:
        self._addresses: list[int] = []
        self._arrays: list[np.ndarray] = []

    def of(self, parameters: Sequence[Tensor]) -> list[np.ndarray]:
        if (addresses := [*map(Tensor.data_ptr, parameters)]) != self._addresses:
            self._addresses, self._arrays = addresses, [parameter.detach().numpy() for parameter in parameters]
        return self._arrays

    def __reduce__(self) -> tuple[Any, ...]:
        return Views, ()  # a copy's arrays would view nothing


def suits(x: Tensor, activation: str) -> bool:
    plain = type(x) is Tensor  # not one of the stand-ins with which export traces
    return plain and x.is_cpu and x.ndim == 2 and activation in ACTIVATIONS


def run(x: Tensor, parameters: Sequence[Tensor], views: Views, activation: str, activate_last: bool) -> Tensor:
    """`parameters` alternate weights and biases."""
    if torch.is_grad_enabled():
        return _apply(x, (views.of(parameters), activation, activate_last), *parameters)
    return torch.from_numpy(forward(x.numpy(), views.of(parameters), activation, activate_last)[-1])


def forward(x: np.ndarray, arrays: list[np.ndarray], activation: str, activate_last: bool) -> list[np.ndarray]:
    """The input, and what each layer makes of it."""
    values, count = [x], len(arrays)
    for index in range(0, count, 2):
        x = x.dot(arrays[index].T)
        x += arrays[index + 1]
        if activate_last or index + 2 < count:
            np.tanh(x, x) if activation == "tanh" else np.maximum(x, 0, out=x)
        values.append(x)
    return values


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, plan: tuple[Any, ...], *parameters: Tensor) -> Tensor:
        ctx.plan, ctx.values = plan, forward(x.detach().numpy(), *plan)
        return torch.from_numpy(ctx.values[-1])

    @staticmethod
    def backward(ctx: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        (arrays, activation, activate_last), values, needed = ctx.plan, ctx.values, ctx.needs_input_grad
        gradient, layers = outer.numpy(), len(values) - 1
        ones = np.ones(len(gradient), np.float32)  # a product with these is the quickest sum over rows
        gradients: list[Tensor | None] = [None] * len(needed)
        for layer in reversed(range(layers)):
            if activate_last or layer < layers - 1:
                y = values[layer + 1]
                gradient = gradient * (1 - y * y if activation == "tanh" else y > 0)
            if needed[2 + 2 * layer]:
                gradients[2 + 2 * layer] = torch.from_numpy(gradient.T.dot(values[layer]))
                gradients[3 + 2 * layer] = torch.from_numpy(ones.dot(gradient))
            if layer or needed[0]:
                weight = arrays[2 * layer]
                gradient = gradient * weight if len(weight) == 1 else gradient.dot(weight)  # BLAS is slow on those
        gradients[0] = torch.from_numpy(gradient) if needed[0] else None
        return tuple(gradients)


# `_Layers.apply` first unwraps every argument for functorch, which nothing here uses, in as long as a layer takes.
_apply = super(torch.autograd.Function, _Layers).apply
