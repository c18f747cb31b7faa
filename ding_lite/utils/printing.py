"""Printing that cannot fail, leak a secret or send control codes to the terminal, and quoting of shell commands."""

import errno
import os
import re
import shlex
import sys
from collections.abc import Sequence
from contextlib import suppress

from ding_lite.utils.redaction import redacted, redacted_words

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BREAKS = re.compile(r"[\t\n\r]+")
# Control characters but for tab and newline, the marks that reorder text, and what XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_NEEDS_NO_QUOTES = re.compile(r"--?[a-z][a-z-]*|[\w.\\/][\w.\\/:=-]*")


def printable(name: str) -> str:
    r"""A name from a file, safe for a terminal, a chart or a CSV.

    Tabs and line breaks become a space. Other control characters are spelt out, as `\x1b`, so names stay distinct.
    """
    return _spelt_out(_BREAKS.sub(" ", name))


def printable_lines(text: str) -> str:
    """`text` made safe for a terminal: colour codes are removed, and other control characters are spelt out.

    Tabs and newlines are kept.
    """
    return _spelt_out(_COLOUR.sub("", text).replace("\r\n", "\n"))


def presentable(text: str) -> str:
    """`text` with secrets redacted and control characters made safe, so that it may be shown, logged or reported."""
    return printable_lines(redacted(text))


def _spelt_out(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def show(text: str, to_stderr: bool = False) -> None:
    """Print `presentable(text)`. A character that the stream cannot encode becomes "?"; a closed pipe is no error."""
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
    """Quote `words` as one command to paste into this system's shell, which on Windows is PowerShell.

    Secrets are redacted, and must be typed in again.
    """
    words = redacted_words(words)
    return _powershell_command(words) if os.name == "nt" else shlex.join(words)


def _powershell_command(words: Sequence[str]) -> str:
    line = " ".join(map(_powershell_word, words))
    return f"& {line}" if line.startswith("'") else line  # without `&`, a quoted program is only a string


def _powershell_word(word: str) -> str:
    """`word`, in single quotes if it needs them. A quote inside is doubled, and PowerShell counts curly ones too."""
    if _NEEDS_NO_QUOTES.fullmatch(word):
        return word
    return "'" + re.sub("(['‘’‚‛])", r"\1\1", word) + "'"
