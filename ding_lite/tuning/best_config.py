"""`best.yaml`: the config that a study chose, in a form that `-c` runs."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ding_lite.config.describing import described, plain
from ding_lite.config.formats import TUPLE_TAG
from ding_lite.config.nesting import value_in, with_values, without_keys
from ding_lite.config.reading import EXTENDS, LACKS, OMITS, load_config
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.redaction import redacted_keys, without_secrets


class _Dumper(yaml.SafeDumper):
    pass


_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(TUPLE_TAG, items, flow_style=True))


def write_best(path: Path, config: Mapping[str, Any], tuned: Mapping[str, Any], source: Path | None) -> None:
    """YAML holds no class, array or secret. Those come from `source`, the config's Python file, which it extends."""
    lacking: dict[str, str] = {}
    if source:
        extended = load_config(source)
        content = without_secrets(_as_data(with_values(_data_in(config), tuned), "", lacking))
        inherited = [key for key in redacted_keys(content) if _has_the_same(extended, config, key)]
        header: dict[str, Any] = {
            EXTENDS: os.path.relpath(source, path.parent) if source.drive == path.drive else str(source)
        }
        if omitted := [key for key in _keys_beyond(extended, config) if key != "tune"]:
            header[OMITS] = omitted
        content = header | without_keys(content, inherited)
    else:
        content = without_secrets(_as_data(config, "", lacking))
    secrets = redacted_keys(content)
    if lacking:
        content = {LACKS: plain(lacking)} | content
    with replacing(path) as file:
        file.write(yaml.dump(content, Dumper=_Dumper, sort_keys=False, allow_unicode=True).encode())
    if secrets:
        inform(f"{path} holds no secrets, so give {', '.join(secrets)} with --set when you run it.")
    if lacking:
        notify(
            f"{path} cannot hold {', '.join(lacking)}, so it will not run. Use the config that tune returns, or put "
            "yours in a Python file and give tune that file's path."
        )


def _has_the_same(extended: Mapping[str, Any], config: Mapping[str, Any], key: str) -> bool:
    value = value_in(config, key)
    return value is not None and described(value) == described(value_in(extended, key))


def _keys_beyond(extended: Mapping[Any, Any], config: Mapping[Any, Any]) -> list[str]:
    """The dotted paths of what the Python file has and the study had not, as after a `--set` of a whole section."""
    keys = []
    for key in extended:
        if key not in config:
            keys.append(str(key))
        elif isinstance(extended[key], Mapping) and isinstance(config[key], Mapping):
            keys += [f"{key}.{inner}" for inner in _keys_beyond(extended[key], config[key])]
    return keys


def _is_data(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_data, [*value, *(value[key] for key in value)]))
    if type(value) in (list, tuple, set):
        return all(map(_is_data, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _data_in(section: Mapping[str, Any]) -> dict[str, Any]:
    parts = {key: _data_in(section[key]) if isinstance(section[key], Mapping) else section[key] for key in section}
    return {key: value for key, value in parts.items() if _is_data({key: value})}


def _as_data(value: Any, key: str, lacking: dict[str, str]) -> Any:
    """What can only be described is noted, by its key, in `lacking`."""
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
    if not isinstance(value, np.generic | os.PathLike):
        lacking.setdefault(key, str(described(value)))
    return described(value)


def _import_name(value: Any) -> str | None:
    home, name = getattr(value, "__module__", "__main__"), getattr(value, "__qualname__", "")
    return f"{home}:{name}" if home != "__main__" and getattr(sys.modules.get(home), name, None) is value else None
