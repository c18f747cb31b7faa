"""The program of a worker process: serve requests for one slice of envs, and never outlive the manager."""

import contextlib
import mmap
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
from ding_lite.envs.contract.layout import ObsLayout
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.native import make_slice
from ding_lite.envs.manager.protocol import NOTHING, STATUS_SIZE, Reply, Request, Slice, SliceOptions, StepArrays
from ding_lite.process.channel import Channel, Message, Poller
from ding_lite.process.lifetime import detach_as_child, die_with_children
from ding_lite.process.pickling import from_pieces
from ding_lite.process.shared_block import SharedBlock
from ding_lite.process.stack_dumps import StackDumps
from ding_lite.utils.notices import Notice, captured


@dataclass(frozen=True)
class Assignment:
    """What a worker is told as it starts."""

    index: int  # among the manager's workers
    env_ids: range
    env_num: int  # of the whole manager
    options: SliceOptions
    status_block: SharedBlock  # every worker's status
    arrays_block: SharedBlock | None  # the `StepArrays`; None if their rows go through the channel
    core: int | None  # the processor to stay on while stepping
    start_method: str | None = None  # multiprocessing's in the manager's process, for envs that start processes
    from_main_thread: bool = False  # whether the manager's main thread started this worker
    factories: Sequence[EnvFactory] | None = None  # inherited by a fork; otherwise they come with the first request


def status_row(memory: mmap.mmap, index: int) -> memoryview:
    """Worker `index`'s status, as a view of the block that holds every worker's."""
    return memoryview(memory).cast("q")[index * STATUS_SIZE : (index + 1) * STATUS_SIZE]


def run_worker(end: socket.socket, dumps: StackDumps, assignment: Assignment) -> None:
    """A worker's main function. `end` is its end of the socket pair to the manager."""
    detach_as_child(assignment.start_method, assignment.from_main_thread)
    end.set_inheritable(False)
    dumps.start_in_worker(end)
    notices: Counter[Notice] = Counter()
    with captured(lambda notice, count: notices.update({notice: count})):
        _Server(Channel(end), assignment, notices).run()


class _Server:
    """Reads each request from the channel, has the slice serve it, and sends the reply with any new notices."""

    def __init__(self, channel: Channel, assignment: Assignment, notices: Counter[Notice]) -> None:
        self._channel = channel
        self._assignment = assignment
        self._notices = notices
        self._poller = Poller()
        self._poller.add(channel.fd)
        self._slice: Slice | None = None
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
            message = self._channel.read(patiently=True)
            if message:
                return message

    def _answer(self, request: Request, payload: bytes | bytearray) -> bytes:
        """Serve one request, and return the pickled reply. No bytes at all stand for `NOTHING`."""
        if self._slice is None and request is Request.BUILD:
            payload = self._make_slice(payload)
        arguments = pickle.loads(payload)
        if request is Request.STEP:
            if not self._pinned and self._assignment.core is not None:
                self._pin(self._assignment.core)
        elif request is Request.ATTACH:
            (spec,) = arguments
            arguments = (spec, self._step_arrays(spec.obs))
        elif request is Request.BUILD and self._pinned:
            self._unpin()
        reply = self._slice.serve(request, arguments) if self._slice else NOTHING
        rows = None
        if self._assignment.arrays_block is None and self._arrays:
            env_ids = self._assignment.env_ids
            has_endings = request is Request.STEP and reply.value is not None and bool(reply.value[0])
            rows = [array[env_ids.start : env_ids.stop] for array in self._arrays.for_reply(has_endings)]
        if reply is NOTHING and not (rows or self._notices):
            return b""
        if request is Request.CALL:
            reply = _pickled_results(reply, *arguments[:2])
        notices = dict(self._notices) if self._notices else None
        self._notices.clear()
        return pickle.dumps((reply.value, reply.faults, rows, notices))

    def _pin(self, core: int) -> None:
        """Keep this worker on one core.

        Left alone, the scheduler often stacks two workers on one core and leaves another to the waiting manager.
        """
        self._allowed_cores = os.sched_getaffinity(0)
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, {core})
        self._pinned = True

    def _unpin(self) -> None:
        """Undo `_pin` before an env is built, so that the threads and processes that it starts may run anywhere."""
        with contextlib.suppress(OSError):
            os.sched_setaffinity(0, self._allowed_cores)
        self._pinned = False

    def _make_slice(self, first_message: bytes | bytearray) -> bytes:
        """Make the slice from the factories that come with the first request. Returns that request's own payload."""
        assignment = self._assignment
        payload, unpickle_factories = from_pieces(first_message)
        load_factories = cache(unpickle_factories)

        def make_env(index: int, *arguments: int) -> Any:
            # Unpickling waits for the first env's build, so that a failure is reported as that env's fault.
            return load_factories()[index](*arguments)

        factories = assignment.factories or [partial(make_env, index) for index in range(len(assignment.env_ids))]
        statuses = assignment.status_block.map(8 * STATUS_SIZE * (assignment.index + 1))
        status = status_row(statuses, assignment.index)
        self._slice = make_slice(factories, assignment.env_ids, status, assignment.options)
        return payload

    def _step_arrays(self, layout: ObsLayout) -> StepArrays:
        """The arrays to write into, made at the first call: the manager's own if memory is shared, or else a copy."""
        if self._arrays is None:
            block = self._assignment.arrays_block
            env_num = self._assignment.env_num
            memory = block.map(StepArrays.size(layout, env_num)) if block else None
            self._arrays = StepArrays(layout, env_num, memory)
        return self._arrays


def _pickled_results(reply: Reply, env_ids: list[int], name: str) -> Reply:
    """The reply to a CALL with each env's result pickled apart, so that a failure can name the env."""
    if reply.faults:
        return reply._replace(value=[])
    results = []
    for env_id, result in zip(env_ids, reply.value):
        try:
            results.append(cloudpickle.dumps(result))
        except Exception as error:
            problem = f"its value cannot be pickled ({error})."
            return Reply(None, (env_error(env_id, "", Call.METHOD, problem, label=name),))
    return reply._replace(value=results)
