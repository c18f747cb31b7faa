"""Worker processes on this machine, for a study's runs."""

import multiprocessing
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from ding_lite.process.lifetime import describe_exit, detach_as_child, kill_with_children
from ding_lite.process.starting import start_process
from ding_lite.tuning.records import TrialOutcome

RunTrial = Callable[[bytes], TrialOutcome]
_EXIT_SECONDS = 5.0  # for a worker that has closed its pipe to end by itself, so that its exit code is its own


class _Worker(NamedTuple):
    process: BaseProcess
    pipe: Connection


class LocalTrialPool:
    """A `TrialPool` of processes that each call `run_trial` on job after job, since starting a process takes seconds.

    Each worker has a pipe and a process group of its own. So a worker's death fails only the run that it was making,
    and stopping a run also ends the programs that its envs started. The pools of `concurrent.futures` and pebble
    ensure neither.
    """

    shares_this_disk = True

    def __init__(self, run_trial: RunTrial) -> None:
        self._run_trial = run_trial
        self._idle: list[_Worker] = []
        self._busy: dict[str, _Worker] = {}  # by the run's name

    @property
    def has_a_ready_worker(self) -> bool:
        return any(worker.process.is_alive() for worker in self._idle)

    def submit(self, name: str, packed_job: bytes) -> None:
        worker = self._busy[name] = self._free_worker()
        with suppress(OSError):  # `next_outcome` reports a worker that has died
            worker.pipe.send_bytes(packed_job)

    def next_outcome(self, timeout: float) -> tuple[str, TrialOutcome] | None:
        ready = wait([worker.pipe for worker in self._busy.values()], timeout)
        if not ready:
            return None
        name = next(name for name, worker in self._busy.items() if worker.pipe in ready)
        worker = self._busy[name]
        try:
            outcome = worker.pipe.recv()
        except (EOFError, OSError):
            worker.process.join(_EXIT_SECONDS)
            self.stop(name)
            return name, TrialOutcome("failed", error=f"Its process {describe_exit(worker.process.exitcode)}.")
        self._idle.append(self._busy.pop(name))
        return name, outcome

    def stop(self, name: str) -> None:
        _kill(self._busy.pop(name))

    def close(self) -> None:
        for name in list(self._busy):
            self.stop(name)
        while self._idle:
            _kill(self._idle.pop())

    def _free_worker(self) -> _Worker:
        """An idle worker that is still alive, or else a new worker."""
        while self._idle:
            worker = self._idle.pop()
            if worker.process.is_alive():
                return worker
            _kill(worker)
        pipe, workers_end = multiprocessing.Pipe()
        from_main_thread = threading.current_thread() is threading.main_thread()
        process = start_process("spawn", _serve, self._run_trial, workers_end, from_main_thread)
        workers_end.close()
        return _Worker(process, pipe)


def _kill(worker: _Worker) -> None:
    worker.pipe.close()
    kill_with_children(worker.process)


def _serve(run_trial: RunTrial, pipe: Connection, from_main_thread: bool) -> None:
    """A worker's life: answer each job with its outcome, until the study closes the pipe."""
    detach_as_child(None, from_main_thread)
    with suppress(EOFError, OSError):
        while True:
            pipe.send(run_trial(pipe.recv_bytes()))
