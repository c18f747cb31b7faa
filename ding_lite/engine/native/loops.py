"""Emits the kernels that work element by element: `Map`, `Reduce`, `Put` and `Check`."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_lite.engine.native import maths
from ding_lite.engine.native.builder import Address, Function, Vector, numbers
from ding_lite.engine.native.kernels import Apply, Body, Load, Map, Number, Put, Reduce
from ding_lite.engine.strides import Layout, Shape, merged_axes

_SUMS_IN_FLIGHT = 4  # vectors; with one, each addition would wait for the one before
_LONGEST_FLOAT32_SUM = 4096  # terms in one lane, before rounding would show


class Tile(NamedTuple):
    """The elements in one vector: where the loops stand, and each lane's indices from there, (lanes, axes)."""

    counters: Sequence[tuple[str, int, int]]  # a loop's register, its axis, and how far one turn moves along that
    lanes: np.ndarray

    def address(self, slot: int, dtype: np.dtype[Any], layout: Layout) -> tuple[Address, list[int]]:
        terms = [(register, step * layout.strides[axis]) for register, axis, step in self.counters]
        return Address(slot, dtype, terms, layout.offset), (self.lanes @ np.array(layout.strides, int)).tolist()


Visit = Callable[[Tile, list[Vector]], Sequence[Vector]]
"""Emits the work on one tile, and returns the vectors that are carried on to the next."""


def emit_map(f: Function, kernel: Map, width: int) -> None:
    shape, body, layout = _merged(kernel.shape, kernel.body, kernel.layout)

    def store(tile: Tile, carried: list[Vector]) -> list[Vector]:
        result = _computed(f, body, tile)
        f.store(*tile.address(0, result.dtype, layout), result)
        return carried

    _over_tiles(f, shape, range(len(shape)), width, _origin(shape), store)


def emit_reduce(f: Function, kernel: Reduce, width: int) -> None:
    shape, body, layout = _merged(kernel.shape, kernel.body, kernel.layout)
    kept = [axis for axis, stride in enumerate(layout.strides) if stride]
    reduced = [axis for axis, stride in enumerate(layout.strides) if not stride]
    dtype = body[-1].dtype
    runs_along_vectors = reduced[-1] == len(shape) - 1 and shape[-1] >= width // 2
    lanes = min(_SUMS_IN_FLIGHT * width, 2 ** int(math.log2(shape[-1]))) if runs_along_vectors else 1
    is_long = math.prod(shape[axis] for axis in reduced) > _LONGEST_FLOAT32_SUM * lanes
    total_dtype = np.dtype(np.float64) if is_long and kernel.op == "add" and dtype.kind == "f" else dtype

    def neutral(count: int) -> Vector:
        return numbers([_neutral(kernel.op, total_dtype)] * count, total_dtype)

    def combine(tile: Tile, totals: list[Vector]) -> list[Vector]:
        term = _as(f, _computed(f, body, tile), total_dtype)
        if term.lanes < totals[0].lanes:
            padding = [term.lanes] * (totals[0].lanes - term.lanes)
            term = f.shuffle(term, [*range(term.lanes), *padding], neutral(term.lanes))
        return [maths.apply(f, kernel.op, total_dtype, [totals[0], term])]

    def store(tile: Tile, carried: list[Vector]) -> list[Vector]:
        [total] = _over_tiles(f, shape, reduced, lanes, tile, combine, [neutral(lanes * len(tile.lanes))])
        while total.lanes > len(tile.lanes):
            halves = [f.shuffle(total, half) for half in np.split(np.arange(total.lanes), 2)]
            total = maths.apply(f, kernel.op, total_dtype, halves)
        f.store(*tile.address(0, dtype, layout), _as(f, total, dtype))
        return carried

    if runs_along_vectors:
        outputs_at_once = 1
    elif len(shape) - 1 in kept:
        outputs_at_once = _SUMS_IN_FLIGHT * width
    else:
        outputs_at_once = width
    _over_tiles(f, shape, kept, outputs_at_once, _origin(shape), store)


