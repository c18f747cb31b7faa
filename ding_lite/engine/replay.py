"""Runs a recorded function on the CPU, as an ONNX Runtime graph."""

import os
import sys
from collections.abc import Mapping
from typing import Any, Protocol
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor

from ding_lite.engine.onnx_model import Model
from ding_lite.engine.recorder import Recorder

_DENORMAL = 5e-324
_with_threads: "WeakSet[OnnxReplay]" = WeakSet()


class CompiledFunction(Protocol):
    """A function of no arguments that is bound to its tensors' memory, and runs with no Python of its own."""

    identity: Any  # equal for two recordings of the same operations on the same memory

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        """Run once, changing the state. The results are overwritten by the next call.

        None means that an `if` on a tensor went the other way than when it was recorded, and nothing was changed.
        """


class OnnxReplay:
    """A `CompiledFunction` on ONNX Runtime. Inputs are bound once to the tensors' memory, and results are arrays.

    New state is written in place where that is safe. The rest goes to spare arrays and is copied over afterwards, as
    is all of it where an `if` on a tensor might not go as it was recorded.
    """

    def __init__(self, recorder: Recorder, results: Mapping[str, Tensor]) -> None:
        written = recorder.written()
        assumed = recorder.assumed
        values = [*map(recorder.value_of, results.values()), *(new for _, new in written), *(x for x, _ in assumed)]
        self._model = model = Model(values)
        self._outputs = {name: np.empty(value.shape, value.dtype) for name, value in zip(model.outputs, values)}
        self._changes = []  # each storage that gets its new contents from a spare array, and that array
        names = iter(model.outputs)
        self._results = {key: self._outputs[next(names)] for key in results}
        for (storage, _), name in zip(written, names):
            if not assumed and model.may_overwrite(name, storage.numpy()):
                self._outputs[name] = storage.numpy()
            else:
                self._changes.append((storage.numpy(), self._outputs[name]))
        self._assumed = [(self._outputs[next(names)], outcome) for _, outcome in assumed]
        self._draws = recorder.draws
        self._sessions: dict[int, tuple[Any, Any]] = {}  # a session and its binding, by number of threads
        self.identity = model.serialised, list(results), list(recorder.state), [outcome for _, outcome in assumed]

    def __call__(self, threads: int) -> Mapping[str, Any] | None:
        for draw in self._draws:
            draw()
        # Adam's means for a dead unit decay into denormals, which halve the speed of an update on Intel processors.
        was_flushing = _DENORMAL * 1.0 == 0
        torch.set_flush_denormal(True)
        try:
            session, binding = self._sessions.get(threads) or self._open(threads)
            session.run_with_iobinding(binding)
        finally:
            torch.set_flush_denormal(was_flushing)
        if self._assumed and any(array != outcome for array, outcome in self._assumed):
            return None
        for storage, array in self._changes:
            storage[:] = array
        return self._results

    def _open(self, threads: int) -> tuple[Any, Any]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = 4  # fatal errors only
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.force_spinning_stop", "1")  # idle threads leave the cores to envs
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        session = onnxruntime.InferenceSession(self._model.serialised, options, ["CPUExecutionProvider"])
        binding = session.io_binding()
        for name, array in self._model.inputs.items():
            binding.bind_input(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)
        for name, array in self._outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype.type, self._model.outputs[name].shape, array.ctypes.data)
        if threads > 1:
            _with_threads.add(self)
        return self._sessions.setdefault(threads, (session, binding))


def _close_threaded_sessions() -> None:
    """Close sessions before a fork, since the child would wait for ever for their threads. A call reopens them."""
    while _with_threads:
        _with_threads.pop()._sessions.clear()


if sys.platform != "win32":
    os.register_at_fork(before=_close_threaded_sessions)
