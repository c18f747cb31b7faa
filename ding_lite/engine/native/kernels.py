"""Kernels: the loops that a program is cut into. They hold no addresses, so equal ones are compiled only once.

A kernel is called with a list of buffers, and names each by its place in that list, its slot. It writes to slot 0.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ding_lite.engine.strides import Layout, Shape


class Load(NamedTuple):
    dtype: np.dtype[Any]
    slot: int
    layout: Layout  # over the kernel's shape


class Number(NamedTuple):
    dtype: np.dtype[Any]
    bits: bytes  # so that 0 differs from -0, and NaN equals itself


class Apply(NamedTuple):
    dtype: np.dtype[Any]
    op: str  # an elementwise primitive
    arguments: tuple[int, ...]  # places in the body


class Take(NamedTuple):
    dtype: np.dtype[Any]
    slot: int
    size: int  # of that buffer
    positions: int  # a place in the body


Instruction = Load | Number | Apply | Take
Body = tuple[Instruction, ...]
"""Computes one element. Each instruction uses only earlier ones, and the last gives the result."""


class Map(NamedTuple):
    """Stores `body` at each element of `shape`."""

    shape: Shape
    body: Body
    layout: Layout


class Reduce(NamedTuple):
    """Combines `body` by the elementwise `op` over the axes of `shape` on which `layout` has a stride of 0."""

    shape: Shape
    body: Body
    layout: Layout
    op: str


class Product(NamedTuple):
    """The dense product of slots 1 and 2. The rows of the second must be dense."""

    dtype: np.dtype[Any]
    sizes: Shape  # batch, m, k and n
    left: Layout
    right: Layout


class Transpose(NamedTuple):
    """A dense copy, of `shape` (batch, m, n), of a view of slot 1 whose columns are dense."""

    dtype: np.dtype[Any]
    shape: Shape
    source: Layout


class Put(NamedTuple):
    """Writes or adds `count` values from slot 2, at the positions in slot 1."""

    dtype: np.dtype[Any]
    size: int  # of slot 0
    items: int
    adds: bool


class Check(NamedTuple):
    """Stops the program unless slot 0 holds true. It writes nothing."""


class TorchCall(NamedTuple):
    """Not compiled: this function of tensors is called with views of the other slots, and slot 0 as `out`."""

    function: Callable[..., object]
    views: tuple[tuple[Shape, Layout], ...]  # one for each slot


Kernel = Map | Reduce | Product | Transpose | Put | Check
