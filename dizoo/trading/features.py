"""Computes the features that the agent observes of one asset. Row t uses nothing after bar t's close."""

import pkgutil
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ding_lite.config import ConfigError

if TYPE_CHECKING:
    import pandas as pd

HORIZONS = (5, 10, 20, 40, 60)  # bars; the longest is also the volatility's window
_CUTS = 12
_TELLTALE_CORRELATION = 0.8  # of ranks; a label that gives only the sign reaches 0.87
_FEWEST_PAIRS = 30  # with fewer, a rare figure may match by chance
_DRIFT = 0.02  # of a feature's deviation: a larger change, from losing early bars, is one that the agent may act on
_USUAL_GAPS = 0.95  # a feature's next value is overdue once the wait is longer than this share of its past gaps

FeatureFunction = Callable[["pd.DataFrame"], Any]
"""`env.features`: from one symbol's bars to anything that makes a DataFrame with a row for each bar."""


class NoValue(ConfigError):
    """A feature has no value in any of a symbol's bars."""


class UsersFeatures(NamedTuple):
    """The features that the user adds for one symbol. `Market` explains the two lists of notes."""

    values: np.ndarray  # (bars, features): gaps are filled from the past, and the first rows may be NaN
    stale: list[str]
    start_dependent: list[str]
    names: list[str]


def moving_mean(series: np.ndarray, length: int) -> np.ndarray:
    """The mean of the latest `length` values along the first axis. The series must start at 0, which pads it."""
    total = np.cumsum(series, 0)
    return (total - _lagged(total, length)) / length


def _lagged(series: np.ndarray, lag: int) -> np.ndarray:
    return series[np.maximum(np.arange(len(series)) - lag, 0)]


def trailing_volatility(close: np.ndarray) -> np.ndarray:
    """The root mean square of the latest 60 log returns, along the first axis."""
    returns = np.diff(np.log(close), axis=0, prepend=np.log(close[:1]))
    return np.asarray(np.sqrt(moving_mean(returns**2, max(HORIZONS)).clip(min=0)) + 1e-9)


def past_features(close: np.ndarray, window: int) -> np.ndarray:
    """The latest log returns, and the price against its moving averages, in units of the trailing volatility."""
    level = np.log(close / close[0])
    returns = np.diff(level, prepend=0.0)
    volatility = np.sqrt(moving_mean(returns**2, max(HORIZONS))) + 1e-9
    columns = [_lagged(returns, lag) for lag in range(window)]
    columns += [(level - moving_mean(level, horizon)) / np.sqrt(horizon / 3) for horizon in HORIZONS]
    return np.stack([(column / volatility).clip(-10, 10).astype(np.float32) for column in columns], 1)


def past_feature_names(window: int) -> list[str]:
    returns = [f"return {lag} bar{'s' * (lag > 1)} ago" if lag else "latest return" for lag in range(window)]
    names = returns + [f"price against its {horizon}-bar mean" for horizon in HORIZONS]
    return [f"{name} / volatility" for name in names]


def users_features(bars: "pd.DataFrame", columns: list[str], features: Any, checks: bool) -> UsersFeatures:
    """One symbol's user-defined features: the `columns` of `bars`, and the result of the function `features`.

    `checks` also runs that function on parts of the history, to find lookahead and a dependence on the first bar.
    """
    import pandas as pd

    frame = bars[columns]
    start_dependent = []
    stale = []
    if features is not None:
        function = function_named(features, "env.features")
        whole = _computed(function, bars)
        if checks:
            _refuse_looking_ahead(function, bars, whole)
            start_dependent = _start_dependent(function, bars, whole)
        frame = pd.concat([frame, whole], axis=1)
    frame = frame.astype(float).replace([np.inf, -np.inf], np.nan)
    level = np.log(bars["close"])
    for index, name in enumerate(frame.columns):
        column = frame.iloc[:, index]
        known = np.flatnonzero(column.notna())
        if not len(known):
            raise NoValue(f"The feature {name!r} has no value for any bar of {bars['symbol'].iloc[0]}.")
        bars_ahead = _foretold(column, level) if index < len(columns) else 0
        if bars_ahead:
            raise ConfigError(f"The column {name!r} all but gives the next {bars_ahead}-bar return, so it looks ahead.")
        if len(bars) - known[-1] > np.quantile(np.diff(known, prepend=-1), _USUAL_GAPS):
            since = bars["time"].iloc[known[-1]]
            stale.append(f"The feature {name!r} has had no value since {since:%Y-%m-%d}, so its last is used.")
    return UsersFeatures(frame.ffill().to_numpy(np.float32), stale, start_dependent, list(map(str, frame.columns)))


