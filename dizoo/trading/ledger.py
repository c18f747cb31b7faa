"""The account from which both the rewards and the backtest's figures come."""

RUIN = 1e-6


class Ledger:
    """Starts flat, with an equity of 1. Holding a position keeps its units, not its weight, and is no trade."""

    def __init__(self, fee: float, price: float) -> None:
        self._fee, self._price, self._units = fee, price, 0.0
        self.equity, self.position = 1.0, 0
        self.turnover, self.trades = 0.0, 0

    @property
    def ruined(self) -> bool:
        return self.equity <= RUIN

    def advance(self, price: float, position: int) -> None:
        """Move to the next bar's price with the old position, and only then trade into the new one."""
        self.equity += self._units * (price - self._price)
        self._price = price
        if position != self.position and not self.ruined:
            held = self._units * price
            # The position is sized by the equity left after its fee: E′ = E − fee·|position·E′ − held|.
            fee = self._fee if position * self.equity > held else -self._fee
            after = (self.equity + fee * held) / (1 + fee * position)
            self.turnover += abs(position * after - held) / self.equity
            self.trades += 1
            self.equity, self.position, self._units = after, position, position * after / price
        if self.ruined:
            self.equity, self.position, self._units = RUIN, 0, 0.0
