"""Loads a config from a file, a dict or a `(main_config, create_config)` pair into one nested dict."""

import json
import os
import runpy
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from easydict import EasyDict

from ding_lite.config.formats import PARSERS, not_utf8
from ding_lite.config.nesting import TOO_DEEP, check_nesting, copied, merged, without_keys
from ding_lite.config.paths import installed_copy, usable_path
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.redaction import remember_secrets

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any] | None]

EXTENDS = "extends"
"""The key by which a YAML, TOML or JSON config names the Python config that it overrides."""
OMITS = "omits"
"""The key that lists, by dotted path, the options to drop from the Python config that is extended."""
LACKS = "lacks"
"""The key that lists the options, such as arrays, that `best.yaml` could not hold. A file with this key is refused."""
MAX_FILE_BYTES = 10_000_000
_MODULE = "ding_lite_config"  # a Python config's `__name__`
# Where each section of a `create_config` goes in the one config.
_CREATE_SECTIONS = {
    "env": ("env",),
    "env_manager": ("env", "manager"),
    "policy": ("policy",),
    "replay_buffer": ("policy", "other", "replay_buffer"),
    "reward_model": ("reward_model",),
    "collector": ("policy", "collect", "collector"),
    "learner": ("policy", "learn", "learner"),
    "evaluator": ("policy", "eval", "evaluator"),
}


def load_config(source: ConfigSource) -> dict[str, Any]:
    """Load a config file, a `(main_config, create_config)` pair or a dict, and return it as one new nested dict."""
    config = _as_one_dict(source)
    remember_secrets(config)
    return config


def _as_one_dict(source: ConfigSource) -> dict[str, Any]:
    if isinstance(source, str | os.PathLike):
        source = _read_file(source)
    if isinstance(source, Mapping):
        check_nesting(source, "The config")
        return copied(source)
    if isinstance(source, Sequence) and len(source) == 2 and isinstance(source[0], Mapping):
        check_nesting(source[0], "main_config")
        check_nesting(source[1], "create_config")
        return copied(source[0]) if source[1] is None else _combine(source[0], source[1])
    raise ConfigError(f"A config is a path, a dict or a (main_config, create_config) pair, not {brief(source)}.")


def read_config(path: str | os.PathLike[str]) -> tuple[EasyDict, EasyDict | None]:
    """A config file's `main_config`, and its `create_config` if it has one."""
    content = _read_file(path)
    main, create = content if isinstance(content, tuple) else (content, None)
    return EasyDict(main), None if create is None else EasyDict(create)


def python_file_of(config_path: str | os.PathLike[str]) -> Path | None:
    """The path of a Python config, or of the Python config that a YAML, TOML or JSON file extends, or else None."""
    path = _found(config_path)
    if path.suffix.lower() == ".py":
        return path.resolve()
    base = _parsed(path).get(EXTENDS)
    return None if base is None else (path.parent / base).resolve()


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


def _found(config_path: str | os.PathLike[str]) -> Path:
    """The user's file at this path, or else the shipped config of that name."""
    path = usable_path(config_path, "The config file")
    installed = installed_copy(path)
    if installed and installed.is_file() and not path.exists():
        path = installed
    if not path.is_file():
        folders = [path.parent, installed.parent] if installed else [path.parent]
        neighbours = [str(path.with_name(other.name)) for folder in folders for other in folder.glob("*.*")]
        raise ConfigError(f"There is no config file {path}.{did_you_mean(str(path), neighbours)}")
    return path


def _read_file(config_path: str | os.PathLike[str]) -> Any:
    """A Python file's `(main_config, create_config)`, or any other file's dict."""
    path = _found(config_path)
    suffix = path.suffix.lower()
    if suffix != ".py" and suffix not in PARSERS:
        raise ConfigError(f"{path} is not a config file: its name must end in .py, {', '.join(PARSERS)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a config file.")
    if suffix == ".py":
        return _run_python(path)
    config = _parsed(path)
    if lacking := config.get(LACKS):
        raise ConfigError(
            f"{path} could not hold these options: {brief(lacking)}. Fill them in, and delete its key {LACKS}."
        )
    base = config.pop(EXTENDS, None)
    if base is None:
        return config
    if not (isinstance(base, str) and base.lower().endswith(".py")):
        raise ConfigError(f"{path}: {EXTENDS} is {brief(base)}, but it must be the path of a Python config.")
    omitted = config.pop(OMITS, [])
    if not isinstance(omitted, list):
        raise ConfigError(f"{path}: {OMITS} is {brief(omitted)}, but it must be a list of options' dotted paths.")
    return merged(without_keys(load_config(path.parent / base), omitted), config)


