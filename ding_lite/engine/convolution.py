"""Convolutions and their gradients: the one primitive that is always left to torch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from ding_lite.engine.graph import Unsupported, Value


@dataclass(frozen=True)
class Convolution:
    """The attribute of a `convolve` value. Its inputs are the images, the filters and, for a gradient, the output's."""

    result: Literal["output", "images_gradient", "filters_gradient"]
    stride: tuple[int, ...]
    padding: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int

    def __call__(self, images: Tensor, filters: Tensor, grad: Tensor | None = None, *, out: Tensor) -> None:
        options = self.stride, self.padding, self.dilation, False, (0,) * len(self.stride), self.groups
        if grad is None:
            out.copy_(torch.convolution(images, filters, None, *options))
            return
        is_wanted = [self.result == "images_gradient", self.result == "filters_gradient", False]
        gradients = torch.ops.aten.convolution_backward(grad, images, filters, None, *options, is_wanted)
        out.copy_(gradients[is_wanted.index(True)])


def convolution(
    images: Value,
    filters: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Value:
    """The lowering of aten's `convolution`. The bias is added apart, so that it is fused with the activation."""
    options = _options(images, stride, padding, dilation, transposed, groups)
    axes = zip(images.shape[2:], filters.shape[2:], options.stride, options.padding, options.dilation)
    sizes = [(size + 2 * pad - gap * (window - 1) - 1) // step + 1 for size, window, step, pad, gap in axes]
    output = Value("convolve", (images.shape[0], filters.shape[0], *sizes), images.dtype, (images, filters), options)
    return output if bias is None else output + bias.reshape((bias.size, *[1] * len(sizes)))


def convolution_backward(
    grad: Value,
    images: Value,
    filters: Value,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> tuple[Value, Value, Value]:
    """The gradients by the images, the filters and the bias. One that is never used is never computed."""
    options = _options(images, stride, padding, dilation, transposed, groups)
    inputs = images, filters, grad
    return (
        Value("convolve", images.shape, images.dtype, inputs, replace(options, result="images_gradient")),
        Value("convolve", filters.shape, filters.dtype, inputs, replace(options, result="filters_gradient")),
        grad.reduce("sum", [0, *range(2, len(grad.shape))]),
    )


def _options(
    images: Value, stride: Sequence[int], padding: Sequence[int], dilation: Sequence[int], transposed: bool, groups: int
) -> Convolution:
    """The options with one number for each axis of an image. `output_padding` matters only if `transposed`."""
    if transposed:
        raise Unsupported("it uses a transposed convolution, which is left to torch")
    axes = len(images.shape) - 2
    stride, padding, dilation = (tuple(each) * (axes // len(each)) for each in (stride, padding, dilation))
    return Convolution("output", stride, padding, dilation, groups)
