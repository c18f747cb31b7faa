"""Ctrl-C and SIGTERM stop a run at once, except in the middle of changing its state."""

import signal
import threading
import time
from typing import Any, Self

_PATIENCE_SECONDS = 5.0


class Terminated(KeyboardInterrupt):
    """SIGTERM arrived, or SIGHUP from a terminal that closed."""


class Interrupts:
    """A context manager that takes over those signals. Inside `with interrupts.held:` they wait for the block's end.

    A signal that comes again after five seconds does not wait, and then `forced` says that the state may be torn.
    """

    def __init__(self) -> None:
        self.held = _Hold(self)
        self.pending: type[KeyboardInterrupt] | None = None
        self.forced = False
        self._first_at = 0.0
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            hang_up = getattr(signal, "SIGHUP", None)
            numbers = [signal.SIGINT, signal.SIGTERM] + (
                [hang_up] if hang_up and signal.getsignal(hang_up) is signal.SIG_DFL else []
            )
            self._previous = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _: object) -> None:
        # It stays pending even once raised, in case an env's bare `except:` swallows the exception.
        if self.pending is None:
            self.pending = KeyboardInterrupt if number == signal.SIGINT else Terminated
            self._first_at = time.monotonic()
            if not self.held.depth:
                raise self.pending
        elif time.monotonic() - self._first_at > _PATIENCE_SECONDS:
            self.forced = self.held.depth > 0
            raise self.pending


class _Hold:
    def __init__(self, interrupts: Interrupts) -> None:
        self._interrupts, self.depth = interrupts, 0

    def __enter__(self) -> None:
        self.depth += 1

    def __exit__(self, error_type: object, *_: object) -> None:
        self.depth -= 1
        if self._interrupts.pending and not (self.depth or error_type):
            raise self._interrupts.pending
