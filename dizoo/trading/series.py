"""Outside series, such as a rate or a sentiment score, joined to each bar by what was known at its close."""

import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices.numbers import decimal_mark, read_numbers
from dizoo.trading.prices.roles import find_series_columns
from dizoo.trading.prices.tables import read_price_table, source_name
from dizoo.trading.prices.times import read_times
from dizoo.trading.settings import SeriesConfig


class OutsideSeries:
    """One table of `env.series`, such as an interest rate, read so that it can be joined to a symbol's bars.

    `frame` has the `time` from which each row is known, any `symbol`, and a column for each of `names`.
    """

    def __init__(self, cfg: SeriesConfig, bars_are_daily: bool, bars_are_in_utc: bool) -> None:
        source = source_name(cfg.data)
        try:
            frame, in_utc = _read(cfg)
            delay = _duration(cfg.delay)
            has_clock = (frame["time"] != frame["time"].dt.normalize()).any()
            if has_clock and not bars_are_daily and in_utc != bars_are_in_utc and cfg.delay is None:
                raise ConfigError(
                    "either the series or the prices lack a time zone, so a value could be seen hours "
                    "early. Give both a zone, or make up the difference with its delay, which may be '0h'."
                )
        except ConfigError as error:
            raise ConfigError(f"env.series, {source}: {error}") from None
        self.names = [str(name) for name in frame if name not in ("time", "symbol")]
        known = frame["time"] + delay
        when = "its time"
        if not (has_clock or bars_are_daily):  # a day's figure is not known in its morning
            known += pd.Timedelta(days=1)
            when = "the end of its day"
        when = f"{cfg.delay} after {when}" if delay else f"at {when}"
        self.frame = frame.assign(time=known.dt.as_unit("us")).sort_values("time", kind="stable")
        self.summary = f"Outside series from {source}: {', '.join(self.names)}, each taken as known {when}."

    def joined_to(self, bars: pd.DataFrame) -> pd.DataFrame:
        """One symbol's `bars` with the series' columns added. Each value is at the first bar by which it is known."""
        if taken := set(self.names) & set(bars.columns):
            raise ConfigError(f"env.series has a column {min(taken)!r}, as the prices do. Rename it.")
        rows = self.frame[self.frame["symbol"] == bars["symbol"].iloc[0]] if "symbol" in self.frame else self.frame
        values = rows[self.names].groupby(bars["time"].searchsorted(rows["time"])).last()
        return bars.join(values)


def _read(cfg: SeriesConfig) -> tuple[pd.DataFrame, bool]:
    """The table as a frame of `time`, any `symbol` and the values; and whether its times are known to be UTC."""
    table = read_price_table(cfg.data, cfg.encoding, section="env.series")
    with table.doubting_the_encoding("env.series"):
        columns = find_series_columns(table, cfg.columns, cfg.decimal)
    times = read_times([table.cells[index] for index in columns.time], cfg.dayfirst)
    timed = times.values.notna()
    numbers = [("close", table.cells[index][timed]) for index in columns.values.values()]
    mark = cfg.decimal or decimal_mark(numbers, table.has_decimal_points)
    frame = pd.DataFrame({"time": times.values})
    if columns.symbol is not None:
        frame["symbol"] = table.cells[columns.symbol].astype(str).str.strip().map(printable, "ignore")
    values = {
        name: read_numbers(table.cells[index], mark, table.label(index), strict=timed)
        for name, index in columns.values.items()
    }
    return pd.DataFrame({**frame, **values})[timed], times.in_utc


def _duration(delay: str | None) -> pd.Timedelta:
    try:
        duration = pd.Timedelta(delay or 0)
    except ValueError:
        duration = pd.Timedelta(-1)
    if not duration >= pd.Timedelta(0) or (delay or "").strip().isdigit():
        raise ConfigError(f"its delay is {delay!r}, but it must be a length of time, such as '2 days' or '90min'.")
    return duration
