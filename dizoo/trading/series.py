"""Outside series, such as a rate or a sentiment score, joined to each bar by what was known at its close."""

import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices.numbers import decimal_mark, read_numbers
from dizoo.trading.prices.roles import find_series
from dizoo.trading.prices.tables import read_table
from dizoo.trading.prices.times import read_times
from dizoo.trading.settings import SeriesConfig


class Series:
    """`frame` has the `time` from which each row is known, any `symbol`, and a column for each of `names`."""

    def __init__(self, cfg: SeriesConfig, bars_are_daily: bool, bars_are_in_utc: bool) -> None:
        source = "The DataFrame" if isinstance(cfg.data, pd.DataFrame) else printable(str(cfg.data))
        try:
            (frame, in_utc), delay = _read(cfg), _duration(cfg.delay)
            has_clock = (frame["time"] != frame["time"].dt.normalize()).any()
            if has_clock and not bars_are_daily and in_utc != bars_are_in_utc and cfg.delay is None:
                raise ConfigError(
                    "only one of it and the prices has a time zone, so a value could be seen hours "
                    "early. Give both a zone, or make up the difference with its delay, which may be '0h'."
                )
        except ConfigError as error:
            raise ConfigError(f"env.series, {source}: {error}") from None
        self.names = [str(name) for name in frame if name not in ("time", "symbol")]
        is_dated = not (has_clock or bars_are_daily)
        known = frame["time"] + delay + pd.Timedelta(days=int(is_dated))  # a day's figure is not known in its morning
        self.frame = frame.assign(time=known.dt.as_unit("us")).sort_values("time", kind="stable")
        when = f"{cfg.delay} after " * bool(delay) + ("the end of its day" if is_dated else "its time")
        self.summary = f"Outside series from {source}: {', '.join(self.names)}, each taken as known {when}."

    def joined_to(self, bars: pd.DataFrame) -> pd.DataFrame:
        """A value stands at the first bar that knows it. Other bars have NaN."""
        if taken := set(self.names) & set(bars.columns):
            raise ConfigError(f"env.series has a column {min(taken)!r}, as the prices do. Rename it.")
        own = self.frame[self.frame["symbol"] == bars["symbol"].iloc[0]] if "symbol" in self.frame else self.frame
        values = own[self.names].groupby(bars["time"].searchsorted(own["time"])).last()
        return bars.join(values)


def _read(cfg: SeriesConfig) -> tuple[pd.DataFrame, bool]:
    """And whether its times are known to be UTC."""
    table = read_table(cfg.data)
    time, symbol, columns = find_series(table, cfg.columns, cfg.decimal)
    times, note = read_times([table.cells[index] for index in time], cfg.dayfirst)
    timed = times.notna()
    mark = cfg.decimal or decimal_mark(
        [("close", table.cells[x][timed]) for x in columns.values()], table.commas_separate
    )
    values = {name: read_numbers(table.cells[x], mark, table.label(x), strict=timed) for name, x in columns.items()}
    symbols = {} if symbol is None else {"symbol": table.cells[symbol].astype(str).str.strip().map(printable, "ignore")}
    return pd.DataFrame({"time": times, **symbols, **values})[timed], "UTC" in note


def _duration(delay: str | None) -> pd.Timedelta:
    try:
        duration = pd.Timedelta(delay or 0)
    except ValueError:
        duration = pd.Timedelta(-1)
    if not duration >= pd.Timedelta(0) or (delay or "").strip().isdigit():
        raise ConfigError(f"its delay is {delay!r}, but it must be a length of time, such as '2 days' or '90min'.")
    return duration
