"""Printing that cannot fail, and commands to print."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress


def show(text: str, to_stderr: bool = False) -> None:
    """A character that the stream lacks becomes "?". Once a pipe's reader has gone, the rest is dropped."""
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(OSError, ValueError):
        try:
            print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second for a closed pipe
                raise
            with open(os.devnull, "wb") as nowhere:  # or Python's last flush would fail, and change the exit status
                os.dup2(nowhere.fileno(), stream.fileno())


def shell_command(words: Sequence[str]) -> str:
    """A line to paste into this system's shell, which on Windows is PowerShell."""
    return _powershell_command(words) if os.name == "nt" else shlex.join(words)


def _powershell_command(words: Sequence[str]) -> str:
    """Within single quotes nothing expands, and a quote is doubled. PowerShell takes curly quotes for straight ones."""
    plain = re.compile(r"--?[a-z][a-z-]*|[\w.\\/][\w.\\/:=-]*")
    line = " ".join(word if plain.fullmatch(word) else "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'" for word in words)
    return f"& {line}" if line.startswith("'") else line
