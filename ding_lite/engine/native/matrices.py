"""Emits the kernels that work on blocks of a matrix in registers: `Product` and `Transpose`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ding_lite.engine.native.builder import Address, Function, Vector, numbers
from ding_lite.engine.native.kernels import Product, Transpose

_MOST_ROWS = 8  # in a block of a product; each needs a pointer of its own
_SQUARE = 8  # elements on a side of a block that is transposed in registers


class Block(NamedTuple):
    """A run of `size` rows or columns, which starts at `start` plus `counter` times `size`."""

    counter: str
    start: int
    size: int

    def terms(self, stride: int) -> list[tuple[str, int]]:
        return [(self.counter, self.size * stride)]


def emit_product(f: Function, kernel: Product, width: int, registers: int) -> None:
    """Each block of the result is summed in registers, from a row of the right factor and a column of the left."""
    batches, m, k, n = kernel.sizes
    dtype, left, right = kernel.dtype, kernel.left, kernel.right
    most_vectors = registers // 8

    def block(batch: str, rows: Block, columns: Block) -> None:
        spans = [range(start, min(start + width, columns.size)) for start in range(0, columns.size, width)]

        def add_a_term(depth: str, sums: list[Vector]) -> list[Vector]:
            terms = [(batch, right.strides[0]), *columns.terms(1), (depth, right.strides[1])]
            row = [f.load(Address(2, dtype, terms, right.offset + columns.start), span) for span in spans]
            terms = [(batch, left.strides[0]), *rows.terms(left.strides[1]), (depth, left.strides[2])]
            column = Address(1, dtype, terms, left.offset + rows.start * left.strides[1])
            totals = iter(sums)
            new_sums = []
            for index in range(rows.size):
                item = f.load(column, [index * left.strides[1]])
                spread = {part.lanes: f.shuffle(item, [0] * part.lanes) for part in row}
                new_sums += [f.intrinsic("fmuladd", spread[part.lanes], part, next(totals)) for part in row]
            return new_sums

        zeros = [numbers([0] * len(span), dtype) for span in spans]
        sums = iter(f.loop(k, add_a_term, zeros * rows.size))
        corner = Address(0, dtype, [(batch, m * n), *columns.terms(1), *rows.terms(n)], rows.start * n + columns.start)
        for index in range(rows.size):
            for span in spans:
                f.store(corner, [index * n + lane for lane in span], next(sums))

    def panel(batch: str, columns: Block) -> None:
        vectors = -(-columns.size // width)
        most_rows = min((registers - vectors - 2) // vectors, _MOST_ROWS)
        # A height that divides m needs no second copy of the code for the rows left over.
        dividing = [rows for rows in range(most_rows, 2 * most_rows // 3 - 1, -1) if m % rows == 0]
        _in_blocks(f, m, dividing[0] if dividing else most_rows, lambda rows: block(batch, rows, columns))

    _repeat(f, batches, lambda batch: _in_blocks(f, n, most_vectors * width, lambda columns: panel(batch, columns)))


def emit_transpose(f: Function, kernel: Transpose) -> None:
    batches, m, n = kernel.shape
    dtype, source = kernel.dtype, kernel.source

    def block(batch: str, rows: Block, columns: Block) -> None:
        stride = source.strides[2]
        terms = [(batch, source.strides[0]), *rows.terms(1), *columns.terms(stride)]
        old = Address(1, dtype, terms, source.offset + rows.start + columns.start * stride)
        if rows.size == columns.size == _SQUARE:
            lines = _transposed(
                f, [f.load(old, range(line * stride, line * stride + _SQUARE)) for line in range(_SQUARE)]
            )
        else:
            lines = [
                f.load(old, [line + column * stride for column in range(columns.size)]) for line in range(rows.size)
            ]
        new = Address(0, dtype, [(batch, m * n), *rows.terms(n), *columns.terms(1)], rows.start * n + columns.start)
        for index, line in enumerate(lines):
            f.store(new, range(index * n, index * n + columns.size), line)

    def strip(batch: str, rows: Block) -> None:
        _in_blocks(f, n, _SQUARE, lambda columns: block(batch, rows, columns))

    _repeat(f, batches, lambda batch: _in_blocks(f, m, _SQUARE, lambda rows: strip(batch, rows)))


def _transposed(f: Function, lines: Sequence[Vector]) -> Sequence[Vector]:
    """Swap the off-diagonal blocks of a square, of side 1, then 2, then 4."""
    for side in 1, 2, 4:
        first = [lane - side + _SQUARE if lane & side else lane for lane in range(_SQUARE)]
        second = [lane + _SQUARE if lane & side else lane + side for lane in range(_SQUARE)]
        lines = [
            f.shuffle(lines[index & ~side], second if index & side else first, lines[index | side])
            for index in range(_SQUARE)
        ]
    return lines


def _repeat(f: Function, count: int, emit: Callable[[str], None]) -> None:
    def turn(counter: str, carried: list[Vector]) -> list[Vector]:
        emit(counter)
        return carried

    f.loop(count, turn)


def _in_blocks(f: Function, total: int, size: int, emit: Callable[[Block], None]) -> None:
    _repeat(f, total // size, lambda counter: emit(Block(counter, 0, size)))
    if total % size:
        emit(Block("0", total - total % size, total % size))
