"""torch's aten operations in ONNX's operators, by name. In-place forms share a name; views need none.

Each takes aten's arguments, with a `Value` for each tensor. The recorder gives a result its final shape and dtype, so
a reduction may keep its axes.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ding_lite.engine.graph import Operand, Unsupported, Value, constant, elementwise, integers

where = partial(elementwise, "Where")


def _real(op: str, x: Value, **attributes: Any) -> Value:
    return elementwise(op, x.real, **attributes)


def _logical(op: str, *operands: Value) -> Value:
    return elementwise(op, *(operand.cast(bool) for operand in operands))


def _bitwise(op: str, *operands: Value) -> Value:
    return elementwise(op if operands[0].dtype.kind == "b" else f"Bitwise{op}", *operands)


exp, log, sqrt, tanh, sigmoid = (partial(_real, op) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid"))


def _div(x: Value, y: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return x / y
    if rounding_mode != "floor" or x.dtype.kind == "f":
        raise Unsupported("it rounds a quotient")
    return elementwise("Div", x - elementwise("Mod", x, y), y)


def _pow(x: Any, power: Operand) -> Any:
    return x if power == 1 else x * x if power == 2 else elementwise("Pow", x, power)


def _clamp(x: Value, low: "Operand | None" = None, high: "Operand | None" = None) -> Value:
    if x.dtype.kind == "f" and not any(isinstance(bound, Value) for bound in (low, high)):
        bounds = -math.inf if low is None else low, math.inf if high is None else high
        return x.apply("Clip", x.shape, *(constant(bound, x.dtype) for bound in bounds))
    x = x if low is None else elementwise("Max", x, low)
    return x if high is None else elementwise("Min", x, high)


def _addcmul(x: Value, first: Value, second: Value, value: float = 1) -> Value:
    large, small = (first, second) if math.prod(first.shape) > math.prod(second.shape) else (second, first)
    return x + large * (small * value)


def _copysign(x: Value, sign: Value) -> Value:
    size = elementwise("Abs", x)
    return where(1 / sign < 0, size * -1, size)  # the reciprocal tells -0 from 0


def _smooth_l1(x: Value, target: Value, reduction: int = 1, beta: float = 1.0) -> Value:
    size = elementwise("Abs", x - target)
    near = _clamp(size, high=beta)
    loss = near * near * (0.5 / beta) + (size - near)
    return loss.reduce("Mean" if reduction == 1 else "Sum") if reduction else loss


def _smooth_l1_backward(grad: Value, x: Value, target: Value, reduction: int, beta: float) -> Value:
    return _clamp((x - target) / beta, -1, 1) * (grad / math.prod(x.shape) if reduction == 1 else grad)


def _elu_backward(grad: Value, alpha: float, scale: float, inner: float, is_result: bool, x: Value) -> Value:
    below = (x + alpha * scale) * inner if is_result else exp(x * inner) * (alpha * scale * inner)
    return grad * where(x > 0, scale, below)


def _gelu_backward(grad: Value, x: Value, approximate: str = "none") -> Value:
    if approximate != "none":
        raise Unsupported("it approximates GELU")
    density = exp(x * x * -0.5) / math.sqrt(2 * math.pi)
    return grad * (0.5 + 0.5 * _real("Erf", x / math.sqrt(2)) + x * density)


def _softmax(op: str, x: Value, axis: int, *_: Any) -> Value:
    return x.apply(op, x.shape, axis=axis)


def _logsumexp(x: Value, axes: Sequence[int], keepdim: bool = False) -> Value:
    top = _clamp(x.reduce("Max", axes), -3e38, 3e38)
    return log(exp(x - top).reduce("Sum", axes)) + top


def _reduce(op: str, x: Value, axes: Any = None, keepdim: bool = False, dtype: Any = None) -> Value:
    if x.dtype.kind != "f":
        return x.cast(np.int64).reduce(op, axes)
    # ONNX Runtime's largest and least pass over a NaN, which must reach the optimiser's guard.
    return x.reduce(op, axes) + _clamp(x, 0, 0).reduce("Sum", axes) if op in ("Max", "Min") else x.reduce(op, axes)


def _argmax(x: Value, axis: int | None = None, keepdim: bool = False) -> Value:
    x, axis = (x.reshape([math.prod(x.shape)]), 0) if axis is None else (x, axis)
    return Value("ArgMax", _resized(x.shape, axis, 1), np.dtype(np.int64), [x], {"axis": axis})


def _threshold_backward(grad: Value, x: Value, threshold: float) -> Value:
    """So steep a ramp is a step, in one pass rather than two."""
    return grad * _real("HardSigmoid", x - threshold if threshold else x, alpha=3e38, beta=0.0)


def _bmm(x: Value, y: Value) -> Value:
    return x.apply("MatMul", (*x.shape[:-1], *y.shape[2:]), y)


def _resized(shape: Sequence[int], axis: int, size: int) -> tuple[int, ...]:
    return tuple(size if place == axis % len(shape) else old for place, old in enumerate(shape))


def _cat(parts: Sequence[Value], axis: int = 0) -> Value:
    dtype = elementwise("Add", *parts[:1], *(constant(0, part.dtype) for part in parts)).dtype
    first, *rest = parts = [part.cast(dtype) for part in parts if math.prod(part.shape)]
    shape = _resized(first.shape, axis, sum(part.shape[axis] for part in parts))
    return first.apply("Concat", shape, *rest, axis=axis) if rest else first


def _stack(parts: Sequence[Value], axis: int = 0) -> Value:
    shape = np.insert(np.array(parts[0].shape, int), axis % (len(parts[0].shape) + 1), 1).tolist()
    return _cat([part.reshape(shape) for part in parts], axis)


def _slice_backward(grad: Value, shape: Sequence[int], axis: int, start: int, end: int = 0, step: int = 1) -> Value:
    if step != 1:
        raise Unsupported("it learns through a slice with a step")
    before = slice(start, None).indices(shape[axis])[0]
    after = shape[axis] - before - grad.shape[axis]
    return grad.apply("Pad", shape, integers([before, after]), constant(0, grad.dtype), integers([axis]))


def _scatter(x: Value, axis: int, index: Value, source: Operand, **attributes: Any) -> Value:
    source = source if isinstance(source, Value) else constant(source, x.dtype).expand(index.shape)
    source = source.slice([0] * len(index.shape), index.shape)
    return x.apply("ScatterElements", x.shape, index, source, axis=axis, **attributes)


def _only_index(indices: Sequence[Value | None]) -> tuple[int, Value]:
    (axis, index), *others = ((axis, index) for axis, index in enumerate(indices) if index is not None)
    if others or index.dtype != np.int64:
        raise Unsupported("it indexes by a mask, or along several axes")
    return axis, index


def _index(x: Value, indices: Sequence[Value | None]) -> Value:
    axis, index = _only_index(indices)
    return x.apply("Gather", (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]), index, axis=axis)


def _index_put(x: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False) -> Value:
    axis, index = _only_index(indices)
    values = values.expand((*x.shape[:axis], *index.shape, *x.shape[axis + 1 :]))
    shape = _resized(x.shape, axis, math.prod(index.shape))
    index = index.reshape(_resized([1] * len(shape), axis, shape[axis])).expand(shape)
    return _scatter(x, axis, index, values.reshape(shape), reduction="add" if accumulate else "none")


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


def _layer_norm_backward(grad: Value, x: Value, shape: Sequence[int], mean: Value, scale: Value, *rest: Any) -> Any:
    normed, rows = (x - mean) * scale, range(len(x.shape) - len(shape))
    by_x = _through_moments(_affine(grad, rest[0]), normed, range(-len(shape), 0)) * scale
    return by_x, (grad * normed).reduce("Sum", rows), grad.reduce("Sum", rows)


def _by_channel(x: Value, *vectors: Any) -> list[Any]:
    """The axes that batch norm averages over, and then each vector, laid along the channels."""
    shape = _resized([1] * len(x.shape), 1, x.shape[1])
    laid = [vector.reshape(shape) if vector and math.prod(vector.shape) else None for vector in vectors]
    return [[0, *range(2, len(x.shape))], *laid]


def _batch_norm(x: Value, *arguments: Any) -> Any:
    """After aten's three results come the new running statistics."""
    axes, weight, bias, old_mean, old_variance = _by_channel(x, *arguments[:4])
    (training, momentum, eps), count = arguments[4:], math.prod(x.shape) // x.shape[1]
    mean, variance = _moments(x, axes) if training else (old_mean, old_variance)
    scale = 1 / sqrt(variance + eps)
    results = [_affine(x - mean, _affine(scale, weight), bias), mean, scale]
    if training and old_mean:
        unbiased = variance * (count / (count - 1))
        results += [old + (new - old) * momentum for old, new in ((old_mean, mean), (old_variance, unbiased))]
    return results


