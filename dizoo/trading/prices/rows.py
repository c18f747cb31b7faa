"""Cleans a price table's rows: sorts them, and finds footers, quotes of an unfinished day and repeated bars."""

from typing import Any

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from dizoo.trading.prices.roles import PriceColumns
from dizoo.trading.prices.tables import PriceTable
from dizoo.trading.prices.times import label_of, looks_like_clock

_FOOTER_ROWS = 5
_FEWEST_DAYS = 2  # at midnight, to show that the bars are daily
_MOST_NAMED = 20
_SAME_CLOSE = 1e-6  # a relative difference; two exports of one price may round it differently


def clock_only_rows(table: PriceTable, columns: PriceColumns, times: "pd.Series[Any]") -> "pd.Series[bool]":
    """Marks the first or last row if it has a time of day in place of a date, as a quote of the unfinished day does."""
    found = pd.Series(False, times.index)
    for row in times.index[[0, -1]]:
        found[row] = pd.isna(times[row]) and looks_like_clock(str(table.cells[columns.time[0]][row]))
    return found


def refuse_untimed(table: PriceTable, columns: PriceColumns, untimed: "pd.Series[bool]") -> None:
    """Refuse a row that has a price but no readable time, unless it is a total at the foot of the table."""
    for row in np.flatnonzero(untimed):
        time = " ".join(str(table.cells[index].iloc[row]) for index in columns.time)
        if row < len(untimed) - _FOOTER_ROWS or time[:1].isdigit():
            raise ConfigError(f"data row {row + 1:,} has a price, but its time, {time!r}, cannot be read.")


def without_live_quotes(prices: pd.DataFrame) -> pd.DataFrame:
    """Drop the quotes of an unfinished day: after daily bars, a symbol's one last row that has a time of day."""
    has_clock = prices["time"] != prices["time"].dt.normalize()
    days = prices["time"][~has_clock]
    quotes = prices[has_clock]
    if days.nunique() < _FEWEST_DAYS or quotes["symbol"].duplicated().any():
        return prices
    last_day = quotes["symbol"].map(days.groupby(prices["symbol"]).max())
    return prices.drop(quotes.index[quotes["time"] > last_day])


def in_order(prices: pd.DataFrame) -> pd.DataFrame:
    """`prices` oldest first, with one row for each time and symbol. Repeats with different closes are refused."""
    if prices["time"].iloc[0] > prices["time"].iloc[-1]:
        prices = prices.iloc[::-1]
    kept = prices.drop_duplicates(["time", "symbol"], keep="last")
    clashes = clashing_closes(prices)
    if len(clashes) > len(kept) / 2:
        raise ConfigError(
            "most of its times occur more than once, with different closes. If it holds several symbols, or a time "
            "of day, name that column in env.columns, as symbol or clock."
        )
    if len(clashes):
        raise ConfigError(
            f"it has two closes for {clashes_in_words(clashes)}. Remove the wrong rows. If a column tells them apart, "
            "name it in env.columns, as symbol or clock. If the clocks went back, give the times a zone."
        )
    return kept.sort_values(["time", "symbol"], kind="stable", ignore_index=True)


def clashing_closes(prices: pd.DataFrame) -> pd.DataFrame:
    """The `min` and `max` close, by symbol and time, of each bar whose rows disagree."""
    repeated = prices[prices.duplicated(["time", "symbol"], keep=False)]
    closes = repeated.groupby(["symbol", "time"])["close"].agg(["min", "max"])
    return closes[closes["max"] > closes["min"] * (1 + _SAME_CLOSE)]


def clashes_in_words(clashes: pd.DataFrame) -> str:
    named = [
        f"{symbol} on {label_of(time)} ({low:.7g} and {high:.7g})"
        for (symbol, time), low, high in clashes.head(_MOST_NAMED).itertuples(name=None)
    ]
    if len(clashes) > _MOST_NAMED:
        named.append(f"and {len(clashes) - _MOST_NAMED:,} more")
    return ", ".join(named)
