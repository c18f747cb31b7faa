"""From a `Program` to the parts of a C function."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ding_lite.engine.c.expressions import HELPERS, literals, stored_type
from ding_lite.engine.c.folding import with_constant_weights
from ding_lite.engine.c.loops import Buffer, Lines, loops_for, nested
from ding_lite.engine.graph import Unsupported, Value
from ding_lite.engine.native.fusion import Step, steps_for
from ding_lite.engine.native.schedule import in_a_buffer
from ding_lite.engine.program import Program

MOST_CONSTANTS, MOST_STACK_BYTES = 4_000_000, 512_000
_SCRATCH = {"float": "reals", "int32_t": "integers", "uint8_t": "bytes"}


class CFunction(NamedTuple):
    definitions: Lines  # of the constants and helpers, which stand before the function
    body: Lines
    constant_bytes: int
    stack_bytes: int  # of its arrays


def c_function(program: Program, arguments: Mapping[str, np.ndarray]) -> CFunction:
    """`arguments` has the array that stood for each of the C function's inputs while the program was recorded.

    Each output is written to the C array of its name, once all the inputs have been read.
    """
    names = {array.ctypes.data: name for name, array in arguments.items()}
    program = with_constant_weights(program, names)
    outputs = {name: in_a_buffer(value) for name, value in program.outputs.items()}
    steps = steps_for(list(outputs.values()))
    buffers, scratch_sizes = _scratch(steps, list(outputs.values()))
    stack_bytes = sum(size * (1 if kind == "uint8_t" else 4) for kind, size in scratch_sizes.items())
    used = list(dict.fromkeys(value for step in steps for value in step.buffers if value.array is not None))
    constants = [value for value in used if value.op == "constant"]
    if (count := sum(value.size for value in constants)) > MOST_CONSTANTS:
        raise Unsupported(f"it has {count:,} weights, and the limit is {MOST_CONSTANTS:,}")
    if stack_bytes > MOST_STACK_BYTES:
        raise Unsupported(f"it needs {stack_bytes:,} bytes of stack, and the limit is {MOST_STACK_BYTES:,}")
    buffers |= {value: Buffer(f"constants{number}", 0, value.dtype) for number, value in enumerate(constants)}
    buffers |= {value: Buffer(names[value.array.ctypes.data], 0, value.dtype) for value in used if value.op == "input"}

    body = [f"{kind} {_SCRATCH[kind]}[{size}];" for kind, size in scratch_sizes.items()]
    body += [f"(void){name};" for name in arguments if all(buffers[value].name != name for value in used)]
    for step in steps:
        body += loops_for(step, [buffers[value] for value in step.buffers])
    for name, value in outputs.items():
        body += nested([("i", value.size)], [f"{name}[i] = {buffers[value].at(0, ('i', 1))};"])
    definitions = [line for value in constants for line in constant_array(buffers[value].name, value.array)]
    definitions += [text for name, text in HELPERS.items() if any(re.search(rf"\b{name}\(", line) for line in body)]
    constant_bytes = sum(value.size * (1 if stored_type(value.dtype) == "uint8_t" else 4) for value in constants)
    return CFunction(definitions, body, constant_bytes, stack_bytes)


def constant_array(name: str, array: np.ndarray) -> Lines:
    numbers = literals(array)
    rows = ["    " + ", ".join(numbers[start : start + 7]) + "," for start in range(0, len(numbers), 7)]
    return [f"static const {stored_type(array.dtype)} {name}[{array.size}] = {{", *rows, "};"]


def _scratch(steps: Sequence[Step], kept: Sequence[Value]) -> tuple[dict[Value, Buffer], dict[str, int]]:
    """Each computed value's place in the array of its type, and those arrays' sizes. A dead value's place is reused."""
    last_uses = {value: index for index, step in enumerate(steps) for value in step.buffers}
    buffers: dict[Value, Buffer] = {}
    live: dict[str, dict[Value, range]] = defaultdict(dict)
    sizes: dict[str, int] = {}
    for index, step in enumerate(steps):
        result, kind = step.buffers[0], stored_type(step.buffers[0].dtype)
        if result not in buffers:
            start = 0
            for taken in sorted(live[kind].values(), key=lambda places: places.start):
                if taken.start >= start + result.size:
                    break
                start = taken.stop
            live[kind][result] = range(start, start + result.size)
            buffers[result] = Buffer(_SCRATCH[kind], start, result.dtype)
            sizes[kind] = max(sizes.get(kind, 0), start + result.size)
        for value in step.buffers:
            if last_uses[value] == index and all(value is not each for each in kept):
                live[stored_type(value.dtype)].pop(value, None)
    return buffers, sizes
