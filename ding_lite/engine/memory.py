"""Follows what a tensor's storage holds while a function is recorded, so views and in-place writes become values."""

import math
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ding_lite.engine.graph import Shape, Unsupported, Value, integers


class _View(NamedTuple):
    """Where a tensor lies in its storage, counted in elements."""

    offset: int
    shape: Shape
    strides: Shape


def _places(view: _View) -> np.ndarray:
    """Where in the storage each element is."""
    offset, shape, strides = view
    return np.asarray(offset + sum(index * stride for index, stride in zip(np.indices(shape, sparse=True), strides)))


def _overlap(first: _View, second: _View) -> bool:
    return bool(np.isin(_places(first), _places(second)).any())


class StorageContents:
    """Tracks what one tensor storage holds, as a graph value, through reads and writes of its views.

    `flat` is its first contents, as a vector.
    """

    def __init__(self, flat: Value, is_constant: bool = False) -> None:
        self.is_constant = is_constant
        self.was_written = False
        self._flat = flat
        self._parts: dict[_View, Value] = {}  # writes to a part of the storage that `_flat` lacks, oldest first
        self._known: dict[_View, Value] = {}  # the views whose present values have been worked out

    def whole(self) -> Value:
        """All the storage's elements as a vector, with every write applied."""
        for view, value in self._parts.items():
            places = integers(_places(view).ravel())
            self._flat = self._flat.apply("ScatterElements", self._flat.shape, places, value.reshape(places.shape))
        self._parts = {}
        return self._flat

    def read(self, tensor: Tensor) -> Value:
        view = self._view_of(tensor)
        if view not in self._known:
            is_stale = any(_overlap(view, part) for part in self._parts)
            self._known[view] = _viewed(self.whole() if is_stale else self._flat, view)
        return self._known[view]

    def write(self, tensor: Tensor, value: Value) -> None:
        view = self._view_of(tensor)
        self.was_written = True
        if tensor.numel() == self._flat.shape[0]:
            order = sorted(range(tensor.ndim), key=lambda axis: -view.strides[axis])
            self._flat = value.transpose(order).reshape(self._flat.shape)
            self._parts = {}
            self._known = {}
        else:
            apart = {part for part in self._parts if not _overlap(view, part)}
            self._known = {part: known for part, known in self._known.items() if part in apart}
            self._parts.pop(view, None)
            self._parts[view] = value
        self._known[view] = value

    def _view_of(self, tensor: Tensor) -> _View:
        if tensor.detach().numpy().dtype != self._flat.dtype:
            raise Unsupported("it views a tensor's bits as another dtype")
        return _View(int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())


def _viewed(flat: Value, view: _View) -> Value:
    """The elements of the storage `flat` that `view` selects.

    Nearly every view is a block of `flat` laid out on some grid, then transposed and broadcast. Any other is gathered.
    """
    offset, shape, strides = view
    total = flat.shape[0]
    narrow = [size if stride else 1 for size, stride in zip(shape, strides)]
    order = sorted(range(len(shape)), key=lambda axis: -strides[axis])
    sizes, steps = [1], [1]  # of runs of axes that lie one within the other, innermost first
    for axis in reversed([axis for axis in order if narrow[axis] > 1]):
        if strides[axis] == sizes[-1] * steps[-1]:
            sizes[-1] *= shape[axis]
        else:
            sizes.append(shape[axis])
            steps.append(strides[axis])
    grid = [outer // inner for inner, outer in zip(steps, [*steps[1:], total])][::-1]
    starts = np.unravel_index(offset, grid) if math.prod(grid) == total else None
    if starts is None or any(np.add(starts, sizes[::-1]) > grid):
        return flat.apply("Gather", shape, integers(_places(view)))
    block = flat.reshape(grid).slice([int(start) for start in starts], sizes[::-1])
    return block.reshape([narrow[axis] for axis in order]).transpose(np.argsort(order).tolist()).expand(shape)
