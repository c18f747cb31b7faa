"""`Executable`: a program's machine code, bound to its memory."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import groupby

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
        addresses = jit.addresses_of(call.kernel for call in self._calls if not isinstance(call.kernel, TorchCall))
        self._tables: list[np.ndarray] = []
        self._stages: list[Callable[[], int]] = []  # each returns 1 to stop
        for is_torchs, group in groupby(self._calls, lambda call: isinstance(call.kernel, TorchCall)):
            calls = list(group)
            self._stages += map(_torch_stage, calls) if is_torchs else [self._native_stage(calls, jit, addresses)]

    def run(self) -> bool:
        """Run once. False means that a guard failed, and that none of the program's writes were made."""
        return not any(map(operator.call, self._stages))

    def _native_stage(self, calls: Sequence[Call], jit: Jit, addresses: Mapping[Kernel, int]) -> Callable[[], int]:
        pointers = np.array([array.ctypes.data for call in calls for array in call.arrays], np.uintp)
        table = np.zeros((len(calls) + 1, 2), np.uintp)
        place = pointers.ctypes.data
        for row, (kernel, arrays) in enumerate(calls):
            assert not isinstance(kernel, TorchCall)
            table[row] = addresses[kernel], place
            place += len(arrays) * pointers.itemsize
        self._tables += [pointers, table]
        return partial(jit.run, table.ctypes.data)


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
