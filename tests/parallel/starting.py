"""A quick way to start the processes of a parallel run."""

import multiprocessing

from ding_lite.process.starting import start_process


def fork_roles(monkeypatch):
    """Start roles from a fork server that has imported torch, which takes a spawned role longer than a test's training.

    Like a spawned role, it inherits none of the test's objects. A command that a test starts still spawns its roles.
    """
    if "forkserver" not in multiprocessing.get_all_start_methods():
        return
    multiprocessing.set_forkserver_preload(["torch", "ding_lite.parallel.launchers"])
    monkeypatch.setattr(
        "ding_lite.parallel.launchers.start_process", lambda _, *arguments: start_process("forkserver", *arguments)
    )
