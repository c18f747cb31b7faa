"""What a study may vary: the algorithm's own space, with `tune.space` laid over it. See docs/tuning.md."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from ding_lite.config.nesting import copied, plain
from ding_lite.config.schema import Schema
from ding_lite.utils.errors import ConfigError, brief

_SCALES = ("linear", "log", "near_one")
_SECTIONS = ("policy", "env")
_FORMS = "a list of choices, dict(low=..., high=...), or None to leave the option as it is"
Values = dict[str, Any]
"""By dotted key."""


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
        return next((index for index, each in enumerate(self.values) if plain(each) == plain(value)), None)

    def __str__(self) -> str:
        return f"one of {json.dumps(plain(self.values), ensure_ascii=False)}"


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
        return f"{self.low:g} to {self.high:g}{', whole numbers' * self._is_whole}, {self.scale} scale"


Space = dict[str, Choices | Range]


def space_for(policy: Schema, given: Mapping[str, Any], check: Callable[[Values], object]) -> Space:
    """`check` raises a `ConfigError` for values that the config cannot take. A built-in entry then gives way."""
    space, ours, theirs = Space(), dict(_built_in(policy, "policy.")), dict(_entries(given))
    for key, entry in ours.items():
        if not any(_overlap(key, other) for other in theirs):
            with suppress(ConfigError):
                space[key] = _checked(key, entry, check)
    for key, entry in theirs.items():
        if entry is not None:
            space[key] = _checked(key, entry, check)
        elif not any(_overlap(key, other) for other in ours):
            raise ConfigError(
                f"tune.space has None for {key}, which is not among the built-in keys: {', '.join(ours)}."
            )
    if not space:
        raise ConfigError("There is nothing to tune. Give tune.space, as in {'policy.learn.batch_size': [64, 256]}.")
    return space


def with_values(config: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    result = copied(config)
    for key, value in values.items():
        section, (*path, name) = result, key.split(".")
        for part in path:
            section[part] = dict(section.get(part) or {})
            section = section[part]
        section[name] = copied(value)
    return dict(result)


def value_in(config: Any, key: str) -> Any:
    for part in key.split("."):
        config = config.get(part) if isinstance(config, Mapping) else None
    return config


def _overlap(key: str, other: str) -> bool:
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
        if isinstance(entry, Mapping) and entry and not {"low", "high"} & entry.keys():
            yield from _entries(entry, f"{path}{key}.")
        else:
            yield f"{path}{key}", entry


def _checked(key: str, entry: Any, check: Callable[[Values], object]) -> Choices | Range:
    where = f"tune.space[{key!r}]"
    if key.partition(".")[0] not in _SECTIONS or "." not in key or key == "policy.type":
        raise ConfigError(
            f"{where} cannot be tuned. Give an option's whole path under policy or env, other than policy.type."
        )
    dimension = _dimension(entry, where)
    for value in dimension.examples:
        try:
            check({key: value})
        except (ConfigError, TypeError, ValueError) as error:
            raise ConfigError(f"{where} includes {brief(value)}, which cannot be used: {error}") from None
    return dimension


def _dimension(entry: Any, where: str) -> Choices | Range:
    if isinstance(entry, tuple) and len(entry) == 2 and all(map(_is_number, entry)):
        entry = {"low": entry[0], "high": entry[1]}
    if isinstance(entry, list | tuple | range) and len(entry):
        return Choices(sorted(entry) if all(map(_is_number, entry)) else list(entry))
    if not (isinstance(entry, Mapping) and {"low", "high"} <= entry.keys() <= {"low", "high", "scale"}):
        raise ConfigError(f"{where} is {brief(entry)}, but it must be {_FORMS}. A range may have a scale.")
    low, high = entry["low"], entry["high"]
    if not (_is_number(low) and _is_number(high) and -math.inf < low < high < math.inf):
        raise ConfigError(f"{where} goes from {brief(low)} to {brief(high)}; these must be numbers, the lower first.")
    scale = entry.get("scale", "log" if 0 < 10 * low <= high else "linear")
    if scale not in _SCALES or (scale == "log" and low <= 0) or (scale == "near_one" and high >= 1):
        raise ConfigError(
            f"{where} cannot have the scale {brief(scale)}. Use linear, log above 0, or near_one below 1."
        )
    return Range(low, high, scale)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
