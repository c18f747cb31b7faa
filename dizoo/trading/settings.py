"""The config schemas of the trading env's options under `env`."""

import re
from collections.abc import Mapping, Sequence
from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

import numpy as np
from gymnasium import spaces
from pydantic import Field, field_validator, model_validator

from ding_lite.config import Schema

REFIT = "refit"
"""The subfolder of the run that is trained on all the bars."""
HIGHEST_USUAL_FEE = 0.02
_SHIPPED_RATES_FEE = 0.0001  # about half the spread of a major currency pair
_CAUTIOUS_FEE = 0.001  # what a large crypto exchange takes, and more than most liquid stocks cost
_SYMBOL_AND_TIME = re.compile(r"(?:(.+) )?(\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?)")


def symbol_and_time(key: str) -> tuple[str | None, datetime]:
    """Split "AAPL 2020-08-31" into its symbol and time. The symbol is optional, and so is a time of day."""
    found = _SYMBOL_AND_TIME.fullmatch(key)
    if not found:
        raise ValueError(f"{key!r} must be a date, or a symbol and a date, as in 'AAPL 2020-08-31'")
    return found[1], datetime.fromisoformat(found[2])


def backtest_section(config: Mapping[str, Any]) -> dict[str, Any]:
    """The `env` section for a backtest: the config's, with any costs that `evaluation.env` sets.

    Training may use other costs, but no backtest does.
    """
    evaluated = config.get("evaluation", {}).get("env", {})
    return {**config["env"], **{key: evaluated[key] for key in ("fee", "slippage", "borrow_rate") if key in evaluated}}


def _dated(key: object) -> str:
    """A key of `splits` or `real_moves` as checked text. YAML gives a bare date as a `date`."""
    text = str(key).strip()
    symbol_and_time(text)
    return text


class RulesConfig(Schema):
    stop_loss: float | None = Field(default=None, gt=0, lt=1)
    """Go flat once a close is this fraction worse than the price of entry, until the agent asks for another side."""
    re_entry: bool | None = None
    """With `True`, a stop-loss also lifts once a close is back at the price of entry. It always does for holding."""
    max_leverage: float | None = Field(default=None, gt=0, le=10)
    """The limit on gross exposure, as a multiple of the equity. It is checked at each close. Only a limit above 1 lets
    the agent borrow cash."""
    volatility_target: float | None = Field(default=None, gt=0, le=5)
    """Size each position for this yearly volatility, such as 0.1, by its last 60 bars. It grows past a full one only
    up to `max_leverage`."""
    flat_at_session_end: bool | Annotated[str, Field(pattern=r"^([01]?\d|2[0-3]):[0-5]\d$")] = False
    """Hold nothing overnight. A time such as `"15:30"` orders flat from that bar on."""
    function: Any = None
    """Your own rule, `function(position, bar) -> position`, or `"module:function"`. It comes before the others."""


class SeriesConfig(Schema):
    data: Any
    """A file or a DataFrame with a time, and perhaps a symbol."""
    columns: list[str] | None = None
    """The columns to observe; by default all that hold numbers."""
    delay: str | None = None
    """How long after its time a value becomes known, such as `"45 days"`."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is in February, where the file leaves that in doubt."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it in doubt."""
    encoding: str | None = None
    """The file's text encoding, such as `"cp1252"`, where it is detected wrongly."""


