"""Follows what a tensor's storage holds while a function is recorded, so views and in-place writes become values."""

from typing import NamedTuple

import numpy as np
from torch import Tensor

from ding_lite.engine.graph import Unsupported, Value, assembled
from ding_lite.engine.strides import Layout, Shape


class _View(NamedTuple):
    """Where a tensor lies in its storage."""

    shape: Shape
    layout: Layout

    def overlaps(self, other: "_View") -> bool:
        return bool(np.isin(self.layout.places(self.shape), other.layout.places(other.shape)).any())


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
        if self._parts:
            parts = [(view.layout, value) for view, value in self._parts.items()]
            self._flat = assembled(self._flat.shape, [(Layout.dense(self._flat.shape), self._flat), *parts])
            self._parts = {}
        return self._flat

    def read(self, tensor: Tensor) -> Value:
        view = self._view_of(tensor)
        if view not in self._known:
            is_stale = any(view.overlaps(part) for part in self._parts)
            self._known[view] = (self.whole() if is_stale else self._flat).view(view.shape, *view.layout)
        return self._known[view]

    def write(self, tensor: Tensor, value: Value) -> None:
        view = self._view_of(tensor)
        if view.layout.may_overlap_itself(view.shape):
            raise Unsupported("it writes to a tensor whose elements share memory")
        self.was_written = True
        if tensor.numel() == self._flat.size:
            order = sorted(range(tensor.ndim), key=lambda axis: -view.layout.strides[axis])
            self._flat = value.transpose(order).reshape(self._flat.shape)
            self._parts = {}
            self._known = {}
        else:
            apart = {part for part in self._parts if not view.overlaps(part)}
            self._known = {part: known for part, known in self._known.items() if part in apart}
            self._parts.pop(view, None)
            self._parts[view] = value
        self._known[view] = value

    def _view_of(self, tensor: Tensor) -> _View:
        if tensor.detach().numpy().dtype != self._flat.dtype:
            raise Unsupported("it views a tensor's bits as another dtype")
        return _View(tuple(tensor.shape), Layout.of(tensor.shape, int(tensor.storage_offset()), tensor.stride()))
