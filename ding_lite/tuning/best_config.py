"""`best.yaml`: the config that a study chose, in a form that `-c` runs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ding_lite.config.formats import TUPLE_TAG
from ding_lite.config.nesting import described, flattened, value_in, with_values
from ding_lite.config.reading import EXTENDS, load_config
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.redaction import redacted_keys, without_secrets


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(TUPLE_TAG, items, flow_style=True))


def write_best(path: Path, config: Mapping[str, Any], tuned: Mapping[str, Any], source: Path | None) -> None:
    """YAML holds no class or array. Those come from `source`, the Python file of the config, which it extends."""
    lacking: list[str] = []
    if source:
        base = os.path.relpath(source, path.parent) if source.drive == path.drive else str(source)
        content = {EXTENDS: base} | _as_data(with_values(_data_in(config), tuned), "", lacking)
    else:
        content = _as_data(config, "", lacking)
    content = without_secrets(content)
    if source:
        _leave_secrets_to(source, content, config)
    with replacing(path) as file:
        file.write(yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode())
    if secrets := redacted_keys(content):
        inform(f"{path} holds no secrets, so give {', '.join(secrets)} with --set when you run it.")
    if lacking:
        notify(
            f"{path} cannot hold {', '.join(lacking)}, so it will not run. Use the config that tune returns, or put "
            "yours in a Python file and give tune that file's path."
        )
    elif source and (extra := _keys_of_a_run(load_config(path)) - _keys_of_a_run(config)):
        notify(f"{path} gets {', '.join(sorted(extra))} from {source.name}, which the study did not have.")


def _leave_secrets_to(source: Path, content: dict[str, Any], config: Mapping[str, Any]) -> None:
    """Take out of `content` each redacted option for which the file that it extends has the real value."""
    if not (keys := redacted_keys(content)):
        return
    extended = load_config(source)
    for key in keys:
        value = value_in(config, key)
        if value is not None and described(value) == described(value_in(extended, key)):
            section, _, name = key.rpartition(".")
            del (value_in(content, section) if section else content)[name]


def _keys_of_a_run(config: Mapping[str, Any]) -> set[str]:
    return set(flattened(described({key: config[key] for key in config if key != "tune"})))


def _is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_data, [*value, *(value[key] for key in value)]))
    if type(value) in (list, tuple, set):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _data_in(section: Mapping[str, Any]) -> dict[str, Any]:
    parts = {key: _data_in(section[key]) if isinstance(section[key], Mapping) else section[key] for key in section}
    return {key: value for key, value in parts.items() if _is_data({key: value})}


def _as_data(value: Any, key: str, lacking: list[str]) -> Any:
    """The keys of what can only be described are appended to `lacking`."""
    if isinstance(value, Mapping):
        return {
            name if _is_data(name) else described(name): _as_data(value[name], f"{key}.{name}".lstrip("."), lacking)
            for name in value
        }
    if type(value) in (list, tuple):
        return type(value)(_as_data(item, key, lacking) for item in value)
    if _is_data(value):
        return value
    if key in ("env.type", "env.wrappers", "env.wrappers.type") and (name := _import_name(value)):
        return name
    if not isinstance(value, np.generic | os.PathLike) and key not in lacking:
        lacking.append(key)
    return described(value)


def _import_name(value: Any) -> str | None:
    home, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    return f"{home}:{name}" if home != "__main__" and getattr(sys.modules.get(home), name, None) is value else None
