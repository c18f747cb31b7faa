"""Prints each kernel as C loops."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_lite.engine.c.expressions import applied, computed_type, literals, stored_type
from ding_lite.engine.convolution import Convolution
from ding_lite.engine.graph import Value
from ding_lite.engine.native.fusion import Step
from ding_lite.engine.native.kernels import (
    Apply,
    Body,
    Load,
    Map,
    Number,
    Product,
    Put,
    Reduce,
    Take,
    TorchCall,
    Transpose,
)
from ding_lite.engine.strides import Layout, Shape, merged_axes

Lines = list[str]


class Buffer(NamedTuple):
    """Where a value lies: in the C array `name`, from `start` on."""

    name: str
    start: int
    dtype: np.dtype[Any]

    def at(self, offset: int = 0, *terms: tuple[str, int]) -> str:
        """The element at `offset`, plus each index times its stride."""
        parts = [index if stride == 1 else f"{stride} * {index}" for index, stride in terms if stride]
        start = self.start + offset
        return f"{self.name}[{' + '.join([*([str(start)] if start or not parts else []), *parts])}]"

    def set(self, place: str, value: str) -> str:
        return f"{place} = (uint8_t)({value});" if stored_type(self.dtype) == "uint8_t" else f"{place} = {value};"


def loops_for(step: Step, buffers: Sequence[Buffer]) -> Lines:
    kernel, result = step.kernel, step.buffers[0]
    if isinstance(kernel, Map):
        return _elementwise(kernel.shape, kernel.body, kernel.layout, buffers)
    if isinstance(kernel, Reduce):
        start = _filled(buffers[0], result.size, _identity(kernel.op, result.dtype))
        return start + _elementwise(kernel.shape, kernel.body, kernel.layout, buffers, kernel.op)
    if isinstance(kernel, Transpose):
        return _elementwise(kernel.shape, (Load(kernel.dtype, 1, kernel.source),), Layout.dense(kernel.shape), buffers)
    if isinstance(kernel, Product):
        return _product(kernel, buffers)
    if isinstance(kernel, Put):
        place = buffers[0].at(0, (f"within({buffers[1].at(0, ('i', 1))}, {kernel.size})", 1))
        item = buffers[2].at(0, ("i", 1))
        value = f"{place} + {item}" if kernel.adds else item
        return nested([("i", kernel.items)], [buffers[0].set(place, value)])
    assert isinstance(kernel, TorchCall)
    if isinstance(kernel.function, Convolution):
        return _convolution(result, buffers)
    loads = [Load(result.dtype, slot, layout) for slot, (_, layout) in enumerate(kernel.views) if slot]
    body: Body = *loads, Apply(result.dtype, result.op, tuple(range(len(loads))))
    return _elementwise(result.shape, body, Layout.dense(result.shape), buffers)


def nested(indices: Sequence[tuple[str, int]], body: Lines) -> Lines:
    """`body` in a loop for each index and its count, or in a block of its own if there is none."""
    headers = [f"for (int32_t {index} = 0; {index} < {count}; {index}++) " for index, count in indices]
    for header in reversed(headers or [""]):
        body = [f"{header}{{", *(f"    {line}" for line in body), "}"]
    return body


def _filled(buffer: Buffer, size: int, value: str) -> Lines:
    return (
        [f"{buffer.at()} = {value};"] if size == 1 else nested([("i", size)], [f"{buffer.at(0, ('i', 1))} = {value};"])
    )


def _identity(op: str, dtype: np.dtype[Any]) -> str:
    """The number that `op` leaves any other as it is with."""
    lowest, highest = dict(float=("-INFINITY", "INFINITY"), int32_t=("INT32_MIN", "INT32_MAX"), uint8_t=("0", "255"))[
        stored_type(dtype)
    ]
    return dict(add="0", maximum=lowest, minimum=highest)[op]


def _elementwise(shape: Shape, body: Body, layout: Layout, buffers: Sequence[Buffer], combining: str = "") -> Lines:
    """Store `body` at each element, or combine it by the op `combining` with what is there."""
    layouts = [layout, *(each.layout for each in body if isinstance(each, Load))]
    sizes, strides = merged_axes(shape, *(each.strides for each in layouts))
    indices = [f"i{axis}" for axis in range(len(sizes))]
    terms = {each: list(zip(indices, steps)) for each, steps in zip(layouts, strides)}
    lines = []
    for place, each in enumerate(body):
        if isinstance(each, Load):
            value = buffers[each.slot].at(each.layout.offset, *terms[each.layout])
        elif isinstance(each, Number):
            [value] = literals(np.frombuffer(each.bits, each.dtype))
        elif isinstance(each, Take):
            value = buffers[each.slot].at(0, (f"within(v{each.positions}, {each.size})", 1))
        else:
            arguments = [f"v{argument}" for argument in each.arguments]
            value = applied(each.op, each.dtype, arguments, body[each.arguments[-1]].dtype)
            if value in ("0", "1"):
                lines.append(f"(void){arguments[0]};")
        lines.append(f"{computed_type(each.dtype)} v{place} = {value};")
    target, value, dtype = buffers[0].at(layout.offset, *terms[layout]), f"v{len(body) - 1}", body[-1].dtype
    if combining:
        lines.append(f"{computed_type(dtype)} so_far = {target};")
        value = applied(combining, dtype, ["so_far", value], dtype)
    return nested(list(zip(indices, sizes)), [*lines, buffers[0].set(target, value)])


def _product(kernel: Product, buffers: Sequence[Buffer]) -> Lines:
    """Each row of the result grows by whole rows of the right factor, which a compiler can do in vectors."""
    out, left, right = buffers
    batch, m, k, n = kernel.sizes
    outer = [(index, count) for index, count in (("b", batch), ("i", m)) if count > 1]
    target = out.at(0, *zip("bij", Layout.dense((batch, m, n)).strides))
    factor = left.at(kernel.left.offset, *zip("bik", kernel.left.strides))
    other = right.at(kernel.right.offset, *zip("bkj", kernel.right.strides))
    along_a_row = [f"float x = {factor};", *nested([("j", n)], [f"{target} += x * {other};"])]
    return _filled(out, batch * m * n, "0") + nested([*outer, ("k", k)], along_a_row)


def _convolution(result: Value, buffers: Sequence[Buffer]) -> Lines:
    (images, filters), options = result.inputs, result.attribute
    axes, channels = range(len(result.shape) - 2), filters.shape[1]
    group = f"(o / {filters.shape[0] // options.groups})"
    places, inside = [], []
    for axis in axes:
        step, gap, padding = options.stride[axis], options.dilation[axis], options.padding[axis]
        places.append(f"int32_t x{axis} = {step} * y{axis} + {gap} * w{axis} - {padding};")
        inside += [f"x{axis} >= 0 && x{axis} < {images.shape[2 + axis]}"] if padding else []
    image_indices = "b", f"({channels} * {group} + c)" if options.groups > 1 else "c", *(f"x{axis}" for axis in axes)
    pixel = buffers[1].at(images.layout.offset, *zip(image_indices, images.layout.strides))
    weight = buffers[2].at(filters.layout.offset, *zip(("o", "c", *(f"w{a}" for a in axes)), filters.layout.strides))
    adding = (f"if ({' && '.join(inside)}) " if inside else "") + f"sum += {pixel} * {weight};"
    places = [line for axis, line in zip(axes, places) if f"x{axis}" in adding]
    window = nested([("c", channels), *((f"w{axis}", filters.shape[2 + axis]) for axis in axes)], [*places, adding])
    outputs = list(zip(("b", "o", *(f"y{axis}" for axis in axes)), result.shape))
    strides = [math.prod(result.shape[axis + 1 :]) for axis in range(len(result.shape))]
    target = buffers[0].at(0, *zip((index for index, _ in outputs), strides))
    return nested(outputs, ["float sum = 0;", *window, f"{target} = sum;"])
