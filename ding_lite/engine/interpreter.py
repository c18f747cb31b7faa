"""Runs a `Program` in NumPy, one value at a time. It defines what the primitives mean, for tests and for exports."""

import math
from typing import Any

import numpy as np
import torch

from ding_lite.engine.graph import REDUCTIONS, Value
from ding_lite.engine.program import Program

_NOT_IN_NUMPY = {"erf": np.vectorize(math.erf, otypes=[float])}


def interpret(program: Program) -> dict[str, np.ndarray] | None:
    """Run the program once, and return its outputs. None if a guard failed, and then nothing is written."""
    for draw in program.draws:
        draw()
    arrays: dict[Value, np.ndarray] = {}
    for value in program.values():
        inputs = [arrays[each] for each in value.inputs]
        if value.op == "require" and not inputs[1]:
            return None
        arrays[value] = computed(value, inputs)
    if not all(arrays[guard] for guard in program.guards):
        return None
    for array, value in program.writes:
        array[...] = arrays[value].reshape(array.shape)
    return {name: arrays[value] for name, value in program.outputs.items()}


def computed(value: Value, inputs: list[np.ndarray]) -> np.ndarray:
    """A new array with the elements of `value`, given those of its inputs."""
    with np.errstate(all="ignore"):
        return np.array(_elements(value, inputs)).astype(value.dtype, copy=False).reshape(value.shape)


def _elements(value: Value, inputs: list[np.ndarray]) -> Any:
    op = value.op
    if op in ("input", "constant"):
        return value.array
    if op in ("require", "cast"):
        return inputs[0]
    if op == "view":
        return inputs[0].ravel()[value.layout.places(value.shape)]
    if op in REDUCTIONS:
        return getattr(np, REDUCTIONS[op]).reduce(inputs[0], axis=value.attribute)
    if op == "assemble":
        result = np.empty(value.size, value.dtype)
        for layout, part in zip(value.attribute, inputs):
            result[layout.places(part.shape)] = part
        return result
    if op == "convolve":
        result = np.empty(value.shape, value.dtype)
        value.attribute(*map(torch.from_numpy, inputs), out=torch.from_numpy(result))
        return result
    if op == "take":
        return inputs[0].take(inputs[1], mode="clip")
    if op in ("put", "put_add"):
        result = inputs[0].flatten()
        for position, item in zip(inputs[1].clip(0, value.size - 1), inputs[2]):
            result[position] = result[position] + item if op == "put_add" else item
        return result
    function = _NOT_IN_NUMPY.get(op) or getattr(np, op)
    return function(*inputs)
