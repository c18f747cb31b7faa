"""Printing that cannot fail, leak a secret or steer the terminal; and commands to print."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from ding_lite.utils.redaction import redacted

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
# Control characters but for tab and newline, those that reverse the text's direction, and those that XML forbids.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufffe\uffff]")


def printable(text: str) -> str:
    """`text` without colours, and with any other control character spelt out, as in \\x07."""
    text = _COLOUR.sub("", text).replace("\r\n", "\n")
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def presentable(text: str) -> str:
    """`text` as it may be shown, logged or reported: `printable`, and with no secret."""
    return printable(redacted(text))


def show(text: str, to_stderr: bool = False) -> None:
    """A character that the stream lacks becomes "?". Once a pipe's reader has gone, the rest is dropped."""
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(OSError, ValueError):
        try:
            print(presentable(text).encode(encoding, "replace").decode(encoding), file=stream, flush=True)
        except OSError as error:
            if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second for a closed pipe
                raise
            with open(os.devnull, "wb") as nowhere:  # or Python's last flush would fail, and change the exit status
                os.dup2(nowhere.fileno(), stream.fileno())


def shell_command(words: Sequence[str]) -> str:
    """A line to paste into this system's shell, which on Windows is PowerShell. Secrets must be typed in again."""
    words = [redacted(word) for word in words]
    return _powershell_command(words) if os.name == "nt" else shlex.join(words)


def _powershell_command(words: Sequence[str]) -> str:
    """Within single quotes nothing expands, and a quote is doubled. PowerShell takes curly quotes for straight ones."""
    plain = re.compile(r"--?[a-z][a-z-]*|[\w.\\/][\w.\\/:=-]*")
    line = " ".join(word if plain.fullmatch(word) else "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'" for word in words)
    return f"& {line}" if line.startswith("'") else line