def emit_put(f: Function, kernel: Put) -> None:
    def put_one(counter: str, carried: list[Vector]) -> list[Vector]:
        position = f.load(Address(1, np.dtype(np.int64), [(counter, 1)]), [0])
        place = Address(0, kernel.dtype, [(f.lane(maths.clamp(f, position, 0, kernel.size - 1), 0), 1)])
        item = f.load(Address(2, kernel.dtype, [(counter, 1)]), [0])
        if kernel.adds:
            op = "bitwise_or" if kernel.dtype.kind == "b" else "add"
            item = maths.apply(f, op, kernel.dtype, [f.load(place, [0]), item])
        f.store(place, [0], item)
        return carried

    f.loop(kernel.items, put_one)


def emit_check(f: Function) -> str:
    """Returns the register that holds the function's status."""
    holds = f.lane(f.load(Address(0, np.dtype(bool)), [0]), 0)
    return f.emit(f"select i1 {holds}, i32 0, i32 1")


def _merged(shape: Shape, body: Body, layout: Layout) -> tuple[Shape, Body, Layout]:
    """The same loop over as few axes as its layouts allow."""
    loads = [each for each in body if isinstance(each, Load)]
    shape, (strides, *of_loads) = merged_axes(shape, layout.strides, *(load.layout.strides for load in loads))
    new = {load: load._replace(layout=Layout(load.layout.offset, each)) for load, each in zip(loads, of_loads)}
    return shape, tuple(new[each] if isinstance(each, Load) else each for each in body), Layout(layout.offset, strides)


def _origin(shape: Shape) -> Tile:
    return Tile((), np.zeros((1, len(shape)), int))


def _over_tiles(
    f: Function, shape: Shape, axes: Sequence[int], width: int, tile: Tile, visit: Visit, carried: Sequence[Vector] = ()
) -> list[Vector]:
    """Emit loops over these `axes` from `tile`, with up to `width` of their elements in each tile that is visited.

    Short last axes lie whole within a tile, so narrow arrays fill their vectors too.
    """
    if not axes:
        return list(visit(tile, list(carried)))
    axis, *inner = axes
    step = max(width // math.prod(shape[each] for each in inner), 1)

    def turn(counters: Sequence[tuple[str, int, int]], start: int, count: int, carried: list[Vector]) -> list[Vector]:
        lanes = np.repeat(tile.lanes, count, 0)
        lanes[:, axis] += np.tile(np.arange(start, start + count), len(tile.lanes))
        return _over_tiles(f, shape, inner, width, Tile([*tile.counters, *counters], lanes), visit, carried)

    turns, left_over = divmod(shape[axis], step)
    carried = f.loop(turns, lambda counter, so_far: turn([(counter, axis, step)], 0, step, so_far), carried)
    return turn([], turns * step, left_over, carried) if left_over else carried


def _computed(f: Function, body: Body, tile: Tile) -> Vector:
    results: list[Vector] = []
    for each in body:
        if isinstance(each, Load):
            results.append(f.load(*tile.address(each.slot, each.dtype, each.layout)))
        elif isinstance(each, Number):
            results.append(numbers(np.frombuffer(each.bits * len(tile.lanes), each.dtype), each.dtype))
        elif isinstance(each, Apply):
            results.append(maths.apply(f, each.op, each.dtype, [results[place] for place in each.arguments]))
        else:
            results.append(f.load_at(each.slot, each.dtype, maths.clamp(f, results[each.positions], 0, each.size - 1)))
    return results[-1]


def _as(f: Function, x: Vector, dtype: np.dtype[Any]) -> Vector:
    return x if x.dtype == dtype else maths.apply(f, "cast", dtype, [x])


def _neutral(op: str, dtype: np.dtype[Any]) -> float:
    if op == "add":
        return 0
    low, high = (-math.inf, math.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if op == "maximum" else high