def _batch_norm_backward(grad: Value, x: Value, *arguments: Any) -> Any:
    axes, weight, old_mean, old_variance, mean, scale = _by_channel(x, *arguments[:5])
    training, eps = arguments[5:7]
    mean, scale = (mean, scale) if training else (old_mean, 1 / sqrt(old_variance + eps))
    normed = (x - mean) * scale
    by_x = (_through_moments(grad, normed, axes) if training else grad) * _affine(scale, weight)
    return by_x, (grad * normed).reduce("Sum", axes), grad.reduce("Sum", axes)


_SAME = dict(abs="Abs", neg="Neg", floor="Floor", relu="Relu", minimum="Min", maximum="Max", remainder="Mod")
_SAME |= dict(where="Where", eq="Equal", lt="Less", le="LessOrEqual", gt="Greater", ge="GreaterOrEqual", sign="Sign")
LOWERINGS: dict[str, Callable[..., Any]] = {
    **{name: partial(elementwise, op) for name, op in _SAME.items()},
    **{op.lower(): partial(_real, op) for op in ("Exp", "Log", "Sqrt", "Tanh", "Sigmoid", "Sin", "Cos", "Reciprocal")},
    **{f"logical_{op.lower()}": partial(_logical, op) for op in ("And", "Or", "Not")},
    **{f"bitwise_{op.lower()}": partial(_bitwise, op) for op in ("And", "Or", "Not")},
    **{name: partial(_reduce, op) for name, op in dict(sum="Sum", mean="Mean", amax="Max", amin="Min").items()},
    **dict.fromkeys(["clone", "_to_copy"], lambda x, **_: x),
    "copy": lambda x, source, *_: source.expand(x.shape),
    "fill": lambda x, value: (value if isinstance(value, Value) else constant(value)).expand(x.shape),
    "add": lambda x, y, alpha=1: x + y * alpha,
    "sub": lambda x, y, alpha=1: x - y * alpha,
    "rsub": lambda x, y, alpha=1: y - x * alpha,
    "mul": lambda x, y: x * y,
    "div": _div,
    "floor_divide": partial(_div, rounding_mode="floor"),
    "pow": _pow,
    "rsqrt": lambda x: 1 / sqrt(x),
    "expm1": lambda x: exp(x.cast(np.float64)) - 1,
    "sgn": partial(elementwise, "Sign"),
    "copysign": _copysign,
    "addcmul": _addcmul,
    "lerp": lambda x, end, share: x + (end - x) * share,
    "clamp": _clamp,
    "clamp_min": _clamp,
    "ne": lambda x, y: elementwise("Not", elementwise("Equal", x, y)),
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "all": lambda x, *axes: _reduce("Min", x.cast(bool), *axes),
    "argmax": _argmax,
    "logsumexp": _logsumexp,
    "smooth_l1_loss": _smooth_l1,
    "smooth_l1_loss_backward": _smooth_l1_backward,
    # Activations
    "threshold_backward": _threshold_backward,
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * y * (1 - y),
    "softplus": lambda x, beta=1, threshold=20: _real("Softplus", x * beta) * (1 if beta == 1 else 1 / beta),
    "softplus_backward": lambda grad, x, beta, threshold: grad * sigmoid(x * beta),
    "leaky_relu": lambda x, slope=0.01: _real("LeakyRelu", x, alpha=float(slope)),
    "leaky_relu_backward": lambda grad, x, slope, is_result: grad * ((x > 0) * (1.0 - slope) + slope),
    "elu": lambda x, alpha=1, scale=1, inner=1: where(x > 0, x, (exp(x * inner) - 1) * alpha) * scale,
    "elu_backward": _elu_backward,
    "gelu": lambda x, approximate="none": _real("Gelu", x, approximate=approximate),
    "gelu_backward": _gelu_backward,
    "silu": lambda x: x * sigmoid(x),
    "silu_backward": lambda grad, x: grad * sigmoid(x) * (1 + x * (1 - sigmoid(x))),
    "_softmax": partial(_softmax, "Softmax"),
    "_safe_softmax": lambda x, axis, *_: where(x.reduce("Max", axis) > -math.inf, _softmax("Softmax", x, axis), 0),
    "_log_softmax": partial(_softmax, "LogSoftmax"),
    "_softmax_backward_data": lambda grad, y, axis, dtype: y * (grad - (grad * y).reduce("Sum", axis)),
    "_log_softmax_backward_data": lambda grad, y, axis, dtype: grad - exp(y) * grad.reduce("Sum", axis),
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
    "select_backward": lambda grad, shape, axis, index: _slice_backward(
        grad.reshape(_resized(shape, axis, 1)), shape, axis, index
    ),
    "gather": lambda x, axis, index, sparse_grad=False: x.apply("GatherElements", index.shape, index, axis=axis),
    "scatter": _scatter,
    "scatter_add": partial(_scatter, reduction="add"),
    "index": _index,
    "index_put": _index_put,
}
