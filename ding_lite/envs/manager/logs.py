"""Turning an env's console log records into notices, so that each is shown once and then counted."""

import logging
import sys
import threading
from collections.abc import Callable
from functools import partial

from ding_lite.envs.contract.errors import Call
from ding_lite.envs.manager.protocol import STATUS_CALL
from ding_lite.utils.notices import Notice, current_sink


class EnvLogs:
    """A filter on the console handlers, which takes only the records made during a run's own calls to its envs.

    Every other record passes as if it were not there, and so does everything on its way to a file.
    """

    def __init__(self, status: memoryview) -> None:
        self._status = status
        self._thread = 0  # the id of the thread that calls the envs
        self._root_handler_count = -1
        self._filters: dict[logging.Handler, Callable[[logging.LogRecord], bool]] = {}

    def before_call(self, is_step: bool) -> None:
        """Add the filter to any new console handler, since an env may add handlers at any time.

        Before a step, the loggers are searched only if the root logger's number of handlers has changed.
        """
        self._thread = threading.get_ident()
        if (is_step and len(logging.root.handlers) == self._root_handler_count) or current_sink() is None:
            return
        self._root_handler_count = len(logging.root.handlers)
        for handler in _console_handlers():
            if handler not in self._filters:
                self._filters[handler] = partial(self._passes, handler)
                handler.addFilter(self._filters[handler])

    def close(self) -> None:
        while self._filters:
            handler, log_filter = self._filters.popitem()
            handler.removeFilter(log_filter)

    def _passes(self, handler: logging.Handler, record: logging.LogRecord) -> bool:
        """Whether `handler` should print `record`. One made inside a call to an env becomes a notice instead."""
        sink = current_sink()
        if sink is None or self._status[STATUS_CALL] == Call.NONE or threading.get_ident() != self._thread:
            return True
        try:
            text = logging.Formatter("%(name)s: %(message)s").format(record)
            formatted = handler.format(record)
        except Exception:
            return True  # logging has its own report for a record that cannot be formatted
        sink(Notice(record.levelno, text, f"{record.pathname}:{record.lineno}", formatted), 1)
        return False


def _console_handlers() -> list[logging.Handler]:
    """Every logger's handlers that write to standard output or standard error."""
    handlers = [logging.lastResort, *logging.root.handlers]
    for logger in list(logging.root.manager.loggerDict.values()):
        if isinstance(logger, logging.Logger):  # the rest are placeholders
            handlers += logger.handlers
    consoles = (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__)
    return [
        handler for handler in handlers if isinstance(handler, logging.StreamHandler) and handler.stream in consoles
    ]
