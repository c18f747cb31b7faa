"""Applies the command line's `--set key=value` overrides to a config."""

import ast
import itertools
import math
from collections.abc import Mapping
from typing import Any

from ding_lite.config.nesting import MAX_DEPTH, TOO_DEEP, check_nesting, copied
from ding_lite.utils.errors import ConfigError, brief

_WORDS_IN_SET = {"true": True, "false": False, "null": None, "inf": math.inf}


def with_assignment(config: Mapping[str, Any], assignment: str) -> dict[str, Any]:
    """A copy of `config` with one `--set a.b=value` applied.

    The value is a Python literal, `dict(...)`, true, false, null, inf, or else text.
    """
    key, equals, text = assignment.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts):
        raise ConfigError(f"--set {assignment} must have the form key=value, as in policy.learn.batch_size=128.")
    section = result = copied(config)
    for depth, part in enumerate(parts[:-1], 1):
        if section.get(part) is None:
            section[part] = {}
        section = section[part]
        if not isinstance(section, dict):
            raise ConfigError(f"--set {assignment}: {'.'.join(parts[:depth])} is {brief(section)}, not a section.")
    try:
        section[parts[-1]] = _literal(text.strip())
    except (RecursionError, MemoryError):  # Python's parser raises MemoryError for deep nesting
        raise ConfigError(f"--set {brief(assignment)} {TOO_DEEP}.") from None
    check_nesting(result, f"--set {brief(assignment)}")
    return result


def _literal(text: str) -> Any:
    """The value that `text` stands for in `--set`. Each item of a list or dict is read by the same rules."""

    def item_value(node: Any) -> Any:
        # `ast.get_source_segment` would split the whole text again for each item of a long list.
        start = line_starts[node.lineno - 1] + node.col_offset
        end = line_starts[node.end_lineno - 1] + node.end_col_offset
        return _literal(source[start:end].decode())

    if text in _WORDS_IN_SET:
        return _WORDS_IN_SET[text]
    try:
        node = ast.parse(text, mode="eval").body
        source = text.encode()  # a node's offsets count bytes
        line_starts = [0, *itertools.accumulate(map(len, source.splitlines(keepends=True)))]
        if isinstance(node, ast.List):  # a shell takes the quotes out of ["USD", "JPY"]
            return [item_value(item) for item in node.elts]
        if isinstance(node, ast.Dict) and all(node.keys):
            return {item_value(key): item_value(item) for key, item in zip(node.keys, node.values)}
        if isinstance(node, ast.Call) and text.startswith("dict(") and not node.args:
            return {keyword.arg: item_value(keyword.value) for keyword in node.keywords}
        return ast.literal_eval(node)
    except (ValueError, SyntaxError, TypeError, OverflowError):
        if _bracket_depth(text) > MAX_DEPTH:  # Python calls that a syntax error, but it was not meant as text
            raise RecursionError from None
        return text


def _bracket_depth(text: str) -> int:
    depth = deepest = 0
    for character in text:
        if character in "([{":
            depth += 1
            deepest = max(deepest, depth)
        elif character in ")]}":
            depth -= 1
    return deepest
