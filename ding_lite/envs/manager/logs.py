"""What an env logs to the console is shown once and then counted, as its warnings are."""

import logging
import sys
import threading
from collections.abc import Callable
from functools import partial

from ding_lite.envs.contract.errors import Call
from ding_lite.utils.notices import Notice, current_sink


class EnvLogs:
    """A filter on the console handlers, which takes only the records made during a run's own calls to its envs.

    Every other record passes as if it were not there, and so does everything on its way to a file.
    """

    def __init__(self, status: memoryview) -> None:
        self._status, self._thread, self._root_handlers = status, 0, -1
        self._filters: dict[logging.Handler, Callable[[logging.LogRecord], bool]] = {}

    def before_call(self, is_step: bool) -> None:
        """An env may add handlers at any time. Between steps there is time to look only at the root's."""
        self._thread = threading.get_ident()
        if (is_step and len(logging.root.handlers) == self._root_handlers) or current_sink() is None:
            return
        self._root_handlers, consoles = (
            len(logging.root.handlers),
            (sys.stderr, sys.stdout, sys.__stderr__, sys.__stdout__),
        )
        loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
        for handler in (logging.lastResort, *(each for logger in loggers for each in getattr(logger, "handlers", ()))):
            if (
                isinstance(handler, logging.StreamHandler)
                and handler.stream in consoles
                and handler not in self._filters
            ):
                self._filters[handler] = partial(self._passes, handler)
                handler.addFilter(self._filters[handler])

    def close(self) -> None:
        while self._filters:
            handler, added = self._filters.popitem()
            handler.removeFilter(added)

    def _passes(self, handler: logging.Handler, record: logging.LogRecord) -> bool:
        sink = current_sink()
        if sink is None or self._status[1] == Call.NONE or threading.get_ident() != self._thread:
            return True
        try:
            text, formatted = logging.Formatter("%(name)s: %(message)s").format(record), handler.format(record)
        except Exception:
            return True  # logging has its own report for a record that cannot be formatted
        sink(Notice(record.levelno, text, f"{record.pathname}:{record.lineno}", formatted), 1)
        return False
