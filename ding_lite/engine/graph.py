"""The engine's intermediate representation: `Value`s of fixed shapes, made by a few primitive operations.

| `op` | Its result, from `inputs` and `attribute` |
|---|---|
| input, constant | `array`. An input is read anew at each run |
| view | Elements of its input, taken as dense, by the `Layout` in `attribute` |
| Those in `ELEMENTWISE` | One function of inputs that all have the result's shape |
| sum, max, min | Over the axes in `attribute`, which are kept with size 1 |
| matmul | (batch, m, k) times (batch, k, n) |
| convolve | A convolution or one of its gradients, by the `Convolution` in `attribute` |
| assemble | Each input written in turn to its `Layout` in `attribute`. Together they cover the result |
| take | Its first input, a vector, at the positions in its second |
| put, put_add | Its first input, with its third written or added at the flat positions in its second, in order |
| require | Its first input. If its second, a single bool, is false, the program stops and changes nothing |

`take` and `put` clamp their positions, so they are safe even where a `require` is about to fail.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from ding_lite.engine.strides import Layout, Shape, composed

Operand: TypeAlias = "Value | float"
COMPARISONS = {"equal", "less", "less_equal"}
OF_REALS = {"sqrt", "exp", "expm1", "log", "floor", "sin", "cos", "erf"}
ELEMENTWISE = {
    *("copy", "cast", "where", "add", "subtract", "multiply", "divide", "power", "negative", "absolute"),
    *("maximum", "minimum", "floor_divide", "bitwise_and", "bitwise_or", "invert"),
    *COMPARISONS,
    *OF_REALS,
}
"""They mean what NumPy's functions of these names do. `divide` is for reals, and `floor_divide` for integers."""
REDUCTIONS = {"sum": "add", "max": "maximum", "min": "minimum"}
DTYPES = {"bool", "uint8", "int8", "int16", "int32", "int64", "float32", "float64"}
next_serial = itertools.count().__next__


class Unsupported(Exception):
    """Raised when a function cannot be compiled. The message is shown to the user after the word "because"."""


