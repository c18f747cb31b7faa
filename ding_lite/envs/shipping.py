"""Pickling env factories for workers."""

import io
import marshal
from collections import ChainMap
from types import CodeType
from typing import Any

import cloudpickle

from ding_lite.utils.errors import ConfigError

SCRIPT_HINT = (
    "\n\nA worker does not run your script or config, so it lacks what they only define, register or load by path. "
    "Move that to a module which the env imports, or set env.manager.context='fork' or env.manager.type='base'."
)


class _Pickler(cloudpickle.Pickler):
    """cloudpickle replaces the file name of code that it sends, which would leave tracebacks without their source."""

    dispatch_table = ChainMap(  # noqa: RUF012
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}, cloudpickle.Pickler.dispatch_table
    )


def pickled(
    value: Any, what: str = "The env's class, factory or config", otherwise: str = ", or set env.manager.type='base'"
) -> bytes:
    packed = io.BytesIO()
    try:
        _Pickler(packed).dump(value)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent to a worker ({type(error).__name__}: {error}). "
            f"Open files, locks and connections where they are used, as in the env's constructor{otherwise}."
        ) from None
    return packed.getvalue()


def lacks_the_script(message: str) -> bool:
    """Whether an error in a worker looks like one that would not have happened in the user's own process."""
    signs = ("'__main__'", "'ding_lite_config'", "NameNotFound", "ModuleNotFoundError", "PicklingError")
    return any(sign in message.partition("\n")[0] for sign in signs)
