"""Replaying one recording: as an ONNX Runtime graph on the CPU, or as a CUDA graph."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ding_lite.engine.onnx_model import serialised
from ding_lite.engine.recorder import Recorder


class Replay(Protocol):
    identity: Any  # equal for two recordings of the same operations on the same memory

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        """Changes the state, and returns results that the next call overwrites. With None, it has changed nothing."""


class OnnxReplay:
    """Inputs are bound once to the tensors' own memory. Results are NumPy arrays.

    New state goes to spare arrays, and is copied over only if every `if` on a tensor went as it was recorded.
    """

    def __init__(self, recorder: Recorder, results: Mapping[str, Tensor]) -> None:
        written, assumed = recorder.written(), recorder.assumed
        values = [*map(recorder.value_of, results.values()), *(new for _, new in written), *(x for x, _ in assumed)]
        self._model, self._inputs = serialised(values)
        self._outputs = [np.empty(value.shape, value.dtype) for value in values]
        arrays = iter(self._outputs)
        self._results = dict(zip(results, arrays))
        self._changes = [(storage.numpy(), next(arrays)) for storage, _ in written]
        self._assumed = [(next(arrays), outcome) for _, outcome in assumed]
        self._draws, self._sessions = recorder.draws, dict[int, tuple[Any, Any]]()
        self.identity = self._model, list(results), list(recorder.state), [outcome for _, outcome in assumed]

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        session, binding = self._sessions.get(threads) or self._open(threads)
        for draw in self._draws:
            draw()
        session.run_with_iobinding(binding)
        if self._assumed and any(array != outcome for array, outcome in self._assumed):
            return None
        for storage, array in self._changes:
            storage[:] = array
        return self._results

    def _open(self, threads: int) -> tuple[Any, Any]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores to envs
        session = onnxruntime.InferenceSession(self._model, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in self._inputs.items():
            binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        for place, array in enumerate(self._outputs):
            binding.bind_output(f"out{place}", "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        return self._sessions.setdefault(threads, (session, binding))


class CudaReplay:
    """The function is called once more, which only captures its kernels. Results are tensors."""

    identity = None

    def __init__(self, function: Callable[[], Mapping[str, Tensor]]) -> None:
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph):
            self._results = {name: result.detach() for name, result in function().items()}

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        self._graph.replay()
        return self._results
