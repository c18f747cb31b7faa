"""Runs a recorded function on the CPU, as native code."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ding_lite.engine.program import Program

if TYPE_CHECKING:
    from ding_lite.engine.native.executable import Repeated

MOST_IN_A_ROW = 32  # runs in one native call, during which nothing can interrupt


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

    def repeated(self, arguments: Sequence[np.ndarray]) -> "Repeated | None":
        """The function for several runs in one call, or None if a run needs Python: to draw noise, or to call torch."""
        if self._draws or not self._executable.is_all_native:
            return None
        return self._executable.repeated(arguments, MOST_IN_A_ROW)