def _parsed(path: Path) -> dict[str, Any]:
    """The dict in a YAML, TOML or JSON file."""
    try:
        config = PARSERS[path.suffix.lower()](path.read_bytes())
    except (OSError, ValueError, OverflowError, RecursionError, MemoryError, yaml.YAMLError) as error:
        raise _unreadable(path, error) from None
    if not isinstance(config, dict):
        raise ConfigError(f"{path} must hold a mapping with the keys env and policy, but holds {brief(config)}.")
    check_nesting(config, str(path))
    return config


def refuse_while_reading() -> None:
    """Refuse to train from inside a Python file that is being read as a config."""
    if _MODULE in sys.modules:
        raise ConfigError(
            "this file is being read as a config, but it starts training by itself. Run it with python, or else name "
            "its config main_config and put the call under `if __name__ == '__main__':`."
        )


def _run_python(path: Path) -> tuple[Any, Any]:
    """The `main_config` and `create_config` that running the file defines."""
    file = path.resolve()
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))  # a config imports the env that lies beside it, here and in the workers
    try:
        # The module is in `sys.modules` only while it runs, so its classes travel to workers by value.
        names = runpy.run_path(str(file), run_name=_MODULE)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        in_config = [frame for frame in frames if frame.filename == str(file)]
        if not in_config:  # none of its code has run
            raise _unreadable(path, error) from None
        where = f"{file}, line {in_config[0].lineno}"
        if frames[-1] is not in_config[0]:
            where += f" → {frames[-1].filename}, line {frames[-1].lineno}"
        raise ConfigError(f"{where}: {type(error).__name__}: {error}") from error
    main = names.get("main_config")
    create = names.get("create_config")
    if not isinstance(main, Mapping):
        raise ConfigError(f"{path} must define a dict named main_config.")
    check_nesting(main, f"{path}: main_config")
    check_nesting(create, f"{path}: create_config")
    return main, create


def _unreadable(path: Path, error: BaseException) -> ConfigError:
    """The error to raise for a file that could not be opened, decoded or parsed."""
    if isinstance(error, RecursionError | MemoryError):  # Python's parser raises MemoryError for deep nesting
        return ConfigError(f"{path} {TOO_DEEP}.")
    if isinstance(error, OSError):
        return ConfigError(f"{path} cannot be read: {error.strerror}.")
    for cause in (error, error.__context__):  # YAML wraps it in an error of its own
        if isinstance(cause, UnicodeDecodeError):
            return ConfigError(f"{path} cannot be read: {not_utf8(cause)}.")
    complaint = _complaint(error)
    if path.suffix.lower() == ".py":  # Python reports a wrong encoding as a syntax error
        try:
            path.read_text("utf-8-sig")
        except UnicodeDecodeError as cause:
            complaint = f"{not_utf8(cause)}. Python says: {complaint}"
    return ConfigError(f"{path} cannot be read: {complaint}")


def _complaint(error: BaseException) -> str:
    """A parser's error message, with the faulty line quoted as a repr, which shows tabs and no-break spaces."""
    message = " ".join(str(error).split()).replace(' in "<byte string>"', "")
    line = None
    if isinstance(error, SyntaxError):
        message = f"SyntaxError: {message}"
        line = error.text
    elif isinstance(error, json.JSONDecodeError):
        if not error.doc.strip():
            return "it is empty."
        line = error.doc.split("\n")[error.lineno - 1]
    elif isinstance(error, yaml.MarkedYAMLError) and error.problem_mark and error.problem_mark.buffer:
        line = error.problem_mark.buffer.splitlines()[error.problem_mark.line]
    line = (line or "").rstrip("\r\n\0")  # YAML ends its text with a NUL
    return f"{message}. That line is {brief(line)}." if line else f"{message}."
