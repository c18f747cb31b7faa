"""YAML, TOML and JSON, read within limits that keep a small file from taking all the time or memory."""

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
    if len(section := dict(pairs)) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} is given twice in one section")
    return section


class _YamlLoader(yaml.SafeLoader):
    """Refuses repeated keys and runaway aliases, and reads 1e-3 as a number, which YAML 1.1 does not."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._aliased = 0  # characters that the aliases so far stand for
        self._lengths: dict[yaml.Node, int] = {}  # of each finished anchor, with its own aliases written out

    def check_printable(self, data: str) -> None:
        super().check_printable(data.encode(errors="replace").decode())  # a comment may hold undecoded bytes

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        """Aliases are counted here, since `<<` copies what they stand for before any value is built."""
        event, before = self.peek_event(), self._aliased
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
            self._lengths[node] = node.end_mark.index - node.start_mark.index + self._aliased - before
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Checked before `<<` adds its keys, which the section's own may override."""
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


def _toml(text: str) -> dict[str, Any]:
    if _DEEP_TOML_KEY.search(text):  # tomllib's time and memory grow with the square of a dotted key's length
        raise ValueError(f"a key in it {TOO_DEEP}")
    return tomllib.loads(text)


PARSERS: dict[str, Callable[[str], Any]] = {
    ".yaml": lambda text: yaml.load(text, _YamlLoader),
    ".yml": lambda text: yaml.load(text, _YamlLoader),
    ".toml": _toml,
    ".json": lambda text: json.loads(text, object_pairs_hook=_without_repeats),
}
