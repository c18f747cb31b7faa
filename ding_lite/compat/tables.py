"""Applying a table of DI-engine's config keys to one section of a config."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ding_lite.config.nesting import flattened
from ding_lite.utils.errors import ConfigError, brief

ABSENT = object()
"""What `pop_path` returns for a missing key, since None is a value that a config can hold."""
EVERY_KIND = ""


@dataclass(frozen=True)
class KeyTable:
    """What to do with each of DI-engine's keys that is not an option of ding_lite.

    A path is dotted, as in "learn.batch_size". `paths` and `kinds` are lists written with spaces. `kinds` are the
    policy types or env types that a row applies to, or `EVERY_KIND`.
    """

    renamed: Sequence[tuple[str, str, str]] = ()
    """(DI-engine's path, ding_lite's path, kinds)."""
    fixed: Sequence[tuple[str, Sequence[object], str]] = ()
    """(path, accepted values, kinds). The accepted values ask for what ding_lite always does. Others are refused."""
    ignored: Sequence[tuple[str, str]] = ()
    """(paths, kinds). DI-engine never reads these keys, or reads them only to decide what to print and save."""
    ignored_by_di_engine: Sequence[tuple[str, object, str]] = ()
    """(path, effective value, kinds). Options of ding_lite for which DI-engine uses one value, whatever is set."""
    advice: Sequence[tuple[str, str]] = ()
    """(paths in `fixed`, a sentence that is added to the refusal)."""

    def apply(self, section: dict[str, Any], section_name: str, kind: str, is_di_engine_config: bool) -> list[str]:
        """Translate `section` in place, and return the full paths of the ignored keys that were removed.

        Ignored keys are removed only from a DI-engine config. In any other config they are probably mistakes, so they
        are left for the schema to refuse.
        """
        for old_path, new_path, kinds in self.renamed:
            if _applies(kinds, kind):
                value = pop_path(section, old_path)
                if value is not ABSENT:
                    set_path(section, new_path, value)
        self._remove_fixed(section, section_name, kind)
        if not is_di_engine_config:
            return []
        removed = []
        for path in self._ignored_paths(section, kind):
            if pop_path(section, path) is not ABSENT:
                removed.append(f"{section_name}.{path}")
        return removed

    def _remove_fixed(self, section: dict[str, Any], section_name: str, kind: str) -> None:
        for path, accepted, kinds in self.fixed:
            if not _applies(kinds, kind):
                continue
            value = pop_path(section, path)
            if value is not ABSENT and value not in accepted:
                supported = " or ".join(map(repr, accepted))
                advice = "".join(f" {sentence}" for paths, sentence in self.advice if path in paths.split())
                raise ConfigError(
                    f"{section_name}.{path} is {brief(value)}, but {kind} here supports only {supported}.{advice}"
                )

    def _ignored_paths(self, section: dict[str, Any], kind: str) -> list[str]:
        ignored = []
        for paths, kinds in self.ignored:
            if _applies(kinds, kind):
                ignored += paths.split()
        for path, effective_value, kinds in self.ignored_by_di_engine:
            if _applies(kinds, kind) and flattened(section).get(path, effective_value) != effective_value:
                ignored.append(path)
        return ignored


def _applies(kinds: str, kind: str) -> bool:
    return kinds == EVERY_KIND or kind in kinds.split()


def pop_path(section: object, path: str) -> Any:
    """Remove and return the value at a dotted path, or return `ABSENT`.

    A subsection that is left empty is removed too, because ding_lite's schema may have no such subsection.
    """
    key, _, rest = path.partition(".")
    if not isinstance(section, dict) or key not in section:
        return ABSENT
    if not rest:
        return section.pop(key)
    value = pop_path(section[key], rest)
    if value is not ABSENT and not section[key]:
        del section[key]
    return value


def set_path(section: dict[str, Any], path: str, value: object) -> None:
    """Set the value at a dotted path, adding any subsections that are missing."""
    *parents, key = path.split(".")
    for parent in parents:
        section = section.setdefault(parent, {})
        if not isinstance(section, dict):
            return  # the schema will refuse this subsection by name
    section[key] = value
