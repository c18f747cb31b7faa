"""Keeps a manager's hosts running: launches them, waits for their replies, restarts what fails, and closes them."""

import atexit
import logging
import multiprocessing.util  # noqa: F401  (its exit handler must be registered before ours, so that it runs after)
import os
import sys
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.host import Host, LocalHost
from ding_lite.envs.manager.native import make_slice
from ding_lite.envs.manager.process_host import ProcessHost
from ding_lite.envs.manager.protocol import STATUS_SIZE, Description, Reply, Request, SliceOptions, StepArrays
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.worker import Assignment, status_row
from ding_lite.process.channel import Poller
from ding_lite.process.shared_block import SharedBlock
from ding_lite.utils.notices import Notice, Tally, current_sink, notify
from ding_lite.utils.seeding import derive_seed

_CHECK_SECONDS = 0.05
_CLOSE_SECONDS = 30.0
_HURRIED_CLOSE_SECONDS = 3.0  # after an error, or at exit


class Supervisor:
    def __init__(self, config: ManagerConfig, seeds: Sequence[int], dynamic: bool, options: SliceOptions) -> None:
        self.hosts: list[Host] = []
        self.restarts = 0
        self.interrupted: set[int] = set()  # envs rebuilt in mid-episode, whose user has yet to be told
        self._config, self._env_num, self._seeds, self._dynamic = config, len(seeds), seeds, dynamic
        self._options, self._keep_going = options, options.keep_going
        self._workers: list[ProcessHost] = []
        self._by_fd: dict[int, ProcessHost] = {}
        self._blocks: list[SharedBlock] = []
        self._poller = Poller()
        self._next_check = 0.0
        self._attached = False
        self._said = Tally(lambda notice: notify(notice.text))
        self._pid = os.getpid()
        atexit.register(self.abandon)

    def add_local_host(self, factories: Sequence[EnvFactory]) -> None:
        env_ids = range(self._env_num)
        self.hosts.append(LocalHost(env_ids, lambda status: make_slice(factories, env_ids, status, self._options)))

    def add_workers(self, factories: Sequence[EnvFactory], count: int, in_lockstep: bool) -> None:
        cores = sorted(os.sched_getaffinity(0)) if in_lockstep and hasattr(os, "sched_getaffinity") else []
        self._blocks = [SharedBlock(in_shared_folder=False)] + ([SharedBlock()] if self._config.shared_memory else [])
        status, block = self._blocks[0], self._blocks[1] if self._config.shared_memory else None
        statuses = status.allocate(8 * STATUS_SIZE * count)
        for index, share in enumerate(np.array_split(np.arange(self._env_num), count)):
            env_ids = range(int(share[0]), int(share[-1]) + 1)
            core = cores[index] if len(cores) == count else None
            job = Assignment(index, env_ids, self._env_num, self._options, status, block, None, False, core, None)
            makers = factories[env_ids.start : env_ids.stop]
            worker = ProcessHost(job, makers, status_row(statuses, index), self._config, self._poller, self._relay)
            self._workers.append(worker)
            self.hosts.append(worker)

    def launch(self) -> None:
        """Build every env, learn the layout from the first, and have all write their first observations."""
        for host in self.hosts:
            self._start(host)
        for host in self.hosts:
            seeds = {env_id: self._seeds[env_id] for env_id in host.env_ids}
            host.send(Request.BUILD, (seeds, self._dynamic, host is self.hosts[0]))
        self.description: Description = self.result(self.hosts[0])
        for host in self.hosts:
            host.env_name = self.description.name
        for host in self.hosts[1:]:
            self.result(host)
        layout = self.description.spec.obs
        shared = self._workers and self._config.shared_memory
        memory = self._blocks[1].allocate(StepArrays.size(layout, self._env_num)) if shared else None
        self.arrays = StepArrays(layout, self._env_num, memory)
        self._attached = True
        for host in self.hosts:
            host.arrays = self.arrays
        self.ask(Request.ATTACH, dict.fromkeys(self.hosts, (self.description.spec,)))
        self.interrupted.clear()

    def ask(self, request: Request, arguments: Mapping[Host, tuple[Any, ...]]) -> None:
        for host, given in arguments.items():
            host.send(request, given)
        for host in arguments:
            self.result(host)

    def result(self, host: Host) -> Any:
        """Wait for the host's reply. Envs that failed are restarted, or their error is raised."""
        request, reply = host.request, self.take(host)
        if not reply.faults:
            return reply.value
        failed = set(host.env_ids) if reply.crashed else {fault.env_id for fault in reply.faults}
        if request is Request.STEP and reply.value:
            failed -= {ending[0] for ending in reply.value[0]}  # the step was good; the reset after it failed
        description = self._restart(host, reply)
        self.interrupted |= failed  # type: ignore[arg-type]
        return reply.value or (description if request is Request.BUILD else None)

    def take(self, host: Host) -> Reply:
        while host.reply is None:
            self.pump()
        reply, host.reply, host.request = host.reply, None, None
        return reply

    def pump(self, seconds: float = _CHECK_SECONDS) -> None:
        """Receive whatever arrives within `seconds`. Without restarts, the first fault is raised as it arrives."""
        for fd, _ in self._poller.wait(min(seconds, _CHECK_SECONDS), spin=seconds > 0):
            worker = self._by_fd[fd]
            worker.read()
            if worker.reply and worker.reply.faults:
                self._raise_if_fatal(worker)
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            for worker in self._workers:
                if worker.request and worker.reply is None:
                    worker.check()
                    self._raise_if_fatal(worker)

    def close(self) -> None:
        """Close every env and end every worker. An error already on its way stays the one that is shown."""
        hurried = sys.exc_info()[0] is not None
        for index, fault in enumerate(faults := self._shut_down(hurried)):
            if hurried or index:
                notify(f"While closing: {fault}")
        if faults and not hurried:
            raise faults[0]

    def abandon(self) -> None:
        """Close for a user who forgot to."""
        if os.getpid() == self._pid:
            for fault in self._shut_down(hurried=True):
                notify(f"While closing: {fault}")

    def _shut_down(self, hurried: bool) -> list[EnvError]:
        atexit.unregister(self.abandon)
        hosts, self.hosts, self._keep_going = self.hosts, [], True
        deadline = time.monotonic() + (_HURRIED_CLOSE_SECONDS if hurried else _CLOSE_SECONDS)
        try:
            waiting = [host for host in hosts if not isinstance(host, ProcessHost) or host.alive]
            while waiting := [host for host in waiting if not self._has_closed(host)]:
                if time.monotonic() > deadline:
                    for worker in self._workers:
                        if worker in waiting and worker.request is Request.CLOSE:
                            worker.give_up("it did not return in time, and its worker's later envs were not closed.")
                    break
                self.pump()
            closed = [host for host in hosts if host.request is Request.CLOSE and host.reply]
            for worker in self._workers:
                worker.await_exit(max(0.0, min(1.0, deadline - time.monotonic())) if worker in closed else 0.0)
            return [fault for host in closed if host.reply for fault in host.reply.faults]
        finally:
            for host in hosts:
                host.stop()
                host.arrays = None
            for block in self._blocks:
                block.close()

    @staticmethod
    def _has_closed(host: Host) -> bool:
        """Send CLOSE once the host is free."""
        if isinstance(host, ProcessHost) and not host.alive:
            return True
        busy = isinstance(host, ProcessHost) and host.request and host.reply is None
        if host.request is not Request.CLOSE and not busy:
            host.reply = None
            host.send(Request.CLOSE, ())
        return host.request is Request.CLOSE and host.reply is not None

    def _start(self, host: Host) -> None:
        host.start()
        if isinstance(host, ProcessHost):
            self._by_fd[host.channel.fd] = host

    def _raise_if_fatal(self, worker: ProcessHost) -> None:
        if worker.reply and worker.reply.faults and not self._keep_going and worker.request is not Request.CALL:
            raise worker.reply.faults[0]

    def _restart(self, host: Host, reply: Reply) -> Description | None:
        """Rebuild what failed until it lives or the restarts run out."""
        description = None
        while reply.faults:
            self._count_restarts(reply.faults)
            if reply.crashed:
                self._start(host)
                self.interrupted |= set(host.env_ids)
            env_ids = host.env_ids if reply.crashed else [fault.env_id or 0 for fault in reply.faults]
            seeds = {env_id: derive_seed(self._seeds[env_id], self.restarts) for env_id in env_ids}
            host.send(Request.BUILD, (seeds, self._dynamic, host is self.hosts[0] and not self._attached))
            reply = self.take(host)
            description = description or reply.value
            if self._attached and not reply.faults:
                host.send(Request.ATTACH, (self.description.spec,))
                reply = self.take(host)
        return description

    def _count_restarts(self, faults: Sequence[EnvError]) -> None:
        for fault in faults:
            if not self._keep_going:
                raise fault
            if self.restarts >= self._config.max_restarts:
                limit = f"All {self.restarts} restarts that env.manager.max_restarts allows are used up."
                raise fault.reworded(f"{fault}\n\n{limit}")
            self.restarts += 1
            self._relay(Notice(logging.WARNING, f"Restarting after a fault: {fault}", "env restarts"), 1)

    def _relay(self, notice: Notice, count: int) -> None:
        (current_sink() or self._said.add)(notice, count)
