"""A slice of envs in a worker process, and the account of how that process died or hung."""

import contextlib
import multiprocessing
import pickle
import re
import socket
import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cloudpickle

from ding_lite.envs.contract.errors import ENVS_FOLDER, Call, EnvError, MissingScript, env_error
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.host import Host
from ding_lite.envs.manager.protocol import NOTHING, Reply, Request
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.manager.worker import Assignment, run_worker
from ding_lite.process.channel import Channel, Poller
from ding_lite.process.lifetime import ending_of, kill_with_children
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
_FRAME = re.compile(r'^  File "(.*)", line \d+ in .*$', re.MULTILINE)


class ProcessHost(Host):
    """A request is never sent twice. After a timeout the worker and its channel are replaced, so no late reply
    can be taken for another request's."""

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
        self._config, self._poller, self._relay = config, poller, relay
        forked = config.context == "fork"
        self._assignment = replace(assignment, factories=factories if forked else None)
        self._factories = None if forked else list(factories)
        self._process: Any = None
        self._fresh = True
        self._death = ""  # of a worker that died while nothing was asked of it
        self.channel: Any = None

    def start(self) -> None:
        ours, theirs = socket.socketpair()
        self.status[0], self.status[1] = self.env_ids[0], Call.NONE
        assignment = replace(
            self._assignment,
            start_method=multiprocessing.get_start_method(allow_none=True),
            from_main_thread=threading.current_thread() is threading.main_thread(),
        )
        self._dumps = stack_dumps()
        with theirs:
            self._process = start_process(self._config.context, run_worker, theirs, self._dumps, assignment)
        self.channel, self._fresh, self._death = Channel(ours), True, ""
        self._poller.add(self.channel.fd)

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        payload, pieces = cloudpickle.dumps(arguments) if request is Request.CALL else pickle.dumps(arguments), None
        if self._fresh and request is Request.BUILD:
            # Pickled again at each restart, since keeping them would cost a copy of their data for each worker.
            pieces, self._fresh = in_pieces(payload, self._factories), False
        self.request = request
        self.number += 1
        if self._death:
            return self._fail(self._death)
        try:
            if pieces:
                self.channel.send_pieces(self.number, request, pieces)
            else:
                self.channel.send(self.number, request, payload)
        except OSError:
            self._died()

    def read(self) -> None:
        """Take what the channel holds. Sets `reply` if that completes one."""
        try:
            message = self.channel.read()
        except EOFError:
            return self._died()
        if message is None:
            return
        number, kind, payload = message
        if number != self.number or kind != self.request:
            self.stop()
            return self._fail(f"its worker answered request {number}, not request {self.number}.")
        if not payload:
            self.reply = NOTHING
            return
        value, faults, rows, notices = pickle.loads(payload)
        if rows and self.arrays:
            for array, values in zip(self.arrays.travelling(with_final_obs=True), rows):
                array[self.rows] = values
        if faults and self._factories:
            faults = tuple(
                fault.reworded(f"{fault}{SCRIPT_HINT}") if isinstance(fault, MissingScript) else fault
                for fault in faults
            )
        if notices:
            for notice, count in notices.items():
                self._relay(notice, count)
        self.reply = Reply([pickle.loads(item) for item in value or ()] if kind == Request.CALL else value, faults)

    def check(self) -> None:
        """Called now and then while a reply is awaited: is the worker alive, and within its time?"""
        if self._process.exitcode is not None:
            # An env's child process can keep the channel open. A reply sent before the end still counts.
            if not any(fd == self.channel.fd for fd, _ in self._poller.wait(0, spin=False)):
                self._died()
            return
        _, call, _, seconds = self.current_call()
        limit = getattr(self._config, _TIMEOUT_OF[call]) if call in _TIMEOUT_OF else None
        if limit is None:
            self.mention_long_wait()
        elif seconds > limit:
            problem = f"timed out: it took longer than env.manager.{_TIMEOUT_OF[call]}, {limit:g} s."
            self.give_up(problem)

    def give_up(self, problem: str) -> None:
        """Kill a worker that is stuck, and make that the reply."""
        status, stack = self.status[:3].tolist(), ""
        if status[1] != Call.NONE:
            stack = _stack_in(self._dumps.of_stuck(self.channel, self._process.pid))
        self.stop()
        self.status[0], self.status[1], self.status[2] = status
        self._fail(f"{problem} Its worker was stopped.{stack}")

    def await_exit(self, seconds: float) -> None:
        if self._process:
            self._process.join(seconds)

    def stop(self) -> None:
        if self._process is None:
            return
        process, self._process = self._process, None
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
        self._process.join(2.0)
        how, stack = ending_of(self._process.exitcode), _stack_in(self._dumps.of_dead(self.channel))
        self.stop()
        if self.status[1] == Call.NONE:
            first, last = self.env_ids[0], self.env_ids[-1]
            how += " between calls" + (f", taking envs {first} to {last} with it" if last > first else "")
        self._death = f"its worker process {how}.{stack}"
        if self.request and self.reply is None:
            self._fail(self._death)

    def _fail(self, problem: str) -> None:
        self.reply = Reply(None, (self._error(problem),), crashed=True)

    def _error(self, problem: str) -> EnvError:
        env_id, call, number = self.status[:3].tolist()
        if call == Call.NONE and self.request:
            names = {Request.ATTACH: Call.RESET, Request.CALL: Call.METHOD}
            env_id, call, number = self.env_ids[0], names.get(self.request) or Call[self.request.name], 0
        return env_error(env_id, self.env_name, Call(call), problem, number=number)


def _stack_in(dump: str) -> str:
    """The env's own frames from a faulthandler dump, in a traceback's order."""
    frames = []
    for frame in _FRAME.finditer(dump):
        if frame[1].startswith(ENVS_FOLDER):
            break
        frames.append(frame[0])
    return "\n\nThe env's stack (most recent call last):\n" + "\n".join(reversed(frames)) if frames else ""
