"""Text from a file, made safe for a terminal, a chart and a CSV."""

import re

_LINE_BREAKS = re.compile(r"[\t\n\r]+")
# Control characters, the marks that reorder text, and the code points that XML or UTF-8 cannot hold.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    r"""Tabs and line breaks become a space. Other such characters are spelt out, as `\x1b`, so names stay distinct."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], _LINE_BREAKS.sub(" ", text))
