"""Runs a policy's updates and its acting: replayed where that is known to be right, and in eager torch otherwise."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.devices import on_device
from ding_lite.engine.recording import Recording
from ding_lite.engine.threads import Threads
from ding_lite.engine.watch import Watch, obstacle_in
from ding_lite.utils.notices import current_sink, inform, notify

_ARRAYS = (Tensor, np.ndarray)
_MOST_RECORDINGS, _MOST_CHANGES = 24, 20
_SIGHTINGS = 50  # of a batch of another shape than the first, before recording it pays


class Compiler:
    """`compile` is `policy.compile`. A copy starts with no recordings, since those are bound to one policy's memory."""

    def __init__(self, compile: bool | None, quiet: bool = False) -> None:
        self._compile, self._changes, self._quiet = compile, 0, quiet
        self.obstacles: dict[str, str] = {}  # why "updates" or "acting" is eager
        self._recordings: dict[Hashable, Recording] = {}
        self._shapes: Counter[Hashable] = Counter()
        self._watch: Watch | None = None
        self.is_private = False  # no user's code can reach the networks, so they need no watching
        self._said: str | None = None
        if compile is False:
            self.stay_eager("policy.compile is False")

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiler, (self._compile, self._quiet), {"obstacles": self.obstacles}

    def sibling(self) -> "Compiler":
        """One with the same obstacles but its own recordings, for a side job. It says nothing."""
        other = Compiler(self._compile, quiet=True)
        other.obstacles = dict(self.obstacles)
        return other

    def stay_eager(self, reason: str, jobs: tuple[str, ...] = ("updates", "acting")) -> None:
        self.obstacles = dict.fromkeys(jobs, reason) | self.obstacles

    def update(
        self, policy: nn.Module, function: Callable[..., Any], batch: Any, phase: Hashable, threads: Threads
    ) -> Any:
        """`function(batch)`, which may depend on `phase` too."""
        tensors, recording = list[Tensor](), None
        if self._may_replay(policy, "updates"):
            layout = _layout([batch] if torch.is_tensor(batch) else batch, tensors)
            if not (recording := self._recordings.get((layout, phase))):
                self._shapes[layout] += 1 if self._shapes else _SIGHTINGS
                if self._shapes[layout] >= _SIGHTINGS and tensors:
                    buffers = [tensor.detach().clone(memory_format=torch.contiguous_format) for tensor in tensors]
                    recording = self._add((layout, phase), function, [batch], buffers)
        threads.use_for_torch(not recording)
        if recording:
            for buffer, tensor in zip(recording.buffers, tensors):
                buffer.copy_(tensor)
            results = {name: _own_tensor(x) for name, x in self._call(recording, "updates", threads).items()}
        else:
            results = {name: x.detach() if isinstance(x, Tensor) else x for name, x in function(batch).items()}
        if self._said is None and not self._quiet:
            self._report(policy)
        return results

    def act(
        self, policy: nn.Module, function: Callable[..., Any], method: Any, columns: dict[Any, Any], threads: Threads
    ) -> Any:
        """Arrays from `function(policy, method, columns as tensors)`, or None if it must run eagerly.

        Rows are independent, so one recording serves any number of them up to its own.
        """
        if not self._may_replay(policy, "acting"):
            return None
        arrays: list[np.ndarray] = []
        layout = _layout(columns, arrays, from_axis=1)
        room = rounded_up(max(rows := len(arrays[0]), 8), bits=1)
        key = method, layout, room
        if not (recording := self._recordings.get(key)):
            device = next(policy.parameters()).device
            buffers = [on_device(np.resize(array, (room, *array.shape[1:])), device) for array in arrays]
            if not (recording := self._add(key, torch.no_grad()(function), [policy, method, columns], buffers)):
                return None
        recording.fill(arrays)
        results = self._call(recording, "acting", threads).items()
        return {name: (x if type(x) is np.ndarray else x.numpy(force=True))[:rows].copy() for name, x in results}

    def _may_replay(self, policy: nn.Module, job: str) -> bool:
        if job not in self.obstacles and (not self._watch or (not self.is_private and self._watch.sees_a_change())):
            self._start_over(policy)
        return job not in self.obstacles

    def _start_over(self, policy: nn.Module) -> None:
        self._recordings, self._changes = {}, self._changes + 1
        if obstacle := obstacle_in(policy, trusts_all_code=bool(self._compile)):
            self.stay_eager(obstacle)
        elif self._changes > _MOST_CHANGES:
            self.stay_eager("the network keeps being changed")
        else:
            self._watch = Watch(policy)
            return
        self._said = None

    def _add(self, key: Hashable, function: Callable[..., Any], arguments: list[Any], buffers: list[Tensor]) -> Any:
        if len(self._recordings) < _MOST_RECORDINGS:
            fixed = _refilled(arguments, iter(buffers))
            return self._recordings.setdefault(key, Recording(lambda: function(*fixed), buffers))

    def _call(self, recording: Recording, job: str, threads: Threads) -> Mapping[str, Any]:
        results = recording(threads.count)
        if recording.was_checked and self._watch and self._watch.sees_a_change():
            recording.obstacle = recording.obstacle or "it changes an attribute in Python"
        if recording.obstacle:
            self.stay_eager(recording.obstacle, (job,))
            self._said = None
        return results

    def _report(self, policy: nn.Module) -> None:
        """One line at the first update, and another if that stops being true."""
        runtime = "ONNX Runtime" if next(policy.parameters()).is_cpu else "CUDA graphs"
        updates, acting = (
            f"in eager torch, because {self.obstacles[job]}" if job in self.obstacles else f"on {runtime}, as recorded"
            for job in ("updates", "acting")
        )
        self._said = f"Updates run {updates}. Acting runs {acting}."
        if updates == acting:
            self._said = f"Updates and acting run {updates}."
        if self._compile and "updates" in self.obstacles:
            notify(self._said)
        elif current_sink():
            inform(self._said)


def rounded_up(count: int, bits: int) -> int:
    """The least number of `bits` significant binary digits that is at least `count`."""
    unit = 1 << max(count.bit_length() - bits, 0)
    return -(-count // unit) * unit


def _own_tensor(result: Any) -> Any:
    if type(result) is np.ndarray:
        return torch.from_numpy(result.copy())
    return result.detach().clone() if isinstance(result, Tensor) else result


def _layout(item: Any, found: list[Any], from_axis: int = 0) -> Hashable:
    """What must be the same for a recording to serve. The tensors and arrays within are appended to `found`."""
    is_dict = isinstance(item, dict)
    if not (is_dict or isinstance(item, list | tuple) or is_dataclass(item)):
        return item if isinstance(item, Hashable) else object()
    parts = item if is_dict else dict(enumerate(item)) if isinstance(item, list | tuple) else vars(item)
    layout: list[Any] = [*parts]
    for part in parts.values():
        if isinstance(part, _ARRAYS):
            found.append(part)
            layout += part.dtype, part.shape[from_axis:] if from_axis else part.shape
        else:
            layout.append(part if part is None else _layout(part, found, from_axis))
    return tuple(layout)


def _refilled(item: Any, buffers: Iterator[Tensor]) -> Any:
    if isinstance(item, _ARRAYS):
        return next(buffers)
    if isinstance(item, list | tuple):
        return getattr(item, "_make", type(item))([_refilled(each, buffers) for each in item])
    if isinstance(item, dict):
        return {key: _refilled(each, buffers) for key, each in item.items()}
    return type(item)(**_refilled(vars(item), buffers)) if is_dataclass(item) else item  # type: ignore[misc]
