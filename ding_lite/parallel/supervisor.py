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
from ding_lite.parallel.roles import PULSE, Job
from ding_lite.parallel.settings import ParallelConfig, Request
from ding_lite.parallel.sockets import listen
from ding_lite.parallel.wire import Header, Malformed
from ding_lite.process.pickling import SCRIPT_HINT, lacks_the_script
from ding_lite.utils.errors import ConfigError, TrainingError, brief
from ding_lite.utils.notices import Notice, current_sink, notify

_WATCH_SECONDS = 0.2
_MOST_BAD_IN_A_ROW = 10
_MOST_AT_ONCE = 1000  # messages, so that a flood cannot keep the learner from its work


@dataclass(eq=False)
class Role:
    """One role, through all its replacements. `program(generation)` is its pickled program."""

    name: str
    request: Request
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
        self.members: list[Role] = []
        self._by_identity: dict[bytes, Role] = {}
        self._retired: set[bytes] = set()
        self._earlier_totals: Any = Counter()  # of the processes that were replaced
        self._watch_due, self._tickets = 0.0, 0
        self.dropped = self.restarts = 0
        stack.callback(self._dismiss)

    def start(self) -> None:
        """Start the members, and wait until all are ready."""
        if misfit := self._launcher.misfit({member.name: member.request for member in self.members}):
            raise ConfigError(f"The cluster cannot fit this run: {misfit}. Add nodes, or ask for less under parallel.")
        for member in self.members:
            self._start(member)
        while not all(member.ready for member in self.members):
            self.pump(_WATCH_SECONDS)

    def send(self, member: Role, header: Header, frames: Sequence[Any] = ()) -> None:
        self._socket.send_multipart([member.identity, header.encode(), *frames], copy=False)

    def ask(self, member: Role, note: Any, frames: Sequence[Any], **fields: Any) -> None:
        """A request that must be answered in time. `note` is kept under its ticket."""
        if not member.tickets:
            member.heard_at = time.monotonic()
        self._tickets += 1
        member.tickets[self._tickets] = note
        self.send(member, Header(ticket=self._tickets, **fields), frames)

    def pump(self, seconds: float = 0.0) -> None:
        """Take in every message, waiting this long for the first, and replace whoever is lost."""
        if not seconds or self._socket.poll(1000 * min(seconds, _WATCH_SECONDS)):
            self._drain()
        if (now := time.monotonic()) >= self._watch_due:
            started = time.thread_time()
            for member in list(self.members):
                self._watch(member, now)
            # Asking Ray about a thousand roles takes a while, so watching is kept to a twentieth of the time.
            self._watch_due = now + max(_WATCH_SECONDS, 20 * (time.thread_time() - started))

    def totals(self, members: Sequence[Role]) -> dict[str, float]:
        sums: Any = Counter()
        for member in members:
            sums.update(member.totals)
            sums.update({key: value for (own, key), value in self._earlier_totals.items() if own is member})
        return dict(sums)

    def _drain(self) -> None:
        for _ in range(_MOST_AT_ONCE):
            if not self._socket.get(zmq.EVENTS) & zmq.POLLIN:
                return
            sender, *frames = self._socket.recv_multipart(copy=False)
            identity = bytes(sender).removesuffix(PULSE.encode())
            if identity in self._retired:
                continue
            member = self._by_identity.get(identity)
            try:
                if member is None:
                    raise Malformed("no role has that name")
                self._take(member, Header.decode(frames[0]), frames[1:])
            except Malformed as fault:
                self.dropped += 1
                notify(f"A message from {member.name if member else brief(identity)} was dropped: {fault}.")
                if member:
                    member.bad_in_a_row += 1

    def _take(self, member: Role, header: Header, frames: list[Any]) -> None:
        for level, text, site, formatted, count in header.notices:
            if sink := current_sink():
                sink(Notice(min(max(level, logging.DEBUG), logging.CRITICAL), text, site, formatted), count)
        if header.kind == "failed":
            raise _failure(member, header)
        if header.kind == "refused":
            member.tickets.pop(header.ticket, None)
            self.dropped, member.bad_in_a_row = self.dropped + 1, member.bad_in_a_row + 1
            notify(f"A message from the learner to {member.name} was dropped: {header.text}.")
        elif header.kind == "ready":
            if header.text != self._layout_in_words:
                raise EnvError(f"{member.name} has {header.text}, but the learner has {self._layout_in_words}.")
            member.ready = True
        elif header.kind != "alive":
            if header.ticket not in member.tickets:
                raise Malformed(f"it is a {header.kind} message that nobody asked for")
            try:
                member.receive(member, header, frames)
            finally:
                member.tickets = {ticket: note for ticket, note in member.tickets.items() if ticket > header.ticket}
            member.totals, member.bad_in_a_row = header.totals, 0
        member.heard_at = time.monotonic()

    def _watch(self, member: Role, now: float) -> None:
        cfg, silence = self._cfg, now - member.heard_at
        if ending := self._launcher.ending(member.handle):
            self._socket.poll(100)
            self._drain()  # its last words may say why
            self._lose(member, ending)
        elif member.bad_in_a_row >= _MOST_BAD_IN_A_ROW:
            self._lose(member, f"sent {member.bad_in_a_row} bad messages in a row")
        elif member.ready and member.tickets and silence > cfg.timeout:
            self._lose(member, f"made no progress for {cfg.timeout:g} s (parallel.timeout)")
        elif not member.ready and silence > cfg.start_timeout:
            self._lose(member, f"did not start within {cfg.start_timeout:g} s (parallel.start_timeout)")
        elif not member.ready and member.generation:
            self._go_on_without_if_homeless(member)

    def _lose(self, member: Role, how: str) -> None:
        if not (member.replaceable and (member.ready or member.generation)):
            raise TrainingError(f"{member.name}{'' if member.ready else ', while starting,'} {how}")
        if self.restarts == self._cfg.max_restarts:
            raise TrainingError(f"After {self.restarts} replacements (parallel.max_restarts), {member.name} {how}")
        notify(f"{member.name} is being replaced: it {how.splitlines()[0].rstrip(':')}.")
        self._retire(member)
        self.restarts += 1
        member.generation += 1
        self._start(member)

    def _go_on_without_if_homeless(self, member: Role) -> None:
        if misfit := self._launcher.misfit({one.name: one.request for one in self.members}):
            if not any(other is not member and other.receive == member.receive for other in self.members):
                raise TrainingError(f"{member.name} cannot be replaced: {misfit}.")
            notify(f"The run goes on without {member.name}: {misfit}.")
            self.remove(member)

    def remove(self, member: Role) -> None:
        self._retire(member)
        self.members.remove(member)

    def _retire(self, member: Role) -> None:
        self._launcher.stop([member.handle], gently=False)
        self._retired.add(member.identity)
        self._earlier_totals.update({(member, key): value for key, value in member.totals.items()})
        member.handle, member.ready, member.tickets, member.totals, member.bad_in_a_row = None, False, {}, {}, 0

    def _start(self, member: Role) -> None:
        self._by_identity[member.identity], pulse_seconds = member, min(1.0, self._cfg.timeout / 4)
        job = Job(member.identity.decode(), self.invitation, pulse_seconds, member.program(member.generation))
        member.handle, member.heard_at = self._launcher.start(job, member.request), time.monotonic()

    def _dismiss(self) -> None:
        for member in self.members:
            self.send(member, Header(kind="stop"))
        self._launcher.stop([member.handle for member in self.members if member.handle is not None], gently=True)


def _failure(member: Role, header: Header) -> Exception:
    """An error that a role reports ends the run as it would a serial one, and is of the same class."""
    kind = {"EnvError": EnvError, "ConfigError": ConfigError}.get(header.error, TrainingError)
    hint = (
        SCRIPT_HINT.partition(", or set")[0] + "."
        if lacks_the_script(header.text) and SCRIPT_HINT not in header.text
        else ""
    )
    return kind(f"{member.name}{'' if member.ready else ' could not start'}: {header.text}{hint}")
