"""`Executable`: a program's machine code, bound to its memory."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch

from ding_lite.engine.native.jit import Jit, Processor, jit_for
from ding_lite.engine.native.kernels import Kernel, TorchCall
from ding_lite.engine.native.schedule import Call, schedule
from ding_lite.engine.program import Program


class Executable:
    """Runs stretches of native kernels, with any calls of torch between them. It makes none of the program's draws."""

    def __init__(self, program: Program, threads: int = 1, processor: Processor | None = None) -> None:
        self._jit = jit = jit_for(processor)  # which owns the machine code
        if jit.processor.name.startswith("znver") and jit.processor.vector_bytes == 64:
            threads //= 2  # torch's BLAS leaves AMD's widest vectors unused, so two of its threads only match ours
        self._calls, self.outputs = schedule(program, threads)  # the calls keep all the arrays alive
        self._addresses = jit.addresses_of(
            call.kernel for call in self._calls if not isinstance(call.kernel, TorchCall)
        )
        self._tables: list[_Table] = []
        self._stages: list[Callable[[], int]] = []  # each returns 0 to go on
        for is_torchs, group in groupby(self._calls, _is_torchs):
            calls = list(group)
            self._stages += map(_torch_stage, calls) if is_torchs else [self._native_stage(calls)]

    @property
    def is_all_native(self) -> bool:
        return not any(map(_is_torchs, self._calls))

    def run(self) -> bool:
        """Run once. False means that a guard failed, and that none of the program's writes were made."""
        return not any(map(operator.call, self._stages))

    def repeated(self, arguments: Sequence[np.ndarray], most: int) -> "Repeated":
        """The program for up to `most` runs in one call. `arguments` are the inputs that differ from run to run."""
        return Repeated(self._jit, self._addresses, self._calls, arguments, self.outputs, most)

    def _native_stage(self, calls: Sequence[Call]) -> Callable[[], int]:
        self._tables.append(_Table(calls, self._addresses))
        return partial(self._jit.run, self._tables[-1].rows.ctypes.data)


class Repeated:
    """Runs a native program several times in one call. Run i has row i of `arguments` and of `outputs`."""

    def __init__(
        self,
        jit: Jit,
        addresses: Mapping[Kernel, int],
        calls: Sequence[Call],
        arguments: Sequence[np.ndarray],
        outputs: Mapping[str, np.ndarray],
        most: int,
    ) -> None:
        self.arguments = [np.zeros((most, *array.shape), array.dtype) for array in arguments]
        self.outputs = {name: np.zeros((most, *array.shape), array.dtype) for name, array in outputs.items()}
        single, stacked = [*arguments, *outputs.values()], [*self.arguments, *self.outputs.values()]
        self._table, self._calls_in_a_run = _Table(calls, addresses, most), len(calls)
        pointers = self._table.pointers
        places = [pointers[0] == array.ctypes.data for array in single]
        for place, stack in zip(places, stacked):
            pointers[:, place] = stack.ctypes.data + stack.strides[0] * np.arange(most)[:, None]
        self._run = partial(jit.run, self._table.rows.ctypes.data)

    def run(self, count: int) -> int:
        """Make `count` runs. Returns how many were made, which is fewer if a guard failed."""
        rows, end = self._table.rows, count * self._calls_in_a_run
        kernel, rows[end, 0] = rows[end, 0], 0
        try:
            called = self._run()
        finally:
            rows[end, 0] = kernel
        return (called - 1) // self._calls_in_a_run if called else count


class _Table:
    """The `rows` that `Jit.run` takes, to make these calls `runs` times. `pointers` has each run's buffers."""

    def __init__(self, calls: Sequence[Call], addresses: Mapping[Any, int], runs: int = 1) -> None:
        of_one_run = np.array([array.ctypes.data for call in calls for array in call.arrays], np.uintp)
        self.pointers = np.tile(of_one_run, (runs, 1))
        counts = np.tile([len(call.arrays) for call in calls], runs)
        self.rows = np.zeros((len(counts) + 1, 2), np.uintp)
        self.rows[:-1, 0] = [addresses[call.kernel] for call in calls] * runs
        self.rows[:-1, 1] = self.pointers.ctypes.data + (counts.cumsum() - counts) * self.pointers.itemsize


def _is_torchs(call: Call) -> bool:
    return isinstance(call.kernel, TorchCall)


def _torch_stage(call: Call) -> Callable[[], int]:
    assert isinstance(call.kernel, TorchCall)
    function = call.kernel.function
    out, *arguments = (
        torch.from_numpy(array).as_strided(shape, layout.strides, layout.offset)
        for array, (shape, layout) in zip(call.arrays, call.kernel.views)
    )

    def stage() -> int:
        function(*arguments, out=out)
        return 0

    return stage
