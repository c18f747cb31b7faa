"""Checks the paths that the user gives, and finds the configs that are installed with the package."""

import os
from contextlib import suppress
from pathlib import Path

from ding_lite.utils.errors import ConfigError, brief

_PACKAGE = Path(__file__).parent.parent
_HOMES = {
    "configs": _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs",
    "dizoo": _PACKAGE.parent / "dizoo",
}


def usable_path(name: str | os.PathLike[str], what: str) -> Path:
    """`name` as a path with `~` expanded. The file need not exist.

    A name that no file can have raises a `ConfigError`, whose message calls the path `what`.
    """
    try:
        path = Path(name).expanduser()
        with suppress(FileNotFoundError, NotADirectoryError):
            path.stat()
    except RuntimeError:
        reason = "the home folder that its ~ stands for is not known"
    except ValueError:
        reason = "it holds a character that no file name can hold"
    except OSError as error:
        reason = str(error.strerror)
    else:
        return path
    raise ConfigError(f"{what} {brief(os.fspath(name))} cannot be used: {reason}.")


def installed_copy(path: Path) -> Path | None:
    """The installed location of a path that starts with `configs/` or `dizoo/`, or None for any other path.

    The result does not depend on the working directory.
    """
    if len(path.parts) < 2 or path.parts[0] not in _HOMES:
        return None
    return _HOMES[path.parts[0]].joinpath(*path.parts[1:])


def shipped_configs() -> list[str]:
    """The path of each shipped config, as `-c` takes it."""
    names = []
    for home, pattern in (("dizoo", "*/*config.py"), ("configs", "[a-z]*.py")):
        for path in sorted(_HOMES[home].glob(pattern)):
            names.append(f"{home}/{path.relative_to(_HOMES[home]).as_posix()}")
    return names
