"""Self-contained HTML pages. Everything that comes in is escaped, and figures are images, so text stays text."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from html import escape
from pathlib import Path
from typing import Any

from ding_lite.experiment.section import ReportSection
from ding_lite.utils.files import replacing
from ding_lite.utils.printing import presentable, printable_lines

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.6rem; overflow-wrap: anywhere; }
h2 { font-size: 1.15rem; margin-top: 2.2rem; border-bottom: 1px solid #d8dee4; }
p { white-space: pre-line; }
img { max-width: 100%; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: .2rem 1rem .2rem 0; text-align: left; border-bottom: 1px solid #eaeef2; }
"""
_CHART_STYLE: Any = {
    "text.parse_math": False,
    "font.size": 9,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
    "legend.frameon": False,
}


@contextmanager
def chart_style() -> Iterator[None]:
    """The matplotlib settings of reports. Make figures inside the block, so that a "$" in a label stays text."""
    import matplotlib

    with matplotlib.rc_context(_CHART_STYLE):
        yield


def write_page(path: Path, title: str, sections: Sequence[ReportSection]) -> None:
    body = "\n".join(_section(section) for section in sections)
    page = (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{_as_html(title)}</title><style>{_STYLE}</style></head>\n"
        f"<body><h1>{_as_html(title)}</h1>\n{body}\n</body></html>\n"
    )
    with replacing(path) as file:
        file.write(page.encode(errors="replace"))


def _section(section: ReportSection) -> str:
    parts = [f"<h2>{_as_html(section.title)}</h2>"]
    if section.text:
        parts.append(f"<p>{_as_html(section.text)}</p>")
    if section.table:
        header, *body = section.table
        rows = [_table_row(header, "th"), *(_table_row(row, "td") for row in body)]
        parts.append(f'<div class="table"><table>{"".join(rows)}</table></div>')
    if section.figure is not None:
        import matplotlib

        image = io.BytesIO()
        with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
            section.figure.savefig(image, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
        data = base64.b64encode(printable_lines(image.getvalue().decode()).encode()).decode()
        parts.append(f'<p><img alt="{_as_html(section.title)}" src="data:image/svg+xml;base64,{data}"></p>')
    return "\n".join(parts)


def _table_row(cells: Sequence[Any], tag: str) -> str:
    return "<tr>" + "".join(f"<{tag}>{_as_html(str(cell))}</{tag}>" for cell in cells) + "</tr>"


def _as_html(text: str) -> str:
    return escape(presentable(text))
