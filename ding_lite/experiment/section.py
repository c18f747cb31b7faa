"""The parts of a run's report: sections and findings."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ding_lite.utils.printing import presentable

_UNLIMITED_WIDTH = 2**31  # so that no cell is cut or wrapped, whatever the terminal


class Finding(NamedTuple):
    """Something that seems wrong with a run. `name` stands for it in `result.json`."""

    name: str
    evidence: str
    advice: str


@dataclass(frozen=True)
class ReportSection:
    """A titled part of a run's report, which an env's `after_run` may return alone or in a list.

    Every string is shown as text, never as markup.
    The title, table and text are also printed, unless `printed` is False. `table` is rows of cells, the header first;
    `figure` is a matplotlib Figure.

    With `is_verdict`, its text is the run's verdict, in place of the usual one and its table of baselines.
    """

    title: str
    text: str = ""
    table: Sequence[Sequence[Any]] = ()
    figure: Any = None
    printed: bool = True
    is_verdict: bool = False

    def as_text(self) -> str:
        """The title, the table and the text, as they are printed."""
        parts = [self.title, _aligned(self.table), self.text]
        return "\n".join(part for part in parts if part)


def _aligned(rows: Sequence[Sequence[Any]]) -> str:
    """The rows as lines of plain text, with the first column aligned left and the others right."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, show_header=False, pad_edge=False)
    for index in range(max(map(len, rows), default=0)):
        table.add_column(justify="right" if index else "left", no_wrap=True)
    for row in rows:
        table.add_row(*(Text(_on_one_line(cell)) for cell in row))
    output = io.StringIO()
    console = Console(file=output, width=_UNLIMITED_WIDTH, color_system=None, force_terminal=False, force_jupyter=False)
    console.print(table)
    return output.getvalue().rstrip("\n")


def _on_one_line(cell: Any) -> str:
    return presentable(str(cell)).replace("\n", " ").replace("\t", " ")
