"""How an env's fault is put into words: who, in which call, and what."""

import traceback
from enum import IntEnum
from pathlib import Path

from ding_lite.process.pickling import lacks_the_script
from ding_lite.utils.errors import DingLiteError

OUR_FOLDER = str(Path(__file__).parent.parent)


class EnvError(DingLiteError, RuntimeError):
    """An env broke its contract, raised, hung or died. `env_id` is its index in its manager."""

    def __init__(self, message: str, env_id: int | None = None) -> None:
        super().__init__(message)
        self.env_id = env_id


class MissingMethod(EnvError):
    """An env lacks what was asked of it by name, or raises `NotImplementedError` there."""


class MissingScript(EnvError):
    """In a worker, an env may have failed only because that has not run the user's script."""


class ContractViolation(ValueError):
    """A value breaks the env contract. Whoever knows the env and the call turns it into an `EnvError`."""


class Call(IntEnum):
    """What an env is being asked to do."""

    NONE = 0
    BUILD = 1
    SEED = 2
    RESET = 3
    STEP = 4
    METHOD = 5
    CLOSE = 6

    def phrase(self, number: int = 0) -> str:
        names = ("between calls", "constructor", "seed()", "reset()", "step()", "call() or get_attr()", "close()")
        return f"{names[self]} call {number:,}" if number else names[self]


def env_error(env_id: int, env_name: str, call: str, problem: str | BaseException) -> EnvError:
    """`env 4 (TradingEnv), step() call 1,207: ...`, with the env's own traceback if it raised."""
    who = f"env {env_id} ({env_name})" if env_name else f"env {env_id}"
    kind = MissingScript if isinstance(problem, BaseException) and lacks_the_script(problem) else EnvError
    return kind(f"{who}, {call}: {explain(problem)}", env_id)


def explain(problem: str | BaseException) -> str:
    if isinstance(problem, str | ContractViolation):
        return str(problem)
    summary = "raised " + traceback.format_exception_only(problem)[-1].strip()
    frames = problem.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith(OUR_FOLDER):
        frames = frames.tb_next
    if frames is None:
        return summary
    return summary + "\n\n" + "".join(traceback.format_exception(type(problem), problem, frames)).rstrip()
