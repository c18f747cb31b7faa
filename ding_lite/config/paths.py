"""Paths as users give them."""

import os
from contextlib import suppress
from pathlib import Path

from ding_lite.utils.errors import ConfigError, brief


def usable_path(name: str | os.PathLike[str], what: str) -> Path:
    """`name` with `~` expanded. The file need not exist, but a name that no file can have is refused as `what`."""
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
