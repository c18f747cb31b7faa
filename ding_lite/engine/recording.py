"""`Recording`: one function compiled for arguments of one shape, and checked against eager torch."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ding_lite.engine.cuda_graph import CudaObserver, CudaReplay, on_side_stream
from ding_lite.engine.graph import Unsupported
from ding_lite.engine.recorder import Observer, Recorder, attention_in_steps
from ding_lite.engine.replay import CompiledFunction, NativeReplay
from ding_lite.utils.errors import DingLiteError

if TYPE_CHECKING:
    from ding_lite.engine.native.executable import Repeated

_CHECKED_CALLS = 2
_TOLERANCE = 0.03  # rounding alone comes near 0.01, where it tips a ReLU or a choice of one sample in a batch


class Recording:
    """Calls `function` compiled. The function reads its arguments from `buffers`, which the caller fills each time.

    The first calls are checked: each runs eagerly, is undone, and runs again compiled. So every result is the compiled
    one, and a resumed run rounds as an unbroken one does. If compiling fails, the call returns the eager results and
    sets `obstacle`, after which the recording must not be called.
    """

    def __init__(self, function: Callable[[], Mapping[str, Any]], buffers: list[Tensor]) -> None:
        self.buffers = buffers
        self.was_checked = False  # whether the latest call was a checked one
        self._function = function
        self._calls = 0
        self._device = buffers[0].device
        self._on_cpu = buffers[0].is_cpu
        self._arrays = [buffer.numpy() for buffer in buffers] if self._on_cpu else []
        self._compiled: CompiledFunction | None = None
        self._identity: Any = None  # equal for two recordings of the same operations on the same memory
        self.obstacle: str | None = None

    def __call__(self, threads: int) -> Mapping[str, Any]:
        """`threads` is the most that the run may ever use. The first call's decides how large products are made."""
        self._calls += 1
        self.was_checked = self._calls <= _CHECKED_CALLS
        if self.was_checked or self._compiled is None:
            with nullcontext() if self._on_cpu else on_side_stream(self._device):
                return self._checked(threads)
        results = self._compiled()
        return self._function() if results is None else results

    @property
    def can_repeat(self) -> bool:
        return self._calls >= _CHECKED_CALLS and self.obstacle is None and self._repeated is not None

    def repeat(self, arrays: list[Any], count: int) -> list[dict[str, np.ndarray]]:
        """Call the function `count` times, in one native call. Each array holds the calls' arguments end to end.

        Returns each call's results. There are fewer if a call needs eager torch.
        """
        repeated = self._repeated
        assert repeated is not None
        for stack, array in zip(repeated.arguments, arrays):
            stack[:count] = (array if type(array) is np.ndarray else array.numpy()).reshape(stack[:count].shape)
        count = repeated.run(count)
        outputs = [(name, stack[:count].copy()) for name, stack in repeated.outputs.items()]
        return [{name: stack[call, ...] for name, stack in outputs} for call in range(count)]

    @cached_property
    def _repeated(self) -> "Repeated | None":
        return self._compiled.repeated(self._arrays) if isinstance(self._compiled, NativeReplay) else None

    def fill(self, arrays: list[np.ndarray]) -> None:
        """Copy each array into the first rows of its buffer."""
        if self._on_cpu:
            for view, array in zip(self._arrays, arrays):
                view[: len(array)] = array
        else:
            for buffer, array in zip(self.buffers, arrays):
                buffer[: len(array)].copy_(torch.from_numpy(array), non_blocking=True)

    def fill_whole(self, arrays: list[Any]) -> None:
        """Copy each array or tensor into its buffer, which has its shape."""
        for buffer, view, array in zip_longest(self.buffers, self._arrays, arrays):
            if type(array) is np.ndarray:
                view[...] = array
            else:
                buffer.copy_(array)

    def _checked(self, threads: int) -> Mapping[str, Any]:
        """Run the function both ways from the same state and random seed, and compare."""
        observer = Recorder() if self._on_cpu else CudaObserver()
        generator = torch.default_generator if self._on_cpu else torch.cuda.default_generators[self._device.index]
        first_draw = generator.get_state()
        with attention_in_steps(), observer:
            eager = self._function()
        after = {key: storage.clone() for key, (storage, _) in observer.state.items()}
        last_draw = generator.get_state()
        try:
            with _errors_as_obstacles():
                if observer.obstacle:
                    raise Unsupported(observer.obstacle)
                if not all(map(torch.is_tensor, eager.values())):
                    raise Unsupported("it returns something other than tensors")
                expected = {name: result.detach().clone() for name, result in eager.items()}
                compiled = self._compile(observer, eager, threads)
                for storage, before in observer.state.values():
                    storage.copy_(before)
                generator.set_state(first_draw)
                results = compiled()
                if results is None or not _agree(observer, after, expected, results):
                    raise Unsupported("its compiled form gave other numbers than torch")
                self._compiled = compiled
                return results
        except Unsupported as obstacle:
            self.obstacle = str(obstacle)
            for key, (storage, _) in observer.state.items():
                storage.copy_(after[key])
            generator.set_state(last_draw)
            return eager

    def _compile(self, observer: Observer, results: Mapping[str, Tensor], threads: int) -> CompiledFunction:
        if not isinstance(observer, Recorder):
            return self._compiled or CudaReplay(self._function)
        program = observer.program(results)
        identity = program.structure(), list(observer.state)
        if self._compiled is None:
            self._identity = identity
            return NativeReplay(program, threads)
        if identity != self._identity:
            raise Unsupported("it did not do the same operations on each call")
        return self._compiled


