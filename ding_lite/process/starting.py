"""Starting a worker without running the user's script again."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.process import BaseProcess
from types import ModuleType
from typing import Any

from ding_lite.utils.errors import ConfigError

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
_starting = threading.Lock()


def start_process(context: str, target: Callable[..., None], *arguments: Any) -> BaseProcess:
    """Start a daemon process that runs `target(*arguments)`. `context` is a multiprocessing start method."""
    if context not in multiprocessing.get_all_start_methods():
        raise ConfigError(f"env.manager.context is {context!r}, which this system lacks. Use 'spawn'.")
    process = multiprocessing.get_context(context).Process(target=target, args=arguments, daemon=True)  # type: ignore[attr-defined]
    with _parent_disguised(hide_main=context != "fork"):
        process.start()
    return process


@contextmanager
def _parent_disguised(hide_main: bool) -> Iterator[None]:
    """While a worker starts, change what it inherits from this process: `__main__`, thread limits, the daemon flag.

    With no `__main__` to import again, scripts need no main guard; their classes travel by cloudpickle instead.
    """
    with _starting if hide_main else threading.Lock():  # a fork would inherit the lock, held
        main_module = sys.modules["__main__"]
        parent = multiprocessing.current_process()
        was_daemon = parent.daemon
        start_method = multiprocessing.get_start_method(allow_none=True)
        unset = [name for name in _THREAD_LIMITS if name not in os.environ]
        try:
            os.environ.update(dict.fromkeys(unset, "1"))  # one worker for each core leaves none for BLAS threads
            parent.daemon = False  # a trainer inside a multiprocessing.Pool may have workers too
            if hide_main:
                sys.modules["__main__"] = ModuleType("__main__")
            yield
        finally:
            sys.modules["__main__"] = main_module
            parent.daemon = was_daemon
            multiprocessing.set_start_method(start_method, force=True)  # spawning would fix it as a side effect
            for name in unset:
                del os.environ[name]
