"""Lowerings: functions that translate torch's aten operations into primitives, listed by name in `LOWERINGS`.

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

from ding_lite.engine.convolution import convolution, convolution_backward
from ding_lite.engine.graph import Operand, Unsupported, Value, assembled, constant, elementwise, promoted
from ding_lite.engine.pooling import adaptive_average_pool, average_pool, max_pool
from ding_lite.engine.strides import Layout

where = partial(elementwise, "where")


def _as_value(operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else constant(operand)


def _unary(op: str, x: Value) -> Value:
    return elementwise(op, x)


def _binary(op: str, x: Operand, y: Operand) -> Value:
    return elementwise(op, x, y)


exp, expm1, log, sqrt, erf = (partial(_unary, op) for op in ("exp", "expm1", "log", "sqrt", "erf"))


def sigmoid(x: Value) -> Value:
    return 1 / (1 + exp(-x.real))


def tanh(x: Value) -> Value:
    grown = expm1(2 * _clamp(abs(x.real), high=20))  # e²ˣ − 1 keeps its precision near 0
    size = grown / (grown + 2)
    return where(x < 0, -size, size)


def _log1p(x: Value) -> Value:
    """The quotient makes up for the rounding of 1 + x (Goldberg 1991, theorem 4)."""
    rounded = 1 + x
    return where(rounded.equals(1) | rounded.equals(math.inf), x, log(rounded) * (x / (rounded - 1)))


def _add(x: Value, y: Operand, alpha: float) -> Value:
    x, y = promoted(x, y)
    return x + y * alpha


def _sub(x: Operand, y: Operand, alpha: float) -> Any:
    x, y = promoted(x, y)
    return x - y * alpha


def _floor_divide(x: Value, y: Operand) -> Value:
    x, y = promoted(x, y)
    if x.dtype.kind == "f":
        raise Unsupported("it rounds a quotient of real numbers")
    return elementwise("floor_divide", x, y).require(~_as_value(y).equals(0))


def _div(x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return x / y
    if rounding_mode != "floor":
        raise Unsupported("it rounds a quotient towards 0")
    return _floor_divide(x, y)


def _pow(x: Any, power: Operand) -> Any:
    if isinstance(power, float):
        x = x.real
    if isinstance(power, Value):
        if power.size == 1 and power.dtype == np.float32 and not isinstance(x, Value) and 0 < x < 1:
            return exp(power * math.log(np.float32(x)))  # as in Adam's step, which then needs no call of torch
    elif power == 1:
        return x
    elif power in (0.5, -0.5):  # torch takes the root, which differs from the power at -inf and -0
        return sqrt(x) if power > 0 else 1 / sqrt(x)
    elif power in (2, 3):
        return x * x if power == 2 else x * x * x
    return elementwise("power", x, power)


def _clamp(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    x, low, high = promoted(x, low, high)
    x = x if low is None else elementwise("maximum", x, low)
    return x if high is None else elementwise("minimum", x, high)


def _addcmul(x: Value, first: Value, second: Value, value: float) -> Value:
    x, first, second = promoted(x, first, second)
    large, small = (first, second) if first.size > second.size else (second, first)
    return x + large * (small * value)


def _lerp(x: Value, end: Value, share: Operand) -> Value:
    """From the nearer end, as torch does, so that shares of 0 and 1 give the ends exactly."""
    share = _as_value(share).cast(x.dtype)
    return where(abs(share) < 0.5, x + (end - x) * share, end - (end - x) * (1 - share))


def _copysign(x: Value, sign: Value) -> Value:
    x, sign = (each.real for each in promoted(x, sign))
    return where(sign + 1 / sign < 0, -abs(x), abs(x))  # the reciprocal tells -0 from 0


def _smooth_l1(x: Value, target: Value, reduction: int, beta: float) -> Value:
    size = abs(x - target)
    near = _clamp(size, high=beta)
    loss = near * near * (0.5 / beta) + (size - near)
    return loss.reduce("mean" if reduction == 1 else "sum") if reduction else loss


def _smooth_l1_backward(grad: Value, x: Value, target: Value, reduction: int, beta: float) -> Value:
    return _clamp((x - target) / beta, -1, 1) * (grad / x.size if reduction == 1 else grad)


def _elu_backward(grad: Value, alpha: float, scale: float, inner: float, is_result: bool, x: Value) -> Value:
    below = (x + alpha * scale) * inner if is_result else exp(x * inner) * (alpha * scale * inner)
    return grad * where(x > 0, scale, below)


def _gelu(x: Value, approximate: str) -> Value:
    if approximate == "none":
        return 0.5 * x * (1 + erf(x / math.sqrt(2)))
    return 0.5 * x * (1 + tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))


def _gelu_backward(grad: Value, x: Value, approximate: str) -> Value:
    if approximate != "none":
        raise Unsupported("it approximates GELU")
    density = exp(x * x * -0.5) / math.sqrt(2 * math.pi)
    return grad * (0.5 + 0.5 * erf(x / math.sqrt(2)) + x * density)


def _softplus(x: Value, beta: float, threshold: float) -> Value:
    curve = _log1p(exp(x * beta))
    return where(x * beta > threshold, x, curve if beta == 1 else curve / beta)


def _softplus_backward(grad: Value, x: Value, beta: float, threshold: float) -> Value:
    return where(x * beta > threshold, grad, grad * sigmoid(x * beta))


def _softmax(x: Value, axis: int) -> Value:
    weights = exp(x - x.reduce("max", axis))
    return weights / weights.reduce("sum", axis)


def _log_softmax(x: Value, axis: int) -> Value:
    shifted = x - x.reduce("max", axis)
    return shifted - log(exp(shifted).reduce("sum", axis))


def _safe_softmax(x: Value, axis: int, dtype: Any) -> Value:
    """A softmax that gives 0 where every score is -inf."""
    x = x.cast(dtype)
    return where(x.reduce("max", axis).equals(-math.inf), 0, _softmax(x, axis))


def _logsumexp(x: Value, axes: Sequence[int]) -> Value:
    top = x.real.reduce("max", axes)
    top = where(abs(top).equals(math.inf), 0, top)
    return log(exp(x - top).reduce("sum", axes)) + top


def _total(op: str, x: Value, axes: Sequence[int] | None = None, *, dtype: Any) -> Value:
    """A sum or a mean. As in torch, each element is converted to `dtype` first."""
    x = x.cast(dtype)
    return (x if x.dtype.kind == "f" else x.cast(np.int64)).reduce(op, axes)


def _extreme(op: str, x: Value, axes: int | Sequence[int] | None) -> Value:
    return (x.cast(np.uint8) if x.dtype.kind == "b" else x).reduce(op, axes)


def _all(x: Value, axes: int | Sequence[int] | None = None) -> Value:
    """Logical and over `axes`. Unlike in the other reductions, an empty list of axes means none."""
    return x.cast(bool) if axes == [] else _extreme("min", x.cast(bool), axes)


def _argmax(x: Value, axis: int | None) -> Value:
    """The first place of the greatest element. As in torch, NaN is greater than any number."""
    x, axis = (x.reshape([x.size]), 0) if axis is None or not x.shape else (x, axis)
    places = constant(np.arange(x.shape[axis]).reshape(_resized([1] * len(x.shape), axis, x.shape[axis])), np.int32)
    return where(x.equals(_extreme("max", x, axis)) | ~x.equals(x), places, x.shape[axis]).reduce("min", axis)


def _resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return tuple(size if place == axis % len(shape) else old for place, old in enumerate(shape))


def _cat(parts: Sequence[Value], axis: int) -> Value:
    parts = [part for part in promoted(*parts) if part.size]
    shape = _resized(parts[0].shape, axis, sum(part.shape[axis] for part in parts))
    strides = Layout.dense(shape).strides
    starts = np.cumsum([0, *(part.shape[axis] for part in parts)]).tolist()
    placed = [(Layout.of(part.shape, start * strides[axis], strides), part) for start, part in zip(starts, parts)]
    return assembled(shape, placed) if len(parts) > 1 else parts[0]


def _stack(parts: Sequence[Value], axis: int) -> Value:
    shape = np.insert(np.array(parts[0].shape, int), axis % (len(parts[0].shape) + 1), 1).tolist()
    return _cat([part.reshape(shape) for part in parts], axis)


def _slice_backward(grad: Value, shape: Sequence[int], axis: int, start: int, end: int, step: int) -> Value:
    strides = list(Layout.dense(shape).strides)
    offset = slice(start, end).indices(shape[axis])[0] * strides[axis]
    strides[axis] *= step
    zeros = constant(0, grad.dtype).expand(shape)
    if not grad.size:
        return zeros
    return assembled(shape, [(Layout.dense(shape), zeros), (Layout.of(grad.shape, offset, strides), grad)])


def _select_backward(grad: Value, shape: Sequence[int], axis: int, index: int) -> Value:
    start = index % shape[axis]
    return _slice_backward(grad.reshape(_resized(shape, axis, 1)), shape, axis, start, start + 1, 1)


def _positions(x: Value, axis: int, index: Value) -> Value:
    """Where in `x` each element of `index` points: it is the index along `axis`, and its own place gives the others."""
    strides = list(Layout.dense(x.shape).strides)
    step, strides[axis] = strides[axis], 0
    index = index.require((index >= 0) & (index < x.shape[axis]))
    return index.cast(np.int64) * step + constant(Layout(0, tuple(strides)).places(index.shape), np.int64)


def _scatter(adds: bool, x: Value, axis: int, index: Value, source: Operand) -> Value:
    source = source if isinstance(source, Value) else constant(source, x.dtype).expand(index.shape)
    return x.put(_positions(x, axis, index), source.corner(index.shape), adds)


def _indexed_positions(x: Value, indices: Sequence[Value | None]) -> Value:
    """Where in `x` each element of `x[indices]` lies."""
    (axis, index), *others = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if others or index.dtype != np.int64:
        raise Unsupported("it indexes by a mask, or along several axes")
    along = where(index < 0, index + x.shape[axis], index).reshape(_resized([1] * len(x.shape), axis, index.size))
    positions = _positions(x, axis, along.expand(_resized(x.shape, axis, index.size)))
    return positions.reshape((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))


def _index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool) -> Value:
    positions = _indexed_positions(x, indices)
    return x.put(positions, values.expand(positions.shape), accumulate)


def _affine(x: Value, weight: Value | None, bias: Value | None = None) -> Value:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


def _moments(x: Value, axes: Sequence[int]) -> tuple[Value, Value]:
    mean = x.reduce("mean", axes)
    return mean, _pow(x - mean, 2).reduce("mean", axes)


def _through_moments(grad: Value, normed: Value, axes: Sequence[int]) -> Value:
    """The gradient by x of (x − mean)/deviation, times the deviation. Ioffe and Szegedy 2015, section 3."""
    return grad - grad.reduce("mean", axes) - normed * (grad * normed).reduce("mean", axes)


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
    return x.reduce("sum", axes) if axes else x


def _by_channel(x: Value, vectors: Sequence[Value | None]) -> list[Any]:
    """The axes that batch norm averages over, and then each vector, laid along the channels."""
    shape = _resized([1] * len(x.shape), 1, x.shape[1])
    laid = [vector.reshape(shape) if vector and vector.size else None for vector in vectors]
    return [[0, *range(2, len(x.shape))], *laid]


def _batch_norm(
    x: Value, weight: Any, bias: Any, old_mean: Any, old_variance: Any, training: bool, momentum: float, eps: float
) -> Any:
    """Returns aten's three results, and then in training the new running mean and variance."""
    axes, weight, bias, old_mean, old_variance = _by_channel(x, [weight, bias, old_mean, old_variance])
    count = x.size // x.shape[1]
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
    return by_x, (grad * normed).reduce("sum", axes), grad.reduce("sum", axes)


