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
    """Owns the hosts and arrays of one launch of a manager. `seeds` has one seed for each env."""

    def __init__(self, config: ManagerConfig, seeds: Sequence[int], dynamic_seed: bool, options: SliceOptions) -> None:
        self.hosts: list[Host] = []
        self.restarts = 0
        self.interrupted: set[int] = set()  # envs rebuilt in mid-episode; the next batch marks their rows as not valid
        self._config = config
        self._env_num = len(seeds)
        self._seeds = seeds
        self._dynamic_seed = dynamic_seed
        self._options = options
        self._keep_going = options.keep_going
        self._workers: list[ProcessHost] = []
        self._by_fd: dict[int, ProcessHost] = {}
        self._blocks: list[SharedBlock] = []  # all the shared memory, to be closed
        self._arrays_block: SharedBlock | None = None
        self._poller = Poller()
        self._next_check = 0.0
        self._attached = False  # whether the layout is known and the arrays exist
        self._notices = Tally(lambda notice: notify(notice.text))
        self._pid = os.getpid()
        atexit.register(self.abandon)

    def add_local_host(self, factories: Sequence[EnvFactory]) -> None:
        env_ids = range(self._env_num)
        self.hosts.append(LocalHost(env_ids, lambda status: make_slice(factories, env_ids, status, self._options)))

    def add_workers(self, factories: Sequence[EnvFactory], count: int, in_lockstep: bool) -> None:
        """Share the envs out among `count` workers. Workers that step in lockstep and fill the cores get one each."""
        cores = sorted(os.sched_getaffinity(0)) if in_lockstep and hasattr(os, "sched_getaffinity") else []
        status_block = SharedBlock(in_shared_folder=False)
        self._blocks.append(status_block)
        if self._config.shared_memory:
            self._arrays_block = SharedBlock()
            self._blocks.append(self._arrays_block)
        statuses = status_block.allocate(8 * STATUS_SIZE * count)
        for index, share in enumerate(np.array_split(np.arange(self._env_num), count)):
            env_ids = range(int(share[0]), int(share[-1]) + 1)
            assignment = Assignment(
                index=index,
                env_ids=env_ids,
                env_num=self._env_num,
                options=self._options,
                status_block=status_block,
                arrays_block=self._arrays_block,
                core=cores[index] if len(cores) == count else None,
            )
            worker_factories = factories[env_ids.start : env_ids.stop]
            status = status_row(statuses, index)
            worker = ProcessHost(assignment, worker_factories, status, self._config, self._poller, self._relay)
            self._workers.append(worker)
            self.hosts.append(worker)

    def launch(self) -> None:
        """Build every env, learn the layout from the first, and have all write their first observations."""
        for host in self.hosts:
            self._start(host)
        for host in self.hosts:
            seeds = {env_id: self._seeds[env_id] for env_id in host.env_ids}
            host.send(Request.BUILD, (seeds, self._dynamic_seed, host is self.hosts[0]))
        self.description: Description = self.result(self.hosts[0])
        for host in self.hosts:
            host.env_name = self.description.name
        for host in self.hosts[1:]:
            self.result(host)
        layout = self.description.spec.obs
        memory = self._arrays_block.allocate(StepArrays.size(layout, self._env_num)) if self._arrays_block else None
        self.arrays = StepArrays(layout, self._env_num, memory)
        self._attached = True
        for host in self.hosts:
            host.arrays = self.arrays
        self.ask(Request.ATTACH, dict.fromkeys(self.hosts, (self.description.spec,)))
        self.interrupted.clear()

    def ask(self, request: Request, arguments: Mapping[Host, tuple[Any, ...]]) -> None:
        """Send the request to each of these hosts with its own arguments, and wait for all the replies."""
        for host, host_arguments in arguments.items():
            host.send(request, host_arguments)
        for host in arguments:
            self.result(host)

    def result(self, host: Host) -> Any:
        """Wait for the host's reply. Envs that failed are restarted, or their error is raised."""
        request = host.request
        reply = self.take(host)
        if not reply.faults:
            return reply.value
        failed = set(_failed_envs(host, reply))
        if request is Request.STEP and reply.value:
            endings, _ = reply.value
            failed -= {env_id for env_id, *_ in endings}  # the step was good; the reset after it failed
        description = self._restart(host, reply)
        self.interrupted |= failed
        if request is Request.BUILD and reply.value is None:
            return description
        return reply.value

    def take(self, host: Host) -> Reply:
        """Wait for the host's reply and return it as it is, faults included. The host is then free."""
        while host.reply is None:
            self.pump()
        reply = host.reply
        host.reply = host.request = None
        return reply

    def pump(self, seconds: float = _CHECK_SECONDS) -> None:
        """Receive whatever arrives within `seconds`. Without restarts, the first fault is raised as it arrives."""
        for fd, _ in self._poller.wait(min(seconds, _CHECK_SECONDS), spin=seconds > 0):
            worker = self._by_fd[fd]
            worker.read()
            if worker.reply and worker.reply.faults:
                self._raise_if_fatal(worker)
        now = time.monotonic()
        if now >= self._next_check:
            self._next_check = now + _CHECK_SECONDS
            for worker in self._workers:
                if worker.request and worker.reply is None:
                    worker.check()
                    self._raise_if_fatal(worker)

    def close(self) -> None:
        """Close every env and end every worker. An error already on its way stays the one that is shown."""
        hurried = sys.exc_info()[0] is not None
        faults = self._shut_down(hurried)
        to_raise = faults.pop(0) if faults and not hurried else None
        for fault in faults:
            notify(f"While closing: {fault}")
        if to_raise:
            raise to_raise

    def abandon(self) -> None:
        """Close a manager that was dropped, or left open at exit. In a forked copy of this process, do nothing."""
        if os.getpid() == self._pid:
            for fault in self._shut_down(hurried=True):
                notify(f"While closing: {fault}")

    def _shut_down(self, hurried: bool) -> list[EnvError]:
        """Ask each host to close its envs, wait for a limited time, and stop them all. Returns the envs' faults."""
        atexit.unregister(self.abandon)
        hosts = self.hosts
        self.hosts = []
        self._keep_going = True  # one env's fault must not leave the others open
        deadline = time.monotonic() + (_HURRIED_CLOSE_SECONDS if hurried else _CLOSE_SECONDS)
        try:
            self._close_envs(hosts, deadline)
            closed = [host for host in hosts if host.request is Request.CLOSE and host.reply]
            for worker in self._workers:
                seconds_left = max(0.0, deadline - time.monotonic())
                worker.await_exit(min(1.0, seconds_left) if worker in closed else 0.0)
            return [fault for host in closed if host.reply for fault in host.reply.faults]
        finally:
            for host in hosts:
                host.stop()
                host.arrays = None
            for block in self._blocks:
                block.close()

    def _close_envs(self, hosts: list[Host], deadline: float) -> None:
        """Wait until every host has answered CLOSE. Workers that are still closing at the deadline are killed."""
        waiting = hosts
        while True:
            waiting = [host for host in waiting if not self._try_closing(host)]
            if not waiting or time.monotonic() > deadline:
                break
            self.pump()
        for worker in self._workers:
            if worker in waiting and worker.request is Request.CLOSE:
                worker.give_up("it did not return in time, and its worker's later envs were not closed.")

    @staticmethod
    def _try_closing(host: Host) -> bool:
        """Send CLOSE if the host is free and has not had it. Returns whether the host has answered it, or is dead."""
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
        """Rebuild the failed envs, and a crashed worker, until that succeeds or the restarts run out.

        Returns the envs' description if the failure came during the launch, before there was one.
        """
        description = None
        while reply.faults:
            self._count_restarts(reply.faults)
            if reply.crashed:
                self._start(host)
                self.interrupted |= set(host.env_ids)
            env_ids = _failed_envs(host, reply)
            seeds = {env_id: derive_seed(self._seeds[env_id], self.restarts) for env_id in env_ids}
            host.send(Request.BUILD, (seeds, self._dynamic_seed, host is self.hosts[0] and not self._attached))
            reply = self.take(host)
            description = description or reply.value
            if self._attached and not reply.faults:
                host.send(Request.ATTACH, (self.description.spec,))
                reply = self.take(host)
        return description

    def _count_restarts(self, faults: Sequence[EnvError]) -> None:
        """Count one restart for each fault. Raises the fault if restarts are off or used up."""
        if not self._keep_going:
            raise faults[0]
        for fault in faults:
            if self.restarts >= self._config.max_restarts:
                limit = f"All {self.restarts} restarts that env.manager.max_restarts allows are used up."
                raise fault.reworded(f"{fault}\n\n{limit}")
            self.restarts += 1
            self._relay(Notice(logging.WARNING, f"Restarting after a fault: {fault}", "env restarts"), 1)

    def _relay(self, notice: Notice, count: int) -> None:
        """Pass a notice to the run's sink. Outside a run, show it as a warning the first time."""
        sink = current_sink() or self._notices.add
        sink(notice, count)


def _failed_envs(host: Host, reply: Reply) -> Sequence[int]:
    """The envs that a faulty reply names, or all the host's envs if its worker is gone."""
    if reply.crashed:
        return host.env_ids
    return [fault.env_id for fault in reply.faults if fault.env_id is not None]
