"""Paths as users give them."""

import os
from contextlib import suppress
from pathlib import Path

from ding_lite.utils.errors import ConfigError, brief


def usable_path(given: str | os.PathLike[str], what: str) -> Path:
    """`given` with `~` expanded. It need not exist, but the system must be able to look for it."""
    try:
        path = Path(given).expanduser()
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
    raise ConfigError(f"{what} {brief(os.fspath(given))} cannot be used: {reason}.")
