"""Orders a program's kernels, guards and writes, and gives every buffer its memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ding_lite.engine.graph import Value, input_from
from ding_lite.engine.native.fusion import Step, steps_for
from ding_lite.engine.native.kernels import Check, Kernel, Load, Map, Take, TorchCall
from ding_lite.engine.native.products import arranged
from ding_lite.engine.program import Program
from ding_lite.engine.strides import Layout

_ALIGNMENT = 64  # bytes: a cache line, and the widest vector


class Call(NamedTuple):
    kernel: Kernel | TorchCall
    arrays: list[np.ndarray]  # by slot


def schedule(program: Program, threads: int) -> tuple[list[Call], dict[str, np.ndarray]]:
    """The calls that run the program, and the arrays in which they leave its outputs."""
    program = program.rewritten(lambda value: arranged(value, threads) if value.op == "matmul" else value)
    outputs = {
        name: _new_array(value.size, value.dtype).reshape(value.shape) for name, value in program.outputs.items()
    }
    destinations = [*zip(outputs.values(), program.outputs.values()), *program.writes]
    writes = [(array, in_a_buffer(value)) for array, value in destinations]
    guards = list(map(in_a_buffer, program.guards))
    steps = _with_checks(steps_for([*guards, *(value for _, value in writes)]), set(guards))

    memory: dict[Value, np.ndarray] = {}
    late_copies = []
    for index, (array, value) in enumerate(writes):
        if value not in memory and (index < len(outputs) or _may_write_in_place(array, value, steps)):
            memory[value] = array
        else:
            target = input_from(array)
            flat = Layout.dense([value.size])
            late_copies.append(Step(Map((value.size,), (Load(value.dtype, 1, flat),), flat), [target, value]))
    steps += late_copies
    memory |= _scratch_memory(steps, memory)
    calls = [Call(kernel, [memory.get(value, value.array) for value in buffers]) for kernel, buffers in steps]
    return calls, outputs


def in_a_buffer(value: Value) -> Value:
    """A value with the same elements in the same order, which some kernel writes to a buffer."""
    if value.size == value.source.size and value.layout == Layout.dense(value.shape):
        value = value.source
    if value.op in ("view", "input", "constant"):
        return Value("copy", value.shape, value.dtype, (value,))
    return value


def _with_checks(steps: Sequence[Step], guards: set[Value]) -> list[Step]:
    last_steps = {step.buffers[0]: index for index, step in enumerate(steps)}
    checked = []
    for index, step in enumerate(steps):
        checked.append(step)
        if step.buffers[0] in guards and last_steps[step.buffers[0]] == index:
            checked.append(Step(Check(), step.buffers[:1]))
    return checked


def _may_write_in_place(array: np.ndarray, value: Value, steps: Sequence[Step]) -> bool:
    """Whether `value` may be computed straight into `array`: no guard is left, and nothing needs the old contents."""
    first = next(index for index, step in enumerate(steps) if step.buffers[0] is value)
    for index, (kernel, buffers) in enumerate(steps[first:]):
        if isinstance(kernel, Check):
            return False
        for slot, buffer in enumerate(buffers):
            if buffer.op == "input" and np.may_share_memory(buffer.array, array):
                is_the_array = buffer.array.ctypes.data == array.ctypes.data and buffer.dtype == array.dtype
                if index or not is_the_array or not _reads_only_where_it_writes(kernel, slot):
                    return False
    return True


def _reads_only_where_it_writes(kernel: Kernel | TorchCall, slot: int) -> bool:
    if not isinstance(kernel, Map):
        return False
    reads = [each for each in kernel.body if isinstance(each, Load | Take) and each.slot == slot]
    return all(isinstance(read, Load) and read.layout == kernel.layout for read in reads)


def _scratch_memory(steps: Sequence[Step], placed: Mapping[Value, np.ndarray]) -> dict[Value, np.ndarray]:
    """Memory for every other buffer. A block is used again once its value is dead, so that it stays in the cache."""
    last_uses = {value: index for index, step in enumerate(steps) for value in step.buffers}
    free_blocks: dict[int, list[np.ndarray]] = defaultdict(list)  # by their bytes
    blocks: dict[Value, np.ndarray] = {}
    for index, step in enumerate(steps):
        result = step.buffers[0]
        if result not in blocks and result not in placed and result.array is None:
            size = result.size * result.dtype.itemsize
            blocks[result] = free_blocks[size].pop() if free_blocks[size] else _new_array(size, np.dtype(np.uint8))
        for value in dict.fromkeys(step.buffers):
            if value in blocks and last_uses[value] == index:
                free_blocks[blocks[value].size].append(blocks[value])
    return {value: block.view(value.dtype) for value, block in blocks.items()}


def _new_array(size: int, dtype: np.dtype[np.generic]) -> np.ndarray:
    raw = np.zeros(size * dtype.itemsize + _ALIGNMENT, np.uint8)
    start = -raw.ctypes.data % _ALIGNMENT
    return raw[start : start + size * dtype.itemsize].view(dtype)
