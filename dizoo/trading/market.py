"""One asset's closes, the features known at each bar, and the three periods."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ding_lite.config import ConfigError

_HORIZONS = (20, 60)  # bars of momentum; the longest is also the volatility's window
_LEAST_BARS_IN_A_PERIOD = 20


@dataclass(frozen=True)
class Market:
    """`features[t]` uses closes up to bar t only. A period (first, last) trades from bar `first` until bar `last`."""

    name: str
    time: np.ndarray
    close: np.ndarray
    features: np.ndarray
    periods: dict[str, tuple[int, int]]

    @property
    def bars_per_year(self) -> float:
        return (len(self.time) - 1) / float((self.time[-1] - self.time[0]) / np.timedelta64(1, "D") / 365.25)


def load_market(cfg: Mapping[str, Any]) -> Market:
    from dizoo.trading.prices import ECB_RATES, load_prices  # here, since workers get a finished Market

    shipped = cfg["data"] is None
    prices = load_prices(ECB_RATES if shipped else cfg["data"])
    symbols = sorted(prices["symbol"].unique())
    symbol = cfg["symbol"] or ("USD" if shipped else symbols[0] if len(symbols) == 1 else None)
    if symbols and symbol not in symbols:
        raise ConfigError(f"env.symbol is {cfg['symbol']!r}; it must be one of the data's: {', '.join(symbols[:30])}.")
    prices = prices[prices["symbol"] == symbol]
    close, first = prices["close"].to_numpy(float), max(cfg["window"], *_HORIZONS)
    edges = [first, int(len(close) * cfg["validation_start"]), int(len(close) * cfg["test_start"]), len(close) - 1]
    if min(np.diff(edges)) < _LEAST_BARS_IN_A_PERIOD:
        raise ConfigError(
            f"env.data has {len(close):,} bars, which is too few: the features need the first {first}, and the "
            f"training, validation and test periods need {_LEAST_BARS_IN_A_PERIOD} each."
        )
    periods = {name: (edges[i], edges[i + 1]) for i, name in enumerate(("train", "validation", "test"))}
    name = f"EUR/{symbol}" if shipped else str(symbol)
    return Market(name, prices["time"].to_numpy(), close, past_features(close, cfg["window"]), periods)


def past_features(close: np.ndarray, window: int) -> np.ndarray:
    """(bars, window + 2): the latest log returns, and two of momentum, in units of the trailing volatility."""
    level = np.log(close)
    returns, bars = np.diff(level, prepend=level[0]), np.arange(len(close))

    def lagged(series: np.ndarray, lag: int) -> np.ndarray:
        return series[np.maximum(bars - lag, 0)]

    energy = np.cumsum(returns**2)
    volatility = np.sqrt((energy - lagged(energy, max(_HORIZONS))) / max(_HORIZONS)) + 1e-12
    columns = [lagged(returns, lag) for lag in range(window)]
    columns += [(level - lagged(level, horizon)) / np.sqrt(horizon) for horizon in _HORIZONS]
    return (np.stack(columns, 1) / volatility[:, None]).clip(-10, 10).astype(np.float32)
