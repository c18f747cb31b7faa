"""C's types, literals and expressions for the primitives. Every real is a float, and every integer an int32_t."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_lite.engine.graph import Unsupported

_OPERATORS = dict(add="+", subtract="-", multiply="*", divide="/", equal="==", less="<", less_equal="<=")
_OPERATORS |= dict(bitwise_and="&", bitwise_or="|")
_FUNCTIONS = {name: f"{name}f" for name in ("sqrt", "exp", "expm1", "log", "floor", "sin", "cos", "erf")}
HELPERS = {
    "larger": "static float larger(float a, float b) { return a > b || a != a ? a : b; }",
    "smaller": "static float smaller(float a, float b) { return a < b || a != a ? a : b; }",
    "to_integer": "static int32_t to_integer(float x) { return x > -1e9f && x < 1e9f ? (int32_t)x : 0; }",
    "floor_divide": (
        "static int32_t floor_divide(int32_t a, int32_t b) {\n"
        "    return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));\n}"
    ),
    "within": "static int32_t within(int32_t i, int32_t size) { return i < 0 ? 0 : i < size ? i : size - 1; }",
}
"""The functions that expressions may call. NaN passes through the first two, as it does in torch."""


def stored_type(dtype: np.dtype[Any]) -> str:
    return "float" if dtype.kind == "f" else "uint8_t" if dtype.kind in "bu" else "int32_t"


def computed_type(dtype: np.dtype[Any]) -> str:
    return "float" if dtype.kind == "f" else "int32_t"


def literals(array: np.ndarray) -> list[str]:
    if array.dtype.kind != "f":
        if array.size and np.abs(array.astype(float)).max() >= 2**31:
            raise Unsupported("it computes with integers of over 32 bits")
        return list(map(str, array.astype(np.int64).ravel().tolist()))
    with np.errstate(over="ignore"):
        texts = array.astype(np.float32).ravel().astype(str).tolist()  # the fewest digits that give the same float
    special = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}
    return [special.get(text) or f"{text}f" for text in texts]


def applied(op: str, dtype: np.dtype[Any], arguments: Sequence[str], of: np.dtype[Any]) -> str:
    """The elementwise `op` with a result of `dtype`. `of` is the dtype of its last argument."""
    x, y, is_real = arguments[0], arguments[-1], of.kind == "f"
    if op == "cast":
        return _cast(x, of, dtype)
    if op == "where":
        return f"{x} ? {arguments[1]} : {y}"
    if op in ("equal", "less", "less_equal") and x == y and not is_real:  # which a compiler would warn of
        return "0" if op == "less" else "1"
    if op in _OPERATORS:
        return _wrapped(f"{x} {_OPERATORS[op]} {y}", dtype)
    if op in _FUNCTIONS:
        return f"{_FUNCTIONS[op]}({x})"
    if op in ("maximum", "minimum"):
        function, sign = ("larger", ">") if op == "maximum" else ("smaller", "<")
        return x if x == y else f"{function}({x}, {y})" if is_real else f"{x} {sign} {y} ? {x} : {y}"
    if op == "power" and not is_real:
        raise Unsupported("it raises an integer to a power")
    others = dict(copy=x, power=f"powf({x}, {y})", floor_divide=f"floor_divide({x}, {y})", negative=f"-{x}")
    others["absolute"] = f"fabsf({x})" if is_real else f"{x} < 0 ? -{x} : {x}"
    others["invert"] = f"!{x}" if dtype.kind == "b" else f"~{x}"
    return _wrapped(others[op], dtype)


def _cast(x: str, old: np.dtype[Any], new: np.dtype[Any]) -> str:
    if new.kind == "b":
        return f"{x} != 0"
    if new.kind == "f":
        return x if old.kind == "f" else f"(float){x}"
    return _wrapped(f"to_integer({x})" if old.kind == "f" else x, new)


def _wrapped(expression: str, dtype: np.dtype[Any]) -> str:
    """Narrow integers wrap around, as they do in torch."""
    return f"({dtype.name}_t)({expression})" if dtype.kind in "iu" and dtype.itemsize < 4 else expression
