"""Printing that cannot fail."""

import os
import sys
from contextlib import suppress


def show(text: str, to_stderr: bool = False) -> None:
    """A character that the stream lacks becomes "?". Once a pipe's reader has gone, the rest is dropped."""
    stream = sys.stderr if to_stderr else sys.stdout
    encoding = getattr(stream, "encoding", None) or "utf-8"
    with suppress(OSError, ValueError):
        try:
            print(text.encode(encoding, "replace").decode(encoding), file=stream, flush=True)
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:  # or Python's last flush would fail, and change the exit status
                os.dup2(nowhere.fileno(), stream.fileno())
