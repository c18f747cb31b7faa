"""Turns a program's weights, and all that is computed from them alone, into constants."""

from collections.abc import Collection

import numpy as np

from ding_lite.engine.graph import Value, constant
from ding_lite.engine.interpreter import computed
from ding_lite.engine.program import Program


def with_constant_weights(program: Program, arguments: Collection[int]) -> Program:
    """The program's outputs, with no input but those at the addresses `arguments`.

    Only the weights that are used are kept. Guards and writes are dropped: `take` and `put` clamp their positions.
    """
    known: dict[Value, np.ndarray] = {}
    new: dict[Value, Value] = {}

    def folded(value: Value) -> Value:
        if value not in new:
            repeats = tuple(slice(None) if stride else slice(1) for stride in value.layout.strides)
            new[value] = constant(known[value][repeats]).expand(value.shape)
        return new[value]

    for value in Program(program.outputs).values():
        is_an_argument = value.op == "input" and value.array.ctypes.data in arguments
        if not is_an_argument and all(each in known for each in value.inputs):
            known[value] = computed(value, [known[each] for each in value.inputs])
        elif value.op == "require":
            new[value] = folded(value.inputs[0])
        else:
            inputs = tuple(map(folded, value.inputs))
            new[value] = Value(value.op, value.shape, value.dtype, inputs, value.attribute, value.array)
    return Program({name: folded(value) for name, value in program.outputs.items()}).rewritten()
