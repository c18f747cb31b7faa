"""Running a program in a process of its own, without the seconds that a new Python spends importing torch."""

import gc
import json
import os
import runpy
import select
import signal
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from tests.running import ENVIRON

_IMPORTED_ONCE = ["ding_lite.entry.pipelines", "matplotlib.figure", "llvmlite.binding", "pandas"]
_CAN_FORK = sys.platform == "linux"  # on macOS, a fork is unsafe once torch is loaded


def cold_python(*arguments):
    """Start `python *arguments` in the working folder and a new session, printing to stdout.txt and stderr.txt."""
    with open("stdout.txt", "wb") as stdout, open("stderr.txt", "wb") as stderr:
        command = [sys.executable, *arguments]
        return subprocess.Popen(command, stdout=stdout, stderr=stderr, env=ENVIRON, start_new_session=True)


class WarmPython:
    """As `cold_python`, one program at a time. Each is a fork of a server that has only imported libraries."""

    def __init__(self):
        self._server = None
        self._latest = None

    def __call__(self, *arguments):
        if not _CAN_FORK:
            return cold_python(*arguments)
        if self._server is None:
            command = [sys.executable, "-m", __name__]
            pipes = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
            self._server = subprocess.Popen(command, env=ENVIRON, **pipes)
        self._end_the_latest()
        self._server.stdin.write(json.dumps([os.getcwd(), *arguments]).encode() + b"\n")
        self._latest = Fork(self._server.stdout)
        return self._latest

    def close(self):
        self._end_the_latest()
        if self._server:
            self._server.communicate()

    def _end_the_latest(self):
        """A test that failed may have left its program running."""
        if self._latest:
            self._latest.kill()
            self._latest.wait()


class Fork:
    """The part of `subprocess.Popen` that tests use. The server replies with a pid, and later with an exit status."""

    def __init__(self, replies):
        self._replies = replies
        self.pid = int(replies.readline())
        self.returncode = None

    def poll(self, timeout=0):
        if self.returncode is None and select.select([self._replies], [], [], timeout)[0]:
            self.returncode = int(self._replies.readline())
        return self.returncode

    def wait(self, timeout=None):
        if self.poll(timeout) is None:
            raise subprocess.TimeoutExpired(f"process {self.pid}", timeout)
        return self.returncode

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


def _serve():
    for name in _IMPORTED_ONCE:
        import_module(name)
    gc.freeze()
    for request in sys.stdin:
        pid = os.fork()
        if pid == 0:
            _run(*json.loads(request))
            return  # and end as a Python does, with its threads joined and its exit handlers called
        print(pid, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)


def _run(folder, *arguments):
    os.setsid()
    os.chdir(folder)
    sys.path[0] = folder
    for descriptor, (name, mode) in enumerate([(os.devnull, "rb"), ("stdout.txt", "wb"), ("stderr.txt", "wb")]):
        with Path(name).open(mode) as file:
            os.dup2(file.fileno(), descriptor)
    if arguments[0] == "-m":
        sys.argv = list(arguments[1:])
        runpy.run_module(arguments[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = list(arguments)
        runpy.run_path(arguments[0], run_name="__main__")


if __name__ == "__main__":
    _serve()
