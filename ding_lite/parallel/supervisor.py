"""The first learner's supervision of the roles: it exchanges messages with them, and replaces those that fail."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import zmq

from ding_lite.envs.contract.errors import EnvError
from ding_lite.parallel.launchers import Launcher
from ding_lite.parallel.roles import PULSE, RoleJob
from ding_lite.parallel.settings import ParallelConfig, Resources
from ding_lite.parallel.sockets import listen
from ding_lite.parallel.wire import Header, Malformed
from ding_lite.utils.errors import ConfigError, TrainingError, brief
from ding_lite.utils.notices import Notice, current_sink, notify

_HEALTH_CHECK_SECONDS = 0.2
_MOST_BAD_IN_A_ROW = 10
_MOST_MESSAGES_AT_ONCE = 1000  # so that a flood of messages cannot keep the learner from its work
_ERROR_CLASSES = {"EnvError": EnvError, "ConfigError": ConfigError}

Frames = Sequence[bytes | np.ndarray]


@dataclass(eq=False)
class Role:
    """The supervisor's record of one collector, evaluator or further learner. It outlives a replaced process."""

    name: str
    request: Resources
    program: Callable[[int], bytes]  # from the generation to the pickled function that the process runs
    receive: Callable[["Role", Header, list[zmq.Frame]], None]  # called with each answer to a request
    replaceable: bool = True
    generation: int = 0  # how often the process has been replaced
    handle: object = None  # the launcher's handle for the running process
    ready: bool = False
    tickets: dict[int, Any] = field(default_factory=dict)  # unanswered requests: ticket number -> the asker's note
    heard_at: float = 0.0  # the `time.monotonic()` from which the role's silence is counted
    bad_in_a_row: int = 0  # messages dropped since the last good answer
    totals: dict[str, float] = field(default_factory=dict)  # the counters that the running process last reported
    earlier_totals: dict[str, float] = field(default_factory=dict)  # the same, summed over the replaced processes

    @property
    def identity(self) -> bytes:
        """The name of the running process's socket. A late message from a replaced process has another name."""
        return f"{self.name} #{self.generation}".encode()


