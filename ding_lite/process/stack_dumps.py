"""Gets the stack trace of a worker that crashed or hung, in faulthandler's format.

The parent makes one `StackDumps` for each worker.
"""

import faulthandler
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
import traceback
from contextlib import suppress
from functools import partial
from typing import Any

from ding_lite.process.channel import Channel

_ANSWER_SECONDS = 0.3


class ChannelDumps:
    """Stack dumps on POSIX: the worker writes one to its channel when it crashes, or when it gets SIGUSR1."""

    def start_in_worker(self, end: socket.socket) -> None:
        faulthandler.enable(end.fileno(), all_threads=False)
        faulthandler.register(signal.SIGUSR1, end.fileno(), all_threads=False)
        os.register_at_fork(after_in_child=partial(_forget_channel, end))

    def of_dead(self, channel: Channel) -> str:
        """The dump that a crashed worker left, if any."""
        return channel.leftovers(0.01)

    def of_stuck(self, channel: Channel, pid: int) -> str:
        """Ask a worker that hangs for a dump, and return what it writes."""
        with suppress(OSError):
            os.kill(pid, signal.SIGUSR1)
        return channel.leftovers(_ANSWER_SECONDS)

    def close(self) -> None:
        pass


class FileDumps:
    """Stack dumps on Windows, where faulthandler can neither write to a socket nor wait for a signal.

    The dump goes to a temporary file. A thread answers for a stuck worker, unless the env holds the GIL.
    """

    def __init__(self) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="ding_lite")  # noqa: SIM115
        self._path = self._file.name
        self._asked = multiprocessing.get_context("spawn").Semaphore(0)

    def __getstate__(self) -> dict[str, Any]:
        return {"_path": self._path, "_asked": self._asked}

    def start_in_worker(self, end: socket.socket) -> None:
        descriptor = os.open(self._path, os.O_WRONLY | getattr(os, "O_TEMPORARY", 0))  # as the parent holds it
        faulthandler.enable(descriptor, all_threads=False)
        threading.Thread(target=self._answer, args=(descriptor, threading.get_ident()), daemon=True).start()

    def of_dead(self, channel: Channel) -> str:
        self._file.seek(0)
        return self._file.read().decode(errors="replace").replace("\r", "")

    def of_stuck(self, channel: Channel, pid: int) -> str:
        self._asked.release()
        time.sleep(_ANSWER_SECONDS)
        return self.of_dead(channel)

    def close(self) -> None:
        self._file.close()

    def _answer(self, descriptor: int, thread: int) -> None:
        self._asked.acquire()
        frames = traceback.walk_stack(sys._current_frames()[thread])
        lines = [f'  File "{at.f_code.co_filename}", line {line} in {at.f_code.co_name}\n' for at, line in frames]
        os.write(descriptor, "".join(lines).encode(errors="replace"))


StackDumps = ChannelDumps | FileDumps


def stack_dumps() -> StackDumps:
    return ChannelDumps() if hasattr(signal, "SIGUSR1") else FileDumps()


def _forget_channel(end: socket.socket) -> None:
    """In a process that an env forks, close the worker's socket, so that only the worker holds it open."""
    faulthandler.disable()
    end.close()
