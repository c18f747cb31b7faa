"""From whatever the user calls a config to one plain dict."""

import json
import os
import re
import sys
import tomllib
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml
from easydict import EasyDict

from ding_lite.config.nesting import copied, merged
from ding_lite.config.shipped import installed_copy
from ding_lite.utils.errors import ConfigError, brief, did_you_mean

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any] | None]

MAX_FILE_BYTES = 10_000_000
_MODULE = "ding_lite_config"
_CREATE_SECTIONS = {
    "env": ("env",),
    "env_manager": ("env", "manager"),
    "policy": ("policy",),
    "replay_buffer": ("policy", "other", "replay_buffer"),
    "collector": ("policy", "collect", "collector"),
    "learner": ("policy", "learn", "learner"),
    "evaluator": ("policy", "eval", "evaluator"),
}


def load_config(source: ConfigSource) -> dict[str, Any]:
    """A private copy of the config in a file, a `(main_config, create_config)` pair or a dict."""
    if isinstance(source, str | os.PathLike):
        source = _read_file(Path(source).expanduser())
    if isinstance(source, Mapping):
        return copied(source)
    if isinstance(source, Sequence) and len(source) == 2 and isinstance(source[0], Mapping):
        return copied(source[0]) if source[1] is None else _combine(source[0], source[1])
    raise ConfigError(f"A config is a path, a dict or a (main_config, create_config) pair, not {brief(source)}.")


def read_config(path: str | os.PathLike[str]) -> tuple[EasyDict, EasyDict | None]:
    """A config file's `main_config`, and its `create_config` if it has one."""
    content = _read_file(Path(path).expanduser())
    main, create = content if isinstance(content, tuple) else (content, None)
    return EasyDict(main), None if create is None else EasyDict(create)


def _combine(main: Mapping[str, Any], create: Any) -> dict[str, Any]:
    if not isinstance(create, Mapping):
        raise ConfigError(f"create_config is {brief(create)}, but it must be a dict.")
    config: dict[str, Any] = {"defaults": "di-engine"}
    for name, section in create.items():
        if name not in _CREATE_SECTIONS:
            hint = did_you_mean(str(name), _CREATE_SECTIONS) or f" It may hold: {', '.join(_CREATE_SECTIONS)}."
            raise ConfigError(f"create_config.{name} is not an option.{hint}")
        for key in reversed(_CREATE_SECTIONS[name]):
            section = {key: section}
        config = merged(config, section)
    return merged(config, main)


def _read_file(path: Path) -> Any:
    suffix, installed = path.suffix.lower(), installed_copy(path)
    if installed and installed.is_file() and not path.exists():
        path = installed
    if not path.is_file():
        folders = [path.parent, *([installed.parent] if installed else [])]
        neighbours = [str(path.with_name(other.name)) for folder in folders for other in folder.glob("*.*")]
        raise ConfigError(f"There is no config file {path}.{did_you_mean(str(path), neighbours)}")
    if suffix != ".py" and suffix not in _PARSERS:
        raise ConfigError(f"{path} is not a config file: its name must end in .py, {', '.join(_PARSERS)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a config file.")
    try:
        text = decoded(path.read_bytes())
        if suffix == ".py":
            return _run_python(path, text)
        content = _PARSERS[suffix](text)
    except ConfigError:
        raise
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise ConfigError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold a mapping with the keys env and policy, but holds {brief(content)}.")
    return content


def decoded(data: bytes) -> str:
    """Editors on Windows save UTF-8 with a byte-order mark, UTF-16, or their own code page."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError:
        return data.decode("cp1252")


def refuse_while_reading() -> None:
    if _MODULE in sys.modules:
        raise ConfigError(
            "this file is being read as a config, but it starts training by itself. Run it with python, or else name "
            "its config main_config and put the call under `if __name__ == '__main__':`."
        )


def _run_python(path: Path, text: str) -> tuple[Any, Any]:
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # a config imports the env that lies beside it, here and in the workers
    module = ModuleType(_MODULE)
    module.__file__ = str(path.resolve())
    # Dataclasses need the module while it runs. Once it is gone, its classes travel to workers by value.
    sys.modules[module.__name__] = module
    try:
        exec(compile(text, module.__file__, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        places = [f"{frame.filename}, line {frame.lineno}" for frame in frames[:1] + frames[1:][-1:]]
        where = " → ".join(places) or str(path)
        raise ConfigError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[module.__name__]
    if not isinstance(getattr(module, "main_config", None), Mapping):
        raise ConfigError(f"{path} must define a dict named main_config.")
    return module.main_config, getattr(module, "create_config", None)


def _without_repeats(pairs: list[tuple[Any, Any]]) -> dict[Any, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {max(keys, key=keys.count)!r} is given twice in one section")
    return dict(pairs)


class _YamlLoader(yaml.SafeLoader):
    """Refuses repeated keys, and reads 1e-3 as a number, which YAML 1.1 does not."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats([(key.value, None) for key, _ in node.value if isinstance(key, yaml.ScalarNode)])
        return super().construct_mapping(node, deep)


_YamlLoader.add_implicit_resolver(
    "tag:yaml.org,2002:float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
_PARSERS: dict[str, Any] = {
    ".yaml": lambda text: yaml.load(text, _YamlLoader),
    ".yml": lambda text: yaml.load(text, _YamlLoader),
    ".toml": tomllib.loads,
    ".json": lambda text: json.loads(text, object_pairs_hook=_without_repeats),
}
