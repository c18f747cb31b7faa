"""Reads a language model's prompts or preference pairs from a JSON or JSONL file, or from a list of dicts."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ding_lite.config.formats import not_utf8
from ding_lite.config.paths import usable_path
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.resources import require_memory

Text = str | list[dict[str, Any]]
"""Plain text, or a chat's messages."""
# The two forms of a text, as saved reward models name them.
PLAIN = "plain text"
CHATS = "chats"
MAX_FILE_BYTES = 1_000_000_000
_ROW_START = re.compile(r"[^\s,]")


@dataclass(frozen=True)
class Row:
    """One prompt, with the other columns of its row, such as the answer or the `chosen` and `rejected` replies."""

    place: str  # "train.jsonl, line 7"
    prompt: Text
    columns: dict[str, Any]

    @property
    def key(self) -> str:
        """The prompt as a string, by which rows with the same prompt are found."""
        return json.dumps(self.prompt or self.columns["chosen"], sort_keys=True)


def read_rows(source: Any, key: str, pairs: bool) -> list[Row]:
    """Read the option `key`, whose value `source` is a path, a list of dicts, or a function that returns such a list.

    With `pairs`, each row must hold a `chosen` and a `rejected` reply.
    """
    if isinstance(source, str | os.PathLike):
        path = usable_path(source, key)
        records = _json_records(_read_text(path, key), path)
    else:
        dicts = source() if callable(source) else source
        if not isinstance(dicts, Iterable) or isinstance(dicts, Mapping):
            raise ConfigError(f"{key} is {brief(dicts)}, but it must be a .jsonl or .json file, or a list of dicts.")
        records = ((f"{key}, row {index}", record) for index, record in enumerate(dicts))
    rows = [_row(place, record, pairs) for place, record in records]
    if not rows:
        raise ConfigError(f"{key} is {brief(source)}, which has no rows.")
    return rows


def _read_text(path: Path, key: str) -> str:
    if not path.is_file():
        raise ConfigError(
            f"{key}: there is no file {path}.{did_you_mean(str(path), map(str, path.parent.glob('*.*')))}"
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**9} GB, the limit for prompts.")
    require_memory(2 * path.stat().st_size, f"Reading {path}", "Use fewer rows.")  # its bytes and its text
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} cannot be read: {not_utf8(error)}.") from None


def _json_records(text: str, path: Path) -> Iterator[tuple[str, Any]]:
    """Yield each row's place ("file, line 7") and value, from a JSON array or from JSON values one after another.

    `json.loads` would not give the line numbers.
    """
    text = text.rstrip()
    position = 0
    end = len(text)
    if text.lstrip().startswith("[") and text.endswith("]"):
        position = text.index("[") + 1
        end -= 1
    decoder = json.JSONDecoder()
    line = 1
    previous_start = 0
    while found := _ROW_START.search(text, position, end):
        start = found.start()
        line += text.count("\n", previous_start, start)
        previous_start = start
        place = f"{path}, line {line}"
        try:
            record, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            opening = brief(text[start : start + 60].partition("\n")[0])
            raise ConfigError(f"{place}: this row is not valid JSON ({error}). It starts {opening}.") from None
        yield place, record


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
    if pairs:
        for reply in ("chosen", "rejected"):
            columns[reply] = _text(place, reply, columns.get(reply))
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
    """Plain text as it is, or the content of a chat's last message."""
    return text if isinstance(text, str) else str(text[-1]["content"])


def form_of(text: Text) -> str:
    return PLAIN if isinstance(text, str) else CHATS


def followed_by(prompt: Text, reply: Text) -> Text:
    """The prompt and its reply as one text, which is a chat if either of the two is."""
    if isinstance(prompt, str) and isinstance(reply, str):
        return prompt + reply
    if isinstance(prompt, str):
        prompt = [dict(role="user", content=prompt)] if prompt else []
    after = [dict(role="assistant", content=reply)] if isinstance(reply, str) else reply
    return after if after[: len(prompt)] == prompt else prompt + after  # some sets repeat the prompt in each reply
