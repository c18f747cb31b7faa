"""Where trials run: in processes on this machine, or as Ray tasks."""

import multiprocessing
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any, Protocol

from ding_lite.parallel.ray_launcher import connect_to_ray
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.process.lifetime import describe_exit, detach_as_child, kill_with_children
from ding_lite.process.starting import start_process
from ding_lite.tuning.trial import Outcome, run_trial


class Pool(Protocol):
    busy: dict[Any, Any]
    """The tags of the trials under way, by the pool's own handles."""

    @property
    def has_a_ready_worker(self) -> bool:
        """Whether the next trial is sure to begin without waiting for a process to start."""

    def submit(self, tag: Any, packed: bytes) -> Any:
        """Start a trial, and return its handle."""

    def next_outcome(self, timeout: float) -> tuple[Any, Outcome] | None:
        """A trial's tag and outcome, if one ends within `timeout` seconds."""

    def stop(self, handle: Any) -> Any:
        """End a trial by force, and return its tag."""


class LocalPool:
    """A worker serves trial after trial, since starting one takes seconds. One that dies fails only its own trial."""

    def __init__(self, stack: ExitStack) -> None:
        self.busy: dict[Any, Any] = {}
        self._processes: dict[Any, Any] = {}
        stack.callback(self._close)

    @property
    def has_a_ready_worker(self) -> bool:
        return len(self._processes) > len(self.busy)

    def submit(self, tag: Any, packed: bytes) -> Any:
        if (pipe := next((pipe for pipe in self._processes if pipe not in self.busy), None)) is None:
            pipe, theirs = multiprocessing.Pipe()
            self._processes[pipe] = start_process(
                "spawn", _serve, theirs, threading.current_thread() is threading.main_thread()
            )
            theirs.close()
        self.busy[pipe] = tag
        with suppress(OSError):  # a dead worker is found in `next_outcome`
            pipe.send_bytes(packed)
        return pipe

    def next_outcome(self, timeout: float) -> tuple[Any, Outcome] | None:
        if not (ready := wait(list(self.busy), timeout)):
            return None
        pipe: Any = ready[0]
        try:
            outcome = pipe.recv()
        except (EOFError, OSError):
            self._processes[pipe].join(5)
            outcome = Outcome("failed", error=f"Its process {describe_exit(self._end(pipe))}.")
        return self.busy.pop(pipe), outcome

    def stop(self, handle: Any) -> Any:
        self._end(handle)
        return self.busy.pop(handle)

    def _end(self, pipe: Any) -> int | None:
        process = self._processes.pop(pipe)
        pipe.close()
        kill_with_children(process)
        return process.exitcode

    def _close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)


def _serve(pipe: Any, from_main_thread: bool) -> None:
    detach_as_child(None, from_main_thread)
    with suppress(EOFError, OSError):
        while True:
            pipe.send(run_trial(pipe.recv_bytes()))


class RayPool:
    """Each trial reserves what `parallel.learner` asks for."""

    has_a_ready_worker = False

    def __init__(self, cfg: ParallelConfig, on_gpu: bool, stack: ExitStack) -> None:
        self._ray, request = connect_to_ray(cfg, stack), cfg.learner
        gpus = float(on_gpu) if request.gpus is None else request.gpus
        needs = {"CPU": request.cpus, "GPU": gpus} | request.resources
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        self.slots = sum(int(min((node.get(key, 0) / x for key, x in needs.items() if x), default=1)) for node in nodes)
        self._task = self._ray.remote(run_trial).options(
            num_cpus=request.cpus, num_gpus=gpus, resources=request.resources, max_retries=1
        )
        self.busy: dict[Any, Any] = {}
        stack.callback(lambda: [self._ray.cancel(call, force=True) for call in self.busy])

    def submit(self, tag: Any, packed: bytes) -> Any:
        call = self._task.remote(packed)
        self.busy[call] = tag
        return call

    def stop(self, handle: Any) -> Any:
        self._ray.cancel(handle, force=True)
        return self.busy.pop(handle)

    def next_outcome(self, timeout: float) -> tuple[Any, Outcome] | None:
        ready, _ = self._ray.wait(list(self.busy), timeout=timeout)
        if not ready:
            return None
        call = ready[0]
        try:
            outcome = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            outcome = Outcome("failed", error=f"Its task was lost ({type(error).__name__}).")
        return self.busy.pop(call), outcome
