"""The program of a worker process: serve requests for one slice of envs, and never outlive the manager."""

import contextlib
import os
import pickle
import socket
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cloudpickle

from ding_lite.envs.contract.errors import Call, env_error
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.native import make_slice
from ding_lite.envs.manager.protocol import NOTHING, STATUS_SIZE, Reply, Request, SliceOptions, StepArrays
from ding_lite.process.channel import Channel, Message, Poller
from ding_lite.process.lifetime import die_with_children, stand_alone
from ding_lite.process.pickling import from_pieces
from ding_lite.process.shared_block import SharedBlock
from ding_lite.process.stack_dumps import StackDumps
from ding_lite.utils.notices import Notice, captured


@dataclass(frozen=True)
class Assignment:
    """What a worker is told as it starts."""

    index: int
    env_ids: range
    env_num: int
    options: SliceOptions
    status: SharedBlock
    block: SharedBlock | None
    start_method: str | None  # the manager's own, for envs that start processes
    from_main_thread: bool
    core: int | None  # to stay on while stepping
    factories: Sequence[EnvFactory] | None  # inherited by a fork; otherwise they come with the first request


def status_row(memory: Any, index: int) -> memoryview:
    return memoryview(memory).cast("q")[index * STATUS_SIZE : (index + 1) * STATUS_SIZE]


def run_worker(end: socket.socket, dumps: StackDumps, assignment: Assignment) -> None:
    stand_alone(assignment.start_method, assignment.from_main_thread)
    end.set_inheritable(False)
    dumps.start_in_worker(end)
    notices: Counter[Notice] = Counter()
    with captured(lambda notice, count: notices.update({notice: count})):
        _Server(Channel(end), assignment, notices).run()


class _Server:
    def __init__(self, channel: Channel, assignment: Assignment, notices: Counter[Notice]) -> None:
        self._channel, self._assignment, self._notices = channel, assignment, notices
        self._poller = Poller()
        self._poller.add(channel.fd)
        self._slice: Any = None
        self._arrays: StepArrays | None = None
        self._pinned = False

    def run(self) -> None:
        requests = {int(request): request for request in Request}
        try:
            while True:
                number, kind, payload = self._receive()
                self._channel.send(number, kind, self._answer(requests[kind], payload))
                if kind == Request.CLOSE:
                    return
        except (EOFError, ConnectionError):
            if self._slice:
                self._slice.serve(Request.CLOSE, ())
            die_with_children()

    def _receive(self) -> Message:
        while True:
            self._poller.wait(None)
            if message := self._channel.read(patiently=True):
                return message

    def _answer(self, request: Request, payload: bytes | bytearray) -> bytes:
        if self._slice is None and request is Request.BUILD:
            payload = self._make_slice(payload)
        arguments = pickle.loads(payload)
        if request is not Request.STEP:
            arguments = self._prepare(request, arguments)
        if self._assignment.core is not None and request is (Request.BUILD if self._pinned else Request.STEP):
            self._pin(request is Request.STEP)
        reply: Reply = self._slice.serve(request, arguments) if self._slice else NOTHING
        rows = None
        if self._assignment.block is None and self._arrays:
            env_ids = self._assignment.env_ids
            ended = request is Request.STEP and reply.value is not None and bool(reply.value[0])
            rows = [array[env_ids.start : env_ids.stop] for array in self._arrays.travelling(ended)]
        if reply is NOTHING and not (rows or self._notices):
            return b""
        if request is Request.CALL:
            reply = _pickled_results(reply, *arguments[:2])
        notices = dict(self._notices) if self._notices else None
        self._notices.clear()
        return pickle.dumps((reply.value, reply.faults, rows, notices))

    def _pin(self, pinned: bool) -> None:
        """Left alone, the scheduler often stacks two workers on one core and leaves another to the waiting manager.

        Envs are built unpinned, so that the threads and processes that they start may run anywhere.
        """
        if pinned:
            self._cores = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, {self._assignment.core or 0} if pinned else self._cores)
        self._pinned = pinned

    def _make_slice(self, first_message: bytes | bytearray) -> bytes:
        """The first request brings the factories along. Returns its own arguments."""
        job, (arguments, unpickle) = self._assignment, from_pieces(first_message)
        load = cache(unpickle)  # inside the first constructor, which then reports a failure
        factories = job.factories or [partial(lambda i, *given: load()[i](*given), i) for i in range(len(job.env_ids))]
        status = status_row(job.status.map(8 * STATUS_SIZE * (job.index + 1)), job.index)
        self._slice = make_slice(factories, job.env_ids, status, job.options)
        return arguments

    def _prepare(self, request: Request, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        job = self._assignment
        if request is Request.ATTACH:
            layout = arguments[0].obs
            if self._arrays is None:
                memory = job.block and job.block.map(StepArrays.size(layout, job.env_num))
                self._arrays = StepArrays(layout, job.env_num, memory)
            return arguments[0], self._arrays
        return arguments


def _pickled_results(reply: Reply, env_ids: list[int], name: str) -> Reply:
    results = []
    for env_id, result in zip(env_ids, () if reply.faults else reply.value):
        try:
            results.append(cloudpickle.dumps(result))
        except Exception as error:
            problem = f"its value cannot be pickled ({error})."
            return Reply(None, (env_error(env_id, "", Call.METHOD, problem, label=name),))
    return reply._replace(value=results)
