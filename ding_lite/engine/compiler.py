"""Runs a policy's updates and its acting: compiled where that is known to be right, and in eager torch otherwise."""

from collections import Counter, UserDict
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.devices import on_device
from ding_lite.engine.recording import Recording
from ding_lite.engine.threads import Threads
from ding_lite.engine.watch import Watch, obstacle_in
from ding_lite.utils.notices import current_sink, inform, notify

_ARRAYS = (np.ndarray, Tensor)
_MOST_RECORDINGS = 24
_MOST_CHANGES = 20  # to the networks, each of which means compiling again
_SIGHTINGS = 50  # a batch of another shape than the first is compiled once it has come this often


class Results(UserDict[str, Any]):
    """An update's results by name. Native code gives arrays, and each becomes a tensor only if it is looked up."""

    def __init__(self, data: dict[str, Any] | None = None) -> None:
        self.data = data or {}

    def __getitem__(self, name: str) -> Any:
        if type(self.data[name]) is np.ndarray:
            self.data[name] = torch.from_numpy(self.data[name])
        return self.data[name]


class Compiler:
    """Compiles and runs a policy's updates and acting, with one `Recording` for each function and shape of input.

    `compile` is the option `policy.compile`.

    A copy or a pickle starts with no recordings, since those are bound to one policy's memory.
    """

    def __init__(self, compile: bool | None, quiet: bool = False) -> None:
        self._compile = compile
        self._quiet = quiet
        self.obstacles: dict[str, str] = {}  # why "updates" or "acting" is eager
        self.skips_watching = False  # no user's code can reach the networks, so they need no watching
        self._recordings: dict[Hashable, Recording] = {}
        self._sightings: Counter[Hashable] = Counter()  # of each layout of batch
        self._watch: Watch | None = None
        self._changes = 0
        self._has_reported = False
        if compile is False:
            self.stay_eager("policy.compile is False")

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiler, (self._compile, self._quiet), {"obstacles": self.obstacles}

    def sibling(self) -> "Compiler":
        """Make another compiler, for a side job such as curiosity. It stays eager wherever this one does.

        It has recordings of its own, and reports nothing to the user.
        """
        other = Compiler(self._compile, quiet=True)
        other.obstacles = dict(self.obstacles)
        return other

    def stay_eager(self, reason: str, jobs: tuple[str, ...] = ("updates", "acting")) -> None:
        """Stop compiling these `jobs`. A job keeps the first `reason` that it was given."""
        self.obstacles = dict.fromkeys(jobs, reason) | self.obstacles

    def update(
        self,
        policy: nn.Module,
        function: Callable[[Any], Mapping[str, Any]],
        batch: Any,
        phase: Hashable,
        threads: Threads,
    ) -> Results:
        """Return the metrics of `function(batch)`, compiled if possible. Each `phase` is compiled separately.

        On the CPU the batch may hold arrays. While it is being compiled, `function` gets them as tensors.
        """
        arrays: list[Any] = []
        recording = None
        if self._may_compile(policy, "updates"):
            layout = _layout([batch], arrays)
            recording = self._recordings.get((layout, phase))
            if recording is None:
                is_first_layout = not self._sightings
                self._sightings[layout] += _SIGHTINGS if is_first_layout else 1
                if self._sightings[layout] >= _SIGHTINGS and arrays:
                    buffers = [torch.as_tensor(x).detach().clone(memory_format=torch.contiguous_format) for x in arrays]
                    recording = self._add((layout, phase), function, [batch], buffers)
        results = Results()
        if recording is None:
            results.data = {name: x.detach() if isinstance(x, Tensor) else x for name, x in function(batch).items()}
        else:
            recording.fill_whole(arrays)
            results.data = {name: _copied(x) for name, x in self._call(recording, "updates", threads).items()}
        if not self._has_reported and not self._quiet:
            self._report(policy)
        return results

    def repeater(self, policy: nn.Module, batch: Any, phase: Hashable) -> Callable[[Any, int], list[Results]] | None:
        """A function that makes several updates on batches like this one in one native call, or None if there is none.

        It takes a batch that holds those batches end to end, and their number. See `Recording.repeat`.
        """
        if not self._may_compile(policy, "updates"):
            return None
        recording = self._recordings.get((_layout([batch], []), phase))
        return partial(_repeat, recording) if recording and recording.can_repeat else None

    def act(
        self, policy: nn.Module, function: Callable[..., Any], method: Any, columns: dict[Any, Any], threads: Threads
    ) -> dict[str, np.ndarray] | None:
        """Run `function(policy, method, columns as tensors)` compiled, and return its results as arrays.

        None means that the caller must run it eagerly. Rows are independent, so one recording serves any number of them
        up to its own.
        """
        if not self._may_compile(policy, "acting"):
            return None
        arrays = [column for column in columns.values() if column is not None]
        layout = [(name, x.dtype, x.shape[1:]) for name, x in columns.items() if x is not None]
        rows = len(arrays[0])
        room = rounded_up(max(rows, 8), bits=1)
        key = method, room, len(columns), *layout
        recording = self._recordings.get(key)
        if recording is None:
            device = next(policy.parameters()).device
            buffers = [on_device(np.resize(array, (room, *array.shape[1:])), device) for array in arrays]
            recording = self._add(key, torch.no_grad()(function), [policy, method, columns], buffers)
            if recording is None:
                return None
        recording.fill(arrays)
        results = self._call(recording, "acting", threads).items()
        return {name: (x if type(x) is np.ndarray else x.numpy(force=True))[:rows].copy() for name, x in results}

    def _may_compile(self, policy: nn.Module, job: str) -> bool:
        if job in self.obstacles:
            return False
        if self._watch is None or (not self.skips_watching and self._watch.sees_a_change()):
            self._start_over(policy)
        return job not in self.obstacles

    def _start_over(self, policy: nn.Module) -> None:
        """Drop all recordings, and decide again whether this policy can be compiled."""
        self._recordings = {}
        self._changes += 1
        obstacle = obstacle_in(policy, trusts_all_code=bool(self._compile))
        if obstacle is None and self._changes > _MOST_CHANGES:
            obstacle = "the network keeps being changed"
        if obstacle is None:
            self._watch = Watch(policy)
        else:
            self.stay_eager(obstacle)
            self._has_reported = False

    def _add(
        self, key: Hashable, function: Callable[..., Any], arguments: list[Any], buffers: list[Tensor]
    ) -> Recording | None:
        """A new recording of `function(*arguments)` that reads its tensors from `buffers`; None if there is no room."""
        if len(self._recordings) >= _MOST_RECORDINGS:
            return None
        bound = _with_buffers(arguments, iter(buffers))
        self._recordings[key] = Recording(lambda: function(*bound), buffers)
        return self._recordings[key]

    def _call(self, recording: Recording, job: str, threads: Threads) -> Mapping[str, Any]:
        results = recording(threads.most)
        if recording.was_checked and self._watch and self._watch.sees_a_change():
            recording.obstacle = recording.obstacle or "it changes an attribute in Python"
        if recording.obstacle:
            self.stay_eager(recording.obstacle, (job,))
            self._has_reported = False
        return results

    def _report(self, policy: nn.Module) -> None:
        """Tell the user what is compiled: at the first update, and again whenever that changes."""
        self._has_reported = True
        form = "native code" if next(policy.parameters()).is_cpu else "CUDA graphs"

        def how(job: str) -> str:
            if job in self.obstacles:
                return f"in eager torch, because {self.obstacles[job]}"
            return f"compiled, as {form}"

        if how("updates") == how("acting"):
            message = f"Updates and acting run {how('updates')}."
        else:
            message = f"Updates run {how('updates')}. Acting runs {how('acting')}."
        if self._compile and "updates" in self.obstacles:
            notify(message)
        elif current_sink():
            inform(message)


