"""What a study may vary: the algorithm's own space, with `tune.space` laid over it. See docs/tuning.md."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ding_lite.config.comparing import is_within
from ding_lite.config.describing import described, plain
from ding_lite.config.nesting import value_in
from ding_lite.config.schema import Schema
from ding_lite.tuning.records import Values
from ding_lite.utils.errors import ConfigError, brief

_SCALES = {"linear": "linear scale", "log": "log scale", "near_one": "log scale of the distance from 1"}
_BOUND_KEYS = {"low", "high"}
_RANGE_KEYS = {"low", "high", "scale"}
_SECTIONS = ("policy", "env")
_FORMS = "a list of choices, dict(low=..., high=...), or None to leave the option as it is"
Resolve = Callable[[Values], Mapping[str, Any]]
"""Returns the user's config with these values and every default, or raises a `ConfigError`."""


@dataclass(frozen=True)
class Choices:
    """An option that takes one of `values`. The sampler draws an index."""

    values: Sequence[Any]

    @property
    def examples(self) -> Sequence[Any]:
        """The values that are checked before a study starts."""
        return self.values

    @property
    def is_ordered(self) -> bool:
        """Whether the choices are all numbers, so that the sampler may take neighbours to be alike."""
        return all(map(_is_number, self.values))

    def decoded(self, drawn: Any) -> Any:
        """The option's value for the index that the sampler drew."""
        return self.values[drawn]

    def encoded(self, value: Any) -> int | None:
        """The index of `value`, or None if it is not among the choices."""
        for index, choice in enumerate(self.values):
            if described(choice) == described(value):
                return index
        return None

    def __str__(self) -> str:
        text = f"one of {json.dumps(plain(self.values), ensure_ascii=False)}"
        if len(self.values) == 2 and all(isinstance(value, float) for value in self.values):
            text += " (only these two; a range is a dict with low and high)"
        return text


@dataclass(frozen=True)
class Range:
    """An option that takes any number from `low` to `high`, or any whole number if both bounds are ints.

    On the scale `near_one`, the sampler draws the distance from 1 by its logarithm, as suits a discount factor.
    """

    low: float
    high: float
    scale: str  # a key of `_SCALES`

    @property
    def examples(self) -> Sequence[Any]:
        """The values that are checked before a study starts."""
        return self.low, self.high

    @property
    def is_whole(self) -> bool:
        return isinstance(self.low, Integral) and isinstance(self.high, Integral)

    @property
    def encoded_bounds(self) -> tuple[float, float]:
        """The lowest and the highest number that the sampler may draw."""
        if self.scale == "near_one":
            return 1 - self.high, 1 - self.low
        return self.low, self.high

    def decoded(self, drawn: float) -> float:
        """The option's value for the number that the sampler drew, rounded so that it reads well in `best.yaml`."""
        if self.is_whole:
            return drawn
        narrowness = abs(drawn) / (self.high - self.low)
        digits = 3 + int(math.log10(max(narrowness, 1)))  # a range such as 1000 to 1001 needs more than 3
        value = float(f"{drawn:.{digits}g}")
        if self.scale == "near_one":
            value = round(1 - value, 12)
        return min(max(value, self.low), self.high)

    def encoded(self, value: Any) -> float | None:
        """The number that the sampler would draw for `value`, or None if the range does not hold `value`."""
        if not (_is_number(value) and self.low <= value <= self.high):
            return None
        if self.is_whole and value % 1:
            return None
        return 1 - value if self.scale == "near_one" else value

    def __str__(self) -> str:
        whole = ", whole numbers" if self.is_whole else ""
        return f"{self.low:g} to {self.high:g}{whole}, {_SCALES[self.scale]}"


Dimension = Choices | Range
Space = dict[str, Dimension]
"""The searched options, by dotted path."""


def space_in_words(space: Space) -> dict[str, str]:
    """What each option is drawn from, without secrets. `study.db` stores these texts, so their wording is fixed."""
    texts = {}
    for key, dimension in space.items():
        if isinstance(dimension, Choices):  # the key may show that the choices are secrets
            dimension = Choices(plain({key: dimension.values})[key])
        texts[key] = str(dimension)
    return texts


def space_for(policy: Schema, users_space: Mapping[str, Any], resolve: Resolve) -> Space:
    """The policy's built-in space, changed by `tune.space`.

    An entry of the user's is refused if the config cannot take its values. A built-in entry is then left out.
    """
    config = resolve({})
    built_in = dict(_built_in_entries(policy, "policy."))
    users = _users_entries(users_space, built_in)
    space: Space = {}
    for key, entry in built_in.items():
        if not any(paths_overlap(key, users_key) for users_key in users):
            with suppress(ConfigError):
                space[key] = _checked_dimension(key, entry, config, resolve)
    for key, entry in users.items():
        if entry is not None:
            space[key] = _checked_dimension(key, entry, config, resolve)
    if not space:
        raise ConfigError("There is nothing to tune. Give tune.space, as in {'policy.learn.batch_size': [64, 256]}.")
    return space


def paths_overlap(path: str, other_path: str) -> bool:
    """Whether two dotted paths are the same, or one names a section that holds the other."""
    return is_within(path, [other_path]) or is_within(other_path, [path])


