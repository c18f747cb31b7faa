"""How a table of DI-engine's keys is applied to a section of a config."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ding_lite.config.nesting import flattened
from ding_lite.utils.errors import ConfigError, brief

ABSENT: Any = object()


class Keys(NamedTuple):
    """Each row ends with the kinds of policy or env that it is for; "" stands for all of them."""

    renamed: Sequence[tuple[str, str, str]] = ()
    as_it_is_here: Sequence[tuple[str, list[Any], str]] = ()  # with the values that ask for what happens anyway
    idle: Sequence[tuple[str, str]] = ()  # unread in DI-engine too, or only about what it prints and keeps
    ours_only: Sequence[tuple[str, Any, str]] = ()  # idle there, so its config means this value, whatever it says
    advice: Sequence[tuple[str, str]] = ()  # paths in `as_it_is_here`, and what to do instead; for every kind

    def apply(self, section: dict[str, Any], name: str, kind: str, tolerant: bool) -> list[str]:
        """Change `section`, which the config calls `name`, and return the idle keys that were taken out of it.

        Unless `tolerant` they stay, to be refused: outside a DI-engine config they are more likely a mistake.
        """
        for theirs, ours in _rows(self.renamed, kind):
            if (value := pop(section, theirs)) is not ABSENT:
                put(section, ours, value)
        for path, values in _rows(self.as_it_is_here, kind):
            if (value := pop(section, path)) is not ABSENT and value not in values:
                supported = " or ".join(map(repr, values))
                tip = "".join(f" {words}" for listed, words in self.advice if path in listed.split())
                raise ConfigError(f"{name}.{path} is {brief(value)}, but {kind} here supports only {supported}.{tip}")
        paths = [path for (listed,) in _rows(self.idle, kind) for path in listed.split()] if tolerant else []
        for path, meant in _rows(self.ours_only, kind) if tolerant else ():
            paths += [path] * (flattened(section).get(path, meant) != meant)
        return [f"{name}.{path}" for path in paths if pop(section, path) is not ABSENT]


def _rows(table: Sequence[Any], kind: str) -> Iterator[Any]:
    return (row[:-1] for row in table if not row[-1] or kind in row[-1].split())


def pop(section: Any, path: str) -> Any:
    """The value at a dotted path, or ABSENT. A section that this leaves empty goes too, as it may not be ours."""
    key, _, rest = path.partition(".")
    if not isinstance(section, dict) or key not in section:
        return ABSENT
    value = pop(section[key], rest) if rest else section.pop(key)
    if rest and value is not ABSENT and not section[key]:
        del section[key]
    return value


def put(section: dict[str, Any], path: str, value: Any) -> None:
    *parents, key = path.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            return  # the schema says what is wrong with it
    section[key] = value
