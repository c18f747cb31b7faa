"""Built-in rewards, with the signature that users' own have. None of them ever runs what a model wrote."""

import ast
import operator
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

from ding_lite.lm.rows import Text, text_of
from ding_lite.utils.errors import brief

_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.S)
_NUMBER = re.compile(r"(?<![\d)])-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")
_PART_OF_MORE = re.compile(r"(?:[/^]|\d\*\*|\}\{|\\sqrt)[ {(]*$")  # what precedes a denominator, an exponent or a root
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_LONGEST = 200  # characters of a number or an expression
_THINK_THEN_ANSWER = r"<think>.*</think>\s*<answer>.*</answer>"


def exact_answer(completions: Sequence[Text], answer: Sequence[Any]) -> list[float | None]:
    """1 if the final answer is the row's. That is what is marked by <answer>, \\boxed{} or ####, or else the whole
    text; and of that, the last number if the row's answer is a number."""

    def is_right(text: str, expected: str) -> bool:
        if _NUMBER.fullmatch(expected):
            text = text.replace("−", "-").replace("{,}", ",")
            *_, last = None, *_NUMBER.finditer(text)
            if last is None or len(last[0]) > _LONGEST or _PART_OF_MORE.search(text[: last.start()][-20:]):
                return False
            return _value(last[0]) == _value(expected)
        return text.strip().rstrip(".").casefold().split() == expected.rstrip(".").casefold().split()

    pairs = zip(map(text_of, completions), answer)
    return [
        None if right is None else float(is_right(_final(text), _final(str(right)).strip())) for text, right in pairs
    ]


def format(completions: Sequence[Text], pattern: str = _THINK_THEN_ANSWER) -> list[float]:
    """1 if the whole completion, less the space around it, matches `pattern`."""
    return [float(bool(re.fullmatch(pattern, text_of(reply).strip(), re.S))) for reply in completions]


def countdown(completions: Sequence[Text], nums: Sequence[Sequence[int]], target: Sequence[int]) -> list[float]:
    """1 if the final answer makes `target` with + - * / and each of `nums` once; 0.1 if it uses them but misses."""
    return [_played(_final(text_of(reply)), *row) for reply, *row in zip(completions, nums, target)]  # type: ignore[arg-type]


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
    if tagged := _TAGGED.findall(text):
        text = tagged[-1]
    if (start := text.rfind("\\boxed{")) >= 0:
        inside, depth = text[start + len("\\boxed{") :], 1
        for index, character in enumerate(inside):
            if not (depth := depth + (character == "{") - (character == "}")):
                return inside[:index]
    _, marker, after = text.rstrip().rpartition("\n")[2].rpartition("####")  # on an earlier line it is a heading
    return after if marker else text


def fault_in(name: str, columns: Mapping[str, Any]) -> str | None:
    """What keeps the rule `name` from judging a row with these columns."""
    if name == "exact_answer" and not isinstance(answer := columns.get("answer"), str | Real | None):
        return f"answer is {brief(answer)}, but it must be one text or number"
    nums, target = columns.get("nums"), columns.get("target")
    if name == "countdown" and not (
        isinstance(nums, list | tuple) and all(isinstance(n, Real) for n in [*nums, target])
    ):
        return f"nums is {brief(nums)} and target is {brief(target)}, but they must be a list of numbers and a number"
    return None


def _value(number: str) -> Fraction:
    return Fraction(number.replace(",", ""))
