"""Rows of prompts or of preferences, each knowing where it came from."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ding_lite.config.paths import usable_path
from ding_lite.config.reading import NOT_UTF8, UNDECODED, decoded
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.resources import require_memory

Text = str | list[dict[str, Any]]
"""Plain text, or a chat's messages."""
PLAIN, CHATS = "plain text", "chats"  # the forms of a text, as saved reward models name them
MAX_FILE_BYTES = 1_000_000_000
_GAP = re.compile(r"[\s,]*")


@dataclass(frozen=True)
class Row:
    place: str  # "train.jsonl, line 7"
    prompt: Text
    columns: dict[str, Any]

    @property
    def key(self) -> str:
        """Equal for rows that ask the same."""
        return json.dumps(self.prompt or self.columns["chosen"], sort_keys=True)


def read_rows(source: Any, key: str, pairs: bool) -> list[Row]:
    """`source`, the config's `key`, is a file, rows, or a function that gives them. `pairs` are preferences."""
    if isinstance(source, str | os.PathLike):
        records: Iterable[tuple[str, Any]] = _records(usable_path(source, key), key)
    elif isinstance(given := source() if callable(source) else source, Iterable) and not isinstance(given, Mapping):
        records = ((f"{key}, row {index}", record) for index, record in enumerate(given))
    else:
        raise ConfigError(f"{key} is {brief(given)}, but it must be a .jsonl or .json file, or a list of dicts.")
    rows = [_row(place, record, pairs) for place, record in records]
    if not rows:
        raise ConfigError(f"{key} is {brief(source)}, which has no rows.")
    return rows


def _records(path: Path, key: str) -> Iterator[tuple[str, Any]]:
    if not path.is_file():
        raise ConfigError(
            f"{key}: there is no file {path}.{did_you_mean(str(path), map(str, path.parent.glob('*.*')))}"
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**9} GB, the limit for prompts.")
    require_memory(2 * path.stat().st_size, f"Reading {path}", "Use fewer rows.")  # its bytes and its text
    text = decoded(path).replace("\r\n", "\n").replace("\r", "\n").rstrip().removesuffix("\x1a")
    if stray := UNDECODED.search(text):
        line = text.count("\n", 0, stray.start()) + 1
        raise ConfigError(f"{path}, line {line}: this row {NOT_UTF8}.")
    start, end, line, counted, decoder = len(text) - len(text.lstrip()), len(text), 1, 0, json.JSONDecoder()
    if text.startswith("[", start) and text.endswith("]"):  # one array, rather than one object after another
        start, end = start + 1, end - 1
    while (start := _GAP.match(text, start).end()) < end:  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            record, start = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            first = brief(text[start : start + 60].partition("\n")[0])
            raise ConfigError(
                f"{path}, line {line}: this row is not valid JSON ({error}). It starts {first}."
            ) from None
        yield f"{path}, line {line}", record


def _row(place: str, record: Any, pairs: bool) -> Row:
    if not isinstance(record, Mapping):
        raise ConfigError(f'{place}: a row must be an object such as {{"prompt": ...}}, not {brief(record)}.')
    columns = dict(record)
    name = next((name for name in ("prompt", "messages") if columns.get(name) is not None), None)
    if name is None and not pairs:
        raise ConfigError(f"{place}: it has neither prompt nor messages: {brief(columns)}.")
    prompt = _text(place, name, columns.pop(name)) if name else ""
    if name == "messages" and isinstance(prompt, list) and len(prompt) > 1 and prompt[-1]["role"] == "assistant":
        prompt = prompt[:-1]  # the reply is for the model to write
    for name in ("chosen", "rejected") if pairs else ():
        columns[name] = _text(place, name, columns.get(name))
    return Row(place, prompt, columns)


def _text(place: str, name: str, value: Any) -> Text:
    if isinstance(value, str) and value.strip():
        return value
    if isinstance(value, list) and value and all(map(_is_message, value)):
        return [{**message, "role": message["role"].strip().lower()} for message in value]
    raise ConfigError(f"{place}: {name} is {brief(value)}, but it must be text, or a list of role and content.")


def _is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def text_of(text: Text) -> str:
    """A chat's last message."""
    return text if isinstance(text, str) else str(text[-1]["content"])


def form_of(text: Text) -> str:
    return PLAIN if isinstance(text, str) else CHATS


def followed_by(prompt: Text, reply: Text) -> Text:
    if isinstance(prompt, str) and isinstance(reply, str):
        return prompt + reply
    if isinstance(prompt, str):
        prompt = [dict(role="user", content=prompt)] if prompt else []
    after = [dict(role="assistant", content=reply)] if isinstance(reply, str) else reply
    return after if after[: len(prompt)] == prompt else prompt + after  # some sets repeat the prompt in each reply
