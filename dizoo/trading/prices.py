"""Reading prices into one tidy frame."""

import io
import json
import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from ding_lite.config import ConfigError

ECB_RATES = Path(__file__).with_name("ecb_euro_rates.csv")
MAX_BYTES = 500_000_000
_BAR = ["open", "high", "low"]
_NAMES = {
    "time": ("time", "date", "datetime", "timestamp"),
    "symbol": ("symbol", "ticker"),
    "adjusted": ("adjclose", "adjustedclose"),
    **{name: (name,) for name in (*_BAR, "close", "volume")},
}


def load_prices(source: str | os.PathLike[str] | pd.DataFrame) -> pd.DataFrame:
    """A frame, oldest first, of `time`, `symbol`, `close`, and `open`, `high`, `low`, `volume` where they exist.

    The source has a header, ISO dates and decimal points, and either a close column or one column of closes for
    each symbol. An adjusted close wins, and scales the other prices.
    """
    if isinstance(source, pd.DataFrame):
        timed = isinstance(source.index, pd.DatetimeIndex) or _plain(source.index.name) in _NAMES["time"]
        timed &= not any(_plain(column) in _NAMES["time"] for column in source)
        table, name, stem = source.rename_axis("time").reset_index() if timed else source, "The DataFrame", "asset"
    elif isinstance(source, str | os.PathLike):
        table, name, stem = _read_csv(Path(source).expanduser()), str(source), Path(source).stem
    else:
        raise ConfigError(f"Prices come from a file or a DataFrame, not from a {type(source).__name__}.")
    prices = _columns(table.dropna(how="all").dropna(how="all", axis=1).reset_index(drop=True), name, stem)
    prices["time"] = _times(prices["time"], name)
    for column in prices.columns.difference(["time", "symbol"]):
        prices[column] = _numbers(prices[column], name)
    if "adjusted" in prices:
        for column in prices.columns.intersection(_BAR):
            prices[column] *= prices["adjusted"] / prices.get("close", prices["adjusted"])
        prices["close"] = prices.pop("adjusted")
    kept = prices[np.isfinite(prices["close"]) & (prices["close"] > 0)].drop_duplicates(["time", "symbol"], keep="last")
    if dropped := len(prices) - len(kept):
        warnings.warn(f"{name}: dropped {dropped:,} rows with no positive close or a repeated time.", stacklevel=2)
    order = [column for column in ("time", "symbol", *_BAR, "close", "volume") if column in kept]
    return kept[order].sort_values(["time", "symbol"], ignore_index=True)


def _read_csv(path: Path) -> pd.DataFrame:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ConfigError(f"{path} is larger than {MAX_BYTES // 10**6} MB, the limit for a price file.")
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data), errors="replace").lstrip()
        separator = max(",;\t|", key=text.partition("\n")[0].count)
        return pd.read_csv(io.StringIO(text), sep=separator, dtype=str, skipinitialspace=True, index_col=False)
    except OSError as error:
        raise ConfigError(f"{path} cannot be read: {error.strerror}.") from None
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ConfigError(f"{path} is not a CSV file with a header on its first line: {str(error).strip()}") from None


def _columns(table: pd.DataFrame, name: str, stem: str) -> pd.DataFrame:
    """The known columns under our names, in long form."""
    found: dict[object, str] = {}
    for role, spellings in _NAMES.items():
        matches = [column for column in table if _plain(column) in spellings]
        if len(matches) > 1:
            raise ConfigError(f"{name} has several columns that could be the {role}: {matches}. Keep one.")
        found |= dict.fromkeys(matches, role)
    roles = set(found.values())
    if "time" not in roles:
        raise ConfigError(f"{name} needs a column named date or time. Its columns are {list(table.columns)}.")
    if roles == {"time"} and table.shape[1] > 1:
        return table.rename(columns=found).melt("time", var_name="symbol", value_name="close").astype({"symbol": str})
    if not roles & {"close", "adjusted"}:
        raise ConfigError(f"{name} needs a column named close. Its columns are {list(table.columns)}.")
    prices = table[list(found)].rename(columns=found)
    return prices.astype({"symbol": str}) if "symbol" in roles else prices.assign(symbol=stem)


def _plain(heading: object) -> str:
    return "".join(filter(str.isalpha, str(heading).lower()))


def _times(column: pd.Series, name: str) -> pd.Series:
    """Times with a zone become UTC."""
    times = pd.to_datetime(column.astype(str).str.strip(), format="ISO8601", utc=True, errors="coerce")
    if times.isna().any():
        raise ConfigError(f"{name} has the time {column[times.isna()].iloc[0]!r}; write times as 2024-01-31 16:00.")
    return times.dt.tz_localize(None)


def _numbers(column: pd.Series, name: str) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    unread = column[numbers.isna() & column.notna() & ~column.astype(str).str.strip().isin(["", ".", "-"])]
    if len(unread):
        raise ConfigError(f"{name} has the {column.name} {unread.iloc[0]!r}; write numbers as 1234.56.")
    return numbers
