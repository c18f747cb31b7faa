"""Lowerings of pooling over images, as reductions of sliding windows. Their gradients are left to torch."""

import math
from collections.abc import Sequence

import numpy as np

from ding_lite.engine.graph import Unsupported, Value, assembled, constant, elementwise
from ding_lite.engine.strides import Layout

Pair = Sequence[int]
"""For the height and the width, or one number for both."""
_WINDOW = (-2, -1)  # the axes of `_windows` that lie within one window


def _pair(numbers: Pair) -> np.ndarray:
    return np.broadcast_to(numbers, 2)


def _padded(x: Value, padding: Pair, filling: float) -> Value:
    rows, columns = _pair(padding).tolist()
    if not rows and not columns:
        return x
    shape = (*x.shape[:-2], x.shape[-2] + 2 * rows, x.shape[-1] + 2 * columns)
    whole = Layout.dense(shape)
    inside = Layout.of(x.shape, rows * shape[-1] + columns, whole.strides)
    return assembled(shape, [(whole, constant(filling, x.dtype).expand(shape)), (inside, x)])


def _windows(x: Value, size: Pair, stride: Pair, dilation: Pair = (1,)) -> Value:
    """(..., height, width) → (..., windows down, windows across, a window's height, its width)."""
    sizes, steps, gaps = _pair(size), _pair(stride or size), _pair(dilation)
    counts = (np.array(x.shape[-2:]) - gaps * (sizes - 1) - 1) // steps + 1
    strides = Layout.dense(x.shape).strides
    return x.view([*x.shape[:-2], *counts, *sizes], 0, [*strides[:-2], *(steps * strides[-2:]), *(gaps * strides[-2:])])


def max_pool(x: Value, size: Pair, stride: Pair, padding: Pair, dilation: Pair) -> tuple[Value, Value]:
    """Each window's greatest element, and its place in its image."""
    if x.dtype.kind != "f":
        raise Unsupported("it pools integers")
    windows = _windows(_padded(x, padding, -math.inf), size, stride, dilation)
    greatest = windows.reduce("max", _WINDOW)
    count = math.prod(x.shape[-2:])
    places = _padded(constant(np.arange(count).reshape(x.shape[-2:]), np.int32), padding, count)
    is_greatest = windows.equals(greatest) | ~windows.equals(windows)
    candidates = elementwise("where", is_greatest, _windows(places, size, stride, dilation), count)
    return greatest, candidates.reduce("min", _WINDOW)


def average_pool(x: Value, size: Pair, stride: Pair, padding: Pair) -> Value:
    if x.dtype.kind != "f":
        raise Unsupported("it pools integers")
    return _windows(_padded(x, padding, 0), size, stride).reduce("mean", _WINDOW)


def adaptive_average_pool(x: Value, counts: Pair) -> Value:
    size, rest = np.divmod(x.shape[-2:], _pair(counts))
    if rest.any():
        raise Unsupported("it pools over windows of uneven sizes")
    return average_pool(x, size.tolist(), (), (0,))
