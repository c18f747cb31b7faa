"""How many threads torch computes with. Native code has one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import perf_counter, process_time

import psutil
import torch
from threadpoolctl import threadpool_limits

from ding_lite.utils.resources import allowed_cpus, usable_cores
from ding_lite.utils.sharing import SharedContext

_MOST_THREADS = 4
_WINDOW_SECONDS = 0.25
_NEARLY_FREE = 0.7  # of a core, for a thread to be worth running on it
_one_blas_thread = SharedContext(lambda: threadpool_limits(1, "blas"))  # NumPy's, which gets only the small products


class Threads:
    """Chooses `count`, the number of threads to compute with: up to `most`, within the cores that are free.

    Threads spin while they wait for one another, so one without a core makes all many times slower.
    """

    def __init__(self, most: int = 1, count: int = 1) -> None:
        self.count = count
        self.most = max(most, count)
        self._cpus = allowed_cpus()
        self._due = inf  # the time of the next reading
        if most > 1:
            self._last_reading = self._reading()
            self._due = perf_counter() + _WINDOW_SECONDS

    def adapt(self) -> None:
        """Update `count`, at most four times a second. Call it often, from the thread that computes."""
        if perf_counter() < self._due:
            return
        then, spare_then = self._last_reading
        now, spare_now = self._reading()
        self._last_reading = now, spare_now
        self._due = now + _WINDOW_SECONDS
        free_cores = (spare_now - spare_then) / (now - then)
        self.count = min(self.most, max(1, int(free_cores + 1 - _NEARLY_FREE)))
        if self.count != torch.get_num_threads():
            torch.set_num_threads(self.count)

    def _reading(self) -> tuple[float, float]:
        """The time, and the CPU seconds that no other process has used."""
        cpus = psutil.cpu_times(percpu=True)
        allowed = (cpus[index] for index in self._cpus if index < len(cpus))
        return perf_counter(), process_time() + sum(cpu.idle + getattr(cpu, "iowait", 0.0) for cpu in allowed)


@contextmanager
def torch_threads(count: int | None, is_heavy: bool = False) -> Iterator[Threads]:
    """Within this context, compute with `count` threads: by default one, or if `is_heavy` up to the free cores."""
    before = torch.get_num_threads()  # which follows OMP_NUM_THREADS, and the caller's own torch.set_num_threads
    most = 1
    if is_heavy and not count:
        most = min(before, usable_cores())
        user_set_a_count = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
        if not user_set_a_count:
            most = min(most, _MOST_THREADS)
    torch.set_num_threads(count or 1)  # until the machine has been seen to have room
    try:
        with _one_blas_thread:
            yield Threads(most, count or 1)
    finally:
        torch.set_num_threads(before)
