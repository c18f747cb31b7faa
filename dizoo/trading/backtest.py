"""The agent beside cash, buy-and-hold and random trading, all on the same ledger."""

import csv
import io
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from dizoo.trading.files import write_whole
from dizoo.trading.ledger import Ledger, Trade
from dizoo.trading.market import Market

Strategy = Callable[[np.ndarray], Sequence[float]]
"""From an observation to the positions wanted."""
Figures = dict[str, Any]


class Tradable(Protocol):
    """What a backtest needs of a `TradingEnv`."""

    market: Market
    ledger: Ledger
    trades: list[Trade]
    bar: int
    lowest: int
    max_episode_steps: int

    def reset(self) -> np.ndarray: ...

    def positions_for(self, action: Any) -> list[float]: ...

    def step_to(self, positions: Sequence[float]) -> Any: ...


@dataclass(frozen=True)
class Record:
    """One strategy through one period. `equity` starts with 1, and stays at its floor after ruin."""

    equity: np.ndarray
    positions: np.ndarray  # (bars, assets), held at each bar's close
    trades: list[tuple[int, Trade]]  # each with its bar
    turnover: float

    def figures(self, bars_per_year: float) -> Figures:
        return figures(self.equity, bars_per_year) | {"turnover": self.turnover, "trades": len(self.trades)}


def play(env: Tradable, strategy: Strategy) -> Record:
    obs, done = env.reset(), False
    equity, positions, trades = [1.0], [env.ledger.positions], []
    while not done:
        obs, _, done, _ = env.step_to(strategy(obs))
        equity.append(env.ledger.equity)
        positions.append(env.ledger.positions)
        trades += [(env.bar, trade) for trade in env.trades]
    missing = env.max_episode_steps + 1 - len(equity)
    return Record(
        np.array(equity + equity[-1:] * missing),
        np.array(positions + positions[-1:] * missing),
        trades,
        env.ledger.turnover,
    )


def contest(env: Tradable, policy: Any) -> dict[str, Record]:
    """The random trader changes its position, to any other, about as often as the agent does."""
    policy.reset()
    agent = play(env, lambda obs: env.positions_for(policy.predict(obs)))
    assets, rng = len(env.market.names), np.random.default_rng(0)
    chance = max(len(agent.trades), assets) / assets / env.max_episode_steps

    def at_random(obs: np.ndarray) -> list[float]:
        def other(old: float) -> float:
            return float(rng.choice([level for level in range(env.lowest, 2) if level != old]))

        return [other(old) if rng.random() < chance else old for old in env.ledger.positions]

    cash, held = (play(env, lambda obs, level=level: [level] * assets) for level in (0.0, 1.0))  # type: ignore[misc]
    return {"agent": agent, "cash": cash, "buy_and_hold": held, "random": play(env, at_random)}


def figures(equity: np.ndarray, bars_per_year: float) -> Figures:
    """The Sharpe ratio is of each bar's simple return, annualised, with no interest on cash."""
    returns = equity[1:] / equity[:-1] - 1
    deviation = returns.std(ddof=1) if len(returns) > 1 else 0.0
    return {
        "total_return": float(equity[-1] / equity[0] - 1),
        "sharpe": float(returns.mean() / deviation * np.sqrt(bars_per_year)) if deviation > 0 else None,
        "max_drawdown": float(drawdown(equity).max()),
    }


def drawdown(equity: np.ndarray) -> np.ndarray:
    return 1 - equity / np.maximum.accumulate(equity)


def write_json(path: Path, content: Any) -> None:
    write_whole(path, json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")


def write_trades(path: Path, market: Market, records: Mapping[str, Record]) -> None:
    """The agent's trades in each split. Amounts are for an account that starts the split with 1."""
    # A spreadsheet would run a symbol that starts like a formula.
    names = [f"'{name}" if name.startswith(("=", "+", "-", "@", "\t", "\r")) else name for name in market.names]
    writer = csv.writer(text := io.StringIO())
    writer.writerow(["split", "time", "symbol", *Trade._fields[1:]])
    for split, record in records.items():
        writer.writerows([split, market.label(bar), names[trade.asset], *trade[1:]] for bar, trade in record.trades)
    # A symbol may be a file's name, which need not be valid text.
    write_whole(path, text.getvalue().encode("utf-8" if "".join(names).isascii() else "utf-8-sig", "replace"))
