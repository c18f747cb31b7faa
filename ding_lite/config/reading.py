"""From whatever the user calls a config to one plain dict."""

import json
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import yaml
from easydict import EasyDict

from ding_lite.config.formats import PARSERS
from ding_lite.config.nesting import TOO_DEEP, check_nesting, copied, described, flattened, merged, without_keys
from ding_lite.config.paths import usable_path
from ding_lite.config.shipped import installed_copy
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.redaction import remember_secrets

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Sequence[Mapping[str, Any] | None]

EXTENDS = "extends"
"""In a file of data: the Python config that its keys are laid over."""
OMITS = "omits"
"""Beside `EXTENDS`: the dotted paths of that config's options that are not taken over."""
LACKS = "lacks"
"""In a file that ding_lite wrote: the options that it could only describe. It is refused until they are filled in."""
MAX_FILE_BYTES = 10_000_000
NOT_UTF8 = "holds bytes that are not UTF-8, so save this file as UTF-8"
UNDECODED = re.compile("[\udc80-\udcff]")
"""What `decoded` leaves in place of such a byte."""
_MODULE = "ding_lite_config"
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
    """A private copy of the config in a file, a `(main_config, create_config)` pair or a dict."""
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


def python_file_of(given: str | os.PathLike[str]) -> Path | None:
    """The Python file that a config file is, or extends."""
    path = _found(given)
    if path.suffix.lower() == ".py":
        return path.resolve()
    base = PARSERS[path.suffix.lower()](decoded(path)).get(EXTENDS)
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


def _found(given: str | os.PathLike[str]) -> Path:
    path = usable_path(given, "The config file")
    installed = installed_copy(path)
    if installed and installed.is_file() and not path.exists():
        path = installed
    if not path.is_file():
        folders = [path.parent, *([installed.parent] if installed else [])]
        neighbours = [str(path.with_name(other.name)) for folder in folders for other in folder.glob("*.*")]
        raise ConfigError(f"There is no config file {path}.{did_you_mean(str(path), neighbours)}")
    return path


def _read_file(given: str | os.PathLike[str]) -> Any:
    path = _found(given)
    suffix = path.suffix.lower()
    if suffix != ".py" and suffix not in PARSERS:
        raise ConfigError(f"{path} is not a config file: its name must end in .py, {', '.join(PARSERS)}.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ConfigError(f"{path} is larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a config file.")
    text = decoded(path)
    try:
        # Given bytes, Python obeys a coding line and passes over comments.
        content = (
            compile(text.encode(errors="surrogateescape"), str(path.resolve()), "exec")
            if suffix == ".py"
            else PARSERS[suffix](text)
        )
    except (RecursionError, MemoryError):  # the second is how Python's own parser says it
        raise ConfigError(f"{path} {TOO_DEEP}.") from None
    except (ValueError, OverflowError, SyntaxError, yaml.YAMLError) as error:
        raise ConfigError(f"{path} cannot be read: {_explained(error, text)}") from None
    if suffix == ".py":
        return _run_python(path, content)
    if not isinstance(content, dict):
        raise ConfigError(f"{path} must hold a mapping with the keys env and policy, but holds {brief(content)}.")
    check_nesting(content, str(path))
    if UNDECODED.search(text):
        for key, value in flattened(content).items():
            if UNDECODED.search(key + json.dumps(described(value), ensure_ascii=False)):
                raise ConfigError(f"{path}: {_printable(key)} {NOT_UTF8}.")
    if lacking := content.get(LACKS):
        raise ConfigError(
            f"{path} could not hold these options: {brief(lacking)}. Fill them in, and delete its key {LACKS}."
        )
    if (base := content.pop(EXTENDS, None)) is None:
        return content
    if not (isinstance(base, str) and base.lower().endswith(".py")):
        raise ConfigError(f"{path}: {EXTENDS} is {brief(base)}, but it must be the path of a Python config.")
    omitted = content.pop(OMITS, [])
    if not isinstance(omitted, list):
        raise ConfigError(f"{path}: {OMITS} is {brief(omitted)}, but it must be a list of options' dotted paths.")
    return merged(without_keys(load_config(path.parent / base), omitted), content)


def decoded(path: Path) -> str:
    """UTF-8, or what a byte-order mark names. Other bytes become `UNDECODED`, since in a comment they do no harm."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data), "surrogateescape")
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise ConfigError(
            f"{path} is not valid {error.encoding} at byte {error.start:,}; save this file as UTF-8."
        ) from None


def _explained(error: Exception, text: str) -> str:
    """A parser's complaint, and its line as a repr, which shows tabs and no-break spaces."""
    reason = " ".join(str(error).replace(' in "<unicode string>"', "").split()) if text.strip() else "it is empty"
    reason = "SyntaxError: " * isinstance(error, SyntaxError) + _printable(reason) + "."
    lines, numbers = re.split(r"\r\n?|\n", text), re.findall(r"\bline (\d{1,8})\b", reason)
    if numbers and 0 < int(numbers[-1]) <= len(lines):
        reason += f" That line is {brief(_printable(lines[int(numbers[-1]) - 1]))}."
    return reason + f" The file {NOT_UTF8}." * bool(UNDECODED.search(text))


def _printable(text: str) -> str:
    return UNDECODED.sub("?", text)


def refuse_while_reading() -> None:
    if _MODULE in sys.modules:
        raise ConfigError(
            "this file is being read as a config, but it starts training by itself. Run it with python, or else name "
            "its config main_config and put the call under `if __name__ == '__main__':`."
        )


def _run_python(path: Path, code: CodeType) -> tuple[Any, Any]:
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # a config imports the env that lies beside it, here and in the workers
    module = ModuleType(_MODULE)
    module.__file__ = str(path.resolve())
    # Dataclasses need the module while it runs. Once it is gone, its classes travel to workers by value.
    sys.modules[module.__name__] = module
    try:
        exec(code, vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)[1:]
        places = [f"{frame.filename}, line {frame.lineno}" for frame in frames[:1] + frames[1:][-1:]]
        where = " → ".join(places) or str(path)
        raise ConfigError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        del sys.modules[module.__name__]
    if not isinstance(getattr(module, "main_config", None), Mapping):
        raise ConfigError(f"{path} must define a dict named main_config.")
    main, create = module.main_config, getattr(module, "create_config", None)
    check_nesting(main, f"{path}: main_config")
    check_nesting(create, f"{path}: create_config")
    return main, create
