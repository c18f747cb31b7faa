"""Writes one function of LLVM's textual IR, in which every number is a vector with its lanes spelt out.

LLVM's optimiser is never run. That keeps compiling quick, and fixes the order of every floating-point operation.
"""

import itertools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

_WIDEST_SHUFFLE = 4  # times the lanes: a load that would span more is made one element at a time


class Vector(NamedTuple):
    text: str  # a register's name, or a constant
    dtype: np.dtype[Any]
    lanes: int

    @property
    def type(self) -> str:
        return vector_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


class Address(NamedTuple):
    """In the buffer at `slot`, the element `offset` plus each loop counter or other register times its stride."""

    slot: int
    dtype: np.dtype[Any]
    terms: Sequence[tuple[str, int]] = ()
    offset: int = 0


def element_type(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype.kind == "b" else f"i{8 * dtype.itemsize}"


def vector_type(dtype: np.dtype[Any], lanes: int) -> str:
    return f"<{lanes} x {element_type(dtype)}>"


def numbers(values: Iterable[Any], dtype: Any) -> Vector:
    array = np.array(list(values), dtype)
    if array.dtype.kind == "f":  # LLVM takes a real as the bits of a double
        items = [f"0x{struct.pack('>d', item).hex()}" for item in array.tolist()]
    else:
        items = [str(int(item)) for item in array.tolist()]
    kind = element_type(array.dtype)
    if len(set(items)) == 1:
        return Vector(f"splat ({kind} {items[0]})", array.dtype, len(array))
    return Vector(f"<{', '.join(f'{kind} {item}' for item in items)}>", array.dtype, len(array))


def filled(like: Vector, value: Any, dtype: Any = None) -> Vector:
    return numbers([value] * like.lanes, dtype or like.dtype)


class Function:
    """A function that takes a list of pointers, and returns 0, or 1 to stop the program."""

    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self._lines: list[str] = []
        self._slots: set[int] = set()
        self._names = itertools.count()
        self._block = "entry"

    def text(self, name: str, attributes: str, status: str = "0") -> str:
        pointers = [
            f"%place{slot} = getelementptr ptr, ptr %buffers, i64 {slot}\n%buffer{slot} = load ptr, ptr %place{slot}"
            for slot in sorted(self._slots)
        ]
        head = f"define i32 @{name}(ptr %buffers) {attributes} {{"
        return "\n".join([head, "entry:", *pointers, *self._lines, f"ret i32 {status}", "}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self._names)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def binary(self, op: str, x: Vector, y: Vector | float) -> Vector:
        y = y if isinstance(y, Vector) else filled(x, y)
        return x._replace(text=self.emit(f"{op} {x}, {y.text}"))

    def compare(self, op: str, x: Vector, y: Vector | float) -> Vector:
        return self.binary(op, x, y)._replace(dtype=np.dtype(bool))

    def select(self, condition: Vector, x: Vector | float, y: Vector) -> Vector:
        x = x if isinstance(x, Vector) else filled(y, x)
        return y._replace(text=self.emit(f"select {condition}, {x}, {y}"))

    def convert(self, op: str, x: Vector, dtype: Any) -> Vector:
        dtype = np.dtype(dtype)
        return Vector(self.emit(f"{op} {x} to {vector_type(dtype, x.lanes)}"), dtype, x.lanes)

    def intrinsic(self, name: str, x: Vector, *others: Vector) -> Vector:
        """Call an intrinsic whose arguments and result are all reals of one type."""
        function = f"{x.type} @llvm.{name}.v{x.lanes}f{8 * x.dtype.itemsize}"
        self.declarations.add(f"declare {function}({', '.join([x.type] * (1 + len(others)))})")
        return x._replace(text=self.emit(f"call {function}({', '.join(map(str, (x, *others)))})"))

    def shuffle(self, x: Vector, lanes: Iterable[int], y: Vector | None = None) -> Vector:
        """The given `lanes` of x and then y, in that order."""
        mask = numbers(lanes, np.int32)
        return Vector(self.emit(f"shufflevector {x}, {y or x._replace(text='poison')}, {mask}"), x.dtype, mask.lanes)

    def lane(self, x: Vector, index: int) -> str:
        return self.emit(f"extractelement {x}, i32 {index}")

    def loop(
        self, count: int, body: Callable[[str, list[Vector]], Sequence[Vector]], first: Sequence[Vector] = ()
    ) -> list[Vector]:
        """Run `body(counter, carried)`, which returns what is carried on, `count` times. Returns the last of those."""
        if count <= 1:
            return list(body("0", list(first)) if count else first)
        label, before = f"loop{next(self._names)}", self._block
        self._lines += [f"br label %{label}", f"{label}:"]
        self._block, start = label, len(self._lines)
        carried = [each._replace(text=f"%{label}.{index}") for index, each in enumerate(first)]
        last = list(body(f"%{label}.count", carried))
        following = self.emit(f"add nuw nsw i64 %{label}.count, 1")
        self._lines[start:start] = [f"%{label}.count = phi i64 [0, %{before}], [{following}, %{self._block}]"] + [
            f"{now.text} = phi {now.type} [{old.text}, %{before}], [{new.text}, %{self._block}]"
            for now, old, new in zip(carried, first, last)
        ]
        goes_on = self.emit(f"icmp ult i64 {following}, {count}")
        self._block = f"{label}.end"
        self._lines += [f"br i1 {goes_on}, label %{label}, label %{self._block}", f"{self._block}:"]
        return last

    def load(self, address: Address, offsets: Sequence[int]) -> Vector:
        """The elements at these `offsets` from the address. It reads none before the least or after the greatest."""
        pointer, kind = self._pointer(address), _stored(address.dtype)
        low, span = min(offsets), max(offsets) - min(offsets) + 1
        if span <= _WIDEST_SHUFFLE * len(offsets):
            text = self.emit(f"load {vector_type(kind, span)}, {self._at(pointer, kind, low)}")
            vector = Vector(text, kind, span)
            if list(offsets) != list(range(low, low + span)):
                vector = self.shuffle(vector, [offset - low for offset in offsets])
        else:
            vector = self._one_by_one(kind, [self._at(pointer, kind, offset) for offset in offsets])
        return self._in_a_register(vector, address.dtype)

    def load_at(self, slot: int, dtype: np.dtype[Any], positions: Vector) -> Vector:
        kind = _stored(dtype)
        addresses = [Address(slot, dtype, [(self.lane(positions, lane), 1)]) for lane in range(positions.lanes)]
        return self._in_a_register(
            self._one_by_one(kind, [self._at(self._pointer(at), kind, 0) for at in addresses]), dtype
        )

    def store(self, address: Address, offsets: Sequence[int], vector: Vector) -> None:
        pointer, kind = self._pointer(address), _stored(address.dtype)
        if vector.dtype != kind:
            vector = self.convert("zext", vector, kind)
        for lanes in np.split(np.arange(vector.lanes), np.flatnonzero(np.diff(offsets) != 1) + 1):
            part = vector if len(lanes) == vector.lanes else self.shuffle(vector, lanes)
            self._lines.append(f"store {part}, {self._at(pointer, kind, offsets[lanes[0]])}")

    def _one_by_one(self, dtype: np.dtype[Any], places: Sequence[str]) -> Vector:
        vector, kind = Vector("poison", dtype, len(places)), element_type(dtype)
        for lane, place in enumerate(places):
            item = self.emit(f"load {kind}, {place}")
            vector = vector._replace(text=self.emit(f"insertelement {vector}, {kind} {item}, i32 {lane}"))
        return vector

    def _in_a_register(self, vector: Vector, dtype: np.dtype[Any]) -> Vector:
        return self.compare("icmp ne", vector, 0) if dtype.kind == "b" else vector

    def _pointer(self, address: Address) -> str:
        self._slots.add(address.slot)
        pointer, kind = f"%buffer{address.slot}", element_type(_stored(address.dtype))
        for register, stride in address.terms:
            if stride and register != "0":
                pointer = self.emit(f"getelementptr inbounds [{stride} x {kind}], ptr {pointer}, i64 {register}")
        if address.offset:
            pointer = self.emit(f"getelementptr inbounds {kind}, ptr {pointer}, i64 {address.offset}")
        return pointer

    def _at(self, pointer: str, dtype: np.dtype[Any], offset: int) -> str:
        if offset:
            pointer = self.emit(f"getelementptr inbounds {element_type(dtype)}, ptr {pointer}, i64 {offset}")
        return f"ptr {pointer}, align {dtype.itemsize}"


def _stored(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A bool takes a byte in memory."""
    return np.dtype(np.uint8) if dtype.kind == "b" else dtype
