"""Reading prices, as brokers and data sites export them, into one tidy frame. docs/prices.md has the rules."""

import os
from collections.abc import Mapping, Sequence
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import inform, printable
from dizoo.trading.prices.factors import DOUBTED, FACTOR, TRUST, read_factors, with_factors_applied
from dizoo.trading.prices.jumps import ADJUSTED, jumps_in
from dizoo.trading.prices.numbers import decimal_mark, read_numbers
from dizoo.trading.prices.roles import Layout, find_layout
from dizoo.trading.prices.rows import clock_only_rows, in_order, refuse_untimed, without_live_quotes
from dizoo.trading.prices.tables import Table, read_table
from dizoo.trading.prices.times import read_times

Source = str | os.PathLike[str] | pd.DataFrame
_BAR = ["open", "high", "low"]
_NEGATIVE_SHARE = 0.2  # of closes; a few are bad ticks, or oil in 2020
_SUM = "Compound them into prices, as (1 + returns).cumprod() does."
_WILD = 1.9  # times a neighbouring close
_LEAST_ADJUSTMENT = 1.005  # less may be rounding
_OUTSIDE_SHARE = 0.02  # of closes outside their bar's range; a few are just bad ticks


def load_prices(
    source: Source,
    columns: Mapping[str, str | int] | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    extra_columns: Sequence[str] = (),
    sheet: str | int | None = None,
) -> pd.DataFrame:
    """A frame, oldest first, of `time`, `symbol`, `close`, and `open`, `high`, `low`, `volume` where they exist.

    `source` is a CSV, TSV, JSON, xlsx or Parquet file, or a DataFrame. One line says how it was read. The options
    settle what cannot be told from the data, and an error names the one that is needed.
    """
    prices, summary = read_prices(source, columns, dayfirst, decimal, extra_columns, sheet)
    prices, on_factors = with_factors_applied(prices)
    splits = [str(jump) for _, bars in prices.groupby("symbol") for jump in jumps_in(bars) if jump.is_likely_split]
    on_splits = f"Likely splits, which are NOT adjusted for: {', '.join(splits)}." if splits else ""
    inform(" ".join(filter(None, [summary, on_factors, on_splits])))
    return prices.drop(columns=[ADJUSTED, DOUBTED], errors="ignore")


def read_prices(
    source: Source,
    columns: Mapping[str, str | int] | None,
    dayfirst: bool | None,
    decimal: str | None,
    extra_columns: Sequence[str],
    sheet: str | int | None = None,
) -> tuple[pd.DataFrame, str]:
    """One source's bars, and how it was read. Any `FACTOR` column is still to be applied, since files may be joined."""
    name = "The DataFrame" if isinstance(source, pd.DataFrame) else printable(str(source))
    try:
        table = read_table(source, sheet)
        if sheet is not None and not table.kind.startswith("sheet"):
            raise ConfigError(f"env.sheet is {sheet!r}, but this is no workbook.")
        layout = find_layout(table, columns or {}, extra_columns, decimal)
        prices, notes = _tidy(table, layout, dayfirst, decimal)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    except MemoryError:
        raise ConfigError(f"{name}: it does not fit in the memory that is available. Give a part of it.") from None
    symbols, (first, last) = prices["symbol"].nunique(), prices["time"].iloc[[0, -1]]
    span = f"{len(prices):,} bars{f' of {symbols} symbols' * (symbols > 1)}, {first} to {last}".replace(" 00:00:00", "")
    return prices, f"{name}: {'; '.join([span, *filter(None, [table.kind, layout.summary, *notes])])}."


def _tidy(table: Table, layout: Layout, dayfirst: bool | None, decimal: str | None) -> tuple[pd.DataFrame, list[str]]:
    cells = table.cells
    times, note = read_times([cells[index] for index in layout.time], dayfirst)
    timed, notes = times.notna(), [note]
    numeric = [(role, cells[index][timed]) for roles in layout.series.values() for role, index in roles.items()]
    numeric = [(role, column) for role, column in numeric if role != FACTOR]
    mark = decimal or decimal_mark(numeric, table.commas_separate)
    notes.append("decimal comma" * (mark == ","))
    parts, dropped, signed, is_live = [], 0, [], clock_only_rows(table, layout, times)
    for symbol, roles in layout.series.items():
        closing = roles["adjusted"] if "adjusted" in roles else roles["close"]
        close = read_numbers(cells[closing], mark, table.label(closing), strict=timed)
        refuse_untimed(table, layout, close.notna() & ~timed & ~is_live)
        if (close < 0).sum() > max(1, _NEGATIVE_SHARE * close.count()):
            signed.append(symbol if len(layout.series) > 1 else table.label(closing))
            continue
        kept = timed & np.isfinite(close) & (close > 0)
        part = pd.DataFrame(
            {"time": times, "symbol": symbol if layout.symbol is None else _symbols(cells[layout.symbol], times)}
        )
        for role, index in (roles | layout.extra).items():
            read = read_factors if role == FACTOR else read_numbers
            part[role] = close if index == closing else read(cells[index], mark, table.label(index), kept)
        parts.append(_on_the_adjusted_close(part[kept]))
        dropped += int((~kept & ~is_live).sum())
    if len(signed) >= len(parts):
        raise ConfigError(f"these look like returns, not prices: {', '.join(signed[:9])} are often negative. {_SUM}")
    notes.append(f"left out {', '.join(signed)}, whose values are often negative" * bool(signed))
    prices = pd.concat(parts, ignore_index=True)
    if prices.empty:
        raise ConfigError(f"no row has both a time and a positive close ({layout.summary}). env.columns names others.")
    if FACTOR in prices:
        prices[TRUST] = int(layout.trust)
    finished = without_live_quotes(prices)
    if is_live.any() or len(finished) < len(prices):
        notes.append("left out the quote of an unfinished day")
    prices = in_order(finished)
    repeats = len(finished) - len(prices)
    notes += [
        f"dropped {dropped:,} with no positive close" * bool(dropped),
        f"dropped {repeats:,} repeated" * bool(repeats),
    ]
    notes += [_drop_bars_on_another_basis(prices), _drop_wild_opens(prices)]
    order = ["time", "symbol", *_BAR, "close", "volume", *layout.extra, FACTOR, TRUST, ADJUSTED]
    return prices[[name for name in order if name in prices]], notes


