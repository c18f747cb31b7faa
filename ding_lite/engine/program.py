"""`Program`: what a recorded function computes, and where it puts the results."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ding_lite.engine.graph import Value


@dataclass(frozen=True)
class Program:
    """A run calls the `draws`, which fill some inputs with noise. Then it computes every value from the inputs as they
    are, and only if all the `guards` hold does it store the `writes`.
    """

    outputs: Mapping[str, Value]
    writes: Sequence[tuple[np.ndarray, Value]] = ()  # an array that inputs may be reading, and its new contents
    guards: Sequence[Value] = ()  # single bools, beside those of any `require`
    draws: Sequence[Callable[[], Any]] = ()

    @property
    def results(self) -> list[Value]:
        return [*self.outputs.values(), *(value for _, value in self.writes), *self.guards]

    def values(self) -> list[Value]:
        return needed_by(self.results)

    def rewritten(self, rewrite: Callable[[Value], Value] = lambda value: value) -> "Program":
        """The program with each value replaced by `rewrite(value)`, and with equal values computed once.

        Every `require` becomes one of the `guards`.
        """
        distinct: dict[Hashable, Value] = {}
        new: dict[Value, Value] = {}
        guards = []

        def shared(value: Value) -> Value:
            if value in new:
                return new[value]
            inputs = tuple(map(shared, value.inputs))  # these recurse only through what `rewrite` has just made
            key = _own_content(value), inputs
            if key not in distinct:
                distinct[key] = Value(value.op, value.shape, value.dtype, inputs, value.attribute, value.array)
                new[distinct[key]] = distinct[key]
            new[value] = distinct[key]
            return new[value]

        for value in self.values():
            inputs = tuple(new[each] for each in value.inputs)
            if value.op == "require":
                new[value] = inputs[0]
                guards.append(inputs[1])
            elif value.op == "view":  # its input may have become a view too
                new[value] = shared(inputs[0].view(value.shape, *value.layout))
            else:
                new[value] = shared(rewrite(replace(value, inputs=inputs)))
        return Program(
            outputs={name: new[value] for name, value in self.outputs.items()},
            writes=[(array, new[value]) for array, value in self.writes],
            guards=list(dict.fromkeys([*guards, *(new[guard] for guard in self.guards)])),
            draws=self.draws,
        )

    def structure(self) -> Hashable:
        """Equal for two programs that do the same operations on the same constants, whatever memory they read."""
        numbers = {value: number for number, value in enumerate(self.values())}
        operations = [
            (
                _own_content(replace(value, array=None) if value.op == "input" else value),
                *map(numbers.get, value.inputs),
            )
            for value in numbers
        ]
        return *operations, *self.outputs, *map(numbers.get, self.results)


def needed_by(results: Iterable[Value], since: int = 0) -> list[Value]:
    """The `results` and all that they are computed from, oldest first, leaving out any with a serial below `since`."""
    found: set[Value] = set()
    waiting = list(results)
    while waiting:
        value = waiting.pop()
        if value not in found and value.serial >= since:
            found.add(value)
            waiting += value.inputs
    return sorted(found, key=lambda value: value.serial)


def _own_content(value: Value) -> Hashable:
    data = None
    if value.array is not None:
        data = value.array.tobytes() if value.op == "constant" else value.array.ctypes.data
    return value.op, value.shape, value.dtype, value.attribute, data
