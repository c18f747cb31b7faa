"""Reading prices, as brokers and data sites export them, into one tidy frame. docs/prices.md has the rules."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import inform, printable
from dizoo.trading.prices.factors import DOUBTED, FACTOR, TRUST, read_factors, with_factors_applied
from dizoo.trading.prices.jumps import ADJUSTED, jumps_in
from dizoo.trading.prices.numbers import decimal_mark, read_numbers
from dizoo.trading.prices.roles import PriceColumns, closing_column, find_price_columns
from dizoo.trading.prices.rows import clock_only_rows, in_order, refuse_untimed, without_live_quotes
from dizoo.trading.prices.tables import PriceTable, Source, read_price_table, source_name
from dizoo.trading.prices.times import label_of, read_times

_BAR = ["open", "high", "low"]
_NEGATIVE_SHARE = 0.2  # of closes; a few are bad ticks, or oil in 2020
_WILD = 1.9  # times a neighbouring close
_LEAST_ADJUSTMENT = 1.005  # less may be rounding
_OUTSIDE_SHARE = 0.02  # of closes outside their bar's range; a few are just bad ticks


class ReadingOptions(NamedTuple):
    """The options of `env` that settle what a price file leaves in doubt."""

    columns: Mapping[str, str | int] | None
    dayfirst: bool | None
    decimal: str | None
    extra_columns: Sequence[str]
    sheet: str | int | None
    encoding: str | None


class PriceFile(NamedTuple):
    """The bars of one file or DataFrame."""

    name: str
    bars: pd.DataFrame  # any `FACTOR` column is still to be applied, since files may be joined first
    reading: str  # how the source was read, in words
    in_utc: bool

    @property
    def summary(self) -> str:
        symbols = self.bars["symbol"].nunique()
        size = f"{len(self.bars):,} bars of {symbols} symbols" if symbols > 1 else f"{len(self.bars):,} bars"
        return f"{self.name}: {size}, {span_of(self.bars)}; {self.reading}."


def span_of(bars: pd.DataFrame) -> str:
    return f"{label_of(bars['time'].iloc[0])} to {label_of(bars['time'].iloc[-1])}"


def load_prices(
    source: Source,
    columns: Mapping[str, str | int] | None = None,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    extra_columns: Sequence[str] = (),
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read a price file into a DataFrame with one row for each bar of each symbol, oldest first.

    The columns are `time`, `symbol` and `close`, and `open`, `high`, `low` and `volume` where they exist.

    `source` is a CSV, TSV, JSON, xlsx or Parquet file, or a DataFrame. A printed line says how it was read. The options
    settle what cannot be told from the data, and an error names the one that is needed.
    """
    file = read_prices(source, ReadingOptions(columns, dayfirst, decimal, extra_columns, sheet, encoding))
    prices, on_factors = with_factors_applied(file.bars)
    splits = []
    for _, bars in prices.groupby("symbol"):
        splits += [str(jump) for jump in jumps_in(bars) if jump.is_likely_split]
    on_splits = f"Likely splits, which are NOT adjusted for: {', '.join(splits)}." if splits else ""
    inform(" ".join(filter(None, [file.summary, on_factors, on_splits])))
    return prices.drop(columns=[ADJUSTED, DOUBTED], errors="ignore")


def read_prices(source: Source, options: ReadingOptions) -> PriceFile:
    name = source_name(source)
    try:
        table = read_price_table(source, options.encoding, options.sheet)
        with table.doubting_the_encoding("env"):
            columns = find_price_columns(table, options.columns or {}, options.extra_columns, options.decimal)
            times = read_times([table.cells[index] for index in columns.time], options.dayfirst)
            bars, notes = _tidy(table, columns, times.values, options.decimal)
    except ConfigError as error:
        raise ConfigError(f"{name}: {error}") from None
    except MemoryError:
        raise ConfigError(f"{name}: it does not fit in the memory that is available. Give a part of it.") from None
    reading = "; ".join(filter(None, [table.description, columns.summary, times.note, *notes]))
    return PriceFile(name, bars, reading, times.in_utc)


