"""Lowerings: functions that translate torch's aten operations into ONNX operators, listed by name in `LOWERINGS`.

An in-place form shares its operation's name, and views need no lowering.

Each takes aten's arguments in order, with a `Value` for each tensor, and must use all that it takes. `arguments.py`
refuses a call that sets any other. The recorder gives a result its final shape and dtype, so a reduction may keep its
axes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ding_lite.engine.graph import Operand, Unsupported, Value, constant, elementwise, integers

where = partial(elementwise, "Where")


def _as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else constant(operand)


def _unary(op: str, x: Value) -> Value:
    return elementwise(op, x)


def _binary(op: str, x: Operand, y: Operand) -> Value:
    return elementwise(op, x, y)


def _real(op: str, x: Value) -> Value:
    return elementwise(op, x.real)


def _logical(op: str, x: Value, y: Value) -> Value:
    return elementwise(op, x.cast(bool), y.cast(bool))


def _bitwise(op: str, x: Value, y: Operand) -> Value:
    return elementwise(op if x.dtype.kind == "b" else f"Bitwise{op}", x, y)


exp, log, sqrt, tanh, sigmoid = (partial(_real, op) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid"))


def _remainder(x: Operand, y: Operand) -> Value:
    remainder = elementwise("Mod", x, y)
    if remainder.dtype.kind == "f":
        raise Unsupported("it rounds a quotient of real numbers")
    return remainder


def _div(x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return x / y
    if rounding_mode != "floor":
        raise Unsupported("it rounds a quotient towards 0")
    return elementwise("Div", x - _remainder(x, y), y)


def _pow(x: Any, power: Operand) -> Any:
    if isinstance(power, float):
        x = x.real
    if power == 1:
        return x
    return x * x if power == 2 else elementwise("Pow", x, power)


def _clamp(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    if x.dtype.kind == "f" and not any(isinstance(bound, Value) for bound in (low, high)):
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        return x.apply("Clip", x.shape, *(constant(bound, x.dtype) for bound in bounds))
    x = x if low is None else elementwise("Max", x, low)
    return x if high is None else elementwise("Min", x, high)


def _addcmul(x: Value, first: Value, second: Value, value: float) -> Value:
    large, small = (first, second) if math.prod(first.shape) > math.prod(second.shape) else (second, first)
    return x + large * (small * value)


def _copysign(x: Value, sign: Value) -> Value:
    size = elementwise("Abs", x)
    return where(sign + 1 / sign < 0, size * -1, size)  # the reciprocal tells -0 from 0


def _smooth_l1(x: Value, target: Value, reduction: int, beta: float) -> Value:
    size = elementwise("Abs", x - target)
    near = _clamp(size, high=beta)
    loss = near * near * (0.5 / beta) + (size - near)
    return loss.reduce("Mean" if reduction == 1 else "Sum") if reduction else loss


def _smooth_l1_backward(grad: Value, x: Value, target: Value, reduction: int, beta: float) -> Value:
    return _clamp((x - target) / beta, -1, 1) * (grad / math.prod(x.shape) if reduction == 1 else grad)


def _elu_backward(grad: Value, alpha: float, scale: float, inner: float, is_result: bool, x: Value) -> Value:
    below = (x + alpha * scale) * inner if is_result else exp(x * inner) * (alpha * scale * inner)
    return grad * where(x > 0, scale, below)


def _gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    if approximate != "none":
        raise Unsupported("it approximates GELU")
    density = exp(x * x * -0.5) / math.sqrt(2 * math.pi)
    return grad * (0.5 + 0.5 * _real("Erf", x / math.sqrt(2)) + x * density)


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    curve = _real("Softplus", x * beta)
    return where(x * beta > threshold, x, curve if beta == 1 else curve / beta)


def _softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    return where(x * beta > threshold, grad, grad * sigmoid(x * beta))


def _softmax(op: str, x: Value, axis: int) -> Value:
    return x.apply(op, x.shape, axis=axis)


def _safe_softmax(x: Value, axis: int, dtype: Any) -> Value:
    """A softmax that gives 0 where every score is -inf."""
    x = x.cast(dtype)
    return where(elementwise("Equal", _extreme("Max", x, axis), -math.inf), 0, _softmax("Softmax", x, axis))


def _logsumexp(x: Value, axes: Sequence[int]) -> Value:
    top = _clamp(x.reduce("Max", axes), -3e38, 3e38)
    return log(exp(x - top).reduce("Sum", axes)) + top


def _total(op: str, x: Value, axes: Sequence[int] | None = None, *, dtype: Any) -> Value:
    """A sum or a mean. As in torch, each element is converted to `dtype` first."""
    x = x.cast(dtype)
    return (x if x.dtype.kind == "f" else x.cast(np.int64)).reduce(op, axes)


def _extreme(op: str, x: Value, axes: int | Sequence[int] | None) -> Value:
    if x.dtype.kind != "f":
        return x.cast(np.int64).reduce(op, axes)
    # ONNX Runtime's largest and least pass over a NaN, which must reach the optimiser's guard.
    return x.reduce(op, axes) + _clamp(x, 0, 0).reduce("Sum", axes)


def _all(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """Logical and over `axes`. Unlike in the other reductions, an empty list of axes means none."""
    return x.cast(bool) if axes == [] else _extreme("Min", x.cast(bool), axes)


def _argmax(x: Value, axis: int | None) -> Value:
    x, axis = (x.reshape([math.prod(x.shape)]), 0) if axis is None else (x, axis)
    return Value("ArgMax", _resized(x.shape, axis, 1), np.dtype(np.int64), [x], {"axis": axis})


def _threshold_backward(grad: Value, x: Value, threshold: float) -> Value:
    """ReLU's gradient. A very steep HardSigmoid acts as the step, in one pass where a comparison would take two."""
    return grad * elementwise("HardSigmoid", x - threshold if threshold else x, alpha=3e38, beta=0.0)


