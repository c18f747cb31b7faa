"""Runs a function that pauses at any depth of calls, as a simulator does at each decision."""

import random
import sys
from collections.abc import Callable
from contextvars import copy_context
from threading import get_ident
from typing import Any

from greenlet import getcurrent, greenlet

from ding_lite.envs.contract.errors import ContractViolation

_MOST_IGNORED_STOPS = 100_000
_abandoned: list[greenlet] = []  # kept for good, since freeing one would run it again


class Stopped(BaseException):
    """Raised in a simulation whose episode is given up. As with `GeneratorExit`, `except Exception` lets it pass."""


class Coroutine:
    """Runs `function` on a stack of its own, in this thread, and only during a call of `resume` or `stop`.

    It has its own stream of Python's `random`, from `seed`, so that several in one process do not disturb each other.
    """

    def __init__(self, function: Callable[[], Any], seed: int) -> None:
        self._root = self._paused = greenlet(lambda _: function())
        self._root.gr_context = copy_context()  # a new greenlet would lack the caller's context variables
        self._caller: greenlet | None = None  # set while the function runs
        self._thread = get_ident()
        self._random_state = random.Random(seed).getstate()
        self._stops = 0  # how often `Stopped` has been raised in it
        self.is_stopping = False

    @property
    def is_running(self) -> bool:
        return self._caller is not None

    @property
    def has_ended(self) -> bool:
        return self._root.dead

    def resume(self, value: Any = None) -> Any:
        """Have `pause` return `value`. Returns the argument of the next `pause`, or the function's own result."""
        if get_ident() != self._thread:
            raise ContractViolation("a simulation must be stepped in the thread that reset it.")
        self._caller = self._root.parent = getcurrent()
        callers_state = random.getstate()
        random.setstate(self._random_state)
        try:
            return self._paused.switch(value)
        finally:
            self._caller = None
            self._random_state = random.getstate()
            random.setstate(callers_state)

    def pause(self, value: Any) -> Any:
        """From within the function: have `resume` return `value`, and wait for its next call."""
        if get_ident() != self._thread:
            raise ContractViolation("decide() must be called in the thread in which run() was called.")
        assert self._caller is not None
        answer = None
        if not self.is_stopping or self._stops >= _MOST_IGNORED_STOPS:
            self._paused = getcurrent()  # the simulator may have greenlets of its own
            answer = self._caller.switch(value)
        if self.is_stopping:
            self._stops += 1
            raise Stopped
        return answer

    def stop(self) -> None:
        """Unwind the function, so that its `finally` blocks run. Each `pause` raises `Stopped` until it has ended."""
        if not self._root or get_ident() != self._thread:
            return
        self.is_stopping = True
        usual_hook = sys.unraisablehook

        def hide_stops(unraisable: Any) -> None:
            """ctypes cannot raise through C, so it reports a callback's exception here, and lets the C code go on."""
            if unraisable.exc_type is not Stopped:
                usual_hook(unraisable)

        sys.unraisablehook = hide_stops
        try:
            self.resume()
        except Stopped:
            pass
        finally:
            sys.unraisablehook = usual_hook
        if not self.has_ended:
            _abandoned.append(self._paused)
            raise ContractViolation(
                f"run() cannot be stopped in mid-episode: it called decide() again after each of {self._stops:,} "
                "requests to stop. Replace a bare `except:` by `except Exception:`. If C code calls decide(), catch "
                "BaseException in the callback, and tell that code to stop."
            )