_UNARY = dict(abs="absolute", neg="negative", bitwise_not="invert")
_BINARY = dict(eq="equal", lt="less", le="less_equal")
LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, op) for name, op in _UNARY.items()},
    **{name: partial(_unary, name) for name in ("exp", "expm1", "log", "sqrt", "sin", "cos")},
    **{name: partial(_binary, op) for name, op in _BINARY.items()},
    **{name: partial(_binary, name) for name in ("minimum", "maximum", "bitwise_and", "bitwise_or")},
    "gt": lambda x, y: x > y,
    "ge": lambda x, y: x >= y,
    "ne": lambda x, y: ~x.equals(y),
    "logical_and": lambda x, y: x.cast(bool) & y.cast(bool),
    "logical_or": lambda x, y: x.cast(bool) | y.cast(bool),
    "logical_not": lambda x: ~x.cast(bool),
    **dict.fromkeys(("sign", "sgn"), lambda x: (x > 0) - (x < 0)),
    "floor": lambda x: elementwise("floor", x) if x.dtype.kind == "f" else x,
    "log1p": lambda x: _log1p(x.real),
    "reciprocal": lambda x: 1 / x,
    "sum": partial(_total, "sum"),
    "mean": partial(_total, "mean"),
    "amax": partial(_extreme, "max"),
    "amin": partial(_extreme, "min"),
    "clone": lambda x: x,
    "_to_copy": lambda x, dtype: x.cast(dtype),
    "copy": lambda x, source: source.expand(x.shape),
    "fill": lambda x, value: _as_value(value).expand(x.shape),
    "where": lambda condition, x, y: where(condition, x, y),
    "remainder": lambda x, y: x - _floor_divide(_as_value(x), y) * y,
    "add": _add,
    "sub": _sub,
    "rsub": lambda x, y, alpha: _sub(y, x, alpha),
    "mul": lambda x, y: x * y,
    "div": _div,
    "floor_divide": _floor_divide,
    "pow": _pow,
    "rsqrt": lambda x: 1 / sqrt(x),
    "copysign": _copysign,
    "addcmul": _addcmul,
    "lerp": _lerp,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "masked_fill": lambda x, mask, value: where(mask, _as_value(value).cast(x.dtype), x),
    "all": _all,
    "argmax": _argmax,
    "logsumexp": _logsumexp,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    # Activations
    "relu": lambda x: _clamp(x, low=0),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "tanh": tanh,
    "sigmoid": sigmoid,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "softplus": _softplus,
    "softplus_backward": _softplus_backward,
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "leaky_relu_backward": lambda grad, x, slope: where(x > 0, grad, grad * slope),
    "hardtanh": lambda x, low, high: _clamp(x, low, high).cast(x.dtype),
    "hardtanh_backward": lambda grad, x, low, high: where((x <= low) | (x >= high), 0, grad),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "elu": lambda x, alpha, scale, inner: where(x > 0, x, expm1(x * inner) * alpha) * scale,
    "elu_backward": _elu_backward,
    "gelu": _gelu,
    "gelu_backward": _gelu_backward,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": _log_softmax,
    "_softmax_backward_data": lambda grad, y, axis: y * (grad - (grad * y).reduce("sum", axis)),
    "_log_softmax_backward_data": lambda grad, y, axis: grad - exp(y) * grad.reduce("sum", axis),
    # Norms
    "native_layer_norm": _layer_norm,
    "native_layer_norm_backward": _layer_norm_backward,
    "native_batch_norm": _batch_norm,
    "native_batch_norm_backward": _batch_norm_backward,
    # Products
    "mm": lambda x, y: x @ y,
    "addmm": lambda bias, x, y: x @ y + bias,
    "mv": lambda x, y: x @ y.reshape((*y.shape, 1)),
    "dot": lambda x, y: (x * y).reduce("sum"),
    "bmm": lambda x, y: x @ y,
    "baddbmm": lambda bias, x, y: x @ y + bias,
    "convolution": convolution,
    "convolution_backward": convolution_backward,
    # Pooling
    "max_pool2d_with_indices": max_pool,
    "avg_pool2d": average_pool,
    "_adaptive_avg_pool2d": adaptive_average_pool,
    # Joining and picking
    "cat": _cat,
    "stack": _stack,
    "slice_backward": _slice_backward,
    "select_backward": _select_backward,
    "gather": lambda x, axis, index: x.take(_positions(x, axis, index)),
    "scatter": partial(_scatter, False),
    "scatter_add": partial(_scatter, True),
    "index": lambda x, indices: x.take(_indexed_positions(x, indices)),
    "index_put": _index_put,
}
