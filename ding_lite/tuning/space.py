"""What a study may vary: the algorithm's own space, with `tune.space` laid over it. See docs/tuning.md."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from ding_lite.config.describing import described, plain
from ding_lite.config.nesting import value_in
from ding_lite.config.schema import Schema
from ding_lite.utils.errors import ConfigError, brief

_SCALES = {"linear": "linear scale", "log": "log scale", "near_one": "log scale of the distance from 1"}
_RANGE_KEYS = {"low", "high", "scale"}
_SECTIONS = ("policy", "env")
_FORMS = "a list of choices, dict(low=..., high=...), or None to leave the option as it is"
Values = dict[str, Any]
"""By dotted key."""
Resolve = Callable[[Values], Mapping[str, Any]]
"""Gives the config with these values and every default, or raises a `ConfigError`."""


@dataclass(frozen=True)
class Choices:
    """Numbers are searched in their order."""

    values: Sequence[Any]

    @property
    def examples(self) -> Sequence[Any]:
        return self.values

    def distribution(self, optuna: Any) -> Any:
        if all(map(_is_number, self.values)):
            return optuna.distributions.IntDistribution(0, len(self.values) - 1)
        return optuna.distributions.CategoricalDistribution(range(len(self.values)))

    def decoded(self, drawn: Any) -> Any:
        return self.values[drawn]

    def encoded(self, value: Any) -> Any:
        """None for a value that is never drawn."""
        return next((index for index, each in enumerate(self.values) if described(each) == described(value)), None)

    def __str__(self) -> str:
        like_a_range = len(self.values) == 2 and all(isinstance(each, float) for each in self.values)
        hint = " (only these two; a range is a dict with low and high)" * like_a_range
        return f"one of {json.dumps(plain(self.values), ensure_ascii=False)}{hint}"


@dataclass(frozen=True)
class Range:
    """On the scale `near_one`, the distance from 1 is searched by its logarithm, as suits a discount factor."""

    low: Any
    high: Any
    scale: str

    @property
    def examples(self) -> Sequence[Any]:
        return self.low, self.high

    @property
    def _is_whole(self) -> bool:
        return isinstance(self.low, Integral) and isinstance(self.high, Integral)

    def distribution(self, optuna: Any) -> Any:
        kind = optuna.distributions.IntDistribution if self._is_whole else optuna.distributions.FloatDistribution
        return kind(*sorted(map(self.encoded, self.examples)), log=self.scale != "linear")

    def decoded(self, drawn: Any) -> Any:
        """Rounded, so that it reads well in `best.yaml`."""
        if self._is_whole:
            return drawn
        narrowness = abs(drawn) / (self.high - self.low)
        rounded = float(f"{drawn:.{3 + int(math.log10(max(narrowness, 1)))}g}")
        return min(max(round(1 - rounded, 12) if self.scale == "near_one" else rounded, self.low), self.high)

    def encoded(self, value: Any) -> Any:
        if not (_is_number(value) and self.low <= value <= self.high) or (self._is_whole and value % 1):
            return None
        return 1 - value if self.scale == "near_one" else value

    def __str__(self) -> str:
        return f"{self.low:g} to {self.high:g}{', whole numbers' * self._is_whole}, {_SCALES[self.scale]}"


Space = dict[str, Choices | Range]


def in_words(space: Space) -> dict[str, str]:
    """What each key is drawn from. Choices go through `plain` under their key, which may show that they are secret."""
    return {
        key: str(Choices(plain({key: each.values})[key]) if isinstance(each, Choices) else each)
        for key, each in space.items()
    }


def space_for(policy: Schema, given: Mapping[str, Any], resolve: Resolve) -> Space:
    """A built-in entry gives way where the config cannot take its values."""
    space, ours, config = Space(), dict(_built_in(policy, "policy.")), resolve({})
    theirs, named = dict[str, Any](), list(ours)
    for key, entry in _entries(given):
        if entry is None:
            if not any(overlap(key, other) for other in named):
                raise ConfigError(f"tune.space has None for {key}, which is not among the keys: {', '.join(named)}.")
        elif isinstance(entry, Mapping) and not {"low", "high"} <= entry.keys():  # a change to part of a range
            before = _as_range(theirs.get(key, ours.get(key)))
            entry = {**before, **entry} if isinstance(before, Mapping) else entry
        theirs[key] = entry
        named.append(key)
    for key, entry in ours.items():
        if not any(overlap(key, other) for other in theirs):
            with suppress(ConfigError):
                space[key] = _checked(key, entry, config, resolve)
    space |= {key: _checked(key, entry, config, resolve) for key, entry in theirs.items() if entry is not None}
    if not space:
        raise ConfigError("There is nothing to tune. Give tune.space, as in {'policy.learn.batch_size': [64, 256]}.")
    return space


def overlap(key: str, other: str) -> bool:
    """Whether one is the other, or a section that holds it."""
    return f"{key}.".startswith(f"{other}.") or f"{other}.".startswith(f"{key}.")


def _built_in(section: Schema, path: str) -> Iterator[tuple[str, Any]]:
    """Each schema's `search_space` lies over those of its bases."""
    spaces = (vars(base).get("search_space", {}) for base in reversed(type(section).__mro__))
    entries = {key: entry for space in spaces for key, entry in space.items()}
    yield from ((path + key, entry) for key, entry in entries.items() if entry is not None)
    for name, value in section:
        if isinstance(value, Schema):
            yield from _built_in(value, f"{path}{name}.")


