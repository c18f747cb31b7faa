"""What the agent observes of one asset. Row t uses nothing after bar t's close."""

import pkgutil
from typing import TYPE_CHECKING, Any

import numpy as np

from ding_lite.config import ConfigError
from dizoo.trading.settings import TradingConfig

if TYPE_CHECKING:
    import pandas as pd

HORIZONS = (5, 10, 20, 40, 60)  # bars; the longest is also the volatility's window
_CUTS = 12
_TELLTALE_CORRELATION = 0.8  # of ranks; a label that gives only the sign reaches 0.87


def past_features(close: np.ndarray, window: int) -> np.ndarray:
    """The latest log returns, and the price against its moving averages, in units of the trailing volatility."""
    level = np.log(close / close[0])
    returns, bars = np.diff(level, prepend=0.0), np.arange(len(close))

    def lagged(series: np.ndarray, lag: int) -> np.ndarray:
        return series[np.maximum(bars - lag, 0)]

    def moving_mean(series: np.ndarray, length: int) -> np.ndarray:
        total = np.cumsum(series)
        return (total - lagged(total, length)) / length

    volatility = np.sqrt(moving_mean(returns**2, max(HORIZONS))) + 1e-9
    columns = [lagged(returns, lag) for lag in range(window)]
    columns += [(level - moving_mean(level, horizon)) / np.sqrt(horizon / 3) for horizon in HORIZONS]
    return np.stack([(column / volatility).clip(-10, 10).astype(np.float32) for column in columns], 1)


def users_features(bars: "pd.DataFrame", cfg: TradingConfig) -> np.ndarray:
    """`env.extra_columns` and `env.features`, with gaps filled from the past. The first rows may be NaN."""
    import pandas as pd

    frame = bars[cfg.extra_columns]
    if cfg.features is not None:
        function = _resolve(cfg.features)
        whole = _computed(function, bars)
        _refuse_looking_ahead(function, bars, whole)
        frame = pd.concat([frame, whole], axis=1)
    frame = frame.astype(float).replace([np.inf, -np.inf], np.nan)
    level = np.log(bars["close"])
    for index, name in enumerate(frame.columns):
        column = frame.iloc[:, index]
        if column.isna().all():
            raise ConfigError(f"The feature {name!r} has no value for any bar of {bars['symbol'].iloc[0]}.")
        if index < len(cfg.extra_columns) and (bars_ahead := _foretold(column, level)):
            raise ConfigError(f"The column {name!r} all but gives the next {bars_ahead}-bar return, so it looks ahead.")
    return frame.ffill().to_numpy(np.float32)


def _foretold(column: "pd.Series[float]", level: "pd.Series[float]") -> int:
    """The horizon of a future return that the column matches as a label would, or 0."""
    if level.diff().std() == 0 or abs(level.diff().autocorr()) > 0.3:
        return 0  # in a smooth series an honest column may foretell returns too
    forms = [
        own.rank() for own in (column, column.diff(), column.where(column > 0).apply(np.log) - level) if own.std() > 0
    ]
    for horizon in (1, 2, 3, 5, 10, 20):
        future = (level.shift(-horizon) - level).rank()
        if len(level) >= 40 * horizon and any(abs(own.corr(future)) > _TELLTALE_CORRELATION for own in forms):
            return horizon
    return 0


def _resolve(features: Any) -> Any:
    try:
        function = pkgutil.resolve_name(features) if isinstance(features, str) else features
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"env.features is {features!r}, which cannot be imported: {error}.") from None
    if not callable(function):
        raise ConfigError(f"env.features is {features!r}, but it must be a function or 'module:function'.")
    return function


def _computed(function: Any, bars: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    try:
        result = pd.DataFrame(function(bars.copy())).astype(float)
    except Exception as error:
        raise ConfigError(f"env.features failed on {len(bars):,} bars: {type(error).__name__}: {error}") from error
    if len(result) != len(bars):
        raise ConfigError(f"env.features returned {len(result):,} rows for {len(bars):,} bars. Keep the NaN rows.")
    return result.reset_index(drop=True)


def _refuse_looking_ahead(function: Any, bars: "pd.DataFrame", whole: "pd.DataFrame") -> None:
    """A feature of the past is the same whether or not the later bars exist yet."""
    for end in np.unique(np.linspace(len(bars) // 2, len(bars) - 1, _CUTS).astype(int)):
        early = _computed(function, bars.iloc[:end]).to_numpy()
        expected = whole.to_numpy()[:end]
        if early.shape != expected.shape:
            raise ConfigError("env.features returns other columns when later bars are left out, so it looks ahead.")
        if len(changed := np.argwhere(~np.isclose(early, expected, rtol=1e-7, atol=1e-12, equal_nan=True))):
            row, column = changed[0]
            raise ConfigError(
                f"env.features looks ahead: {whole.columns[column]!r} at {bars['time'].iloc[row]} is "
                f"{expected[row, column]:.6g}, but {early[row, column]:.6g} without the bars from "
                f"{bars['time'].iloc[end]} on. Look for shift(-n), centred windows, backward fills, and scaling by "
                "the whole series."
            )
