"""Parsers for YAML, TOML and JSON configs, with limits that keep a small file from taking all the time or memory."""

import json
import re
import tomllib
from collections import Counter
from collections.abc import Callable
from typing import Any

import yaml

from ding_lite.config.nesting import MAX_DEPTH, TOO_DEEP

MAX_ALIASED_CHARACTERS = 1_000_000
TUPLE_TAG = "tag:yaml.org,2002:python/tuple"
_TOML_NAME = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_TOML_KEY = re.compile(rf"(?:^|[\[{{,])(?:[ \t]*+{_TOML_NAME}[ \t]*+\.){{{MAX_DEPTH}}}", re.MULTILINE)


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """`dict(pairs)`, refusing a repeated key, of which the parsers would silently keep the last."""
    section = dict(pairs)
    if len(section) < len(pairs):
        repeated, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"the key {repeated!r} is given twice in one section")
    return section


class _YamlLoader(yaml.SafeLoader):
    """Refuses repeated keys and runaway aliases, and reads 1e-3 as a number, which YAML 1.1 does not."""

    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._aliased = 0  # characters that the aliases so far stand for
        self._lengths: dict[yaml.Node, int] = {}  # of each finished anchor, with its own aliases written out

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Compose a node, and refuse aliases that contain themselves or that expand to too much text.

        Aliases are counted here, since `<<` copies what they stand for before any value is built.
        """
        event = self.peek_event()
        aliased_before = self._aliased
        node: Any = super().compose_node(parent, index)
        if isinstance(event, yaml.AliasEvent):
            place = f"*{event.anchor} in line {event.start_mark.line + 1}"  # type: ignore[union-attr]
            if node not in self._lengths:
                raise ValueError(f"the alias {place} stands for a section that contains it")
            self._aliased += self._lengths[node]
            if self._aliased > MAX_ALIASED_CHARACTERS:
                raise ValueError(
                    f"with {place}, its aliases stand for more than {MAX_ALIASED_CHARACTERS:,} characters, the limit"
                )
        elif event.anchor:
            written = node.end_mark.index - node.start_mark.index
            self._lengths[node] = written + self._aliased - aliased_before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse repeated keys before `<<` adds its keys, which the section may override."""
        node = super().compose_mapping_node(anchor)
        _without_repeats([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return node

    def construct_tuple(self, node: Any) -> tuple[Any, ...]:
        return tuple(self.construct_sequence(node, deep=True))

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError, ArithmeticError):  # as for 2024-13-01, or `!!bool maybe`
            kind = node.tag.rpartition(":")[2]
            raise ValueError(f"the value in line {node.start_mark.line + 1} is not a valid {kind}") from None


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+(\.\d*)?|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_YamlLoader.add_constructor(TUPLE_TAG, _YamlLoader.construct_tuple)


def _parse_yaml(content: bytes) -> Any:
    return yaml.load(content, _YamlLoader)


def _parse_toml(content: bytes) -> Any:
    text = content.decode("utf-8-sig")
    if _DEEP_TOML_KEY.search(text):  # tomllib's time and memory grow with the square of a dotted key's length
        raise ValueError(f"a key in it {TOO_DEEP}")
    return tomllib.loads(text)


def _parse_json(content: bytes) -> Any:
    return json.loads(content, object_pairs_hook=_without_repeats)


PARSERS: dict[str, Callable[[bytes], Any]] = {
    ".yaml": _parse_yaml,
    ".yml": _parse_yaml,
    ".toml": _parse_toml,
    ".json": _parse_json,
}


def not_utf8(error: UnicodeDecodeError) -> str:
    """The error text for a file that could not be decoded: the line, the cause and the remedy."""
    line = error.object.count(b"\n", 0, error.start) + 1
    return f"line {line} holds bytes that are not valid {error.encoding.upper()}, so save this file as UTF-8"