class RoleSupervisor:
    """Starts the roles, sends them requests, passes on their answers, and replaces roles that crash or stall.

    All of this happens inside the learner's own calls, chiefly `handle_messages`, so no other thread touches the
    learner's state.
    """

    def __init__(
        self, cfg: ParallelConfig, launcher: Launcher, layout_in_words: str, most_frame_bytes: int, stack: ExitStack
    ) -> None:
        """`layout_in_words` describes the learner's observations and actions. Each role must report the same text."""
        self._cfg = cfg
        self._launcher = launcher
        self._layout_in_words = layout_in_words
        self._socket, self.invitation = listen(launcher.host, most_frame_bytes, stack)
        self.roles: list[Role] = []
        self._by_identity: dict[bytes, Role] = {}
        self._retired: set[bytes] = set()  # the identities of processes that were replaced or removed
        self._health_check_due = 0.0
        self._last_ticket = 0
        self.dropped = 0  # malformed messages, in either direction
        self.restarts = 0
        stack.callback(self._stop_all)

    def start(self) -> None:
        """Start the roles, and wait until all are ready."""
        misfit = self._misfit()
        if misfit:
            raise ConfigError(f"The cluster cannot fit this run: {misfit}. Add nodes, or ask for less under parallel.")
        for role in self.roles:
            self._start(role)
        while not all(role.ready for role in self.roles):
            self.handle_messages(_HEALTH_CHECK_SECONDS)

    def send(self, role: Role, header: Header, frames: Frames = ()) -> None:
        message: list[Any] = [role.identity, header.encode(), *frames]
        self._socket.send_multipart(message, copy=False)

    def ask(self, role: Role, note: object, frames: Frames, **fields: Any) -> None:
        """Send a request whose header has these `fields`, and keep `note` in `role.tickets` until it is answered.

        While a request is open, the role must show progress within every `parallel.timeout` seconds.
        """
        if not role.tickets:
            role.heard_at = time.monotonic()
        self._last_ticket += 1
        role.tickets[self._last_ticket] = note
        self.send(role, Header(ticket=self._last_ticket, **fields), frames)

    def handle_messages(self, seconds: float = 0.0) -> None:
        """Handle the messages that have arrived, and replace failed roles. Waits briefly, at most `seconds`."""
        if not seconds or self._socket.poll(int(1000 * min(seconds, _HEALTH_CHECK_SECONDS))):
            self._receive_waiting()
        now = time.monotonic()
        if now >= self._health_check_due:
            started = time.thread_time()
            for role in list(self.roles):
                self._check_health(role, now)
            # Asking Ray about a thousand roles takes a while, so the checks are kept to a twentieth of the time.
            self._health_check_due = now + max(_HEALTH_CHECK_SECONDS, 20 * (time.thread_time() - started))

    def totals(self, roles: Sequence[Role]) -> dict[str, float]:
        """The sums of the counters that these roles have reported, including those of replaced processes."""
        sums: defaultdict[str, float] = defaultdict(float)
        for role in roles:
            for name, value in [*role.totals.items(), *role.earlier_totals.items()]:
                sums[name] += value
        return dict(sums)

    def remove(self, role: Role) -> None:
        """Kill a role's process, and go on without the role."""
        self._retire(role)
        self.roles.remove(role)

    def _receive_waiting(self) -> None:
        for _ in range(_MOST_MESSAGES_AT_ONCE):
            if not int(self._socket.get(zmq.EVENTS)) & zmq.POLLIN:
                return
            sender, *frames = self._socket.recv_multipart(copy=False)
            identity = sender.bytes.removesuffix(PULSE.encode())
            if identity in self._retired:
                continue
            role = self._by_identity.get(identity)
            try:
                if role is None:
                    raise Malformed("no role has that name")
                self._handle_message(role, Header.decode(frames[0]), frames[1:])
            except Malformed as fault:
                self.dropped += 1
                notify(f"A message from {role.name if role else brief(identity)} was dropped: {fault}.")
                if role:
                    role.bad_in_a_row += 1

    def _handle_message(self, role: Role, header: Header, frames: list[zmq.Frame]) -> None:
        """Act on one message. Any valid message, even a bare "alive", shows that the role is making progress."""
        for level, text, site, formatted, count in header.notices:
            sink = current_sink()
            if sink:
                level = min(max(level, logging.DEBUG), logging.CRITICAL)
                sink(Notice(level, text, site, formatted), count)
        if header.kind == "failed":
            raise _reported_error(role, header)
        if header.kind == "refused":
            role.tickets.pop(header.ticket, None)
            self.dropped += 1
            role.bad_in_a_row += 1
            notify(f"A message from the learner to {role.name} was dropped: {header.text}.")
        elif header.kind == "ready":
            if header.text != self._layout_in_words:
                raise EnvError(f"{role.name} has {header.text}, but the learner has {self._layout_in_words}.")
            role.ready = True
        elif header.kind != "alive":
            if header.ticket not in role.tickets:
                raise Malformed(f"it is a {header.kind} message that nobody asked for")
            try:
                role.receive(role, header, frames)
            finally:
                # A role answers in order, so earlier requests that are still open will never be answered.
                role.tickets = {ticket: note for ticket, note in role.tickets.items() if ticket > header.ticket}
            role.totals = header.totals
            role.bad_in_a_row = 0
        role.heard_at = time.monotonic()

    def _check_health(self, role: Role, now: float) -> None:
        cfg = self._cfg
        silence = now - role.heard_at
        ending = self._launcher.ending(role.handle)
        if ending:
            self._socket.poll(100)
            self._receive_waiting()  # the role may have reported an error before it ended
            self._replace(role, ending)
        elif role.bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            self._replace(role, f"sent {role.bad_in_a_row} bad messages in a row")
        elif role.ready and role.tickets and silence > cfg.timeout:
            self._replace(role, f"made no progress for {cfg.timeout:g} s (parallel.timeout)")
        elif not role.ready and silence > cfg.start_timeout:
            self._replace(role, f"did not start within {cfg.start_timeout:g} s (parallel.start_timeout)")
        elif not role.ready and role.generation:
            self._remove_if_no_room(role)

    def _replace(self, role: Role, failure: str) -> None:
        """Start a new process for a failed role, or end the run if the role cannot be replaced."""
        never_started = not role.ready and role.generation == 0
        if never_started or not role.replaceable:
            subject = role.name if role.ready else f"{role.name}, while starting,"
            raise TrainingError(f"{subject} {failure}")
        if self.restarts == self._cfg.max_restarts:
            raise TrainingError(f"After {self.restarts} replacements (parallel.max_restarts), {role.name} {failure}")
        notify(f"{role.name} is being replaced: it {failure.splitlines()[0].rstrip(':')}.")
        self._retire(role)
        self.restarts += 1
        role.generation += 1
        self._start(role)

    def _remove_if_no_room(self, role: Role) -> None:
        """Drop a role whose replacement does not fit on the cluster, or end the run if no other role does its job."""
        misfit = self._misfit()
        if not misfit:
            return
        has_peer = any(other is not role and other.receive == role.receive for other in self.roles)
        if not has_peer:
            raise TrainingError(f"{role.name} cannot be replaced: {misfit}.")
        notify(f"The run goes on without {role.name}: {misfit}.")
        self.remove(role)

    def _misfit(self) -> str | None:
        return self._launcher.misfit({role.name: role.request for role in self.roles})

    def _retire(self, role: Role) -> None:
        """Kill the role's process, keep its counters, and forget its open requests."""
        self._launcher.stop([role.handle], gently=False)
        self._retired.add(role.identity)
        role.earlier_totals = self.totals([role])
        role.totals = {}
        role.handle = None
        role.ready = False
        role.tickets = {}
        role.bad_in_a_row = 0

    def _start(self, role: Role) -> None:
        self._by_identity[role.identity] = role
        pulse_seconds = min(1.0, self._cfg.timeout / 4)
        job = RoleJob(role.identity.decode(), self.invitation, pulse_seconds, role.program(role.generation))
        role.handle = self._launcher.start(job, role.request)
        role.heard_at = time.monotonic()

    def _stop_all(self) -> None:
        for role in self.roles:
            self.send(role, Header(kind="stop"))
        self._launcher.stop([role.handle for role in self.roles if role.handle is not None], gently=True)


def _reported_error(role: Role, header: Header) -> Exception:
    """The error that a role has reported. Env and config errors keep the class that they have in a serial run."""
    error_class = _ERROR_CLASSES.get(header.error, TrainingError)
    subject = role.name if role.ready else f"{role.name} could not start"
    return error_class(f"{subject}: {header.text}")
