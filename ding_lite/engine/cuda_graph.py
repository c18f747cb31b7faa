"""Compiling a function for a GPU, as a CUDA graph."""

import gc
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ding_lite.engine.checks import deferring_checks, run_checks
from ding_lite.engine.graph import Unsupported
from ding_lite.engine.recorder import Observer
from ding_lite.utils.errors import DingLiteError


class CudaObserver(Observer):
    """An `Observer` that also refuses state on the CPU."""

    def meet(self, tensor: Tensor) -> None:
        super().meet(tensor)
        if tensor.is_cpu and tensor.untyped_storage().data_ptr() in self.state:
            raise Unsupported("it uses a tensor on the CPU, where a CUDA graph would not see it change")


class CudaReplay:
    """A `CompiledFunction` as a CUDA graph. Make it within `on_side_stream`.

    Making it calls `function` once more, which captures the kernels and does not run them. The function's checks
    keep the graph's own tensors, so after each run they see that run's numbers.
    """

    def __init__(self, function: Callable[[], Mapping[str, Tensor]]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with _capturing(self._graph), deferring_checks() as self._checks:
            self._results = {name: result.detach() for name, result in function().items()}

    def __call__(self) -> Mapping[str, Any] | None:
        self._graph.replay()
        run_checks(self._checks)
        return self._results


@contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """Run on a second CUDA stream, since the default one cannot capture.

    The eager call before a capture must run here too, to set up cuBLAS for this stream.
    """
    main, side = torch.cuda.current_stream(device), _side_stream(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph) -> Iterator[None]:
    """Capture the kernels of the enclosed code into `graph`, or raise `Unsupported`.

    Waiting for the GPU, or freeing another graph, would fail within CUDA and leave torch's generator unusable.
    So torch is made to raise before it waits, and the garbage collector is paused.
    """
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        graph.capture_begin(capture_error_mode="thread_local")
        stack.callback(graph.capture_end)
        stack.callback(torch.cuda.set_sync_debug_mode, torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except DingLiteError:
            raise
        except RuntimeError as error:
            # The same call has just run eagerly, so the capture is the cause. torch has no class for a refused wait.
            raise Unsupported(
                f"a CUDA graph cannot capture it ({str(error)[:200]}). Such code usually waits for the GPU, as a copy "
                "to or from the CPU or a boolean index does"
            ) from error
