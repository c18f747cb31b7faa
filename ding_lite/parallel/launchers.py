"""Placing roles. A launcher starts and stops them and says when one is gone; it carries none of their messages."""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from ding_lite.parallel.roles import RoleJob, serve
from ding_lite.parallel.settings import Resources
from ding_lite.process.lifetime import ending_of, kill_with_children, stand_alone
from ding_lite.process.starting import start_process

GRACE_SECONDS = 3.0


class Launcher(Protocol):
    host: str | None
    """Where the roles reach this process; None if they share its machine."""

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        """Why these roles could never all be placed, if so."""

    def start(self, job: RoleJob, request: Resources) -> Any:
        """Returns a handle."""

    def ending(self, handle: Any) -> str | None:
        """How the role ended, or None if it has not."""

    def stop(self, handles: Sequence[Any], gently: bool) -> None: ...


class LocalLauncher:
    def __init__(self, host: str | None) -> None:
        self.host = host

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        return None

    def start(self, job: RoleJob, request: Resources) -> Any:
        return start_process("spawn", _serve_here, job, threading.current_thread() is threading.main_thread())

    def ending(self, handle: Any) -> str | None:
        return None if handle.exitcode is None else ending_of(handle.exitcode)

    def stop(self, handles: Sequence[Any], gently: bool) -> None:
        started = time.monotonic()
        deadline = started + GRACE_SECONDS * gently
        for process in handles if gently else ():  # an idle one leaves by itself, having been told to stop
            process.join(max(0.0, started + GRACE_SECONDS / 3 - time.monotonic()))
            if os.name != "nt":  # where it would kill at once, before the envs are closed
                process.terminate()
        for process in handles:
            process.join(max(0.0, deadline - time.monotonic()))
            kill_with_children(process)


def _serve_here(job: RoleJob, from_main_thread: bool) -> None:
    stand_alone(None, from_main_thread)
    signal.signal(signal.SIGTERM, lambda *_: _leave())
    faulthandler.enable()
    with suppress(KeyboardInterrupt):
        serve(job)
    sys.stdout.flush()
    os._exit(0)  # unloading torch would take longer than all the rest


def _leave() -> None:
    """Unwind, so that the envs are closed. No env call catches this exception."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
