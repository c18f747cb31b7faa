"""A period's bars as a table to learn from: what was observed at each close, and what a position then went on to earn.

A small trader does not move prices, so that one return gives the reward of every action at that bar.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dizoo.trading.features import HORIZONS, trailing_volatility
from dizoo.trading.market import Market, Period
from dizoo.trading.rules import closing_bars
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe import Universe

_MOST_DEVIATIONS = 8.0  # of a bar's return, so that one jump cannot make a signal
_LEAST_VOLATILITY = 0.2  # of the asset's mean; prices that stood still are not free of risk


class Frictions(NamedTuple):
    """What a position of 1 gives up in one bar, as a fraction of its value."""

    trading: float  # the fee and the slippage, for each unit of turnover
    shorting: float
    risk: float  # a position p gives up risk·p²/2, as under log utility


@dataclass(frozen=True)
class TrainingBars:
    """One row for each asset at each bar, asset after asset."""

    features: np.ndarray  # (rows, features of one asset)
    returns: np.ndarray  # (rows,): from the fill of that bar's order to the next fill, in units of `volatility`
    volatility: np.ndarray  # (rows,): the deviation of a bar's return, as known at that close
    bar: np.ndarray  # (rows,): rows of one time share a number, from 0
    asset: np.ndarray  # (rows,): its place in an observation, which is always 0 in a universe
    built_in_features: int  # the first so many are made from past prices, and the rest are the user's
    frictions: Frictions
    lowest: int  # position
    is_resized: bool  # rules change the size of an order, so an observed position shows only which side was asked for
    has_other_rewards: bool = False  # a subclass of the env has its own step, which may pay something else

    @property
    def assets(self) -> int:
        return int(self.asset.max()) + 1

    def observations(self, count: int) -> np.ndarray:
        """The observations of `count` bars from all through the period, with whole positions drawn at random."""
        by_asset = self.features.reshape(self.assets, -1, self.features.shape[1])
        bars = np.linspace(0, by_asset.shape[1] - 1, count).astype(int)
        positions = np.random.default_rng(0).integers(self.lowest, 2, (count, self.assets))
        return np.hstack([*by_asset[:, bars], positions]).astype(np.float32)


def training_bars(market: Market, period: Period, cfg: TradingConfig) -> TrainingBars:
    """The bars of `period` whose orders earn nothing after its end."""
    if isinstance(market, Universe):
        lines = market.lines
        _, first, last = market.spans(period)
        rows = np.concatenate([np.arange(start, end - 1) for start, end in zip(first, last)])
        asset = np.zeros(len(rows), np.int64)
    else:
        lines = market
        bars = np.arange(period[0], period[1] - 1)
        rows = np.tile(bars, len(market.names))
        asset = np.repeat(np.arange(len(market.names)), len(bars))
    if cfg.rules and cfg.rules.flat_at_session_end:
        may_hold = ~closing_bars(lines, cfg.rules.flat_at_session_end)[rows]
        rows, asset = rows[may_hold], asset[may_hold]

    returns = lines.fill[rows + 2, asset] / lines.fill[rows + 1, asset] - 1
    volatility = trailing_volatility(lines.close)[rows, asset]
    volatility = volatility.clip(min=_LEAST_VOLATILITY * _means_by(asset, volatility)[asset])
    bar = np.unique(lines.time[rows], return_inverse=True)[1]
    of_the_whole_account = _means_by(bar, returns)
    frictions = Frictions(
        trading=cfg.cost_rate,
        shorting=cfg.borrow_rate / market.bars_per_year,
        risk=(1 + (cfg.risk_aversion or 0)) * float(np.mean(of_the_whole_account**2)) + 1e-12,
    )
    return TrainingBars(
        features=lines.features.reshape(len(lines.time), lines.close.shape[1], -1)[rows, asset],
        returns=(returns / volatility).clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS),
        volatility=volatility,
        bar=bar,
        asset=asset,
        built_in_features=cfg.window + len(HORIZONS),
        frictions=frictions,
        lowest=cfg.lowest,
        is_resized=cfg.resizes_positions,
    )


def _means_by(group: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.asarray(np.bincount(group, values) / np.bincount(group))
