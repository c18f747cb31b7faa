"""The learner's view of the other roles: their messages, their health, and their replacement."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import zmq

from ding_lite.envs.contract.errors import EnvError
from ding_lite.parallel.launchers import Launcher
from ding_lite.parallel.roles import PULSE, RoleJob
from ding_lite.parallel.settings import ParallelConfig, Resources
from ding_lite.parallel.sockets import listen
from ding_lite.parallel.wire import Header, Malformed
from ding_lite.utils.errors import ConfigError, TrainingError, brief
from ding_lite.utils.notices import Notice, current_sink, notify

_WATCH_SECONDS = 0.2
_MOST_BAD_IN_A_ROW = 10
_MOST_AT_ONCE = 1000  # messages, so that a flood cannot keep the learner from its work


@dataclass(eq=False)
class Role:
    """One role, through all its replacements. `program(generation)` is its pickled program."""

    name: str
    request: Resources
    program: Callable[[int], bytes]
    receive: Callable[["Role", Header, list[Any]], None]
    replaceable: bool = True
    generation: int = 0
    handle: Any = None
    ready: bool = False
    tickets: dict[int, Any] = field(default_factory=dict)  # requests that it has yet to answer
    heard_at: float = 0.0
    bad_in_a_row: int = 0
    totals: dict[str, float] = field(default_factory=dict)

    @property
    def identity(self) -> bytes:
        return f"{self.name} #{self.generation}".encode()


class RoleSupervisor:
    """Nothing happens between calls of `pump`, so the learner's state is never touched from another thread."""

    def __init__(
        self, cfg: ParallelConfig, launcher: Launcher, layout_in_words: str, most_frame_bytes: int, stack: ExitStack
    ) -> None:
        self._cfg, self._launcher, self._layout_in_words = cfg, launcher, layout_in_words
        self._socket, self.invitation = listen(launcher.host, most_frame_bytes, stack)
        self.roles: list[Role] = []
        self._by_identity: dict[bytes, Role] = {}
        self._retired: set[bytes] = set()
        self._earlier_totals: Any = Counter()  # of the processes that were replaced
        self._watch_due, self._tickets = 0.0, 0
        self.dropped = self.restarts = 0
        stack.callback(self._dismiss)

    def start(self) -> None:
        """Start the roles, and wait until all are ready."""
        if misfit := self._launcher.misfit({role.name: role.request for role in self.roles}):
            raise ConfigError(f"The cluster cannot fit this run: {misfit}. Add nodes, or ask for less under parallel.")
        for role in self.roles:
            self._start(role)
        while not all(role.ready for role in self.roles):
            self.pump(_WATCH_SECONDS)

    def send(self, role: Role, header: Header, frames: Sequence[Any] = ()) -> None:
        self._socket.send_multipart([role.identity, header.encode(), *frames], copy=False)

    def ask(self, role: Role, note: Any, frames: Sequence[Any], **fields: Any) -> None:
        """A request that must be answered in time. `note` is kept under its ticket."""
        if not role.tickets:
            role.heard_at = time.monotonic()
        self._tickets += 1
        role.tickets[self._tickets] = note
        self.send(role, Header(ticket=self._tickets, **fields), frames)

    def pump(self, seconds: float = 0.0) -> None:
        """Take in every message, waiting this long for the first, and replace whoever is lost."""
        if not seconds or self._socket.poll(1000 * min(seconds, _WATCH_SECONDS)):
            self._drain()
        if (now := time.monotonic()) >= self._watch_due:
            started = time.thread_time()
            for role in list(self.roles):
                self._watch(role, now)
            # Asking Ray about a thousand roles takes a while, so watching is kept to a twentieth of the time.
            self._watch_due = now + max(_WATCH_SECONDS, 20 * (time.thread_time() - started))

    def totals(self, roles: Sequence[Role]) -> dict[str, float]:
        sums: Any = Counter()
        for role in roles:
            sums.update(role.totals)
            sums.update({key: value for (whose, key), value in self._earlier_totals.items() if whose is role})
        return dict(sums)

    def _drain(self) -> None:
        for _ in range(_MOST_AT_ONCE):
            if not self._socket.get(zmq.EVENTS) & zmq.POLLIN:
                return
            sender, *frames = self._socket.recv_multipart(copy=False)
            identity = bytes(sender).removesuffix(PULSE.encode())
            if identity in self._retired:
                continue
            role = self._by_identity.get(identity)
            try:
                if role is None:
                    raise Malformed("no role has that name")
                self._take(role, Header.decode(frames[0]), frames[1:])
            except Malformed as fault:
                self.dropped += 1
                notify(f"A message from {role.name if role else brief(identity)} was dropped: {fault}.")
                if role:
                    role.bad_in_a_row += 1

    def _take(self, role: Role, header: Header, frames: list[Any]) -> None:
        for level, text, site, formatted, count in header.notices:
            if sink := current_sink():
                sink(Notice(min(max(level, logging.DEBUG), logging.CRITICAL), text, site, formatted), count)
        if header.kind == "failed":
            raise _failure(role, header)
        if header.kind == "refused":
            role.tickets.pop(header.ticket, None)
            self.dropped, role.bad_in_a_row = self.dropped + 1, role.bad_in_a_row + 1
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
                role.tickets = {ticket: note for ticket, note in role.tickets.items() if ticket > header.ticket}
            role.totals, role.bad_in_a_row = header.totals, 0
        role.heard_at = time.monotonic()

    def _watch(self, role: Role, now: float) -> None:
        cfg, silence = self._cfg, now - role.heard_at
        if ending := self._launcher.ending(role.handle):
            self._socket.poll(100)
            self._drain()  # its last words may say why
            self._lose(role, ending)
        elif role.bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            self._lose(role, f"sent {role.bad_in_a_row} bad messages in a row")
        elif role.ready and role.tickets and silence > cfg.timeout:
            self._lose(role, f"made no progress for {cfg.timeout:g} s (parallel.timeout)")
        elif not role.ready and silence > cfg.start_timeout:
            self._lose(role, f"did not start within {cfg.start_timeout:g} s (parallel.start_timeout)")
        elif not role.ready and role.generation:
            self._go_on_without_if_homeless(role)

    def _lose(self, role: Role, how: str) -> None:
        if not (role.replaceable and (role.ready or role.generation)):
            raise TrainingError(f"{role.name}{'' if role.ready else ', while starting,'} {how}")
        if self.restarts == self._cfg.max_restarts:
            raise TrainingError(f"After {self.restarts} replacements (parallel.max_restarts), {role.name} {how}")
        notify(f"{role.name} is being replaced: it {how.splitlines()[0].rstrip(':')}.")
        self._retire(role)
        self.restarts += 1
        role.generation += 1
        self._start(role)

    def _go_on_without_if_homeless(self, role: Role) -> None:
        if misfit := self._launcher.misfit({one.name: one.request for one in self.roles}):
            if not any(other is not role and other.receive == role.receive for other in self.roles):
                raise TrainingError(f"{role.name} cannot be replaced: {misfit}.")
            notify(f"The run goes on without {role.name}: {misfit}.")
            self.remove(role)

    def remove(self, role: Role) -> None:
        self._retire(role)
        self.roles.remove(role)

    def _retire(self, role: Role) -> None:
        self._launcher.stop([role.handle], gently=False)
        self._retired.add(role.identity)
        self._earlier_totals.update({(role, key): value for key, value in role.totals.items()})
        role.handle, role.ready, role.tickets, role.totals, role.bad_in_a_row = None, False, {}, {}, 0

    def _start(self, role: Role) -> None:
        self._by_identity[role.identity], pulse_seconds = role, min(1.0, self._cfg.timeout / 4)
        job = RoleJob(role.identity.decode(), self.invitation, pulse_seconds, role.program(role.generation))
        role.handle, role.heard_at = self._launcher.start(job, role.request), time.monotonic()

    def _dismiss(self) -> None:
        for role in self.roles:
            self.send(role, Header(kind="stop"))
        self._launcher.stop([role.handle for role in self.roles if role.handle is not None], gently=True)


def _failure(role: Role, header: Header) -> Exception:
    """An error that a role reports ends the run as it would a serial one, and is of the same class."""
    kind = {"EnvError": EnvError, "ConfigError": ConfigError}.get(header.error, TrainingError)
    return kind(f"{role.name}{'' if role.ready else ' could not start'}: {header.text}")