def _entries(given: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Keys may be dotted or nested, as `--set` nests them."""
    for key, entry in given.items():
        if isinstance(entry, Mapping) and entry and not _is_meant_as_a_range(entry):
            yield from _entries(entry, f"{path}{key}.")
        else:
            yield f"{path}{key}", entry


def _is_meant_as_a_range(entry: Mapping[str, Any]) -> bool:
    """An env may have an option named `scale`, which holds a list or a range."""
    bounds = any(_is_number(entry.get(key)) for key in ("min", "max"))
    return bounds or bool({"low", "high"} & entry.keys()) or isinstance(entry.get("scale"), str)


def _checked(key: str, entry: Any, config: Mapping[str, Any], resolve: Resolve) -> Choices | Range:
    where, parent = f"tune.space[{key!r}]", key.rpartition(".")[0]
    if key.partition(".")[0] not in _SECTIONS or "." not in key or key == "policy.type":
        raise ConfigError(
            f"{where} cannot be tuned. Give an option's whole path under policy or env, other than policy.type."
        )
    if not isinstance(section := value_in(config, parent), Mapping | None):
        raise ConfigError(f"{where} cannot be tuned: {parent} is {brief(section)}, not a section.")
    dimension = _dimension(_as_range(entry), where, value_in(config, key))
    for value in dimension.examples:
        try:
            resolve({key: value})
        except (ConfigError, TypeError, ValueError) as error:
            raise ConfigError(f"{error}\nThat comes from {where}, which includes {brief(value)}.") from None
    return dimension


def _as_range(entry: Any) -> Any:
    is_pair = isinstance(entry, tuple) and len(entry) == 2 and all(map(_is_number, entry))
    return {"low": entry[0], "high": entry[1]} if is_pair else entry


def _dimension(entry: Any, where: str, current: Any) -> Choices | Range:
    """The option's `current` value says whether a range is of whole numbers. If it has none, the bounds do."""
    entry = entry.tolist() if isinstance(entry, np.ndarray) else entry
    if isinstance(entry, list | tuple | range) and len(entry):
        return Choices(sorted(entry) if all(map(_is_number, entry)) else list(entry))
    if not (isinstance(entry, Mapping) and {"low", "high"} <= entry.keys() <= _RANGE_KEYS):
        raise ConfigError(f"{where} is {brief(entry)}, but it must be {_FORMS}. A range may have a scale.")
    low, high = entry["low"], entry["high"]
    if not (_is_number(low) and _is_number(high) and -math.inf < low < high < math.inf):
        raise ConfigError(f"{where} goes from {brief(low)} to {brief(high)}; these must be numbers, the lower first.")
    scale = entry.get("scale", "log" if 0 < 10 * low <= high else "linear")
    if str(scale) not in _SCALES or (scale == "log" and low <= 0) or (scale == "near_one" and high >= 1):
        raise ConfigError(
            f"{where} cannot have the scale {brief(scale)}. Use linear, log above 0, or near_one below 1."
        )
    if isinstance(current, float):
        low, high = float(low), float(high)
    elif isinstance(current, int) and high - low > 1 and not (low % 1 or high % 1):
        low, high = int(low), int(high)
    return Range(low, high, scale)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
