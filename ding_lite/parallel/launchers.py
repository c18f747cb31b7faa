"""Launchers, which start and stop the processes of a parallel run and report when one has ended.

A role is one such process: a collector, the evaluator or a further learner. Messages do not pass through the launcher.
"""

import faulthandler
import os
import signal
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.process import BaseProcess
from types import FrameType
from typing import Protocol, TypeVar

from ding_lite.parallel.roles import RoleJob, serve
from ding_lite.parallel.settings import Resources
from ding_lite.process.lifetime import describe_exit, detach_as_child, kill_with_children
from ding_lite.process.starting import start_process

GRACE_SECONDS = 3.0  # how long a role may take to close its envs before it is killed

Handle = TypeVar("Handle")


class Launcher(Protocol[Handle]):
    """The interface for starting, watching and stopping roles. A `Handle` is the launcher's reference to one role."""

    host: str | None
    """The address at which roles reach this process, or None for a private socket on this machine."""

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        """Why the roles with these names and resources cannot all run at once, or None if they can."""

    def start(self, job: RoleJob, request: Resources) -> Handle:
        """Start a role, without waiting for it to be ready."""

    def ending(self, handle: Handle) -> str | None:
        """How the role ended, in words that follow its name, or None while it runs."""

    def stop(self, handles: Sequence[Handle], gently: bool) -> None:
        """Kill these roles. With `gently`, first give them up to `GRACE_SECONDS` to exit."""


class LocalLauncher:
    """Runs each role in a child process on this machine."""

    def __init__(self, host: str | None) -> None:
        self.host = host

    def misfit(self, requests: Mapping[str, Resources]) -> str | None:
        return None

    def start(self, job: RoleJob, request: Resources) -> BaseProcess:
        from_main_thread = threading.current_thread() is threading.main_thread()
        return start_process("spawn", _run_role_process, job, from_main_thread)

    def ending(self, handle: BaseProcess) -> str | None:
        return None if handle.exitcode is None else describe_exit(handle.exitcode)

    def stop(self, handles: Sequence[BaseProcess], gently: bool) -> None:
        deadline = time.monotonic()
        if gently:
            terminate_at = deadline + GRACE_SECONDS / 3
            deadline += GRACE_SECONDS
            for process in handles:
                _join_until(process, terminate_at)  # an idle role exits on the supervisor's "stop" message
                if os.name != "nt":  # on Windows, `terminate` would kill the role before it has closed its envs
                    process.terminate()
        for process in handles:
            _join_until(process, deadline)
            kill_with_children(process)


def _join_until(process: BaseProcess, deadline: float) -> None:
    process.join(max(0.0, deadline - time.monotonic()))


def _run_role_process(job: RoleJob, from_main_thread: bool) -> None:
    detach_as_child(None, from_main_thread)
    signal.signal(signal.SIGTERM, _unwind)
    faulthandler.enable()
    with suppress(KeyboardInterrupt):
        serve(job)
    sys.stdout.flush()
    os._exit(0)  # a normal exit spends most of its time unloading torch


def _unwind(signal_number: int, frame: FrameType | None) -> None:
    """Turn SIGTERM into KeyboardInterrupt, so that the envs are closed. Handlers of env errors do not catch it."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise KeyboardInterrupt
