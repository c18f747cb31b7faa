"""Matches an aten operation's arguments to the parameters of its lowering.

Each argument is either passed on or refused.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

from ding_lite.engine.graph import Unsupported

_SEEN_IN_THE_RESULT = {
    # The recorder writes each value to torch's own result, in that result's shape, dtype and layout.
    "keepdim",
    "half_to_float",
    "input_dtype",
    "memory_format",
    "output_mask",
    # It can write only to a dense tensor on the CPU, and refuses any other.
    "device",
    "layout",
    "non_blocking",
    "pin_memory",
    # Leaky ReLU's input and result have one sign, since torch refuses this flag beside a negative slope.
    "self_is_result",
}


def call_lowering(
    lowering: Callable[..., Any], operation: Any, args: Sequence[Any], kwargs: Mapping[str, Any], result_dtype: Any
) -> Any:
    """Call `lowering` with the arguments of the aten `operation` that it has parameters for, and return its result.

    Defaults are filled in. Any other argument must be at its default, or `Unsupported` is raised. `dtype` is always the
    result's, as a NumPy dtype.
    """
    by_position, by_name = _parameters(lowering)
    positional: list[Any] = []
    named: dict[str, Any] = {}
    for place, argument in enumerate(operation._schema.arguments):
        name = argument.name
        if argument.is_out or name in _SEEN_IN_THE_RESULT:
            continue
        value = args[place] if place < len(args) else kwargs.get(name, argument.default_value)
        if name == "dtype":
            value = result_dtype
        if argument.kwarg_only and name in by_name:
            named[name] = value
        elif not argument.kwarg_only and len(positional) < by_position:
            positional.append(value)
        elif not (argument.has_default_value() and value == argument.default_value):
            raise Unsupported(f"it sets {name} in {operation.overloadpacket.__name__}, which is left to torch")
    return lowering(*positional, **named)


@cache
def _parameters(lowering: Callable[..., Any]) -> tuple[int, set[str]]:
    """The number of `lowering`'s positional parameters, and the names of all but `*args` and `**kwargs`."""
    parameters = inspect.signature(lowering).parameters.values()
    by_position = [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
    by_keyword = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    return len(by_position), {*by_position, *by_keyword}
