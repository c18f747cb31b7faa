"""Comparing a config with the one that a run or a study stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from ding_lite.config.describing import plain, same_description
from ding_lite.config.nesting import flattened
from ding_lite.utils.errors import brief


def differences(
    stored: Mapping[str, Any], current: Mapping[str, Any], free: Sequence[str], where: str = "checkpoint"
) -> list[str]:
    """A line of text for each option that differs between two configs, except options at or under a `free` path.

    `where` names what stored the first config, such as "checkpoint".
    """
    before, now = flattened(plain(stored)), flattened(plain(current))
    return [
        f"  {key}: {brief(before.get(key))} in the {where}, {brief(now.get(key))} now"
        for key in before | now
        if not same_description(before.get(key), now.get(key)) and not is_within(key, free)
    ]


def is_within(key: str, options: Sequence[str]) -> bool:
    """Whether the dotted path `key` is in `options`, or lies under a path that is."""
    return any(f"{key}.".startswith(f"{option}.") for option in options)


def leaves_out(section: Mapping[str, Any], key: str) -> bool:
    """Whether `section` leaves the dotted path `key` unset. A parent section that is None or False sets it."""
    for given, value in flattened(section).items():
        if is_within(given, [key]) or (is_within(key, [given]) and (value is None or value is False)):
            return False
    return True
