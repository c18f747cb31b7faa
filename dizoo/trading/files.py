"""A backtest's files."""

import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.utils import replacing
from dizoo.trading.account import Record
from dizoo.trading.figures import Figures, figures_of
from dizoo.trading.ledger import Trade
from dizoo.trading.market import Market, Period


@dataclass(frozen=True)
class Split:
    """Every strategy through one period."""

    market: Market
    period: Period
    records: Mapping[str, Record]

    @property
    def time(self) -> np.ndarray:
        return self.market.time[self.period[0] : self.period[1] + 1]

    def figures(self) -> dict[str, Figures]:
        held, bars_per_year = self.records["buy_and_hold"], self.market.bars_per_year
        return {name: figures_of(record, held, bars_per_year) for name, record in self.records.items()}


def write_backtest(folder: Path, splits: Mapping[str, Split]) -> None:
    """Amounts are for accounts that start each split with 1."""
    write_json(folder / "backtest.json", {name: split.figures() for name, split in splits.items()})
    trades = (
        [name, split.market.label(bar), _as_text(split.market.names[trade.asset]), *trade[1:]]
        for name, split in splits.items()
        for bar, trade in split.records["agent"].trades
    )
    write_csv(folder / "trades.csv", ["split", "time", "symbol", *Trade._fields[1:]], trades)
    curves = (
        [name, *row]
        for name, split in splits.items()
        for row in zip(_labels(split.time), *(record.equity.tolist() for record in split.records.values()))
    )
    write_csv(folder / "equity.csv", ["split", "time", *map(_as_text, splits["test"].records)], curves)


def write_json(path: Path, content: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    (writer := csv.writer(buffer := io.StringIO())).writerow(header)
    writer.writerows(rows)
    with replacing(path) as file:  # a symbol may be a file's name, which need not be valid text
        file.write((text := buffer.getvalue()).encode("utf-8" if text.isascii() else "utf-8-sig", "replace"))


def _labels(time: np.ndarray) -> list[str]:
    unit: Any = "D" if (time == time.astype("datetime64[D]")).all() else "s"
    return [text.replace("T", " ") for text in np.datetime_as_string(time, unit).tolist()]


def _as_text(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name
