"""Where a slice of envs lives, as its supervisor sees it; and the host that is this process."""

import threading
import time
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from ding_lite.envs.contract.errors import Call
from ding_lite.envs.manager.protocol import STATUS_SIZE, Reply, Request, StepArrays
from ding_lite.utils.notices import notify
from ding_lite.utils.seeding import shared_generators_preserved

PATIENCE_SECONDS = 60.0


class Host:
    """Takes one request at a time. `reply` is None until the request is answered."""

    def __init__(self, env_ids: range, status: memoryview) -> None:
        self.env_ids, self.status = env_ids, status
        self.rows = slice(env_ids.start, env_ids.stop)
        self.env_name = ""
        self.request: Request | None = None  # set from `send` until its reply is taken
        self.number = 0
        self.reply: Reply | None = None
        self.arrays: StepArrays | None = None
        self._seen: tuple[int, ...] = ()
        self._seen_at = 0.0
        self._mentioned = False

    def start(self) -> None:
        """Become ready for a BUILD request, at first and after a crash."""

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        raise NotImplementedError

    def stop(self) -> None:
        """Release everything now."""

    def current_call(self) -> tuple[int, Call, int, float]:
        """The env being called, the call, its number, and for how long we have seen it running."""
        env_id, call, number = self.status[:3].tolist()
        if (seen := (self.number, env_id, call, number)) != self._seen:
            self._seen, self._seen_at = seen, time.monotonic()
        return env_id, Call(call), number, time.monotonic() - self._seen_at

    def mention_long_wait(self) -> None:
        """Say once which env is awaited, if one call has lasted a minute."""
        env_id, call, number, seconds = self.current_call()
        if seconds >= PATIENCE_SECONDS and call and not self._mentioned:
            self._mentioned = True
            notify(
                f"Still waiting for env {env_id}, {call.phrase(number)}, after {seconds:.0f} s. If it is stuck, "
                "env.manager.step_timeout or reset_timeout will stop it and show where."
            )


class LocalHost(Host):
    """Runs its slice in this process, at once."""

    def __init__(self, env_ids: range, make_slice: Callable[[memoryview], Any]) -> None:
        super().__init__(env_ids, memoryview(bytearray(8 * STATUS_SIZE)).cast("q"))
        self._slice = make_slice(self.status)
        self._stopped = threading.Event()

    def start(self) -> None:
        threading.Thread(target=copy_context().run, args=[self._watch], name="ding_lite env watch", daemon=True).start()

    def send(self, request: Request, arguments: tuple[Any, ...]) -> None:
        self.request = request
        self.number += 1
        if request is Request.STEP:
            self.reply = self._slice.serve(request, arguments)
            return
        with shared_generators_preserved(python_too=False):  # seeding envs must not reseed the caller's networks
            self.reply = self._slice.serve(
                request, (*arguments, self.arrays) if request is Request.ATTACH else arguments
            )

    def stop(self) -> None:
        self._stopped.set()

    def _watch(self) -> None:
        while not self._stopped.wait(PATIENCE_SECONDS / 20):
            self.mention_long_wait()