@contextmanager
def _errors_as_obstacles() -> Iterator[None]:
    """Turn a failure of the compiler into `Unsupported`, so that the run goes on in eager torch."""
    try:
        yield
    except (Unsupported, DingLiteError):  # the latter from one of the function's own checks
        raise
    except Exception as error:
        raise Unsupported(f"compiling it failed with {type(error).__name__}: {str(error)[:200]}") from error


def _agree(
    observer: Observer, after: Mapping[int, Tensor], expected: Mapping[str, Tensor], results: Mapping[str, Any]
) -> bool:
    """Whether the compiled call's state and `results` match the eager call's, which are `after` and `expected`."""
    state = (
        _is_close(storage, after[address], before, address in observer.weights)
        for address, (storage, before) in observer.state.items()
    )
    returned = (_is_close(torch.as_tensor(results[name]), eager, 0.0) for name, eager in expected.items())
    return all(state) and all(returned)


def _is_close(actual: Tensor, expected: Tensor, before: Tensor | float, is_weights: bool = False) -> bool:
    """Whether `actual` is near `expected`, as measured against the change from `before`.

    Where a gradient is 0 but for rounding, Adam makes a whole step of that rounding. So weights need agree only for the
    most part; the gradient is checked in full, in Adam's means.
    """
    if torch.equal(actual, expected):
        return True
    finite = expected.isfinite()
    if not torch.equal(finite, actual.isfinite()):
        return False

    def distances(other: Tensor | float) -> Tensor:
        """From `expected`, in float64. Each result is reduced before the next is made, since a network's are large."""
        differences = expected.to(torch.float64, copy=True).sub_(torch.as_tensor(other, dtype=torch.float64))
        return differences.masked_fill_(~finite, 0).abs_()

    if is_weights:
        allowed = _TOLERANCE * distances(before).mean() + 1e-6 * distances(0.0).mean()
        return bool(distances(actual).median() <= allowed)
    slack = 1e-5 if expected.numel() == 1 else 0.0  # a single number, such as a mean loss, may cancel to nearly 0
    allowed = _TOLERANCE * distances(before).norm() + 1e-6 * distances(0.0).norm() + slack
    return bool(distances(actual).norm() <= allowed)
