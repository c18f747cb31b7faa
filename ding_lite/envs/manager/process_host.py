"""The manager's side of a worker process: sending requests, reading replies, and reporting a crash or a hang."""

import contextlib
import multiprocessing
import pickle
import re
import socket
import threading
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import Any

import cloudpickle

from ding_lite.envs.contract.errors import ENVS_FOLDER, Call, MissingScript, env_error
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.host import CallStatus, Host
from ding_lite.envs.manager.protocol import NOTHING, STATUS_CALL, STATUS_ENV, Reply, Request
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.worker import Assignment, run_worker
from ding_lite.process.channel import Channel, Poller
from ding_lite.process.lifetime import describe_exit, kill_with_children
from ding_lite.process.pickling import SCRIPT_HINT, in_pieces
from ding_lite.process.stack_dumps import stack_dumps
from ding_lite.process.starting import start_process
from ding_lite.utils.notices import Sink

_TIMEOUT_OF = {
    Call.BUILD: "connect_timeout",
    Call.SEED: "reset_timeout",
    Call.RESET: "reset_timeout",
    Call.STEP: "step_timeout",
}
_FIRST_CALL_OF = {
    Request.BUILD: Call.BUILD,
    Request.ATTACH: Call.RESET,
    Request.RESET: Call.RESET,
    Request.STEP: Call.STEP,
    Request.CALL: Call.METHOD,
    Request.CLOSE: Call.CLOSE,
}
_FRAME = re.compile(r'^  File "(.*)", line \d+ in .*$', re.MULTILINE)


