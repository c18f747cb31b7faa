"""The trained agent beside cash, buy-and-hold and random trading, all on the same ledger."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ding_lite.experiment import ReportSection
from dizoo.trading.env import FLAT, LONG, TradingEnv
from dizoo.trading.market import Market

Strategy = Callable[[np.ndarray], np.ndarray]
Figures = dict[str, Any]
_LABELS = {"agent": "agent", "cash": "cash", "buy_and_hold": "buy-and-hold", "random": "random"}


def backtest(make_env: Callable[[str], TradingEnv], market: Market, policy: Any, run_dir: Path) -> list[ReportSection]:
    """Writes `backtest.json`, and returns the test period's part of the report."""
    rng = np.random.default_rng(0)
    strategies: dict[str, Strategy] = {
        "agent": policy.predict,
        "cash": lambda obs: np.array([FLAT]),
        "buy_and_hold": lambda obs: np.array([LONG]),
        "random": lambda obs: rng.integers(3, size=1),
    }
    results: dict[str, dict[str, Figures]] = {}
    curves = {}
    for period in market.periods:
        policy.reset()
        for name, strategy in strategies.items():
            env = make_env(period)
            curves[period, name] = equity = play(env, strategy)
            activity = {"turnover": env.ledger.turnover, "trades": env.ledger.trades}
            results.setdefault(period, {})[name] = figures(equity, market.bars_per_year) | activity
    (run_dir / "backtest.json").write_text(json.dumps(results, indent=2, allow_nan=False) + "\n")
    first, last = market.periods["test"]
    axes = Figure((9.5, 3.4), layout="constrained").subplots()
    for name, label in _LABELS.items():
        axes.plot(market.time[first:][: len(curves["test", name])], curves["test", name], label=label, linewidth=1)
    axes.set_ylabel("equity")
    axes.legend()
    start, end = np.datetime_as_string(market.time[[first, last]], "D")
    title = f"{market.name} in the test period, {start} to {end}, after fees"
    chosen = (
        f"after {policy.train_iter:,} gradient steps"
        if policy.train_iter
        else "before any training: its trades are arbitrary"
    )
    text = f"{verdict(results['test'])}\nThe checkpoint that did best on the validation period is from {chosen}."
    return [ReportSection(title, text, _table(results["test"]), axes.figure)]


def play(env: TradingEnv, strategy: Strategy) -> np.ndarray:
    """The equity at each bar of one episode, starting with 1."""
    obs, done, equity = env.reset(), False, [1.0]
    while not done:
        obs, _, done, info = env.step(strategy(obs))
        equity.append(info["equity"])
    return np.array(equity)


def figures(equity: np.ndarray, bars_per_year: float) -> Figures:
    """The Sharpe ratio is of each bar's simple returns, annualised, with no interest on cash."""
    returns = equity[1:] / equity[:-1] - 1
    deviation = returns.std(ddof=1) if len(returns) > 1 else 0.0
    return {
        "total_return": float(equity[-1] / equity[0] - 1),
        "sharpe": float(returns.mean() / deviation * np.sqrt(bars_per_year)) if deviation > 0 else None,
        "max_drawdown": float((1 - equity / np.maximum.accumulate(equity)).max()),
    }


def verdict(results: dict[str, Figures]) -> str:
    agent, held = results["agent"]["total_return"], results["buy_and_hold"]["total_return"]
    money = f"{'made' if agent > 0 else 'lost'} {abs(agent):.1%}" if agent else "made nothing"
    versus = "beat" if agent > held else "lost to" if agent < held else "matched"
    caution = " One period is a small sample, so this may be luck." if agent > min(held, 0) else ""
    return f"On data it had never seen, the agent {money} and {versus} buy-and-hold ({held:+.1%}).{caution}"


def _table(results: dict[str, Figures]) -> list[list[str]]:
    table = [["strategy", "return", "Sharpe", "max drawdown", "turnover", "trades"]]
    for name, own in results.items():
        sharpe = "n/a" if own["sharpe"] is None else f"{own['sharpe']:.2f}"
        gain, fall = f"{own['total_return']:+.1%}", f"{own['max_drawdown']:.1%}"
        table.append([_LABELS[name], gain, sharpe, fall, f"{own['turnover']:,.1f}", f"{own['trades']:,}"])
    return table
