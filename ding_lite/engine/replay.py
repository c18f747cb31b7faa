"""Runs a recorded function on the CPU, as native code."""

from collections.abc import Mapping
from typing import Any, Protocol

from ding_lite.engine.program import Program


class CompiledFunction(Protocol):
    """A function of no arguments that is bound to its tensors' memory, and runs with no Python of its own."""

    def __call__(self) -> Mapping[str, Any] | None:
        """Run once, changing the state. The results are overwritten by the next call.

        None means that nothing was changed, since an `if` on a tensor went the other way than when it was recorded, or
        an index was out of range.
        """


class NativeReplay:
    """A `CompiledFunction` whose results are arrays. With several `threads`, torch computes the large products."""

    def __init__(self, program: Program, threads: int = 1) -> None:
        from ding_lite.engine.native.executable import Executable  # which loads LLVM

        self._draws = program.draws
        self._executable = Executable(program, threads)

    def __call__(self) -> Mapping[str, Any] | None:
        for draw in self._draws:
            draw()
        return self._executable.outputs if self._executable.run() else None
