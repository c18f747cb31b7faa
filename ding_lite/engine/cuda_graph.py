"""Replaying one recording on a GPU, as a CUDA graph."""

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


class CudaObserver(Observer):
    def meet(self, tensor: Tensor) -> None:
        super().meet(tensor)
        if tensor.is_cpu and tensor.untyped_storage().data_ptr() in self.state:
            raise Unsupported("it uses a tensor on the CPU, where a CUDA graph would not see it change")


class CudaReplay:
    """Make it `on_side_stream`. The function is called once more, which only captures its kernels.

    The function's checks hold on to the graph's own tensors, so after a replay they see that replay's numbers.
    """

    identity = None

    def __init__(self, function: Callable[[], Mapping[str, Tensor]]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with _capturing(self._graph), deferring_checks() as self._checks:
            self._results = {name: result.detach() for name, result in function().items()}

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        self._graph.replay()
        run_checks(self._checks)
        return self._results


@contextmanager
def on_side_stream(device: torch.device) -> Iterator[None]:
    """The default stream cannot capture. The eager call before a capture runs here too, to set up cuBLAS for it."""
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
    """Waiting for the GPU, or freeing another graph, would fail within CUDA and leave torch's generator unusable.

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
        except RuntimeError as error:
            if "synchronizing" not in str(error):
                raise
            raise Unsupported("it waits for the GPU, as a copy to or from the CPU or a boolean index does") from None
