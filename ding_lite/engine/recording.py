"""One function on arguments of one shape: recorded, checked against eager torch, and replayed."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_lite.engine.cuda_graph import CudaObserver, CudaReplay, on_side_stream
from ding_lite.engine.graph import Unsupported
from ding_lite.engine.recorder import Observer, Recorder, attention_in_steps
from ding_lite.engine.replay import OnnxReplay, Replay
from ding_lite.utils.errors import DingLiteError

_CHECKED_CALLS = 2
_TOLERANCE = 0.03  # rounding alone comes near 0.01, where it tips a ReLU or a choice of one sample in a batch


class Recording:
    """`function` reads its arguments from `buffers`, which the caller fills before each call.

    A checked call runs eagerly, is undone, and is then replayed. So all results are the replay's, and a resumed run
    rounds as an unbroken one does. Once `obstacle` is set, the latest results were eager, and it must not be called.
    """

    def __init__(self, function: Callable[[], Mapping[str, Any]], buffers: list[Tensor]) -> None:
        self._function, self.buffers, self._calls = function, buffers, -1
        self._device, self._on_cpu = buffers[0].device, buffers[0].is_cpu
        self._arrays = [buffer.numpy() for buffer in buffers] if self._on_cpu else []
        self._replay: Replay | None = None
        self.obstacle: str | None = None

    def __call__(self, threads: int) -> Mapping[str, Any]:
        self._calls += 1
        self.was_checked = self._calls < _CHECKED_CALLS
        if self.was_checked or self._replay is None:
            with nullcontext() if self._on_cpu else on_side_stream(self._device):
                return self._checked(threads)
        return self._replay(threads) or self._function()

    def fill(self, arrays: list[np.ndarray]) -> None:
        """The first rows of each buffer."""
        for buffer, view, array in zip_longest(self.buffers, self._arrays, arrays):
            if view is None:
                buffer[: len(array)].copy_(torch.from_numpy(array), non_blocking=True)
            else:
                view[: len(array)] = array

    def _checked(self, threads: int) -> Mapping[str, Any]:
        observer = Recorder() if self._on_cpu else CudaObserver()
        generator = torch.default_generator if self._on_cpu else torch.cuda.default_generators[self._device.index]
        first_draw = generator.get_state()
        with attention_in_steps(), observer:
            eager = self._function()
        after, last_draw = {key: storage.clone() for key, (storage, _) in observer.state.items()}, generator.get_state()
        try:
            with _explained():
                if observer.obstacle or not all(map(torch.is_tensor, eager.values())):
                    raise Unsupported(observer.obstacle or "it returns something other than tensors")
                expected = {name: result.detach().clone() for name, result in eager.items()}
                replay = self._replay_of(observer, eager)
                for storage, before in observer.state.values():
                    storage.copy_(before)
                generator.set_state(first_draw)
                results = replay(threads)
                if results is None or not _agree(observer, after, expected, results):
                    raise Unsupported("its replay gave other numbers than torch")
                self._replay = replay
                return results
        except Unsupported as obstacle:
            self.obstacle = str(obstacle)
            for key, (storage, _) in observer.state.items():
                storage.copy_(after[key])
            generator.set_state(last_draw)
            return eager

    def _replay_of(self, observer: Observer, results: Mapping[str, Tensor]) -> Replay:
        if not isinstance(observer, Recorder):
            return self._replay or CudaReplay(self._function)
        for result in results.values():
            observer.meet(result)
        replay = OnnxReplay(observer, results)
        if self._replay and replay.identity != self._replay.identity:
            raise Unsupported("it did not do the same operations on each call")
        return self._replay or replay


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (Unsupported, DingLiteError):  # the latter from one of the function's own checks
        raise
    except Exception as error:
        raise Unsupported(f"its replay failed with {type(error).__name__}: {str(error)[:200]}") from error


def _agree(
    observer: Observer, after: Mapping[int, Tensor], expected: Mapping[str, Tensor], results: Mapping[str, Any]
) -> bool:
    state = (
        _is_close(storage, after[address], before, address in observer.weights)
        for address, (storage, before) in observer.state.items()
    )
    returned = (_is_close(torch.as_tensor(results[name]), each, 0.0) for name, each in expected.items())
    return all(state) and all(returned)


def _is_close(found: Tensor, wanted: Tensor, before: Tensor | float, is_weights: bool = False) -> bool:
    """Whether the error is small beside the change from `before`.

    Where a gradient is 0 but for rounding, Adam makes a whole step of that rounding. So weights need agree only for the
    most part; the gradient is checked in full, in Adam's means.
    """
    if torch.equal(found, wanted):
        return True
    found, wanted = found.double(), wanted.double()
    if not torch.equal(finite := wanted.isfinite(), found.isfinite()):
        return False
    error, change, size = (each.where(finite, 0).abs() for each in (found - wanted, wanted - before, wanted))
    if is_weights:
        return bool(error.median() <= _TOLERANCE * change.mean() + 1e-6 * size.mean())
    return bool(error.norm() <= _TOLERANCE * change.norm() + 1e-6 * size.norm() + 1e-5 * (error.numel() == 1))
