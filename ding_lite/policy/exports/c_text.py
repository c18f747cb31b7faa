"""Users' names as C identifiers and comments, in which they stay text."""

import re
import textwrap
import unicodedata
from collections.abc import Iterable


def identifier(name: str, otherwise: str) -> str:
    """ASCII letters, digits and single underscores, beginning with a letter."""
    letters = unicodedata.normalize("NFKD", name).encode("ascii", "ignore").decode()
    words = "_".join(re.findall("[A-Za-z0-9]+", letters))[:48].rstrip("_")
    return words if words[:1].isalpha() else f"{otherwise}_{words}".rstrip("_")


def harmless(text: str) -> str:
    """`text` on one line, with nothing that could end a comment, begin one, continue a line or form a trigraph."""
    text = "".join(letter if letter.isprintable() else " " for letter in text).replace("\\", "/")
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", lambda mark: f"{mark[0]} ", text)


def comment(paragraphs: Iterable[str]) -> list[str]:
    """A block comment. A paragraph that begins with spaces is a row of a table, and is not wrapped."""
    lines = []
    for paragraph in map(harmless, paragraphs):
        lines += [paragraph] if not paragraph or paragraph.startswith(" ") else textwrap.wrap(paragraph, 110)
    return ["/*", *(f" * {line}".rstrip() for line in lines), " */"]
