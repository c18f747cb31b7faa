"""Built-in rewards, with the signature that users' own have. None of them ever runs what a model wrote."""

import ast
import operator
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

from ding_lite.lm.rows import Text, text_of

_MARKED = re.compile(
    r"<answer>((?:(?!<answer>).)*?)</answer>|\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}|####(.*?)$", re.S | re.M
)
_NUMBER = re.compile(r"(?<![\d)])-?(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?")
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_LONGEST = 200  # characters of a number or an expression
_THINK_THEN_ANSWER = r"<think>.*</think>\s*<answer>.*</answer>"


def exact_answer(completions: Sequence[Text], answer: Sequence[Any]) -> list[float | None]:
    """1 if the final answer is the row's. That is what is marked by <answer>, \\boxed{} or ####, or else the whole
    text; and of that, the last number if the row's answer is a number."""

    def is_right(text: str, expected: str) -> bool:
        if _NUMBER.fullmatch(expected):
            numbers = _NUMBER.findall(text.replace("−", "-"))
            return bool(numbers) and len(numbers[-1]) < _LONGEST and _value(numbers[-1]) == _value(expected)
        return text.strip().rstrip(".").casefold().split() == expected.rstrip(".").casefold().split()

    pairs = zip(map(text_of, completions), answer)
    return [None if own is None else float(is_right(_final(text), _final(str(own)).strip())) for text, own in pairs]


def format(completions: Sequence[Text], pattern: str = _THINK_THEN_ANSWER) -> list[float]:
    """1 if the whole completion, less the space around it, matches `pattern`."""
    return [float(bool(re.fullmatch(pattern, text_of(own).strip(), re.S))) for own in completions]


def countdown(completions: Sequence[Text], nums: Sequence[Sequence[int]], target: Sequence[int]) -> list[float]:
    """1 if the final answer makes `target` with + - * / and each of `nums` once; 0.1 if it uses them but misses."""
    return [_played(_final(text_of(own)), *row) for own, *row in zip(completions, nums, target)]  # type: ignore[arg-type]


def _played(text: str, numbers: Sequence[int], target: int) -> float:
    used: list[int] = []

    def value_of(node: ast.expr) -> Fraction:
        if isinstance(node, ast.Constant) and type(node.value) is int:
            used.append(node.value)
            return Fraction(node.value)
        if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
            return Fraction(_OPERATORS[type(node.op)](value_of(node.left), value_of(node.right)))
        raise ValueError

    expression = text.partition("=")[0].replace("×", "*").replace("÷", "/").strip().rstrip(".")
    if (
        len(expression) > _LONGEST
        or not re.fullmatch(r"[0-9+\-*/() ]+", expression)
        or re.search(r"[\d)] *\(", expression)
    ):
        return 0.0
    try:
        value = value_of(ast.parse(expression, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return 0.0
    return 0.0 if sorted(used) != sorted(numbers) else 1.0 if value == target else 0.1


def _final(text: str) -> str:
    marked = _MARKED.findall(text)
    return "".join(marked[-1]) if marked else text


def _value(number: str) -> Fraction:
    return Fraction(number.replace(",", ""))
