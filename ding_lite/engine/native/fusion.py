"""Cuts a program into kernels. A chain of elementwise operations is computed within the loop that uses it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import torch

from ding_lite.engine.convolution import Convolution
from ding_lite.engine.graph import ELEMENTWISE, REDUCTIONS, Value
from ding_lite.engine.native import kernels
from ding_lite.engine.native.kernels import Apply, Body, Instruction, Kernel, Load, Map, Number, Take, TorchCall
from ding_lite.engine.program import needed_by
from ding_lite.engine.strides import Layout, Shape, composed

_LONGEST_CHAIN = 64
_BY_TORCH: dict[str, Callable[..., object]] = {"sin": torch.sin, "cos": torch.cos, "erf": torch.erf, "power": torch.pow}
_BY_TORCH_IN_FLOAT64 = _BY_TORCH | {"exp": torch.exp, "expm1": torch.expm1, "log": torch.log}


class Step(NamedTuple):
    kernel: Kernel | TorchCall
    buffers: list[Value]  # by slot, the values whose memory it uses


class _Use(NamedTuple):
    """One loop's reading of a value."""

    loop: tuple[Value, int]  # the value that the loop computes, and which of its inputs it runs over
    shape: Shape  # of the loop
    layout: Layout  # of the elements that it reads


def steps_for(results: Sequence[Value]) -> list[Step]:
    """The steps that leave each of `results` in a buffer, in the order in which the operations were recorded."""
    values = needed_by(results)
    stored = _stored_values(values, results)
    return [step for value in values if value in stored and value.array is None for step in _steps(value, stored)]


def _torch_function(value: Value) -> Callable[..., object] | None:
    if value.op == "matmul":
        return torch.bmm if value.attribute == "torch" else None
    if isinstance(value.attribute, Convolution):
        return value.attribute
    return (_BY_TORCH_IN_FLOAT64 if value.dtype == "float64" else _BY_TORCH).get(value.op)


def _buffers_read_by(value: Value) -> Iterable[Value]:
    """The values that must be in memory for `value` to be computed."""
    if value.op == "matmul" or _torch_function(value):
        return [each.source for each in value.inputs]
    if value.op == "take":
        return [_without_reshaping(value.inputs[0])]
    return map(_without_reshaping, value.inputs[1:]) if value.op in ("put", "put_add") else []


def _without_reshaping(value: Value) -> Value:
    is_reshaped = value.size == value.source.size and value.layout == Layout.dense(value.shape)
    return value.source if is_reshaped else value


def _inputs_in_the_loop(value: Value) -> Sequence[Value]:
    """The inputs that are read element by element, and so may be computed in the same loop."""
    if value.op == "matmul" or _torch_function(value):
        return []
    if value.op == "take":
        return value.inputs[1:]
    return value.inputs[:1] if value.op in ("put", "put_add") else value.inputs


def _stored_values(values: list[Value], results: Iterable[Value]) -> set[Value]:
    """The values that get a buffer. All others are computed where they are used."""
    stored = set(results)
    uses: dict[Value, set[_Use]] = defaultdict(set)
    depth: dict[Value, int] = defaultdict(int)
    for value in reversed(values):
        if value not in stored and depth[value] < _LONGEST_CHAIN and _may_be_fused(value, uses[value]):
            inner = uses[value]
        else:
            stored.add(value)
            depth[value] = 0
            inner = {_Use((value, 0), value.shape, Layout.dense(value.shape))}
        stored.update(_buffers_read_by(value))
        for index, each in enumerate(_inputs_in_the_loop(value)):
            depth[each] = max(depth[each], depth[value] + 1)
            if value.op == "view":
                uses[each] |= {use._replace(layout=_through(value, use.shape, use.layout)) for use in inner}
            elif value.op == "assemble" or value.op in REDUCTIONS:
                uses[each].add(_Use((value, index), each.shape, Layout.dense(each.shape)))
            else:
                uses[each] |= inner
    return stored


def _may_be_fused(value: Value, uses: set[_Use]) -> bool:
    if value.op == "view":
        return all(_can_be_read(value, use) for use in uses)
    if not (value.op in ELEMENTWISE or value.op == "take") or _torch_function(value) or len(uses) != 1:
        return False
    [use] = uses
    if use.layout.repeats(use.shape):
        return False  # or it would be computed many times over
    return all(_can_be_read(each, use) for each in _inputs_in_the_loop(value) if each.op == "view")


