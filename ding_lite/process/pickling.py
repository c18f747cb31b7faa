"""Pickling the user's classes, functions and data for worker processes."""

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
    """cloudpickle, but code keeps its file name, so that a worker's tracebacks show the user's source."""

    dispatch_table = ChainMap(
        {CodeType: lambda code: (marshal.loads, (marshal.dumps(code),))}, cloudpickle.Pickler.dispatch_table
    )

    def reducer_override(self, value: Any) -> Any:
        """Pickle a tensor that views a larger buffer as a clone, so that the rest of the buffer is not sent.

        An optimiser's parameters are such views.
        """
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and value.layout == torch.strided and not value.requires_grad:
            is_a_part = value.untyped_storage().nbytes() > value.nbytes
            return (value.clone() if is_a_part else value).__reduce_ex__(self.proto)
        return super().reducer_override(value)


def in_pieces(first: bytes, value: Any) -> list[memoryview]:
    """The bytes `first` and the pickled `value`, as pieces to send in a row. Arrays in `value` are not copied.

    The pieces are a table of sizes, `first`, the pickle, and each array's memory. Each is padded to `_ALIGNMENT`.
    """
    buffers: list[pickle.PickleBuffer] = []
    contents = [memoryview(first), memoryview(pickled(value, buffer_callback=buffers.append))]
    contents += [buffer.raw() for buffer in buffers]
    table = struct.pack(f"<{len(contents) + 1}Q", len(contents), *map(len, contents))
    pieces = []
    for piece in (memoryview(table), *contents):
        padding = bytes(-len(piece) % _ALIGNMENT)
        pieces += [piece, memoryview(padding)]
    return pieces


def from_pieces(joined: bytes | bytearray) -> tuple[bytes, Callable[[], Any]]:
    """Undo `in_pieces`: returns `first`, and a function that unpickles the value with arrays that view `joined`."""
    whole = memoryview(joined if isinstance(joined, bytearray) else bytearray(joined))
    (count,) = struct.unpack_from("<Q", whole)
    sizes = (8 * (count + 1), *struct.unpack_from(f"<{count}Q", whole, 8))
    pieces = []
    start = 0
    for size in sizes:
        pieces.append(whole[start : start + size])
        start += size + -size % _ALIGNMENT
    _table, first, packed_value, *buffers = pieces
    return bytes(first), partial(unpickled, packed_value, buffers=buffers)


def pickled(
    value: Any,
    what: str = "The env's class, factory or config",
    otherwise: str = ", or set env.manager.type='base'",
    **options: Any,
) -> bytes:
    """Pickle `value` for a worker.

    On failure, a `ConfigError` calls the value `what`, and ends its advice with the further remedy `otherwise`.
    """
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
    """`pickle.loads`, where a class or module that this process lacks raises an `UnpicklingError`."""
    try:
        return pickle.loads(data, **options)
    except (AttributeError, ImportError) as error:
        raise pickle.UnpicklingError(f"{type(error).__name__}: {error}") from error


def lacks_the_script(error: BaseException) -> bool:
    """Whether a worker's error seems to come from a class, module or env id that only the user's script defines.

    Such an error would not have happened in the user's own process.
    """
    unknown_id = getattr(sys.modules.get("gymnasium.error"), "UnregisteredEnv", ())
    is_of_the_script = isinstance(error, AttributeError) and error.obj is sys.modules["__main__"]
    return is_of_the_script or isinstance(error, (pickle.PickleError, ModuleNotFoundError, unknown_id))
