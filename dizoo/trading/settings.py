"""The trading env's own keys under `env`."""

from typing import Any, Self

from pydantic import Field, model_validator

from ding_lite.config import Schema


class TradingConfig(Schema):
    data: Any = None
    """A CSV file or a DataFrame of prices. By default the ECB's euro reference rates."""
    symbol: str | None = None
    """The asset to trade, where the data has several. For the ECB's rates the default is USD."""
    fee: float = Field(0.0001, ge=0, lt=0.5)
    """The cost of a unit of turnover: 0.001 takes 0.1% of every amount bought or sold."""
    window: int = Field(10, ge=1)
    """The number of latest returns in an observation."""
    episode_length: int = Field(256, ge=2)
    """Bars in a training episode, which starts at a random bar of the training period."""
    validation_start: float = Field(0.6, gt=0, lt=1)
    """The share of the bars that comes before the validation period."""
    test_start: float = Field(0.8, gt=0, lt=1)
    """The share that comes before the test period."""

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.validation_start >= self.test_start:
            raise ValueError("validation_start must be less than test_start")
        return self