def _built_in_entries(section: Schema, path: str) -> Iterator[tuple[str, Any]]:
    """The entries of a section and of its subsections. A schema's `search_space` lies over those of its bases."""
    entries: dict[str, Any] = {}
    for base in reversed(type(section).__mro__):
        entries |= vars(base).get("search_space", {})
    for key, entry in entries.items():
        if entry is not None:
            yield path + key, entry
    for name, value in section:
        if isinstance(value, Schema):
            yield from _built_in_entries(value, f"{path}{name}.")


def _users_entries(users_space: Mapping[str, Any], built_in: Mapping[str, Any]) -> dict[str, Any]:
    """`tune.space` by dotted path. An entry that gives only part of a range gets the rest from the range before it."""
    entries: dict[str, Any] = {}
    for key, entry in _flat_entries(users_space):
        earlier = {**built_in, **entries}
        if entry is None and not any(paths_overlap(key, other) for other in earlier):
            raise ConfigError(f"tune.space has None for {key}, which is not among the keys: {', '.join(earlier)}.")
        earlier_range = _pair_as_range(earlier.get(key))
        is_partial = isinstance(entry, Mapping) and not _BOUND_KEYS.issubset(entry)
        if is_partial and isinstance(earlier_range, Mapping):
            entry = {**earlier_range, **entry}
        entries[key] = entry
    return entries


def _flat_entries(section: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Each entry with its dotted path. The keys of `tune.space` may be dotted, or nested as `--set` nests them."""
    for key, entry in section.items():
        if isinstance(entry, Mapping) and entry and not _is_meant_as_a_range(entry):
            yield from _flat_entries(entry, f"{path}{key}.")
        else:
            yield f"{path}{key}", entry


def _is_meant_as_a_range(entry: Mapping[str, Any]) -> bool:
    """Tells a range, even a miswritten one, from a nested section."""
    has_bounds = not _BOUND_KEYS.isdisjoint(entry)
    has_misnamed_bounds = _is_number(entry.get("min")) or _is_number(entry.get("max"))
    has_a_scale = isinstance(entry.get("scale"), str)  # a list or a range there is for an env's option named `scale`
    return has_bounds or has_misnamed_bounds or has_a_scale


def _checked_dimension(key: str, entry: Any, config: Mapping[str, Any], resolve: Resolve) -> Dimension:
    """The entry as a dimension, if the config can take each of its choices or bounds."""
    where = f"tune.space[{key!r}]"
    if key.partition(".")[0] not in _SECTIONS or "." not in key or key == "policy.type":
        raise ConfigError(
            f"{where} cannot be tuned. Give an option's whole path under policy or env, other than policy.type."
        )
    parent_path = key.rpartition(".")[0]
    parent = value_in(config, parent_path)
    if not isinstance(parent, Mapping | None):
        raise ConfigError(f"{where} cannot be tuned: {parent_path} is {brief(parent)}, not a section.")
    dimension = _dimension_of(entry, where, value_in(config, key))
    for value in dimension.examples:
        try:
            resolve({key: value})
        except (ConfigError, TypeError, ValueError) as error:
            raise ConfigError(f"{error}\nThat comes from {where}, which includes {brief(value)}.") from None
    return dimension


def _pair_as_range(entry: Any) -> Any:
    """A tuple of two numbers as `dict(low=..., high=...)`. Any other entry is returned as it is."""
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and all(map(_is_number, entry))
    return {"low": entry[0], "high": entry[1]} if is_pair else entry


def _dimension_of(entry: Any, where: str, current_value: Any) -> Dimension:
    entry = entry.tolist() if isinstance(entry, np.ndarray) else _pair_as_range(entry)
    if isinstance(entry, list | tuple | range) and len(entry):
        return Choices(sorted(entry) if all(map(_is_number, entry)) else list(entry))
    if isinstance(entry, Mapping) and _BOUND_KEYS <= entry.keys() <= _RANGE_KEYS:
        return _range_of(entry, where, current_value)
    raise ConfigError(f"{where} is {brief(entry)}, but it must be {_FORMS}. A range may have a scale.")


def _range_of(entry: Mapping[str, Any], where: str, current_value: Any) -> Range:
    """The option's `current_value` decides whether the range is of whole numbers. If it is no number, the bounds do."""
    low, high = entry["low"], entry["high"]
    if not (_is_number(low) and _is_number(high) and -math.inf < low < high < math.inf):
        raise ConfigError(f"{where} goes from {brief(low)} to {brief(high)}; these must be numbers, the lower first.")
    spans_a_factor_of_ten = 0 < 10 * low <= high
    scale = entry.get("scale", "log" if spans_a_factor_of_ten else "linear")
    if str(scale) not in _SCALES or (scale == "log" and low <= 0) or (scale == "near_one" and high >= 1):
        raise ConfigError(
            f"{where} cannot have the scale {brief(scale)}. Use linear, log above 0, or near_one below 1."
        )
    if isinstance(current_value, float):
        return Range(float(low), float(high), scale)
    has_whole_bounds = low % 1 == 0 and high % 1 == 0
    if isinstance(current_value, int) and has_whole_bounds and high - low > 1:
        return Range(int(low), int(high), scale)
    return Range(low, high, scale)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
