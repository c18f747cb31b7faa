"""A host runs one slice of envs for the supervisor. `LocalHost` does so in this process, `ProcessHost` in a worker."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any, NamedTuple

from ding_lite.envs.contract.errors import Call
from ding_lite.envs.manager.protocol import STATUS_SIZE, Reply, Request, Slice, StepArrays
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import shared_generators_preserved

PATIENCE_SECONDS = 60.0
"""How long one call to an env may last before a warning names it."""


class CallStatus(NamedTuple):
    """The latest call that a slice made to an env. `call` is `Call.NONE` between requests."""

    env_id: int
    call: Call
    number: int  # counts the env's calls of this kind; 0 for those that are not counted


class Host:
    """The base class of what runs a slice of envs for the supervisor, one request at a time.

    `reply` is None until the request is answered.
    """

    def __init__(self, env_ids: range, status: memoryview) -> None:
        self.env_ids = env_ids
        self.status = status
        self.rows = slice(env_ids.start, env_ids.stop)
        self.env_name = ""
        self.request: Request | None = None  # set from `send` until its reply is taken
        self.request_number = 0
        self.reply: Reply | None = None
        self.arrays: StepArrays | None = None
        self._watched_call: tuple[int, CallStatus] | None = None  # with the number of its request
        self._watched_since = 0.0
        self._mentioned_long_wait = False

    def start(self) -> None:
        """Become ready for a BUILD request, at first and after a crash."""

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Release the host's thread or process at once, without closing its envs."""

    def call_status(self) -> CallStatus:
        env_id, call, number = self.status[:3].tolist()
        return CallStatus(env_id, Call(call), number)

    def watch_call(self) -> tuple[CallStatus, float]:
        """The slice's current call, and the seconds since this method first saw that call."""
        status = self.call_status()
        if (self.request_number, status) != self._watched_call:
            self._watched_call = (self.request_number, status)
            self._watched_since = time.monotonic()
        return status, time.monotonic() - self._watched_since

    def mention_long_wait(self) -> None:
        """Warn once, naming the env, if one call has lasted `PATIENCE_SECONDS`."""
        (env_id, call, number), seconds = self.watch_call()
        if seconds >= PATIENCE_SECONDS and call is not Call.NONE and not self._mentioned_long_wait:
            self._mentioned_long_wait = True
            notify(
                f"Still waiting for env {env_id}, {call.phrase(number)}, after {seconds:.0f} s. If it is stuck, "
                "env.manager.step_timeout or reset_timeout will stop it and show where."
            )


class LocalHost(Host):
    """Serves each request in this process, before `send` returns. A thread watches for calls that take too long."""

    def __init__(self, env_ids: range, make_slice: Callable[[memoryview], Slice]) -> None:
        super().__init__(env_ids, memoryview(bytearray(8 * STATUS_SIZE)).cast("q"))
        self._slice = make_slice(self.status)
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=copy_context().run, args=[self._watch], name="ding_lite env watch", daemon=True).start()

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        self.request = request
        self.request_number += 1
        if request is Request.STEP:
            self.reply = self._slice.serve(request, arguments)
            return
        if request is Request.ATTACH:
            arguments = (*arguments, self.arrays)
        with shared_generators_preserved(python_too=False):  # seeding envs must not reseed the caller's networks
            self.reply = self._slice.serve(request, arguments)

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(PATIENCE_SECONDS / 20):
            self.mention_long_wait()
