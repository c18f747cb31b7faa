"""Where trials run: in processes on this machine, or as Ray tasks."""

import multiprocessing
import threading
from contextlib import ExitStack, suppress
from multiprocessing.connection import wait
from typing import Any, Protocol

from ding_lite.parallel.ray_launcher import connect_to_ray
from ding_lite.parallel.settings import ParallelConfig
from ding_lite.process.lifetime import ending_of, kill_with_children, stand_alone
from ding_lite.process.starting import start_process
from ding_lite.tuning.trial import Outcome, run_trial


class Pool(Protocol):
    busy: dict[Any, Any]
    """The tags of the trials under way, by the pool's own handles."""

    def submit(self, tag: Any, packed: bytes) -> None: ...

    def next_outcome(self) -> tuple[Any, Outcome]: ...


class LocalPool:
    """A worker serves trial after trial, since starting one takes seconds. One that dies fails only its own trial."""

    def __init__(self, stack: ExitStack) -> None:
        self.busy: dict[Any, Any] = {}
        self._processes: dict[Any, Any] = {}
        stack.callback(self._close)

    def submit(self, tag: Any, packed: bytes) -> None:
        if (pipe := next((pipe for pipe in self._processes if pipe not in self.busy), None)) is None:
            pipe, theirs = multiprocessing.Pipe()
            self._processes[pipe] = start_process(
                "spawn", _serve, theirs, threading.current_thread() is threading.main_thread()
            )
            theirs.close()
        self.busy[pipe] = tag
        with suppress(OSError):  # a dead worker is found in `next_outcome`
            pipe.send_bytes(packed)

    def next_outcome(self) -> tuple[Any, Outcome]:
        pipe: Any = wait(list(self.busy))[0]
        try:
            outcome = pipe.recv()
        except (EOFError, OSError):
            self._processes[pipe].join(5)
            outcome = Outcome("failed", error=f"Its process {ending_of(self._end(pipe))}.")
        return self.busy.pop(pipe), outcome

    def _end(self, pipe: Any) -> int | None:
        process = self._processes.pop(pipe)
        pipe.close()
        kill_with_children(process)
        return process.exitcode

    def _close(self) -> None:
        for pipe in list(self._processes):
            self._end(pipe)


def _serve(pipe: Any, from_main_thread: bool) -> None:
    stand_alone(None, from_main_thread)
    with suppress(EOFError, OSError):
        while True:
            pipe.send(run_trial(pipe.recv_bytes()))


class RayPool:
    """Each trial reserves what `parallel.learner` asks for."""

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

    def submit(self, tag: Any, packed: bytes) -> None:
        self.busy[self._task.remote(packed)] = tag

    def next_outcome(self) -> tuple[Any, Outcome]:
        (call,), _ = self._ray.wait(list(self.busy))
        try:
            outcome = self._ray.get(call)
        except self._ray.exceptions.RayError as error:
            outcome = Outcome("failed", error=f"Its task was lost ({type(error).__name__}).")
        return self.busy.pop(call), outcome
