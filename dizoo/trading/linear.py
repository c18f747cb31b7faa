"""The `linear` baseline: a plain regression on the agent's features, traded with a no-trade band."""

from typing import NamedTuple

import numpy as np

from dizoo.trading.band import best_band, positions_along
from dizoo.trading.features import trailing_volatility
from dizoo.trading.market import Market, Period
from dizoo.trading.regression import t_statistics
from dizoo.trading.settings import TradingConfig
from dizoo.trading.training_bars import Frictions, training_bars
from dizoo.trading.universe import Universe

_T_OF_A_FEATURE, _T_OF_THE_DRIFT = 3.2, 1.3
_NO_RISK = 1e-12  # so that any gain is worth a full position


class Linear(NamedTuple):
    """A forecast of each asset's next return, in units of its volatility, from that asset's features."""

    slopes: list[float]
    drift: float
    band: float

    def positions(self, market: Market, period: Period, cfg: TradingConfig) -> np.ndarray:
        """(bars, assets): the position wanted after each bar of the period but its last."""
        bars = slice(*period)
        lines = market.lines if isinstance(market, Universe) else market
        features = lines.features.reshape(*lines.close.shape, -1)
        forecast = np.nan_to_num(features @ self.slopes + self.drift) * trailing_volatility(lines.close)
        forecast = forecast[market.row[bars], 0] if isinstance(market, Universe) else forecast[bars]
        return positions_along(forecast, self.band, _frictions(market, cfg), cfg.lowest, is_discrete=True)


def fit_linear(market: Market, period: Period, cfg: TradingConfig) -> Linear:
    """Least squares on each feature that is significant alone, and on the drift if that is likely."""
    bars = training_bars(market, period, cfg)
    means = bars.features.mean(0, dtype=float)
    columns = np.column_stack([bars.features - means, np.ones(len(bars.returns))])
    needed = np.append(np.full(len(means), _T_OF_A_FEATURE), _T_OF_THE_DRIFT)
    kept = np.abs(t_statistics(columns, bars.returns, bars.bar)) > needed
    weights = np.zeros(len(needed))
    weights[kept] = np.linalg.lstsq(columns[:, kept], bars.returns, rcond=None)[0]
    forecast = columns @ weights * bars.volatility
    band = best_band(forecast, forecast, _frictions(market, cfg), cfg.lowest, is_discrete=True)
    return Linear(weights[:-1].tolist(), float(weights[-1] - means @ weights[:-1]), band)


def _frictions(market: Market, cfg: TradingConfig) -> Frictions:
    return Frictions(cfg.cost_rate, cfg.borrow_rate / market.bars_per_year, _NO_RISK)