def _bmm(x: Value, y: Value) -> Value:
    return x.apply("MatMul", (*x.shape[:-1], *y.shape[2:]), y)


def _resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return tuple(size if place == axis % len(shape) else old for place, old in enumerate(shape))


def _cat(parts: Sequence[Value], axis: int) -> Value:
    dtype = elementwise("Add", *parts[:1], *(constant(0, part.dtype) for part in parts)).dtype
    first, *rest = parts = [part.cast(dtype) for part in parts if math.prod(part.shape)]
    shape = _resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return first.apply("Concat", shape, *rest, axis=axis) if rest else first


def _stack(parts: Sequence[Value], axis: int) -> Value:
    shape = np.insert(np.array(parts[0].shape, int), axis % (len(parts[0].shape) + 1), 1).tolist()
    return _cat([part.reshape(shape) for part in parts], axis)


def _slice_backward(grad: Value, shape: Sequence[int], axis: int, start: int, end: int, step: int) -> Value:
    if step != 1:
        raise Unsupported("it learns through a slice with a step")
    start, end, _ = slice(start, end).indices(shape[axis])
    return grad.apply("Pad", shape, integers([start, shape[axis] - end]), constant(0, grad.dtype), integers([axis]))


def _select_backward(grad: Value, shape: Sequence[int], axis: int, index: int) -> Value:
    start = index % shape[axis]
    return _slice_backward(grad.reshape(_resized(shape, axis, 1)), shape, axis, start, start + 1, 1)


def _scatter(reduction: str, x: Value, axis: int, index: Value, source: Operand) -> Value:
    source = source if isinstance(source, Value) else constant(source, x.dtype).expand(index.shape)
    source = source.slice([0] * len(index.shape), index.shape)
    return x.apply("ScatterElements", x.shape, index, source, axis=axis, reduction=reduction)


def _only_index(indices: Sequence[Value | None]) -> tuple[int, Value]:
    (axis, index), *others = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if others or index.dtype != np.int64:
        raise Unsupported("it indexes by a mask, or along several axes")
    return axis, index


def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    axis, index = _only_index(indices)
    return x.apply("Gather", (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), index, axis=axis)