def _can_be_read(view: Value, use: _Use) -> bool:
    return composed(use.shape, use.layout, view.shape, view.layout) is not None


def _through(view: Value, shape: Shape, layout: Layout) -> Layout:
    deeper = composed(shape, layout, view.shape, view.layout)
    assert deeper is not None
    return deeper


def _steps(value: Value, stored: set[Value]) -> Iterator[Step]:
    dense = Layout.dense(value.shape)
    buffers = [value, *_buffers_read_by(value)]
    if function := _torch_function(value):
        views = [(value.shape, dense), *((each.shape, each.layout) for each in value.inputs)]
        yield Step(TorchCall(function, tuple(views)), buffers)
    elif value.op == "matmul":
        left, right = value.inputs
        yield Step(kernels.Product(value.dtype, (*left.shape, right.shape[2]), left.layout, right.layout), buffers)
    elif value.op == "assemble":
        for layout, part in zip(value.attribute, value.inputs):
            body, buffers = _BodyBuilder(value, part.shape, stored).of(part)
            yield Step(Map(part.shape, body, layout), buffers)
    elif value.op in REDUCTIONS:
        [source] = value.inputs
        body, buffers = _BodyBuilder(value, source.shape, stored).of(source)
        yield Step(kernels.Reduce(source.shape, body, dense, REDUCTIONS[value.op]), buffers)
    elif value.op in ("put", "put_add"):
        body, read = _BodyBuilder(value, value.shape, stored).of(value.inputs[0])
        yield Step(Map(value.shape, body, dense), read)
        yield Step(kernels.Put(value.dtype, value.size, value.inputs[1].size, value.op == "put_add"), buffers)
    else:
        body, buffers = _BodyBuilder(value, value.shape, stored).of(value)
        yield Step(_copy_or_map(value.shape, body), buffers)


def _copy_or_map(shape: Shape, body: Body) -> Kernel:
    load = body[0]
    is_of_matrices = len(shape) == 3 and shape[2] > 1 and load.dtype.kind == "f"
    if is_of_matrices and len(body) == 1 and isinstance(load, Load) and load.layout.strides[1] == 1:
        return kernels.Transpose(load.dtype, shape, load.layout)
    return Map(shape, body, Layout.dense(shape))


class _BodyBuilder:
    """Collects the instructions of one loop over `shape`, which writes to the buffer of `result`."""

    def __init__(self, result: Value, shape: Shape, stored: set[Value]) -> None:
        self._result, self._shape, self._stored = result, shape, stored
        self._buffers = [result]
        self._body: list[Instruction] = []
        self._places: dict[tuple[Value, Layout], int] = {}

    def of(self, value: Value) -> tuple[Body, list[Value]]:
        self._place_of(value, Layout.dense(self._shape))
        return tuple(self._body), self._buffers

    def _place_of(self, value: Value, layout: Layout) -> int:
        if (value, layout) not in self._places:
            self._places[value, layout] = self._added(value, layout)
        return self._places[value, layout]

    def _added(self, value: Value, layout: Layout) -> int:
        instruction: Instruction
        if value.op == "constant" and value.size == 1:
            instruction = Number(value.dtype, value.array.tobytes())
        elif value in self._stored and value is not self._result:
            instruction = Load(value.dtype, self._slot_of(value), layout)
        elif value.op == "view":
            return self._place_of(value.source, _through(value, self._shape, layout))
        elif value.op == "copy":
            return self._place_of(value.inputs[0], layout)
        elif value.op == "take":
            [source] = _buffers_read_by(value)
            instruction = Take(value.dtype, self._slot_of(source), source.size, self._place_of(value.inputs[1], layout))
        else:
            instruction = Apply(value.dtype, value.op, tuple(self._place_of(each, layout) for each in value.inputs))
        self._body.append(instruction)
        return len(self._body) - 1

    def _slot_of(self, value: Value) -> int:
        if value not in self._buffers:
            self._buffers.append(value)
        return self._buffers.index(value)
