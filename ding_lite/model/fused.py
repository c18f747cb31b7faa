"""An MLP's forward and backward pass on oneDNN, as one autograd node.

On AMD processors, MKL, torch's default, takes twice as long over a 256-wide product.
torch reaches oneDNN in float32 only through an operator meant for its compiler, so that is tried once before use.
"""

from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

# Below these sizes, a call's overhead outweighs the gain.
_LEAST_ROWS, _WIDE = 128, 128 * 256
_aten = torch.ops.aten


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, activation, [], "")


@cache
def _works() -> bool:
    x = torch.linspace(-1, 1, 6).view(2, 3)
    try:
        right = torch.allclose(_linear(x, x, x[:, 0].clone(), "tanh"), (x @ x.T + x[:, 0]).tanh(), atol=1e-5)
    except (AttributeError, RuntimeError, TypeError):
        return False
    return right and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def suits_layers(widths: Sequence[int], activation: str) -> bool:
    return activation in ("relu", "tanh") and any(inputs * outputs >= _WIDE for inputs, outputs in pairwise(widths))


def suits_input(x: Tensor) -> bool:
    plain = type(x) is Tensor  # not one of the stand-ins with which export traces
    return plain and len(x) >= _LEAST_ROWS and x.is_cpu and _works()


def run(x: Tensor, parameters: Sequence[Tensor], activation: str, activate_last: bool) -> Tensor:
    """`parameters` alternate weights and biases."""
    if torch.is_grad_enabled():
        return _Layers.apply(x, activation, activate_last, *parameters)
    return _forward(x, parameters, activation, activate_last)[-1]


def _forward(x: Tensor, parameters: Sequence[Tensor], activation: str, activate_last: bool) -> list[Tensor]:
    values = [x]
    for index in range(0, len(parameters), 2):
        activated = activate_last or index + 2 < len(parameters)
        weight, bias = parameters[index : index + 2]
        values.append(
            _linear(values[-1], weight, bias, activation) if activated else torch.addmm(bias, values[-1], weight.T)
        )
    return values


class _Layers(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, activation: str, activate_last: bool, *parameters: Tensor) -> Tensor:
        values = _forward(x, parameters, activation, activate_last)
        ctx.save_for_backward(*values, *parameters[::2])
        ctx.activation, ctx.activate_last = activation, activate_last
        return values[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, needed = ctx.saved_tensors, ctx.needs_input_grad
        layers = len(saved) // 2
        gradients: list[Tensor | None] = [None] * len(needed)
        for layer in reversed(range(layers)):
            x, y, weight = saved[layer], saved[layer + 1], saved[layers + 1 + layer]
            if ctx.activate_last or layer < layers - 1:
                relu = ctx.activation == "relu"
                gradient = _aten.threshold_backward(gradient, y, 0) if relu else _aten.tanh_backward(gradient, y)
            wide = weight.numel() >= _WIDE
            if needed[3 + 2 * layer]:
                gradients[3 + 2 * layer] = _linear(gradient.T, x.T) if wide else gradient.T @ x
                gradients[4 + 2 * layer] = gradient.sum(0)
            if layer or needed[0]:
                narrow = torch.mul if len(weight) == 1 else torch.mm
                gradient = _linear(gradient, weight.T) if wide else narrow(gradient, weight)
        gradients[0] = gradient if needed[0] else None
        return tuple(gradients)
