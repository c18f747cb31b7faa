"""What a tensor's storage holds at each point of a recording, which makes views and in-place changes plain values."""

import math

import numpy as np
from torch import Tensor

from ding_lite.engine.graph import Shape, Unsupported, Value, integers

_View = tuple[int, Shape, Shape]  # offset, shape and strides, in elements


def _places(view: _View) -> np.ndarray:
    """Where in the storage each element is."""
    offset, shape, strides = view
    return np.asarray(offset + sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides)))


class Memory:
    """One storage. `flat` is all its elements in order, before any writes to only a part of it."""

    def __init__(self, flat: Value, is_constant: bool = False) -> None:
        self._flat, self.is_constant, self.was_written = flat, is_constant, False
        self._parts: dict[_View, Value] = {}  # those writes, oldest first
        self._known: dict[_View, Value] = {}

    def whole(self) -> Value:
        for view, value in self._parts.items():
            places = integers(_places(view).ravel())
            self._flat = self._flat.apply("ScatterElements", self._flat.shape, places, value.reshape(places.shape))
        self._parts = {}
        return self._flat

    def read(self, tensor: Tensor) -> Value:
        if (view := self._view_of(tensor)) not in self._known:
            is_stale = any(np.isin(_places(view), _places(part)).any() for part in self._parts)
            self._known[view] = _viewed(self.whole() if is_stale else self._flat, view)
        return self._known[view]

    def write(self, tensor: Tensor, value: Value) -> None:
        view, self.was_written = self._view_of(tensor), True
        if tensor.numel() == self._flat.shape[0]:
            order = sorted(range(tensor.ndim), key=lambda axis: -view[2][axis])
            self._flat, self._parts, self._known = value.transpose(order).reshape(self._flat.shape), {}, {}
        else:
            apart = {part for part in self._parts if not np.isin(_places(view), _places(part)).any()}
            self._known = {part: known for part, known in self._known.items() if part in apart}
            self._parts.pop(view, None)
            self._parts[view] = value
        self._known[view] = value

    def _view_of(self, tensor: Tensor) -> _View:
        if tensor.detach().numpy().dtype != self._flat.dtype:
            raise Unsupported("it views a tensor's bits as another dtype")
        return int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()


def _viewed(flat: Value, view: _View) -> Value:
    """Nearly every view is a block of `flat` laid out on some grid, then transposed and broadcast."""
    (offset, shape, strides), total = view, flat.shape[0]
    narrow = [size if stride else 1 for size, stride in zip(shape, strides)]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    sizes, steps = [1], [1]  # of runs of axes that lie one within the other, innermost first
    for axis in reversed([axis for axis in order if narrow[axis] > 1]):
        if strides[axis] == sizes[-1] * steps[-1]:
            sizes[-1] *= shape[axis]
        else:
            sizes, steps = [*sizes, shape[axis]], [*steps, strides[axis]]
    grid = [outer // inner for inner, outer in zip(steps, [*steps[1:], total])][::-1]
    starts = np.unravel_index(offset, grid) if math.prod(grid) == total else None
    if starts is None or any(np.add(starts, sizes[::-1]) > grid):
        return flat.apply("Gather", shape, integers(_places(view)))
    block = flat.reshape(grid).slice([int(start) for start in starts], sizes[::-1])
    return block.reshape([narrow[axis] for axis in order]).transpose(np.argsort(order).tolist()).expand(shape)
