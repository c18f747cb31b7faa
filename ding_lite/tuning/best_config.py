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
from ding_lite.config.nesting import entries_of, value_in, with_values, without_keys
from ding_lite.config.reading import EXTENDS, LACKS, OMITS, load_config
from ding_lite.utils.files import replacing
from ding_lite.utils.notices import inform, notify
from ding_lite.utils.redaction import redacted_keys, without_secrets

_KEYS_THAT_TAKE_IMPORT_NAMES = ("env.type", "env.wrappers", "env.wrappers.type")


class _Dumper(yaml.SafeDumper):
    """Tags a tuple, so that it is read back as a tuple and not as a list."""


_Dumper.add_representer(tuple, lambda dumper, items: dumper.represent_sequence(TUPLE_TAG, items, flow_style=True))


def write_best(path: Path, config: Mapping[str, Any], tuned: Mapping[str, Any], source: Path | None) -> None:
    """Write `config`, which already holds the `tuned` values, as YAML.

    YAML holds no class, array or secret. If the config came from the Python file `source`, the YAML extends that file,
    and gets them from there. The user is told of any that it still lacks.
    """
    lacking: dict[str, str] = {}
    if source:
        python_config = load_config(source)
        content = without_secrets(_as_yaml_data(with_values(_without_objects(config), tuned), "", lacking))
        inherited_secrets = [key for key in redacted_keys(content) if _have_the_same(python_config, config, key)]
        content = _header_extending(source, python_config, config, path) | without_keys(content, inherited_secrets)
    else:
        content = without_secrets(_as_yaml_data(config, "", lacking))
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


def _header_extending(
    source: Path, python_config: Mapping[str, Any], config: Mapping[str, Any], yaml_path: Path
) -> dict[str, Any]:
    """The keys by which the YAML file names the Python file, and the options of that file that it does not take."""
    on_one_drive = source.drive == yaml_path.drive
    header: dict[str, Any] = {EXTENDS: os.path.relpath(source, yaml_path.parent) if on_one_drive else str(source)}
    omitted = [key for key in _paths_missing_from(config, python_config) if key != "tune"]
    if omitted:
        header[OMITS] = omitted
    return header


def _have_the_same(python_config: Mapping[str, Any], config: Mapping[str, Any], key: str) -> bool:
    """Whether both configs give this option, with equal values."""
    value = value_in(config, key)
    return value is not None and described(value) == described(value_in(python_config, key))


def _paths_missing_from(config: Mapping[Any, Any], python_config: Mapping[Any, Any]) -> list[str]:
    """The dotted paths that the Python file has and the study's config has not, as after a `--set` of a section."""
    paths = []
    for key, value in entries_of(python_config):
        if key not in config:
            paths.append(str(key))
        elif isinstance(value, Mapping) and isinstance(config[key], Mapping):
            paths += [f"{key}.{inner}" for inner in _paths_missing_from(config[key], value)]
    return paths


def _is_yaml_data(value: Any) -> bool:
    """Whether YAML can write `value`, and read it back unchanged."""
    if isinstance(value, Mapping):
        return all(_is_yaml_data(key) and _is_yaml_data(item) for key, item in entries_of(value))
    if type(value) in (list, tuple, set):
        return all(map(_is_yaml_data, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _without_objects(section: Mapping[str, Any]) -> dict[str, Any]:
    """`section` without the options that YAML cannot hold, at any depth."""
    kept = {}
    for key, value in entries_of(section):
        if isinstance(value, Mapping):
            value = _without_objects(value)
        if _is_yaml_data(key) and _is_yaml_data(value):
            kept[key] = value
    return kept


def _as_yaml_data(value: Any, path: str, lacking: dict[str, str]) -> Any:
    """`value`, with an import name or else a description in place of each object. `path` is its dotted path.

    A description that cannot stand in for its object is added to `lacking`, under the object's path.
    """
    if isinstance(value, Mapping):
        section = {}
        for key, item in entries_of(value):
            yaml_key = key if _is_yaml_data(key) else described(key)
            section[yaml_key] = _as_yaml_data(item, f"{path}.{key}".lstrip("."), lacking)
        return section
    if type(value) in (list, tuple):
        return type(value)(_as_yaml_data(item, path, lacking) for item in value)
    if _is_yaml_data(value):
        return value
    import_name = _import_name(value) if path in _KEYS_THAT_TAKE_IMPORT_NAMES else None
    if import_name:
        return import_name
    if not isinstance(value, np.generic | os.PathLike):
        lacking.setdefault(path, str(described(value)))
    return described(value)


def _import_name(value: Any) -> str | None:
    """The "module:name" by which another process can import this class or function, if there is one."""
    module = getattr(value, "__module__", "__main__")
    name = getattr(value, "__qualname__", "")
    is_importable = module != "__main__" and getattr(sys.modules.get(module), name, None) is value
    return f"{module}:{name}" if is_importable else None
