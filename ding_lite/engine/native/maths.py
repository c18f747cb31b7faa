"""The elementwise primitives in LLVM's IR. They call no library, and hold for infinities and NaN too."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_lite.engine.native.builder import Function, Vector, filled

_INSTRUCTIONS = {  # for reals, for signed integers and for unsigned ones
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", None, None),
    "bitwise_and": (None, "and", "and"),
    "bitwise_or": (None, "or", "or"),
}
_COMPARISONS = {
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}
_ROUNDER = 1.5 * 2**23  # adding it to a float32 leaves the nearest whole number in the lowest bits
_LOG_2_HIGH = 0.693359375  # it has few bits, so its product with an exponent is exact
_LOG_2_LOW = math.log(2) - _LOG_2_HIGH
_ROOT_OF_A_HALF = int(np.float32(0.5**0.5).view(np.int32))


def apply(f: Function, op: str, dtype: np.dtype[Any], arguments: Sequence[Vector]) -> Vector:
    """The primitive `op`, with a result of `dtype`."""
    x = arguments[0]
    kind = {"f": 0, "i": 1}.get(x.dtype.kind, 2)
    if op in _INSTRUCTIONS:
        return f.binary(str(_INSTRUCTIONS[op][kind]), *arguments)
    if op in _COMPARISONS:
        return f.compare(_COMPARISONS[op][kind], *arguments)
    if op == "cast":
        return _cast(f, x, dtype)
    if op == "where":
        return f.select(*arguments)
    return _FUNCTIONS[op](f, *arguments)


def _less(f: Function, x: Vector, y: Vector) -> Vector:
    return apply(f, "less", np.dtype(bool), [x, y])


def _or_nan(f: Function, condition: Vector, x: Vector) -> Vector:
    return f.binary("or", condition, f.compare("fcmp uno", x, x)) if x.dtype.kind == "f" else condition


def _maximum(f: Function, x: Vector, y: Vector) -> Vector:
    return f.select(_or_nan(f, _less(f, x, y), y), y, x)


def _minimum(f: Function, x: Vector, y: Vector) -> Vector:
    return f.select(_or_nan(f, _less(f, y, x), y), y, x)


def clamp(f: Function, x: Vector, low: float, high: float) -> Vector:
    return _minimum(f, _maximum(f, x, filled(x, low)), filled(x, high))


def _negative(f: Function, x: Vector) -> Vector:
    return x._replace(text=f.emit(f"fneg {x}")) if x.dtype.kind == "f" else f.binary("sub", filled(x, 0), x)


def _absolute(f: Function, x: Vector) -> Vector:
    return f.intrinsic("fabs", x) if x.dtype.kind == "f" else f.select(_less(f, x, filled(x, 0)), _negative(f, x), x)


def _invert(f: Function, x: Vector) -> Vector:
    return f.binary("xor", x, filled(x, ~np.zeros((), x.dtype)))


def _cast(f: Function, x: Vector, dtype: np.dtype[Any]) -> Vector:
    is_real, is_signed = x.dtype.kind == "f", x.dtype.kind == "i"
    if dtype.kind == "b":
        return f.compare("fcmp une" if is_real else "icmp ne", x, 0)
    if dtype.kind == "f":
        if is_real:
            return f.convert("fpext" if dtype.itemsize > x.dtype.itemsize else "fptrunc", x, dtype)
        return f.convert("sitofp" if is_signed else "uitofp", x, dtype)
    if is_real:
        # LLVM leaves the result undefined for a real that does not fit. The least integer, which torch gives on x86, is
        # never a valid index.
        wide = dtype if dtype == np.int32 else np.dtype(np.int64)
        least = -(2.0 ** (8 * wide.itemsize - 1))
        fits = f.compare("fcmp olt", f.intrinsic("fabs", x), -least)
        return _cast(f, f.convert("fptosi", f.select(fits, x, filled(x, least)), wide), dtype)
    if dtype.itemsize == x.dtype.itemsize and x.dtype.kind != "b":
        return x._replace(dtype=dtype)
    if dtype.itemsize < x.dtype.itemsize:
        return f.convert("trunc", x, dtype)
    return f.convert("sext" if is_signed else "zext", x, dtype)


def _floor(f: Function, x: Vector) -> Vector:
    large = 2.0 ** np.finfo(x.dtype).nmant  # from here on, every real is whole
    size = f.intrinsic("fabs", x)
    nearest = f.intrinsic("copysign", f.binary("fsub", f.binary("fadd", size, large), large), x)
    below = f.select(_less(f, x, nearest), f.binary("fsub", nearest, 1), nearest)
    return f.select(f.compare("fcmp olt", size, large), below, x)


def _floor_divide(f: Function, x: Vector, y: Vector) -> Vector:
    """As in NumPy, a divisor of 0 gives 0. The processor would trap on that, and on the least integer over -1."""
    by_zero = f.compare("icmp eq", y, 0)
    if x.dtype.kind == "u":
        return f.select(by_zero, 0, f.binary("udiv", x, f.select(by_zero, 1, y)))
    by_minus_one = f.compare("icmp eq", y, -1)
    y = f.select(f.binary("or", by_zero, by_minus_one), 1, y)
    quotient = f.binary("sdiv", x, y)
    is_inexact = f.compare("icmp ne", f.binary("mul", quotient, y), x)
    was_rounded_up = f.binary("and", is_inexact, f.compare("icmp slt", f.binary("xor", x, y), 0))
    quotient = f.select(was_rounded_up, f.binary("sub", quotient, 1), quotient)
    return f.select(by_zero, 0, f.select(by_minus_one, _negative(f, x), quotient))


def _times_plus(f: Function, x: Vector, y: Vector | float, z: Vector | float) -> Vector:
    return f.intrinsic("fmuladd", x, *(each if isinstance(each, Vector) else filled(x, each) for each in (y, z)))


def _polynomial(f: Function, x: Vector, coefficients: Sequence[float]) -> Vector:
    """With the `coefficients` of x⁰, x¹ and so on."""
    total = filled(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = _times_plus(f, total, x, coefficient)
    return total


def _exp_in_parts(f: Function, x: Vector) -> tuple[Vector, Vector, Vector]:
    """For a float32 x = n·log 2 + r, with n whole and r small: eˣ, eʳ − 1 and n."""
    x = clamp(f, x, -105.0, 89.0)  # beyond these, eˣ is 0 or infinite
    shifted = _times_plus(f, x, 1 / math.log(2), _ROUNDER)
    n = f.binary("fsub", shifted, _ROUNDER)
    rest = _times_plus(f, n, -_LOG_2_LOW, _times_plus(f, n, -_LOG_2_HIGH, x))
    series = _polynomial(f, rest, [1 / math.factorial(power) for power in range(2, 8)])
    small = _times_plus(f, f.binary("fmul", rest, rest), series, rest)
    exponent = f.binary("sub", f.convert("bitcast", shifted, np.int32), int(np.float32(_ROUNDER).view(np.int32)))
    half = f.binary("ashr", exponent, 1)
    result = f.binary("fadd", small, 1)
    for part in half, f.binary("sub", exponent, half):  # 2ⁿ itself may not fit
        power_of_two = f.convert("bitcast", f.binary("shl", f.binary("add", part, 127), 23), np.float32)
        result = f.binary("fmul", result, power_of_two)
    return result, small, n


def _expm1(f: Function, x: Vector) -> Vector:
    whole, small, n = _exp_in_parts(f, x)
    return f.select(f.compare("fcmp oeq", n, 0), small, f.binary("fsub", whole, 1))


def _log(f: Function, x: Vector) -> Vector:
    """For a float32 x = m·2ⁿ with m near 1, log m is 2·atanh((m − 1)/(m + 1)), whose series is short."""
    bits = f.convert("bitcast", x, np.int32)
    exponent = f.binary("ashr", f.binary("sub", bits, _ROOT_OF_A_HALF), 23)
    m = f.convert("bitcast", f.binary("sub", bits, f.binary("shl", exponent, 23)), np.float32)
    ratio = f.binary("fdiv", f.binary("fsub", m, 1), f.binary("fadd", m, 1))
    series = _polynomial(f, f.binary("fmul", ratio, ratio), [2 / odd for odd in range(1, 11, 2)])
    n = f.convert("sitofp", exponent, np.float32)
    result = _times_plus(f, n, _LOG_2_HIGH, _times_plus(f, n, _LOG_2_LOW, f.binary("fmul", ratio, series)))
    result = f.select(f.compare("fcmp oeq", x, math.inf), math.inf, result)
    result = f.select(f.compare("fcmp oeq", x, 0), -math.inf, result)
    return f.select(f.compare("fcmp ult", x, 0), math.nan, result)


_FUNCTIONS: dict[str, Any] = {
    "maximum": _maximum,
    "minimum": _minimum,
    "negative": _negative,
    "absolute": _absolute,
    "invert": _invert,
    "floor": _floor,
    "floor_divide": _floor_divide,
    "sqrt": lambda f, x: f.intrinsic("sqrt", x),
    "exp": lambda f, x: _exp_in_parts(f, x)[0],
    "expm1": _expm1,
    "log": _log,
}
