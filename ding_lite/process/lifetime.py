"""Ends a child process with its parent, leaves Ctrl-C to the parent, and describes how a process exited."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time
from typing import Any

_ORPHAN_GRACE_SECONDS = 2.0
_PR_SET_PDEATHSIG = 1  # from Linux's prctl.h
_WINDOWS_FAULTS = {0xC000_0005: "an access violation", 0xC000_00FD: "a stack overflow", 0xC000_0409: "an abort"}


def detach_as_child(start_method: str | None, from_main_thread: bool) -> None:
    """Call first in a child process: it then ignores Ctrl-C, leads its own process group, and ends with its parent.

    `start_method` is multiprocessing's, for any processes that the child starts. `from_main_thread` says whether the
    parent's main thread started the child.
    """
    if hasattr(os, "setpgid"):
        os.setpgid(0, 0)  # Ctrl-C is the trainer's to handle, and one signal can now end an env's children too
    signal.signal(signal.SIGINT, lambda *_: None)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    multiprocessing.current_process().daemon = False  # a daemon may not have children
    multiprocessing.set_start_method(start_method, force=True)
    reconfigure = getattr(sys.stdout, "reconfigure", None)
    if reconfigure:
        reconfigure(line_buffering=True)  # what an env printed before it hung or died must not go with it
    threading.Thread(target=_watch_parent, args=(os.getppid(),), daemon=True).start()
    if sys.platform == "linux" and from_main_thread:
        # An env stuck in C code may hold the GIL, so that no thread of ours runs. Then the kernel does the job:
        # the death of the thread that started us sends signal 3, whose handler, libc's alarm(3), ends us in 3 s.
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGQUIT, libc.alarm)
        libc.prctl(_PR_SET_PDEATHSIG, signal.SIGQUIT)


def _watch_parent(parent_pid: int) -> None:
    parent: Any = multiprocessing.parent_process()
    while parent.is_alive() and os.getppid() == parent_pid:
        parent.join(1.0)
    time.sleep(_ORPHAN_GRACE_SECONDS)  # an idle worker is closing its envs by now; a busy one may be stuck
    die_with_children()


def die_with_children() -> None:
    """End this process at once, and every process that it started."""
    _kill_family(os.getpid())
    os._exit(1)


def kill_with_children(process: Any) -> None:
    """Kill a `multiprocessing` process that called `detach_as_child`, and its children. Returns once it has ended."""
    _kill_family(process.pid)
    process.kill()
    process.join()


def _kill_family(pid: int) -> None:
    if hasattr(os, "killpg"):
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
        return
    import psutil  # Windows has no process groups

    with contextlib.suppress(psutil.Error):
        for child in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                child.kill()


def describe_exit(exit_code: int | None) -> str:
    """How a process ended, in words that follow its name: "exited with code 7".

    `exit_code` is None for a process that still runs, but has closed its connection.
    """
    if exit_code is None:
        return "closed its connection"
    if exit_code >= 0xC000_0000:
        return f"crashed with {_WINDOWS_FAULTS.get(exit_code, 'a fault')} (Windows status 0x{exit_code:X})"
    if exit_code >= 0:
        return f"exited with code {exit_code}"
    name = next((member.name for member in signal.Signals if member == -exit_code), "a signal")
    hint = "; the system does this when memory runs out" if name == "SIGKILL" else ""
    return f"was killed by {name} (signal {-exit_code}, {signal.strsignal(-exit_code)}{hint})"