def _start_dependent(function: FeatureFunction, bars: "pd.DataFrame", whole: "pd.DataFrame") -> list[str]:
    """The features whose latest values change when the first third of the bars is left out, as a running sum's do."""
    latest = slice(-max(1, len(bars) // 10), None)
    later = _computed(function, bars.iloc[len(bars) // 3 :].reset_index(drop=True))
    if later.shape[1] != whole.shape[1]:
        return ["The number of columns"]
    change = np.nan_to_num(np.abs(later.to_numpy()[latest] - whole.to_numpy()[latest])).max(0)
    return [repr(name) for name in whole.columns[change > _DRIFT * whole.std().to_numpy() + 1e-9]]


def _foretold(column: "pd.Series[float]", level: "pd.Series[float]") -> int:
    """The horizon, in bars, of a future return that `column` leaks as a label would, or 0 if it leaks none."""
    if level.diff().std() == 0 or abs(level.diff().autocorr()) > 0.3:
        return 0  # in a smooth series an honest column may foretell returns too
    # A label may be a return, a running sum of returns, or a future price.
    as_returns = [column, column.diff()]
    if column[column != 0].nunique() > _FEWEST_PAIRS:  # a flag is no price, and would leave only the level to compare
        as_returns.append(column.where(column > 0).apply(np.log) - level)
    ranks = [form.rank() for form in as_returns if form.std() > 0]
    for horizon in (1, 2, 3, 5, 10, 20):
        if len(level) < 40 * horizon:
            break
        future = (level.shift(-horizon) - level).rank()
        if any(abs(rank.corr(future, min_periods=_FEWEST_PAIRS)) > _TELLTALE_CORRELATION for rank in ranks):
            return horizon
    return 0


def function_named(value: object, option: str) -> Callable[..., Any]:
    """The function that an option holds, or names as "module:function"."""
    try:
        function = pkgutil.resolve_name(value) if isinstance(value, str) else value
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"{option} is {value!r}, which cannot be imported: {error}.") from None
    if not callable(function):
        raise ConfigError(f"{option} is {value!r}, but it must be a function or 'module:function'.")
    return function


def _computed(function: FeatureFunction, bars: "pd.DataFrame") -> "pd.DataFrame":
    import pandas as pd

    try:
        result = pd.DataFrame(function(bars.copy())).astype(float)
    except Exception as error:
        raise ConfigError(f"env.features failed on {len(bars):,} bars: {type(error).__name__}: {error}") from error
    if len(result) != len(bars):
        raise ConfigError(f"env.features returned {len(result):,} rows for {len(bars):,} bars. Keep the NaN rows.")
    return result.reset_index(drop=True)


def _refuse_looking_ahead(function: FeatureFunction, bars: "pd.DataFrame", whole: "pd.DataFrame") -> None:
    """Refuse a function that looks ahead. A feature of the past is the same whether or not later bars exist."""
    for end in np.unique(np.linspace(len(bars) // 2, len(bars) - 1, _CUTS).astype(int)):
        early = _computed(function, bars.iloc[:end]).to_numpy()
        expected = whole.to_numpy()[:end]
        if early.shape != expected.shape:
            raise ConfigError("env.features returns other columns when later bars are left out, so it looks ahead.")
        changed = np.argwhere(~np.isclose(early, expected, rtol=1e-7, atol=1e-12, equal_nan=True))
        if len(changed):
            row, column = changed[0]
            raise ConfigError(
                f"env.features looks ahead: {whole.columns[column]!r} at {bars['time'].iloc[row]} is "
                f"{expected[row, column]:.6g}, but {early[row, column]:.6g} without the bars from "
                f"{bars['time'].iloc[end]} on. Look for shift(-n), centred windows, backward fills, and scaling by "
                "the whole series."
            )
