"""Errors about envs. Each names the env, the call in which it failed, and the problem."""

import traceback
from enum import IntEnum
from pathlib import Path

from ding_lite.process.pickling import lacks_the_script
from ding_lite.utils.errors import DingLiteError

ENVS_FOLDER = str(Path(__file__).parent.parent)
"""Frames from this folder are left out of an env's traceback, which then shows only the user's code."""


class Call(IntEnum):
    """The kinds of call that a manager makes to an env."""

    NONE = 0
    BUILD = 1
    SEED = 2
    RESET = 3
    STEP = 4
    METHOD = 5
    CLOSE = 6

    def phrase(self, number: int = 0) -> str:
        """The call's name in messages, such as `step() call 1,207`. A `number` of 0 is left out."""
        names = ("between calls", "constructor", "seed()", "reset()", "step()", "call() or get_attr()", "close()")
        return f"{names[self]} call {number:,}" if number else names[self]


class EnvError(DingLiteError, RuntimeError):
    """An env broke its contract, raised, hung or died.

    `env_id` is the env's index in its manager, `call` is the kind of call in which it failed, and `raised` is the
    class name of the exception that it raised. Each is None if it does not apply.
    """

    def __init__(
        self, message: str, env_id: int | None = None, call: Call | None = None, raised: str | None = None
    ) -> None:
        super().__init__(message)
        self.env_id = env_id
        self.call = call
        self.raised = raised

    def reworded(self, message: str) -> "EnvError":
        """A plain `EnvError` with this error's attributes and another message."""
        return EnvError(message, self.env_id, self.call, self.raised)


class MissingMethod(EnvError):
    """An env lacks the method or attribute that was asked for, or raises `NotImplementedError` there."""


class MissingScript(EnvError):
    """Raised when an env fails in a worker, perhaps only because workers do not run the user's script."""


class ContractViolation(ValueError):
    """A value breaks the env contract. The code that knows the env and the call turns this into an `EnvError`."""


def env_error(
    env_id: int, env_name: str, call: Call, problem: str | BaseException, *, number: int = 0, label: str = ""
) -> EnvError:
    """Make an `EnvError` such as `env 4 (TradingEnv), step() call 1,207: ...`, with any traceback of the env's.

    `number` counts the env's calls of this kind. A `label`, such as a method's name, replaces the call's phrase.
    """
    who = f"env {env_id} ({env_name})" if env_name else f"env {env_id}"
    message = f"{who}, {label or call.phrase(number)}: {explain(problem)}"
    error_class = MissingScript if isinstance(problem, BaseException) and lacks_the_script(problem) else EnvError
    return error_class(message, env_id, None if call is Call.NONE else call, raised_class(problem))


def raised_class(problem: str | BaseException) -> str | None:
    """The class name of the exception that an env raised. None for a problem that ding_lite itself found."""
    return None if isinstance(problem, str | ContractViolation) else type(problem).__name__


def explain(problem: str | BaseException) -> str:
    """The problem as text. For an exception from the user's code, that is a summary line and the traceback."""
    if isinstance(problem, str | ContractViolation):
        return str(problem)
    summary = "raised " + traceback.format_exception_only(problem)[-1].strip()
    frames = problem.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(ENVS_FOLDER):
        frames = frames.tb_next
    if frames is None:
        return summary
    return summary + "\n\n" + "".join(traceback.format_exception(type(problem), problem, frames)).rstrip()