def _index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    axis, index = _only_index(indices)
    values = values.expand((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    shape = _resized(x.shape, axis, math.prod(index.shape))
    index = index.reshape(_resized([1] * len(shape), axis, shape[axis])).expand(shape)
    return _scatter("add" if accumulate else "none", x, axis, index, values.reshape(shape))


def _affine(x: Value, weight: Value | None, bias: Value | None = None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = x.reduce("Mean", axes)
    return mean, _pow(x - mean, 2).reduce("Mean", axes)


def _through_moments(grad: Value, normed: Value, axes: Sequence[int]) -> Value:
    """The gradient by x of (x − mean)/deviation, times the deviation. Ioffe and Szegedy 2015, section 3."""
    return grad - grad.reduce("Mean", axes) - normed * (grad * normed).reduce("Mean", axes)


def _layer_norm(x: Value, shape: Sequence[int], weight: Value | None, bias: Value | None, eps: float) -> Any:
    mean, variance = _moments(x, range(-len(shape), 0))
    scale = 1 / sqrt(variance + eps)
    return _affine((x - mean) * scale, weight, bias), mean, scale


def _layer_norm_backward(
    grad: Value, x: Value, shape: Sequence[int], mean: Value, scale: Value, weight: Value | None, bias: Value | None
) -> Any:
    normed = (x - mean) * scale
    by_x = _through_moments(_affine(grad, weight), normed, range(-len(shape), 0)) * scale
    by_bias = None if bias is None else _sum_of_rows(grad, shape)
    return by_x, _sum_of_rows(grad * normed, shape), by_bias


def _sum_of_rows(x: Value, row_shape: Sequence[int]) -> Value:
    axes = range(len(x.shape) - len(row_shape))
    return x.reduce("Sum", axes) if axes else x


def _by_channel(x: Value, vectors: Sequence[Value | None]) -> list[Any]:
    """The axes that batch norm averages over, and then each vector, laid along the channels."""
    shape = _resized([1] * len(x.shape), 1, x.shape[1])
    laid = [vector.reshape(shape) if vector and math.prod(vector.shape) else None for vector in vectors]
    return [[0, *range(2, len(x.shape))], *laid]


def _batch_norm(
    x: Value, weight: Any, bias: Any, old_mean: Any, old_variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Returns aten's three results, and then in training the new running mean and variance."""
    axes, weight, bias, old_mean, old_variance = _by_channel(x, [weight, bias, old_mean, old_variance])
    count = math.prod(x.shape) // x.shape[1]
    mean, variance = _moments(x, axes) if training else (old_mean, old_variance)
    scale = 1 / sqrt(variance + eps)
    results = [_affine(x - mean, _affine(scale, weight), bias), mean, scale]
    if training and old_mean:
        unbiased = variance * (count / (count - 1))
        results += [old + (new - old) * momentum for old, new in ((old_mean, mean), (old_variance, unbiased))]
    return results


def _batch_norm_backward(
    grad: Value,
    x: Value,
    weight: Any,
    old_mean: Any,
    old_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    eps: float,
) -> Any:
    axes, weight, old_mean, old_variance, mean, scale = _by_channel(x, [weight, old_mean, old_variance, mean, scale])
    mean, scale = (mean, scale) if training else (old_mean, 1 / sqrt(old_variance + eps))
    normed = (x - mean) * scale
    by_x = (_through_moments(grad, normed, axes) if training else grad) * _affine(scale, weight)
    return by_x, (grad * normed).reduce("Sum", axes), grad.reduce("Sum", axes)


_UNARY = dict(abs="Abs", neg="Neg", floor="Floor", relu="Relu", sign="Sign", sgn="Sign")
_BINARY = dict(minimum="Min", maximum="Max", eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual")
LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{op.lower(): partial(_real, op) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Sin", "Cos", "Reciprocal")},
    "logical_and": partial(_logical, "And"),
    "logical_or": partial(_logical, "Or"),
    "logical_not": lambda x: elementwise("Not", x.cast(bool)),
    "bitwise_and": partial(_bitwise, "And"),
    "bitwise_or": partial(_bitwise, "Or"),
    "bitwise_not": lambda x: elementwise("Not" if x.dtype.kind == "b" else "BitwiseNot", x),
    "sum": partial(_total, "Sum"),
    "mean": partial(_total, "Mean"),
    "amax": partial(_extreme, "Max"),
    "amin": partial(_extreme, "Min"),
    "clone": lambda x: x,
    "_to_copy": lambda x, dtype: x.cast(dtype),
    "copy": lambda x, source: source.expand(x.shape),
    "fill": lambda x, value: _as_value(value).expand(x.shape),
    "where": lambda condition, x, y: where(condition, x, y),
    "remainder": _remainder,
    "add": lambda x, y, alpha: x + y * alpha,
    "sub": lambda x, y, alpha: x - y * alpha,
    "rsub": lambda x, y, alpha: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": _div,
    "floor_divide": lambda x, y: _div(x, y, "floor"),
    "pow": _pow,
    "rsqrt": lambda x: 1 / sqrt(x),
    "expm1": lambda x: exp(x.cast(np.float64)) - 1,
    "copysign": _copysign,
    "addcmul": _addcmul,
    "lerp": lambda x, end, share: x + (end - x) * share,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "ne": lambda x, y: elementwise("Not", elementwise("Equal", x, y)),
    "masked_fill": lambda x, mask, value: where(mask, _as_value(value).cast(x.dtype), x),
    "all": _all,
    "argmax": _argmax,
    "logsumexp": _logsumexp,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    # Activations
    "threshold_backward": _threshold_backward,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "leaky_relu": lambda x, slope: elementwise("LeakyRelu", x, alpha=float(slope)),
    "leaky_relu_backward": lambda grad, x, slope: grad * ((x > 0) * (1.0 - slope) + slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x, (exp(x * inner) - 1) * alpha) * scale,
    "elu_backward": _elu_backward,
    "gelu": lambda x, approximate: elementwise("Gelu", x, approximate=approximate),
    "gelu_backward": _gelu_backward,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "_softmax": partial(_softmax, "Softmax"),
    "_safe_softmax": _safe_softmax,
    "_log_softmax": partial(_softmax, "LogSoftmax"),
    "_softmax_backward_data": lambda grad, y, axis: y * (grad - (grad * y).reduce("Sum", axis)),
    "_log_softmax_backward_data": lambda grad, y, axis: grad - exp(y) * grad.reduce("Sum", axis),
    # Norms
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    # Products
    "mm": lambda x, y: x @ y,
    "addmm": lambda bias, x, y: x.__matmul__(y, bias),
    "mv": lambda x, y: x @ y.reshape((*y.shape, 1)),
    "dot": lambda x, y: x.reduce("SumSquare") if x is y and x.shape[0] > 1 else (x * y).reduce("Sum"),
    "bmm": _bmm,
    "baddbmm": lambda bias, x, y: _bmm(x, y) + bias,
    # Joining and picking
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "gather": lambda x, axis, index: x.apply("GatherElements", index.shape, index, axis=axis),
    "scatter": partial(_scatter, "none"),
    "scatter_add": partial(_scatter, "add"),
    "index": _index,
    "index_put": _index_put,
}