class ProcessHost(Host):
    """Runs a slice in a worker process.

    A request is never sent twice. After a timeout the worker and its channel are replaced, so no late reply can be
    taken for another request's.
    """

    channel: Channel  # set by `start`

    def __init__(
        self,
        assignment: Assignment,
        factories: Sequence[EnvFactory],
        status: memoryview,
        config: ManagerConfig,
        poller: Poller,
        relay: Sink,
    ) -> None:
        super().__init__(assignment.env_ids, status)
        self._config = config
        self._poller = poller
        self._relay = relay
        forked = config.context == "fork"  # a fork inherits the factories; any other worker is sent them
        self._assignment = replace(assignment, factories=factories if forked else None)
        self._factories = None if forked else list(factories)
        self._process: BaseProcess | None = None
        self._needs_factories = True
        self._death = ""  # how the worker died, which is the answer to every request until the next `start`

    def start(self) -> None:
        manager_end, worker_end = socket.socketpair()
        self.status[STATUS_ENV] = self.env_ids[0]
        self.status[STATUS_CALL] = Call.NONE
        assignment = replace(
            self._assignment,
            start_method=multiprocessing.get_start_method(allow_none=True),
            from_main_thread=threading.current_thread() is threading.main_thread(),
        )
        self._dumps = stack_dumps()
        with worker_end:
            self._process = start_process(self._config.context, run_worker, worker_end, self._dumps, assignment)
        self.channel = Channel(manager_end)
        self._needs_factories = True
        self._death = ""
        self._poller.add(self.channel.fd)

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        payload = cloudpickle.dumps(arguments) if request is Request.CALL else pickle.dumps(arguments)
        pieces = None
        if self._needs_factories and request is Request.BUILD:
            # The factories are pickled again at each restart. Keeping the bytes would cost a copy for each worker.
            pieces = in_pieces(payload, self._factories)
            self._needs_factories = False
        self.request = request
        self.request_number += 1
        if self._death:
            return self._fail(self._death)
        try:
            if pieces:
                self.channel.send_pieces(self.request_number, request, pieces)
            else:
                self.channel.send(self.request_number, request, payload)
        except OSError:
            self._died()

    def read(self) -> None:
        """Read what the worker has sent so far, and set `reply` if that completes a message."""
        try:
            message = self.channel.read()
        except EOFError:
            return self._died()
        if message is None:
            return
        number, kind, payload = message
        if number != self.request_number or kind != self.request:
            self.stop()
            return self._fail(f"its worker answered request {number}, not request {self.request_number}.")
        if not payload:
            self.reply = NOTHING
            return
        value, faults, rows, notices = pickle.loads(payload)
        if rows and self.arrays:
            for array, values in zip(self.arrays.for_reply(with_final_obs=True), rows):
                array[self.rows] = values
        if faults and self._factories:
            faults = tuple(
                fault.reworded(f"{fault}{SCRIPT_HINT}") if isinstance(fault, MissingScript) else fault
                for fault in faults
            )
        if notices:
            for notice, count in notices.items():
                self._relay(notice, count)
        if kind == Request.CALL:
            value = [pickle.loads(result) for result in value or ()]
        self.reply = Reply(value, faults)

    def check(self) -> None:
        """Set `reply` to a fault if the worker has died or passed its timeout. Called while a reply is awaited."""
        assert self._process is not None
        if self._process.exitcode is not None:
            # An env's child process can keep the channel open. A reply sent before the end still counts.
            if not any(fd == self.channel.fd for fd, _ in self._poller.wait(0, spin=False)):
                self._died()
            return
        status, seconds = self.watch_call()
        option = _TIMEOUT_OF.get(status.call)
        limit = getattr(self._config, option) if option else None
        if limit is None:
            self.mention_long_wait()
        elif seconds > limit:
            self.give_up(f"timed out: it took longer than env.manager.{option}, {limit:g} s.")

    def give_up(self, problem: str) -> None:
        """Kill a worker that is stuck. The reply is then a fault with `problem` and the env's stack."""
        assert self._process is not None and self._process.pid is not None
        status = self.call_status()  # read first, since the worker may yet move on to another call
        stack = ""
        if status.call is not Call.NONE:
            stack = _stack_in(self._dumps.of_stuck(self.channel, self._process.pid))
        self.stop()
        self._fail(f"{problem} Its worker was stopped.{stack}", status)

    def await_exit(self, seconds: float) -> None:
        if self._process:
            self._process.join(seconds)

    def stop(self) -> None:
        if self._process is None:
            return
        process = self._process
        self._process = None
        kill_with_children(process)
        with contextlib.suppress(ValueError):  # raised if something else has reaped it
            process.close()
        self._poller.remove(self.channel.fd)
        self.channel.close()
        self._dumps.close()

    @property
    def alive(self) -> bool:
        return self._process is not None

    def _died(self) -> None:
        """Clean up after a worker that ended by itself, and make that the reply to any request that is open."""
        assert self._process is not None
        self._process.join(2.0)
        how = describe_exit(self._process.exitcode)
        stack = _stack_in(self._dumps.of_dead(self.channel))
        self.stop()
        if self.status[STATUS_CALL] == Call.NONE:
            how += " between calls"
            if len(self.env_ids) > 1:
                how += f", taking envs {self.env_ids[0]} to {self.env_ids[-1]} with it"
        self._death = f"its worker process {how}.{stack}"
        if self.request and self.reply is None:
            self._fail(self._death)

    def _fail(self, problem: str, status: CallStatus | None = None) -> None:
        """Reply that the worker is gone. The fault names the call in `status`, by default the slice's latest."""
        env_id, call, number = status or self.call_status()
        if call is Call.NONE and self.request:
            env_id, call, number = CallStatus(self.env_ids[0], _FIRST_CALL_OF[self.request], 0)
        self.reply = Reply(None, (env_error(env_id, self.env_name, call, problem, number=number),), crashed=True)


def _stack_in(dump: str) -> str:
    """The env's own frames from a faulthandler dump, in a traceback's order."""
    frames = []
    for frame in _FRAME.finditer(dump):
        if frame[1].startswith(ENVS_FOLDER):
            break
        frames.append(frame[0])
    return "\n\nThe env's stack (most recent call last):\n" + "\n".join(reversed(frames)) if frames else ""
