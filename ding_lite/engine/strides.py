"""Where the elements of a strided view lie in a block of memory."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Element (i, j, ...) of some shape lies at offset + i·strides[0] + j·strides[1] + ..., counted in elements."""

    offset: int
    strides: Shape

    @classmethod
    def of(cls, shape: Sequence[int], offset: int, strides: Sequence[int]) -> "Layout":
        """The layout with a stride of 0 on each axis of size 1, so that equal views have equal layouts."""
        return cls(int(offset), tuple(int(stride) if size > 1 else 0 for size, stride in zip(shape, strides)))

    @classmethod
    def dense(cls, shape: Sequence[int]) -> "Layout":
        """Row-major order, with no gaps."""
        return cls.of(shape, 0, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])

    def places(self, shape: Sequence[int]) -> np.ndarray:
        indices = np.indices(shape, sparse=True)
        return np.asarray(self.offset + sum(index * stride for index, stride in zip(indices, self.strides)))

    def repeats(self, shape: Sequence[int]) -> bool:
        """Whether it is broadcast along some axis."""
        return any(size > 1 and not stride for size, stride in zip(shape, self.strides))

    def may_overlap_itself(self, shape: Sequence[int]) -> bool:
        """Whether two elements may lie in one place, as in a broadcast or in sliding windows."""
        reach = 0
        for stride, size in sorted(zip(self.strides, shape)):
            if size > 1 and stride <= reach:
                return True
            reach += stride * (size - 1)
        return False


def merged_axes(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Shape, list[Shape]]:
    """The same loops over fewer axes: without those of size 1, and with neighbours joined where all `strides` allow."""
    sizes: list[int] = []
    steps: list[Shape] = []  # for each merged axis, its stride in each of `strides`
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        step = tuple(each[axis] for each in strides)
        if steps and steps[-1] == tuple(stride * size for stride in step):
            sizes[-1] *= size
            steps[-1] = step
        else:
            sizes.append(size)
            steps.append(step)
    return tuple(sizes), [tuple(step[index] for step in steps) for index in range(len(strides))]


def composed(shape: Sequence[int], outer: Layout, view_shape: Sequence[int], view: Layout) -> Layout | None:
    """The layout in memory of a view of a view, or None if no strides describe it.

    `outer` picks elements of `shape` from the first view, as if that were dense.
    """
    sizes, (steps,) = merged_axes(view_shape, view.strides)
    if not sizes:
        return Layout(view.offset, (0,) * len(shape))

    def digits(place: int) -> list[int]:
        return [place // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes)]

    first, moves = digits(outer.offset), [digits(stride) for stride in outer.strides]
    for axis, size in enumerate(sizes):
        if first[axis] + sum((count - 1) * move[axis] for count, move in zip(shape, moves)) >= size:
            return None  # some step would carry over into the next axis
    offset, *strides = (sum(digit * step for digit, step in zip(each, steps)) for each in [first, *moves])
    return Layout.of(shape, view.offset + offset, strides)
