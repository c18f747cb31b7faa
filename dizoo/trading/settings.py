"""The trading env's own keys under `env`."""

from datetime import date
from typing import Any, Literal

from pydantic import Field, field_validator

from ding_lite.config import Schema


class TradingConfig(Schema):
    data: Any = None
    """A CSV, TSV, JSON, xlsx or Parquet file, or a DataFrame. By default the ECB's euro reference rates."""
    symbol: str | list[str] | None = None
    """The asset to trade, where the data has several, or a list for a portfolio. For the ECB's rates, USD."""
    columns: dict[str, int | str] | None = None
    """Headings, or numbers from 0, for any of `time`, `clock`, `symbol`, `open`, `high`, `low`, `close`, `adjusted`
    and `volume`, where the file leaves them in doubt."""
    dayfirst: bool | None = None
    """Whether 01/02/2024 is in February, where the file leaves that in doubt."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark, where the file leaves it in doubt."""
    sheet: str | int | None = None
    """Of a workbook with prices on several: its name, or its number from 0."""
    extra_columns: list[str] = []
    """Columns of your own to observe. Each value must be known by its bar's close."""
    features: Any = None
    """A function, or `"module:function"`, from one symbol's frame of prices to more features, a row for each bar."""
    window: int = Field(default=8, ge=1)
    """The number of latest returns in an observation."""
    positions: Literal["discrete", "continuous"] = "discrete"
    """Short, flat or long; or any weight from -1 to 1."""
    long_only: bool = False
    """Allow no shorts."""
    min_trade: float = Field(default=0.05, ge=0, le=2)
    """A continuous position that differs from the last one by less than this is a hold."""
    fee: float = Field(default=0.0001, ge=0, lt=0.4)
    """The cost of a unit of turnover: 0.001 takes 0.1% of every amount bought or sold."""
    slippage: float = Field(default=0.0, ge=0, lt=0.4)
    """How much worse than the bar's price an order fills, as a fraction of it."""
    borrow_rate: float = Field(default=0.0, ge=0, allow_inf_nan=False)
    """The yearly cost of a short, as a fraction of its value."""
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

    @field_validator("validation_start", "test_start", mode="before")
    @classmethod
    def _share_or_date(cls, value: Any) -> Any:
        if isinstance(value, int | float) and not 0 < value < 1:
            raise ValueError("it must be a share between 0 and 1, or a date such as 2019-01-01")
        return value.isoformat() if isinstance(value, date) else value
