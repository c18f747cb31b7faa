"""A part of a run's report."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ding_lite.utils.printing import presentable


class Finding(NamedTuple):
    """Something that seems wrong with a run. `name` stands for it in `result.json`."""

    name: str
    evidence: str
    advice: str


@dataclass(frozen=True)
class ReportSection:
    """What an env's `after_run` may return, alone or in a list. All of it is shown as text, never as markup.

    The title, table and text are also printed, unless `printed` is False. `table` is rows of cells, the header first;
    `figure` is a matplotlib Figure.
    """

    title: str
    text: str = ""
    table: Sequence[Sequence[Any]] = ()
    figure: Any = None
    printed: bool = True

    def as_text(self) -> str:
        rows = [[presentable(str(cell)).replace("\n", " ").replace("\t", " ") for cell in row] for row in self.table]
        widths = [max(map(len, column)) for column in zip(*rows)]
        lines = [
            "  ".join(
                cell.rjust(width) if index else cell.ljust(width)
                for index, (cell, width) in enumerate(zip(row, widths))
            )
            for row in rows
        ]
        return "\n".join(filter(None, [self.title, *lines, self.text]))