class TradingConfig(Schema):
    data: Any = None
    """A CSV, TSV, JSON, xlsx or Parquet file, a DataFrame, a folder, a glob, or a list of those. By default the ECB's
    euro reference rates."""
    symbol: str | list[str] | None = None
    """The asset to trade, where the data has several, a list for a portfolio, or `"all"` for a
    [universe](trading.md#a-universe). For the ECB's rates, USD."""
    test_symbols: list[str] | Annotated[float, Field(gt=0, lt=1)] | None = None
    """In a universe: the symbols, or the share of them, that only the test trades."""
    columns: dict[str, int | str] | None = None
    """Headings, or numbers from 0, for any of `time`, `clock`, `symbol`, `open`, `high`, `low`, `close`, `adjusted`,
    `adjustment` and `volume`, where the file leaves them in doubt."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is in February, where the file leaves that in doubt."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it in doubt."""
    sheet: str | int | None = None
    """The sheet to read, by name or by number from 0, where a workbook has prices on several."""
    encoding: str | None = None
    """The file's text encoding, such as `"cp1252"` or `"gbk"`, where it is detected wrongly."""
    splits: dict[str, Annotated[float, Field(gt=0, allow_inf_nan=False)]] | None = None
    """[Splits](prices.md#splits) to adjust for, as `{"AAPL 2020-08-31": 4}`: the new shares for each old one."""
    real_moves: list[str] | Literal["all"] | None = None
    """Moves that look like splits but are real, as `["AAPL 2000-09-29"]`, or `"all"`."""
    extra_columns: list[str] = []
    """Columns of your own to observe. Each value must be known by its bar's close."""
    series: list[SeriesConfig] | None = None
    """[Outside series](trading.md#features) to observe: a file, `dict(data=..., columns=..., delay=...)`, or a list."""
    features: Any = None
    """A function, or `"module:function"`, from one symbol's frame of prices to more features, a row for each bar."""
    window: int = Field(default=8, ge=1)
    """The number of latest returns in an observation."""
    positions: Literal["discrete", "continuous"] = "discrete"
    """Short, flat or long; or any weight from -1 to 1."""
    long_only: bool = False
    """Allow no shorts."""
    min_trade: float = Field(default=0.05, ge=0, le=2)
    """A continuous position that differs from the real weight by less than this is a hold."""
    max_weight: float | None = Field(default=None, gt=0, le=10)
    """The share of the equity that one full position asks for; by default 1/n. Together they are scaled down to
    `rules.max_leverage`, or to 1."""
    rules: RulesConfig | None = None
    """[Limits](trading.md#rules) on the agent's positions, the same in training, the backtest and the signal."""
    risk_aversion: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """λ in the reward r − λ·r²/2, where r is the bar's log return. It makes smaller positions pay, so try 2 to 10."""
    fee: float | None = Field(default=None, ge=0, lt=0.4)
    """The cost of a unit of turnover: 0.001 takes 0.1% of every amount bought or sold. If none is given, 0.001 is
    assumed for your prices, and 0.0001 for the shipped rates."""
    slippage: float = Field(default=0.0, ge=0, lt=0.4)
    """How much worse than the bar's price an order fills, as a fraction of it."""
    borrow_rate: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    """The yearly cost of a short or of borrowed cash, as a fraction of its value."""
    episode_length: int = Field(default=256, ge=2)
    """Bars in a training episode, which starts at a random bar of the training period."""
    validation_start: float | str = 0.6
    """Where the validation period starts: a share of the bars, or a date such as `"2019-01-01"`."""
    test_start: float | str = 0.8
    """Where the test period starts."""
    folds: int = Field(default=1, ge=1)
    """Walk forward: cut the test period into this many parts, and train an agent for each."""
    fold: int | None = Field(default=None, ge=1)
    """Run only this fold, counted from 1."""
    seeds: int = Field(default=1, ge=1, le=1000)
    """Repeat everything with this many seeds."""
    tries: int | None = Field(default=None, ge=1, le=10**9)
    """How many settings were tried before these. The verdict allows for them; a study fills it in."""
    holding_competes: bool = True
    """Cash or holding becomes the agent, unless the learner [is ahead of them](trading.md#the-agent) on validation.
    With `False` the agent is always the learner."""
    refit: bool = True
    """If the learner is the agent, train it again on all the bars once the test is scored. `signal` uses that refit."""
    all_bars: bool = False
    """Train on every bar and symbol, as a refit does. Nothing is then left to test on."""

    @property
    def fee_rate(self) -> float:
        """The fee that is given, or else the one that is assumed."""
        if self.fee is not None:
            return self.fee
        return _SHIPPED_RATES_FEE if self.data is None else _CAUTIOUS_FEE

    @property
    def cost_rate(self) -> float:
        return self.fee_rate + self.slippage

    @property
    def resizes_positions(self) -> bool:
        """Whether an order may have another size than the position that the agent asked for."""
        rules = self.rules or RulesConfig()
        return bool(self.max_weight or rules.function or rules.volatility_target or (rules.max_leverage or 1) < 1)

    @property
    def is_universe(self) -> bool:
        return self.symbol == "all"

    @property
    def lowest(self) -> int:
        """The lowest position that is allowed."""
        return 0 if self.long_only else -1

    @property
    def has_stop_loss(self) -> bool:
        return bool(self.rules and self.rules.stop_loss)

    @property
    def may_borrow(self) -> bool:
        """Whether the account may buy with more than its cash."""
        return bool(self.rules and (self.rules.max_leverage or 1) > 1)

    def action_space(self, assets: int) -> spaces.Space[Any]:
        if self.positions == "continuous":
            return spaces.Box(self.lowest, 1, (assets,), np.float32)
        return spaces.Discrete(2 - self.lowest) if assets == 1 else spaces.MultiDiscrete([2 - self.lowest] * assets)

    def action_names(self, assets: Sequence[str]) -> list[str]:
        """For the choices of one asset's discrete position, or else for each asset's position."""
        if len(assets) > 1:
            return [f"{name}: position" for name in assets]
        return ["position"] if self.positions == "continuous" else ["short", "flat", "long"][self.lowest + 1 :]

    def reward_for(self, log_return: Any) -> Any:
        """The reward for a bar's log return: to second order, the utility at a relative risk aversion of 1 + λ."""
        return log_return - self.risk_aversion / 2 * log_return**2 if self.risk_aversion else log_return

    @field_validator("rules", mode="before")
    @classmethod
    def _a_function_is_a_rule(cls, value: Any) -> Any:
        return dict(function=value) if callable(value) or isinstance(value, str) else value

    @field_validator("test_symbols", mode="before")
    @classmethod
    def _one_symbol_is_a_list(cls, value: Any) -> Any:
        return [name.strip() for name in value.strip("[] ").split(",")] if isinstance(value, str) else value

    @field_validator("splits", mode="before")
    @classmethod
    def _splits_have_dates(cls, value: Any) -> Any:
        return {_dated(key): value[key] for key in value} if isinstance(value, Mapping) else value

    @field_validator("real_moves", mode="before")
    @classmethod
    def _real_moves_have_dates(cls, value: Any) -> Any:
        if value is None:
            return None
        if value in ("all", ["all"]):
            return "all"
        if isinstance(value, str):  # a shell takes the quotes out of ["A 2020-01-02", "B 2021-03-04"]
            value = value.strip("[] ").split(",")
        return [_dated(key) for key in (value if isinstance(value, list | tuple) else [value])]

    @field_validator("series", mode="before")
    @classmethod
    def _a_file_is_a_series(cls, value: Any) -> Any:
        if value is None:
            return None
        entries = value if isinstance(value, list | tuple) else [value]
        return [entry if isinstance(entry, Mapping | SeriesConfig) else dict(data=entry) for entry in entries] or None

    @model_validator(mode="after")
    def _only_a_universe_holds_symbols_out(self) -> Self:
        if self.test_symbols and not self.is_universe:
            raise ValueError("test_symbols needs symbol='all'")
        return self

    @field_validator("validation_start", "test_start", mode="before")
    @classmethod
    def _share_or_date(cls, value: Any) -> Any:
        if isinstance(value, int | float) and not 0 < value < 1:
            raise ValueError("it must be a share between 0 and 1, or a date such as 2019-01-01")
        return value.isoformat() if isinstance(value, date) else value
