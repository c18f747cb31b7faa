"""The built-in rule-based rewards. They are called like a user's reward function, and never run a model's text."""

import ast
import operator
import re
from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real

from ding_lite.lm.rows import Text, text_of
from ding_lite.utils.errors import brief

_ANSWER_TAG = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.S)
# A decimal number, with or without commas between thousands. A minus after a digit or ")" is not part of it.
_NUMBER = re.compile(r"(?<![\d)])-?(?:(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)")
_MINUS_AND_CURRENCY = re.compile(r"-\\?[$€£¥]")  # as in -$5
# Matches the text before a number that is only a denominator, an exponent or the inside of a root.
_INSIDE_EXPRESSION = re.compile(r"(?:[/^]|\d\*\*|\}\{|\\sqrt)[ {(]*$")
_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv}
_MOST_CHARACTERS = 200  # in a number or an expression
_THINK_THEN_ANSWER = r"<think>.*</think>\s*<answer>.*</answer>"


def exact_answer(completions: Sequence[Text], answer: Sequence[object]) -> list[float | None]:
    """1 if a completion's final answer equals its row's `answer`, else 0. None for a row without an answer.

    The final answer is what <answer>, \\boxed{} or #### marks, or else the whole text. If the row's answer is a number,
    it is compared with the last number in the final answer.
    """
    rewards: list[float | None] = []
    for completion, expected in zip(completions, answer):
        if expected is None:
            rewards.append(None)
        else:
            is_right = _answers_agree(_final_answer(text_of(completion)), _final_answer(str(expected)).strip())
            rewards.append(float(is_right))
    return rewards


def format(completions: Sequence[Text], pattern: str = _THINK_THEN_ANSWER) -> list[float]:
    """1 if the whole completion, without the whitespace around it, matches the regular expression `pattern`, else 0."""
    return [1.0 if re.fullmatch(pattern, text_of(completion).strip(), re.S) else 0.0 for completion in completions]


def countdown(completions: Sequence[Text], nums: Sequence[Sequence[int]], target: Sequence[int]) -> list[float]:
    """1 if the final answer makes `target` with + - * / and each of `nums` once; 0.1 if it uses them but misses."""
    return [
        _countdown_reward(_final_answer(text_of(completion)), row_numbers, row_target)
        for completion, row_numbers, row_target in zip(completions, nums, target)
    ]


def fault_in(name: str, columns: Mapping[str, object]) -> str | None:
    """Why the built-in reward `name` cannot judge a row with these columns, or None if it can."""
    if name == "exact_answer":
        answer = columns.get("answer")
        if not isinstance(answer, str | Real | None):
            return f"answer is {brief(answer)}, but it must be one text or number"
    if name == "countdown":
        nums = columns.get("nums")
        target = columns.get("target")
        if not (isinstance(nums, list | tuple) and all(isinstance(number, Real) for number in [*nums, target])):
            return (
                f"nums is {brief(nums)} and target is {brief(target)}, but they must be a list of numbers and a number"
            )
    return None


def _final_answer(text: str) -> str:
    """The text in the last <answer> tag, narrowed to its last \\boxed{} or to what follows #### on its last line."""
    tagged = _ANSWER_TAG.findall(text)
    if tagged:
        text = tagged[-1]
    boxed = _last_boxed(text)
    if boxed is not None:
        return boxed
    last_line = text.rstrip().rpartition("\n")[2]  # on an earlier line, #### starts a Markdown heading
    _, marker, after_marker = last_line.rpartition("####")
    return after_marker if marker else text


def _last_boxed(text: str) -> str | None:
    """The inside of the last \\boxed{}, or None if there is none or its brace is never closed."""
    _, marker, rest = text.rpartition("\\boxed{")
    if not marker:
        return None
    depth = 1
    for index, character in enumerate(rest):
        if character == "{":
            depth += 1
        elif character == "}":
            depth -= 1
            if depth == 0:
                return rest[:index]
    return None


def _answers_agree(answer: str, expected: str) -> bool:
    """Compare numbers by value, and other text without regard to case, spacing or a final full stop."""
    if _NUMBER.fullmatch(expected):
        number = _last_number(answer)
        return number is not None and number == _parse_number(expected)
    return answer.strip().rstrip(".").casefold().split() == expected.rstrip(".").casefold().split()


def _last_number(text: str) -> Fraction | None:
    """The last number in `text`, or None if there is none or it is only the end of a fraction, a power or a root."""
    text = text.replace("−", "-").replace("{,}", ",")  # the Unicode minus, and LaTeX's comma between thousands
    text = _MINUS_AND_CURRENCY.sub("-", text)
    matches = list(_NUMBER.finditer(text))
    if not matches:
        return None
    last = matches[-1]
    just_before = text[: last.start()][-20:]
    if len(last.group()) > _MOST_CHARACTERS or _INSIDE_EXPRESSION.search(just_before):
        return None
    return _parse_number(last.group())


def _parse_number(number: str) -> Fraction:
    return Fraction(number.replace(",", ""))


def _countdown_reward(answer: str, numbers: Sequence[int], target: int) -> float:
    expression = answer.partition("=")[0].replace("×", "*").replace("÷", "/").strip().rstrip(".")
    if len(expression) > _MOST_CHARACTERS or not re.fullmatch(r"[0-9+\-*/() ]+", expression):
        return 0.0
    if re.search(r"[\d)] *\(", expression):  # Python would read "2(3)" as a call
        return 0.0
    try:
        value, used = _evaluate(ast.parse(expression, mode="eval").body)
    except (SyntaxError, ValueError, ZeroDivisionError):
        return 0.0
    if sorted(used) != sorted(numbers):
        return 0.0
    return 1.0 if value == target else 0.1


def _evaluate(node: ast.expr) -> tuple[Fraction, list[int]]:
    """The exact value of an expression of whole numbers and + - * /, and the numbers that it uses."""
    if isinstance(node, ast.Constant) and type(node.value) is int:
        return Fraction(node.value), [node.value]
    if isinstance(node, ast.BinOp) and type(node.op) in _OPERATORS:
        left, left_numbers = _evaluate(node.left)
        right, right_numbers = _evaluate(node.right)
        return _OPERATORS[type(node.op)](left, right), left_numbers + right_numbers
    raise ValueError("not an expression of whole numbers and + - * /")
