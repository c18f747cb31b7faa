"""Pickling env factories for workers."""

import io
import marshal
import pickle
import struct
import sys
from collections import ChainMap
from collections.abc import Callable
from functools import partial
from types import CodeType
from typing import Any

import cloudpickle

from ding_lite.utils.errors import ConfigError

SCRIPT_HINT = (
    "\n\nA worker does not run your script or config, so it lacks what they only define, register or load by path. "
    "Move that to a module which the env imports, or set env.manager.context='fork' or env.manager.type='base'."
)
_ALIGNMENT = 64


class _Pickler(cloudpickle.Pickler):
    """cloudpickle replaces the file name of code that it sends, which would leave tracebacks without their source."""

    dispatch_table = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}, cloudpickle.Pickler.dispatch_table
    )

    def reducer_override(self, value: Any) -> Any:
        """A tensor that views a larger buffer, as an optimiser's parameters do, would take all of that with it."""
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and value.layout == torch.strided and not value.requires_grad:
            is_a_part = value.untyped_storage().nbytes() > value.nbytes
            return (value.clone() if is_a_part else value).__reduce_ex__(self.proto)
        return super().reducer_override(value)


def in_pieces(first: bytes, value: Any) -> list[memoryview]:
    """`first`, and `value` pickled, as pieces to send one after another. Those of arrays are their own memory."""
    buffers: list[pickle.PickleBuffer] = []
    pieces = [
        memoryview(first),
        memoryview(pickled(value, buffer_callback=buffers.append)),
        *(buffer.raw() for buffer in buffers),
    ]
    sizes = struct.pack(f"<{len(pieces) + 1}Q", len(pieces), *map(len, pieces))
    return [
        part for piece in (memoryview(sizes), *pieces) for part in (piece, memoryview(bytes(-len(piece) % _ALIGNMENT)))
    ]


def from_pieces(joined: bytes | bytearray) -> tuple[bytes, Callable[[], Any]]:
    """`first`, and a function that unpickles the value, whose arrays are then views of `joined`."""
    whole = memoryview(joined if isinstance(joined, bytearray) else bytearray(joined))
    (count,), start, pieces = struct.unpack_from("<Q", whole), 0, []
    for size in (8 * (count + 1), *struct.unpack_from(f"<{count}Q", whole, 8)):
        pieces.append(whole[start : start + size])
        start += size + -size % _ALIGNMENT
    return bytes(pieces[1]), partial(unpickled, pieces[2], buffers=pieces[3:])


def pickled(
    value: Any,
    what: str = "The env's class, factory or config",
    otherwise: str = ", or set env.manager.type='base'",
    **options: Any,
) -> bytes:
    packed = io.BytesIO()
    try:
        _Pickler(packed, **options).dump(value)
    except Exception as error:
        raise ConfigError(
            f"{what} cannot be sent to a worker ({type(error).__name__}: {error}). "
            f"Open files, locks and connections where they are used, as in the env's constructor{otherwise}."
        ) from None
    return packed.getvalue()


def unpickled(data: Any, **options: Any) -> Any:
    try:
        return pickle.loads(data, **options)
    except (AttributeError, ImportError) as error:
        raise pickle.UnpicklingError(f"{type(error).__name__}: {error}") from error


def lacks_the_script(error: BaseException) -> bool:
    """Whether an error in a worker looks like one that would not have happened in the user's own process."""
    unknown_id = getattr(sys.modules.get("gymnasium.error"), "UnregisteredEnv", ())
    is_of_the_script = isinstance(error, AttributeError) and error.obj is sys.modules["__main__"]
    return is_of_the_script or isinstance(error, (pickle.PickleError, ModuleNotFoundError, unknown_id))
