"""How keys, tokens and passwords are kept out of configs and messages.

`without_secrets` and `masked` depend on their argument alone, so that stored configs can be compared in any process.
`redacted` also knows the secrets of every config that this process has read, since an error may quote one bare.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from ding_lite.utils.secret_signs import (
    NameKind,
    is_distinctive,
    is_hidden_in_messages,
    is_named_by,
    is_secret,
    kind_of,
    looks_random,
    secret_spans,
)

REDACTED = "<redacted-secret>"

_known: set[str] = set()  # the secrets of every config that this process has read
_run_names: set[str] = set()  # those configs' `exp_name`s, which are never redacted
# A run stores its config several times, and a config may hold megabytes of prompts.
_spans_in_option = lru_cache(maxsize=1 << 16)(secret_spans)


def without_secrets(value: Any) -> Any:
    """A copy of nested dicts and lists with `REDACTED` for each secret, also where another option repeats it."""
    return _replaced(value, (), remember_secrets(value))


def remember_secrets(config: Any) -> set[str]:
    """Find the secrets in `config` that no ordinary word could match, keep them for `redacted`, and return them."""
    secrets: set[str] = set()
    for names, text in _texts(config, ()):
        if names[-1:] == ("exp_name",):
            _run_names.add(os.path.normpath(text).lstrip("~./\\"))
            continue
        secrets.update(text[start:end] for start, end in _spans_in_option(text))
        if not is_secret(names, text):
            continue
        # An item of `credentials` may be a mere user name, which other options hold too.
        if kind_of(names[-1]) is not NameKind.ORDINARY or looks_random(text):
            secrets.add(text)
        if is_hidden_in_messages(names[-1], text) and text not in REDACTED:
            _known.add(text)
    secrets = {secret for secret in secrets if is_distinctive(secret) and secret not in REDACTED}
    _known.update(secrets)
    return secrets


def masked(text: str) -> str:
    """`text` with `REDACTED` for each secret that is recognised by its format or by the name before it."""
    pieces = []
    position = 0
    for start, end in secret_spans(text):
        pieces += [text[position:start], REDACTED]
        position = end
    return "".join(pieces) + text[position:]


def redacted(message: str) -> str:
    """`message` with `REDACTED` for each secret that `masked` finds or that this process has seen in a config.

    A run folder's name stays whole.
    """
    secrets = _known.copy()
    for name in _run_names.copy():
        if name in message and _without(name, secrets) != name:
            return name.join(redacted(part) for part in message.split(name))
    return _without(message, secrets)


def redacted_words(words: Sequence[str]) -> list[str]:
    """A command's words, each `redacted`, and without the value of a flag such as --password."""
    return [REDACTED if is_named_by(before, word) else redacted(word) for before, word in zip(["", *words], words)]


def redacted_keys(section: Mapping[Any, Any]) -> list[str]:
    """The dotted paths of the options that hold `REDACTED`."""
    keys = []
    for key in section:
        if isinstance(section[key], Mapping):
            keys += [f"{key}.{inner}" for inner in redacted_keys(section[key])]
        elif any(REDACTED in text for _, text in _texts(section[key], ())):
            keys.append(str(key))
    return keys


def _without(text: str, secrets: set[str]) -> str:
    """`masked(text)`, with `secrets` replaced too. The longest goes first, since it may contain a shorter secret."""
    for secret in sorted(secrets, key=lambda secret: (-len(secret), secret)):
        text = text.replace(secret, REDACTED)
    return masked(text)


def _texts(value: Any, names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    """Yield (the keys that lead to it, the string) for each string, and each secret number, within `value`."""
    if isinstance(value, str):
        yield names, value
    elif type(value) is int and is_secret(names, value):
        yield names, str(value)
    elif isinstance(value, Mapping):
        for key in value:
            yield from _texts(value[key], (*names, str(key)))
    elif type(value) in (list, tuple, set) and not _are_numbers(value):
        for item_names, item in _named_items(value, names):
            yield from _texts(item, item_names)


def _replaced(value: Any, names: tuple[str, ...], secrets: set[str]) -> Any:
    """A copy of `value`, which the keys `names` lead to, with `REDACTED` for each secret."""
    if isinstance(value, Mapping):
        return {_replaced(key, (), set()): _replaced(value[key], (*names, str(key)), secrets) for key in value}
    if type(value) in (list, tuple, set):
        if _are_numbers(value) and (not names or kind_of(names[-1]) is NameKind.ORDINARY):
            return type(value)(value)
        return type(value)(_replaced(item, item_names, secrets) for item_names, item in _named_items(value, names))
    if names[-1:] == ("exp_name",):
        return value
    if is_secret(names, value):
        return REDACTED
    if isinstance(value, str) and (_spans_in_option(value) or any(secret in value for secret in secrets)):
        return _without(value, secrets)
    return value


def _named_items(items: Iterable[Any], names: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield (the names that lead to it, the item) for each item. In ["--password", "x"], the flag is a name of "x"."""
    before = None
    for item in items:
        if isinstance(before, str) and isinstance(item, str) and is_named_by(before, item):
            yield (*names, before), item
        else:
            yield names, item
        before = None if isinstance(items, set) else item


def _are_numbers(items: Iterable[Any]) -> bool:
    """Whether a list holds only numbers. Such a list may be very long, so callers skip it whole."""
    return set(map(type, items)) <= {int, float}