def _tidy(
    table: PriceTable, columns: PriceColumns, times: "pd.Series[Any]", decimal: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """The table's usable bars, oldest first, and notes on what was assumed or left out."""
    timed = times.notna()
    mark = decimal or _decimal_mark_of(table, columns, timed)
    is_live = clock_only_rows(table, columns, times)
    parts = []
    negative_series = []
    dropped = 0
    for symbol, roles in columns.series.items():
        closing = closing_column(roles)
        close = read_numbers(table.cells[closing], mark, table.label(closing), strict=timed)
        refuse_untimed(table, columns, close.notna() & ~timed & ~is_live)
        if (close < 0).sum() > max(1, _NEGATIVE_SHARE * close.count()):
            negative_series.append(symbol if len(columns.series) > 1 else table.label(closing))
            continue
        kept = timed & np.isfinite(close) & (close > 0)
        symbols = symbol if columns.symbol is None else _symbols(table.cells[columns.symbol], times)
        part = pd.DataFrame({"time": times, "symbol": symbols})
        for role, index in (roles | columns.extra).items():
            read = read_factors if role == FACTOR else read_numbers
            part[role] = close if index == closing else read(table.cells[index], mark, table.label(index), kept)
        parts.append(_on_the_adjusted_close(part[kept]))
        dropped += int((~kept & ~is_live).sum())
    if len(negative_series) >= len(parts):
        raise ConfigError(
            f"these look like returns, not prices: {', '.join(negative_series[:9])} are often negative. "
            "Compound them into prices, as (1 + returns).cumprod() does."
        )
    prices = pd.concat(parts, ignore_index=True)
    if prices.empty:
        raise ConfigError(f"no row has both a time and a positive close ({columns.summary}). env.columns names others.")
    if FACTOR in prices:
        prices[TRUST] = int(columns.trust)
    finished = without_live_quotes(prices)
    bars = in_order(finished)
    notes = []
    if mark == ",":
        notes.append("decimal comma")
    if negative_series:
        notes.append(f"left out {', '.join(negative_series)}, whose values are often negative")
    if is_live.any() or len(finished) < len(prices):
        notes.append("left out the quote of an unfinished day")
    if dropped:
        notes.append(f"dropped {dropped:,} with no positive close")
    if len(bars) < len(finished):
        notes.append(f"dropped {len(finished) - len(bars):,} repeated")
    notes += [_drop_unadjusted_ranges(bars), _drop_wild_opens(bars)]
    order = ["time", "symbol", *_BAR, "close", "volume", *columns.extra, FACTOR, TRUST, ADJUSTED]
    return bars[[name for name in order if name in bars]], notes


def _decimal_mark_of(table: PriceTable, columns: PriceColumns, timed: "pd.Series[bool]") -> str:
    numbers = []
    for roles in columns.series.values():
        numbers += [(role, table.cells[index][timed]) for role, index in roles.items() if role != FACTOR]
    return decimal_mark(numbers, table.has_decimal_points)


def _symbols(cells: "pd.Series[Any]", times: "pd.Series[Any]") -> "pd.Series[str]":
    """Each row's symbol, cleaned of spaces and of a spreadsheet's leading apostrophe.

    A symbol may be written on its first row only, so an empty cell takes the symbol above it.
    """
    symbols = cells.where(cells.astype(str).str.strip() != "").ffill().astype(str).str.strip().str.lstrip("'")
    symbols = symbols.map({symbol: printable(symbol) for symbol in symbols.dropna().unique()})
    # Spellings that differ only in case are one symbol, unless they have bars at the same times.
    commonest: dict[str, str] = {}
    usual_spelling = {}
    for symbol in map(str, symbols.value_counts().index):
        usual_spelling[symbol] = commonest.setdefault(normalize("NFKC", symbol).casefold(), symbol)
    if len(commonest) == len(usual_spelling):
        return symbols

    def repeats(names: "pd.Series[str]") -> int:
        return int(pd.DataFrame({"time": times, "symbol": names}).duplicated().sum())

    joined = symbols.map(usual_spelling)
    return joined if repeats(joined) == repeats(symbols) else symbols


def _on_the_adjusted_close(prices: pd.DataFrame) -> pd.DataFrame:
    """`prices` with any adjusted close in place of the close, and with open, high and low scaled alike.

    Some sources only copy the close under that heading. So a symbol is marked as `ADJUSTED`, which makes its large
    moves count as real and drops its factors, only if the ratio of the two closes changes somewhere.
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


def _drop_unadjusted_ranges(prices: pd.DataFrame) -> str:
    """Blank, in place, the opens, highs and lows that are not adjusted as the closes are. Returns a note, or ""."""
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
    if not len(apart):
        return ""
    which = f" of {len(apart)} symbols" if len(counts) > 1 else ""
    return f"ignored the opens, highs and lows{which}, since closes keep falling outside them"


def _drop_wild_opens(prices: pd.DataFrame) -> str:
    """Blank, in place, the opens that are far from the closes on both sides. Returns a note, or "".

    Orders fill at the open, so one misprinted open could be the whole of a backtest's profit.
    """
    if "open" not in prices:
        return ""
    closes = pd.concat([prices["close"], prices.groupby("symbol")["close"].shift()], axis=1)
    wild = (prices["open"] > _WILD * closes.max(axis=1)) | (prices["open"] < closes.min(axis=1) / _WILD)
    prices.loc[wild, "open"] = np.nan
    return f"ignored {wild.sum():,} opens that are far from the closes on both sides" if wild.any() else ""