def _repeat(recording: Recording, batches: Any, count: int) -> list[Results]:
    arrays: list[Any] = []
    _layout([batches], arrays)
    return list(map(Results, recording.repeat(arrays, count)))


def rounded_up(count: int, bits: int) -> int:
    """Round `count` up to a number with at most `bits` significant binary digits. One bit gives a power of two."""
    unit = 1 << max(count.bit_length() - bits, 0)
    return -(-count // unit) * unit


def _copied(result: Any) -> Any:
    """A copy of a recording's result, which its next call would overwrite."""
    if type(result) is np.ndarray:
        return result.copy()
    return result.detach().clone() if isinstance(result, Tensor) else result


def _layout(item: Any, found: list[Any]) -> Hashable:
    """A key for `item`'s structure, dtypes and shapes, which must all match for a recording to be reused.

    The tensors and arrays in `item` are appended to `found`.
    """
    if isinstance(item, dict):
        parts = item
    elif isinstance(item, list | tuple):
        parts = dict(enumerate(item))
    elif is_dataclass(item):
        parts = vars(item)
    else:
        return item if isinstance(item, Hashable) else object()
    layout: list[Any] = [*parts]
    for part in parts.values():
        if part is None:
            layout.append(None)
        elif type(part) is not dict and isinstance(part, _ARRAYS):  # to ask whether a dict is a tensor is slow
            found.append(part)
            layout += part.dtype, part.shape
        else:
            layout.append(_layout(part, found))
    return tuple(layout)


def _with_buffers(item: Any, buffers: Iterator[Tensor]) -> Any:
    """A copy of `item` in which each tensor or array is replaced by the next of `buffers`, in `_layout`'s order."""
    if isinstance(item, _ARRAYS):
        return next(buffers)
    if isinstance(item, list | tuple):
        make = getattr(item, "_make", type(item))  # a named tuple is made by `_make`
        return make([_with_buffers(part, buffers) for part in item])
    if isinstance(item, dict):
        return {key: _with_buffers(part, buffers) for key, part in item.items()}
    if is_dataclass(item):
        return type(item)(**_with_buffers(vars(item), buffers))  # type: ignore[misc]
    return item
