"""The nodes of an ONNX graph under construction, as `Value`s that support arithmetic and know their shape and dtype."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

Shape = tuple[int, ...]
Operand: TypeAlias = "Value | float"
ELEMENT_TYPES = dict(float32=1, uint8=2, int8=3, int16=5, int32=6, int64=7, bool=9, float64=11)  # ONNX's numbers
_PREDICATES = {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"}


class Unsupported(Exception):
    """Raised when a function cannot be compiled. The message is shown to the user after the word "because"."""


@dataclass(eq=False)
class Value:
    """The result of the ONNX operator `op`; or an "input", read from `array` at each run; or a "constant".

    Reshaping, transposing and broadcasting cancel or merge where they can, since each node costs a microsecond.
    """

    op: str
    shape: Shape
    dtype: np.dtype[Any]
    inputs: Sequence["Value"] = ()
    attributes: dict[str, Any] = field(default_factory=dict)
    array: Any = None

    def apply(self, op: str, shape: Sequence[int], *others: "Value", **attributes: Any) -> "Value":
        return Value(op, tuple(shape), self.dtype, (self, *others), attributes)

    def cast(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        if self.op == "constant":
            return constant(self.array, dtype)
        if self.op == "Expand":
            return self.inputs[0].cast(dtype).expand(self.shape)
        return Value("Cast", self.shape, np.dtype(dtype), (self,), {"to": ELEMENT_TYPES[np.dtype(dtype).name]})

    def reshape(self, shape: Sequence[int]) -> "Value":
        shape = tuple(shape)
        if shape == self.shape:
            return self
        if self.array is not None:
            return leaf(self.op, self.array.reshape(shape))
        if self.op == "Expand" and math.prod(self.inputs[0].shape) == 1:
            return self.inputs[0].reshape(()).expand(shape)
        return self.inputs[0].reshape(shape) if self.op == "Reshape" else self.apply("Reshape", shape, integers(shape))

    def transpose(self, order: Sequence[int]) -> "Value":
        if self.op == "Transpose":
            return self.inputs[0].transpose([self.attributes["perm"][axis] for axis in order])
        shape, moved = [self.shape[axis] for axis in order], [axis for axis in order if self.shape[axis] > 1]
        return self.reshape(shape) if moved == sorted(moved) else self.apply("Transpose", shape, perm=list(order))

    def expand(self, shape: Sequence[int]) -> "Value":
        if math.prod(shape) == math.prod(self.shape):
            return self.reshape(shape)
        return (self.inputs[0] if self.op == "Expand" else self).apply("Expand", shape, integers(shape))

    def slice(self, starts: Sequence[int], sizes: Sequence[int]) -> "Value":
        if tuple(sizes) == self.shape:
            return self
        if self.array is not None and len(sizes) == 1:
            return leaf(self.op, self.array[starts[0] : starts[0] + sizes[0]])
        return self.apply("Slice", sizes, integers(starts), integers(np.add(starts, sizes)))

    def reduce(self, op: str, axes: int | Sequence[int] | None = None) -> "Value":
        """Apply ONNX's Reduce`op` over `axes`, which are kept with size 1. None, or no axes, means all."""
        rank = len(self.shape)
        named = {axis % (rank or 1) for axis in ([axes] if isinstance(axes, int) else axes or range(rank))}
        long = [axis for axis, size in enumerate(self.shape) if axis in named and size > 1]
        shape = [1 if axis in long else size for axis, size in enumerate(self.shape)]
        if not long:
            return self
        before, count = math.prod(self.shape[: long[0]]), math.prod(self.shape[axis] for axis in long)
        after = math.prod(self.shape[long[-1] + 1 :])
        is_matrix = (before == 1) != (after == 1) and before * count * after == math.prod(self.shape)
        if not (is_matrix and op in ("Sum", "Mean") and self.dtype == np.float32):
            return self.apply(f"Reduce{op}", shape, integers(long))
        # A product with a vector is up to nine times as fast as ONNX Runtime's reduction.
        weights = leaf("constant", np.full(count, 1 if op == "Sum" else 1 / count, np.float32))
        if before == 1:
            return (weights.reshape((1, count)) @ self.reshape((count, after))).reshape(shape)
        return (weights.reshape((1, count)) @ self.reshape((before, count)).transpose([1, 0])).reshape(shape)

    def __matmul__(self, other: "Value", *bias: "Value") -> "Value":
        """The product of two matrices, plus any `bias`. Gemm reads a transposed matrix without copying it."""
        flips_x, flips_y = self.op == "Transpose", other.op == "Transpose"
        x = self.inputs[0] if flips_x else self
        y = other.inputs[0] if flips_y else other
        return x.apply("Gemm", (self.shape[0], other.shape[1]), y, *bias, transA=int(flips_x), transB=int(flips_y))

    def __add__(self, other: Operand) -> "Value":
        return elementwise("Add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return elementwise("Sub", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return elementwise("Sub", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self if type(other) is int and other == 1 else elementwise("Mul", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        return elementwise("Div", self.real, other)

    def __rtruediv__(self, other: Operand) -> "Value":
        return elementwise("Div", other, self.real)

    def __gt__(self, other: Operand) -> "Value":
        return elementwise("Greater", self, other)

    def __lt__(self, other: Operand) -> "Value":
        return elementwise("Less", self, other)

    @property
    def real(self) -> "Value":
        return self if self.dtype.kind == "f" else self.cast(np.float32)

    __radd__, __rmul__ = __add__, __mul__


def leaf(op: str, array: np.ndarray) -> Value:
    return Value(op, array.shape, array.dtype, array=array)


def constant(values: Any, dtype: Any = None) -> Value:
    """A constant with a copy of `values`. If all the elements are equal, one is stored and broadcast."""
    array = np.array(values, dtype, order="C")
    if array.size > 1 and (array == array.flat[0]).all():
        return constant(array.flat[0]).expand(array.shape)
    return leaf("constant", array)


def integers(values: Any) -> Value:
    return leaf("constant", np.array(values, np.int64))


def elementwise(op: str, *operands: Operand, **attributes: Any) -> Value:
    """Apply ONNX's `op` with torch's broadcasting and type promotion. The first operand of "Where" is its condition."""
    condition, operands = (operands[:1], operands[1:]) if op == "Where" else ((), operands)
    dtypes = [each.dtype for each in operands if isinstance(each, Value)]
    numbers = [each for each in operands if not isinstance(each, Value)]
    reals = [dtype for dtype in dtypes if dtype.kind == "f"]
    reals = reals or [np.dtype(np.float32) for number in numbers if isinstance(number, float)]
    dtype = np.result_type(*reals) if reals else np.result_type(*dtypes, *numbers)
    if dtype.kind == "b" and op not in ("And", "Or", "Not"):  # the others take only numbers
        dtype = np.dtype(np.int32)
    values: Any = [*condition, *(x.cast(dtype) if isinstance(x, Value) else constant(x, dtype) for x in operands)]
    narrow = [value.inputs[0] if value.op == "Expand" else value for value in values]
    dtype, shape = np.dtype(bool) if op in _PREDICATES else dtype, np.broadcast_shapes(*(x.shape for x in narrow))
    long = [axis - len(shape) for axis, size in enumerate(shape) if size != 1]
    if len(long) < len(shape):  # an axis of size 1 would make ONNX Runtime loop over tiny spans
        narrow = [x.reshape([x.shape[axis] for axis in long if -axis <= len(x.shape)]) for x in narrow]
    result = Value(op, tuple(shape[axis] for axis in long), dtype, narrow, attributes).reshape(shape)
    return result.expand(np.broadcast_shapes(*(value.shape for value in values)))
