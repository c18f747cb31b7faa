"""Writes a backtest's files: backtest.json, trades.csv and equity.csv."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ding_lite.utils import replacing, write_json
from dizoo.trading.account import Record
from dizoo.trading.figures import Figures, figures_of
from dizoo.trading.ledger import Trade
from dizoo.trading.market import Market, Period


@dataclass(frozen=True)
class Split:
    """The backtest of one period (training, validation or test): each strategy's record, by name."""

    market: Market
    period: Period
    records: Mapping[str, Record]

    @property
    def time(self) -> np.ndarray:
        return self.market.time[self.period[0] : self.period[1] + 1]

    def figures(self) -> dict[str, Figures]:
        benchmark = self.records["buy_and_hold"]
        return {name: figures_of(record, benchmark, self.market.bars_per_year) for name, record in self.records.items()}


def write_backtest(folder: Path, splits: Mapping[str, Split]) -> None:
    """Write backtest.json, trades.csv and equity.csv. Amounts are for accounts that start each split with 1."""
    write_json(folder / "backtest.json", {name: split.figures() for name, split in splits.items()})
    write_csv(folder / "trades.csv", ["split", "time", "symbol", *Trade._fields[1:]], _trade_rows(splits))
    write_csv(folder / "equity.csv", ["split", "time", *map(_as_text, splits["test"].records)], _equity_rows(splits))


def _trade_rows(splits: Mapping[str, Split]) -> Iterator[list[object]]:
    for name, split in splits.items():
        for bar, trade in split.records["agent"].trades:
            yield [name, split.market.label(bar), _as_text(split.market.names[trade.asset]), *trade[1:]]


def _equity_rows(splits: Mapping[str, Split]) -> Iterator[list[object]]:
    for name, split in splits.items():
        curves = [record.equity.tolist() for record in split.records.values()]
        for row in zip(_labels(split.time), *curves):
            yield [name, *row]


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(header)
    writer.writerows(rows)
    text = buffer.getvalue()
    encoding = "utf-8" if text.isascii() else "utf-8-sig"  # Excel needs the mark to read UTF-8
    with replacing(path) as file:
        file.write(text.encode(encoding, "replace"))  # a symbol may be a file's name, which need not be valid text


def _labels(time: np.ndarray) -> list[str]:
    is_daily = (time == time.astype("datetime64[D]")).all()
    return [text.replace("T", " ") for text in np.datetime_as_string(time, "D" if is_daily else "s").tolist()]


def _as_text(name: str) -> str:
    """`name`, after an apostrophe if it starts like a formula, which a spreadsheet would run."""
    return f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name
