"""Comparing a config with the one that a run or a study stored."""

from collections.abc import Mapping, Sequence
from typing import Any

from ding_lite.config.describing import plain, same_description
from ding_lite.config.nesting import flattened
from ding_lite.utils.errors import brief


def differences(
    stored: Mapping[str, Any], current: Mapping[str, Any], free: Sequence[str], where: str = "checkpoint"
) -> list[str]:
    """A line for each option that differs, unless it is within a `free` one. `where` says what stored the config."""
    before, now = flattened(plain(stored)), flattened(plain(current))
    return [
        f"  {key}: {brief(before.get(key))} in the {where}, {brief(now.get(key))} now"
        for key in before | now
        if not same_description(before.get(key), now.get(key)) and not is_within(key, free)
    ]


def is_within(key: str, options: Sequence[str]) -> bool:
    """Whether this dotted path is one of `options`, or lies under one."""
    return any(f"{key}.".startswith(f"{option}.") for option in options)


def leaves_out(section: Mapping[str, Any], key: str) -> bool:
    """Whether `section` says nothing of this dotted path. Switching a whole section off speaks for all its options."""
    for given, value in flattened(section).items():
        if is_within(given, [key]) or (is_within(key, [given]) and (value is None or value is False)):
            return False
    return True