@dataclass(eq=False, repr=False)
class Value:
    op: str
    shape: Shape
    dtype: np.dtype[Any]
    inputs: tuple["Value", ...] = ()
    attribute: Any = None
    array: Any = None
    serial: int = field(default_factory=next_serial)  # a value is always newer than its inputs

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def source(self) -> "Value":
        """The value that this is a view of, or else itself."""
        return self.inputs[0] if self.op == "view" else self

    @property
    def layout(self) -> Layout:
        """Where its elements lie in its `source`."""
        return self.attribute if self.op == "view" else Layout.dense(self.shape)

    def view(self, shape: Sequence[int], offset: int, strides: Sequence[int]) -> "Value":
        """A strided view of this value's elements, counted in row-major order."""
        shape = tuple(map(int, shape))
        source, layout = self, Layout.of(shape, offset, strides)
        while source.op == "view" and (deeper := composed(shape, layout, source.shape, source.layout)):
            source, layout = source.source, deeper
        if shape == source.shape and layout == Layout.dense(shape):
            return source
        return Value("view", shape, self.dtype, (source,), layout)

    def reshape(self, shape: Sequence[int]) -> "Value":
        if math.prod(shape) != self.size:
            raise ValueError(f"{self.shape} cannot be reshaped to {shape}")
        return self if tuple(shape) == self.shape else self.view(shape, *Layout.dense(shape))

    def transpose(self, order: Sequence[int]) -> "Value":
        strides = Layout.dense(self.shape).strides
        return self.view([self.shape[axis] for axis in order], 0, [strides[axis] for axis in order])

    def expand(self, shape: Sequence[int]) -> "Value":
        if math.prod(shape) == self.size:
            return self.reshape(shape)
        if np.broadcast_shapes(self.shape, tuple(shape)) != tuple(shape):
            raise ValueError(f"{self.shape} cannot be broadcast to {shape}")
        return self.view(shape, 0, [0] * (len(shape) - len(self.shape)) + list(Layout.dense(self.shape).strides))

    def corner(self, sizes: Sequence[int]) -> "Value":
        """The first `sizes` elements along each axis."""
        return self.view(sizes, *Layout.dense(self.shape))

    def cast(self, dtype: Any) -> "Value":
        if self.dtype == dtype:
            return self
        if self.source.op == "constant":
            return constant(self.source.array.ravel()[self.layout.places(self.shape)].reshape(self.shape), dtype)
        return _applied("cast", _supported(dtype), [self])

    @property
    def real(self) -> "Value":
        return self if self.dtype.kind == "f" else self.cast(np.float32)

    def reduce(self, op: str, axes: int | Sequence[int] | None = None) -> "Value":
        """The sum, mean, max or min over `axes`, which are kept with size 1. None, or no axes, means all."""
        rank = len(self.shape)
        named = {axis % (rank or 1) for axis in ([axes] if isinstance(axes, int) else axes or range(rank))}
        long = tuple(axis for axis, size in enumerate(self.shape) if axis in named and size > 1)
        if not long:
            return self
        shape = tuple(1 if axis in long else size for axis, size in enumerate(self.shape))
        if op == "mean":
            return Value("sum", shape, self.dtype, (self,), long) / (self.size // math.prod(shape))
        return Value(op, shape, self.dtype, (self,), long)

    def take(self, positions: "Value") -> "Value":
        return Value("take", positions.shape, self.dtype, (self.reshape([self.size]), positions))

    def put(self, positions: "Value", values: "Value", adds: bool = False) -> "Value":
        inputs = self, positions.reshape([positions.size]), values.cast(self.dtype).reshape([positions.size])
        return Value("put_add" if adds else "put", self.shape, self.dtype, inputs)

    def require(self, condition: "Value") -> "Value":
        """This value, in a program that stops unless all of `condition` holds."""
        holds = condition.cast(np.uint8).reduce("min").reshape(()).cast(bool)
        return Value("require", self.shape, self.dtype, (self, holds))

    def __matmul__(self, other: "Value") -> "Value":
        """The product of two matrices, or of two batches of them."""
        if self.dtype.kind != "f":
            raise Unsupported("it multiplies matrices of integers")
        x, y = (each.reshape((1, *each.shape)[-3:]) for each in (self, other))
        shape = (*x.shape[:2], y.shape[2])
        product = Value("matmul", shape, self.dtype, (x, y)) if x.size else constant(0, self.dtype).expand(shape)
        return product.reshape(product.shape[-len(self.shape) :])

    def __add__(self, other: Operand) -> "Value":
        return elementwise("add", self, other)

    def __sub__(self, other: Operand) -> "Value":
        return elementwise("subtract", self, other)

    def __rsub__(self, other: Operand) -> "Value":
        return elementwise("subtract", other, self)

    def __mul__(self, other: Operand) -> "Value":
        return self if type(other) is int and other == 1 else elementwise("multiply", self, other)

    def __truediv__(self, other: Operand) -> "Value":
        x, y = promoted(self, other)
        return elementwise("divide", x.real, y)

    def __rtruediv__(self, other: Operand) -> "Value":
        return elementwise("divide", other, self.real)

    def __neg__(self) -> "Value":
        return elementwise("negative", self)

    def __abs__(self) -> "Value":
        return elementwise("absolute", self)

    def __gt__(self, other: Operand) -> "Value":
        return elementwise("less", other, self)

    def __lt__(self, other: Operand) -> "Value":
        return elementwise("less", self, other)

    def __ge__(self, other: Operand) -> "Value":
        return elementwise("less_equal", other, self)

    def __le__(self, other: Operand) -> "Value":
        return elementwise("less_equal", self, other)

    def equals(self, other: Operand) -> "Value":
        return elementwise("equal", self, other)

    def __and__(self, other: Operand) -> "Value":
        return elementwise("bitwise_and", self, other)

    def __or__(self, other: Operand) -> "Value":
        return elementwise("bitwise_or", self, other)

    def __invert__(self) -> "Value":
        return elementwise("invert", self)

    __radd__, __rmul__ = __add__, __mul__


def _supported(dtype: Any) -> np.dtype[Any]:
    if np.dtype(dtype).name not in DTYPES:
        raise Unsupported(f"it computes in {np.dtype(dtype).name}")
    return np.dtype(dtype)


def input_from(array: np.ndarray) -> Value:
    """The contents of the dense `array`, at the start of each run."""
    return Value("input", array.shape, _supported(array.dtype), array=array)


def constant(values: Any, dtype: Any = None) -> Value:
    """A constant with a copy of `values`. If all the elements are the same, one is stored and broadcast."""
    with np.errstate(over="ignore"):  # as in torch, a real that is too large for its dtype is infinite
        array = np.array(values, dtype, order="C")
    bits = array.view(f"u{_supported(array.dtype).itemsize}")
    if array.size > 1 and (bits == bits.flat[0]).all():
        return constant(array.flat[0]).expand(array.shape)
    return Value("constant", array.shape, array.dtype, array=array)


def assembled(shape: Sequence[int], parts: Sequence[tuple[Layout, Value]]) -> Value:
    layouts, values = zip(*parts)
    return Value("assemble", tuple(shape), values[0].dtype, values, layouts)


def common_dtype(operands: Sequence[Operand]) -> np.dtype[Any]:
    """The dtype of an operation on these operands, by torch's rules.

    Reals outrank integers, and integers bools. Within the highest kind, values with axes outrank those with none.
    """
    values = [each for each in operands if isinstance(each, Value)]
    numbers = [each for each in operands if not isinstance(each, Value)]
    reals = [value for value in values if value.dtype.kind == "f"]
    if not reals and any(isinstance(number, float) for number in numbers):
        return np.dtype(np.float32)
    highest = reals or [value for value in values if value.dtype.kind != "b"] or values
    deciding = [value for value in highest if value.shape] or highest
    return np.result_type(*(value.dtype for value in deciding), *([] if reals else numbers))


def promoted(*operands: Any) -> list[Any]:
    """The operands, with each `Value` among them cast to their common dtype. None stays None."""
    dtype = common_dtype([each for each in operands if each is not None])
    return [each.cast(dtype) if isinstance(each, Value) else each for each in operands]


def elementwise(op: str, *operands: Operand) -> Value:
    """Apply `op` with torch's broadcasting and type promotion. The first operand of "where" is its condition."""
    condition, operands = (operands[:1], operands[1:]) if op == "where" else ((), operands)
    dtype = common_dtype(operands)
    if op in OF_REALS and dtype.kind != "f":
        dtype = np.dtype(np.float32)
    elif dtype.kind == "b" and op not in ("where", "bitwise_and", "bitwise_or", "invert"):
        dtype = np.dtype(np.int32)
    values: Any = [*condition, *(x.cast(dtype) if isinstance(x, Value) else constant(x, dtype) for x in operands)]
    return _applied(op, np.dtype(bool) if op in COMPARISONS else dtype, values)


def _applied(op: str, dtype: np.dtype[Any], values: Sequence[Value]) -> Value:
    """`op` on the broadcast `values`. Along an axis on which they all repeat, it is computed only once."""
    shape = np.broadcast_shapes(*(value.shape for value in values))
    values = [value.expand(shape) for value in values]
    strides = [value.layout.strides for value in values]
    varying = tuple(size if any(each[axis] for each in strides) else 1 for axis, size in enumerate(shape))
    if varying != shape:
        values = [value.corner(varying) for value in values]
    return Value(op, varying, dtype, tuple(values)).expand(shape)