def _symbols(cells: "pd.Series[Any]", times: "pd.Series[Any]") -> "pd.Series[str]":
    """A symbol may be written on its first row only, and a spreadsheet marks a code as text with an apostrophe."""
    symbols = cells.where(cells.astype(str).str.strip() != "").ffill().astype(str).str.strip().str.lstrip("'")
    symbols = symbols.map({own: printable(own) for own in symbols.dropna().unique()})
    # Spellings that differ only in case are one symbol, unless they have bars at the same times.
    usual: dict[str, str] = {}
    spelling = {
        own: usual.setdefault(normalize("NFKC", str(own)).casefold(), str(own)) for own in symbols.value_counts().index
    }
    if len(usual) == len(spelling):
        return symbols
    joined = symbols.map(spelling)
    repeats = [pd.DataFrame({"time": times, "symbol": own}).duplicated().sum() for own in (symbols, joined)]
    return joined if repeats[0] == repeats[1] else symbols


def _on_the_adjusted_close(prices: pd.DataFrame) -> pd.DataFrame:
    """An adjusted close replaces the close, and open, high and low are scaled alike.

    Some sources only copy the close under that heading. So it vouches for a symbol's large moves, and replaces its
    factors, only if its ratio to the close changes somewhere.
    """
    if "adjusted" not in prices:
        return prices
    raw = prices["close"] if "close" in prices else prices["adjusted"]
    scale = prices["adjusted"] / raw.where(raw > 0)
    by_symbol = scale.groupby(prices["symbol"])
    is_adjusted = by_symbol.transform("max") > _LEAST_ADJUSTMENT * by_symbol.transform("min")
    columns = {name: prices[name] * scale.fillna(1.0) for name in _BAR if name in prices}
    if FACTOR in prices:
        columns[FACTOR] = prices[FACTOR].mask(is_adjusted)
    prices = prices.assign(**columns, close=prices["adjusted"], **{ADJUSTED: is_adjusted})
    return prices.drop(columns=FACTOR, errors="ignore") if is_adjusted.all() else prices


def _drop_bars_on_another_basis(prices: pd.DataFrame) -> str:
    """Open, high and low are of no use if they are not adjusted as the close is."""
    bar = [name for name in _BAR if name in prices]
    prices[bar] = prices[bar].where(prices[bar] > 0)
    if not {"high", "low"} <= set(bar):
        return ""
    outside = (prices["close"] > prices["high"] * 1.0001) | (prices["close"] < prices["low"] / 1.0001)
    counts = outside.groupby(prices["symbol"]).agg(["sum", "mean"])
    apart = counts.index[(counts["sum"] > 1) & (counts["mean"] > _OUTSIDE_SHARE)]
    if len(apart) == len(counts):
        for name in bar:
            del prices[name]
    else:
        prices.loc[prices["symbol"].isin(apart), bar] = np.nan
    which = f" of {len(apart)} symbols" * (len(counts) > 1)
    return f"ignored the opens, highs and lows{which}, since closes keep falling outside them" * bool(len(apart))


def _drop_wild_opens(prices: pd.DataFrame) -> str:
    """Orders fill at the open, so one misprinted open could be the whole of a backtest's profit."""
    if "open" not in prices:
        return ""
    closes = pd.concat([prices["close"], prices.groupby("symbol")["close"].shift()], axis=1)
    wild = (prices["open"] > _WILD * closes.max(axis=1)) | (prices["open"] < closes.min(axis=1) / _WILD)
    prices.loc[wild, "open"] = np.nan
    return f"ignored {wild.sum():,} opens that are far from the closes on both sides" * bool(wild.any())
