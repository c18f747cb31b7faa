"""The errors that users meet, and the phrases that their messages share."""

import difflib
import reprlib
from collections.abc import Iterable

from ding_lite.utils.printing import presentable
from ding_lite.utils.redaction import masked


class DingLiteError(Exception):
    """The base of every error that ding_lite explains: catch this one to catch them all."""

    def __str__(self) -> str:
        return presentable(super().__str__())


class ConfigError(DingLiteError, ValueError):
    """A config, an argument or an input file cannot be used. The command line exits with status 2."""


class CheckpointError(ConfigError):
    """A checkpoint or a run folder cannot be opened."""


class TrainingError(DingLiteError, RuntimeError):
    """A run cannot go on, for a reason that is not an env's fault."""


class DivergenceError(TrainingError):
    """A loss or a gradient is not finite."""


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `word` is most likely a misspelling of, ignoring case, or None if no choice is close."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """The text " Did you mean X?" for the choice nearest to `word`, to end a message, or "" if no choice is close."""
    match = nearest(word, choices)
    return f" Did you mean {match}?" if match else ""


class _ShortRepr(reprlib.Repr):
    """Masks secrets before shortening the text, since a secret that is cut in half is not recognised."""

    def repr_str(self, value: str, level: int) -> str:
        return super().repr_str(masked(value), level)

    def repr_instance(self, value: object, level: int) -> str:
        return super().repr_instance(_MaskedRepr(value), level)


class _MaskedRepr:
    """Wraps an object so that its repr holds no secret and cannot fail."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __repr__(self) -> str:
        try:
            return masked(repr(self._value))
        except Exception:
            return f"<{type(self._value).__name__}>"


def brief(value: object) -> str:
    """A one-line repr of bounded length."""
    short = _ShortRepr()
    short.maxstring = short.maxother = 80
    return masked(" ".join(short.repr(value).split()))


def byte_size(count: float) -> str:
    """A count of bytes as text with a unit: 1_500_000 becomes '1.5 MB'."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:,.1f} TB"


def check_divides(total_key: str, total: int, parts_key: str, parts: int, most_parts: int | None = None) -> None:
    """Refuse a `total` that does not divide by `parts`, and suggest the nearest values of either option that would."""
    if total % parts == 0:
        return
    totals = [size for size in (total // parts * parts, (total // parts + 1) * parts) if size]
    below = next(count for count in range(min(parts, total), 0, -1) if total % count == 0)
    above = next((count for count in range(parts, min(total, most_parts or total) + 1) if total % count == 0), None)
    counts = [count for count in (below, above) if count]
    raise ConfigError(
        f"{total_key} is {total}, which does not divide by {parts_key}, {parts}. Set the first to "
        f"{' or '.join(map(str, totals))}, or the second to {' or '.join(map(str, counts))}."
    )
