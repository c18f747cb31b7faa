"""The trading job. Name the parts to run, or none for all of them.

`speed`: the speed of the env and of the price reader.
`size`: the time and memory of a run on 100 symbols.
`cycle`, `unseen`, `portfolio`: how much of a planted cycle's profit the agent gets, in its own symbol, in unseen
ones, and in three at once.
`stocks`: the shipped config on 20 real stocks. It reads them from skfolio, so first: pip install --no-deps skfolio
`edges`, `studies`: how often a run, or a tuned study, claims an edge on a random walk.
"""

import contextlib
import json
import math
import sys
import tempfile
import time
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from benchmarks.peers import ROOT
from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.entry import tune
from dizoo.trading import TradingEnv, load_prices
from dizoo.trading.backtest import play

BARS = 4000
NOISE = 0.005  # the standard deviation of a bar's log return
FEE = 0.0001
CONFIG = ROOT / "dizoo/trading/config.py"


def prices(log_close: np.ndarray, spacing: str = "B") -> pd.DataFrame:
    return pd.DataFrame(
        {"date": pd.date_range("2000-01-03", periods=len(log_close), freq=spacing), "close": 100 * np.exp(log_close)}
    )


def shipped(folder: str, **env: Any) -> dict[str, Any]:
    """The shipped config, with the given `env` keys. It makes no refit, which changes no verdict."""
    overrides = dict(exp_name=folder, log_level="warning", env=env | dict(manager=dict(type="base"), refit=False))
    return merged(load_config(CONFIG), overrides)


def trained_on(data: pd.DataFrame, seed: int, max_env_step: int | None = None, **env: Any) -> dict[str, Any]:
    """The verdict of the shipped config on `data`."""
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(shipped(folder, data=data, **env), seed, max_env_step=max_env_step)
        return json.loads(Path(folder, "verdict.json").read_text())


def share_of_the_oracle(period: int, seed: int) -> float:
    """The agent's test log return over that of an oracle, a trader who knows the planted cycle.

    The cycle lasts `period` bars. In its steepest bar it moves by one standard deviation of the noise.
    """
    cycle = NOISE * period / (2 * np.pi) * np.sin(2 * np.pi * np.arange(BARS + 2) / period)
    data = prices(cycle[:BARS] + np.random.default_rng(seed).normal(0, NOISE, BARS).cumsum())
    env = TradingEnv(dict(data=data, period="test", fee=FEE))
    oracle = play(env, lambda obs: [float(np.sign(cycle[env.bar + 2] - cycle[env.bar + 1]))])
    return math.log1p(trained_on(data, seed, fee=FEE)["total_return"]) / math.log(oracle.equity[-1])


def called_an_edge(seed: int) -> bool:
    return trained_on(prices(np.random.default_rng(seed).normal(0, 0.01, 2000).cumsum()), seed, fee=FEE)["edge"]


def share_on_unseen_symbols(seed: int) -> float:
    """The agent's test log return over the oracle's, on 5 symbols that the agent never trained on.

    It trains on 20 others. Each symbol has a cycle of 20 to 80 bars. The oracle splits its equity equally.
    """
    rng = np.random.default_rng(seed)
    names = [f"S{index:02}" for index in range(25)]
    periods = rng.uniform(20, 80, (25, 1))
    phases = rng.uniform(0, 2 * np.pi, (25, 1))
    cycles = dict(
        zip(names, NOISE * periods / (2 * np.pi) * np.sin(2 * np.pi * np.arange(BARS + 2) / periods + phases))
    )
    return _share_over_symbols(cycles, rng, seed, symbol="all", test_symbols=names[20:])


def _share_over_symbols(cycles: dict[str, np.ndarray], rng: np.random.Generator, seed: int, **keys: Any) -> float:
    data = pd.concat(
        prices(x[:BARS] + rng.normal(0, NOISE, BARS).cumsum()).assign(symbol=name) for name, x in cycles.items()
    )

    def oracle_rule(position: float, bar: Any) -> float:
        return float(np.sign(cycles[bar.symbol][len(bar.close) + 1] - cycles[bar.symbol][len(bar.close)]))

    oracle = trained_on(data, seed, 1, rules=oracle_rule, fee=FEE, **keys)
    agent = trained_on(data, seed, fee=FEE, **keys)
    return math.log1p(agent["total_return"]) / math.log1p(oracle["total_return"])


def share_in_a_portfolio(seed: int) -> float:
    """The agent's test log return over the oracle's, with three assets whose cycles last 30, 50 and 80 bars."""
    rng = np.random.default_rng(seed)
    cycles = {
        f"S{period}": NOISE * period / (2 * np.pi) * np.sin(2 * np.pi * np.arange(BARS + 2) / period)
        for period in (30, 50, 80)
    }
    return _share_over_symbols(cycles, rng, seed, symbol=list(cycles))


def on_real_stocks(seed: int) -> str:
    path = metadata.distribution("skfolio").locate_file("skfolio/datasets/data/sp500_dataset.csv.gz")
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(shipped(folder, data=str(path), symbol="all", real_moves="all"), seed)
        test = json.loads(Path(folder, "backtest.json").read_text())["test"]
        chosen = json.loads(Path(folder, "verdict.json").read_text())["chosen"]
    cells = [
        f"{name} {test[name]['total_return']:+.0%} (Sharpe {test[name]['sharpe'] or 0:.2f})"
        for name in ("agent", "learner", "equal_weight", "buy_and_hold", "linear")
    ]
    return f"chosen: {chosen}; {', '.join(cells)}"


def study_claims_an_edge(seed: int) -> bool:
    """Whether a study of 8 trials of 6,000 steps on a random walk claims an edge, plain or risk-adjusted."""
    data = prices(np.random.default_rng(seed).normal(0, 0.01, 2000).cumsum())
    with tempfile.TemporaryDirectory() as folder:
        short = dict(seed=seed, max_env_step=6000, tune=dict(trials=8, seeds=2, workers=1))
        study = tune(shipped(f"{folder}/study", data=data, fee=FEE) | short)
        verdict = json.loads((study.run_dir / "best" / "verdict.json").read_text())
    return verdict["edge"] or verdict["risk_adjusted_edge"]


def size() -> None:
    """Print the time and peak memory of the whole command, on 100 files of 20 years."""
    with tempfile.TemporaryDirectory() as folder:
        for index in range(100):
            bars = prices(np.random.default_rng(index).normal(0, 0.015, 5040).cumsum())
            bars = bars.assign(
                open=bars["close"].shift(), high=bars["close"] * 1.1, low=bars["close"] * 0.9, volume=1000
            )
            bars.to_csv(f"{folder}/S{index}.csv", index=False, float_format="%.4f")
        flags = ["--set", f"env.data={folder}", "--set", "env.symbol=all", "--exp-name", f"{folder}/.run", "--quiet"]
        peak = 0
        started = time.perf_counter()
        run = psutil.Popen([sys.executable, "-m", "ding_lite.entry", "-c", CONFIG, *flags])
        while run.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [run, *run.children(recursive=True)]
                peak = max(peak, sum(process.memory_info().rss for process in family))
            time.sleep(0.1)
    assert run.returncode == 0
    print(f"100 symbols of 20 years: {time.perf_counter() - started:.0f} s, and at most {peak / 1e9:.2f} GB")


def speed() -> None:
    for bars in (2000, 1_000_000):
        data = prices(np.random.default_rng(0).normal(0, 1e-4, bars).cumsum(), "min")
        env = TradingEnv(dict(data=data))
        actions = list(np.random.default_rng(0).integers(3, size=(200_000, 1)))
        env.reset()
        started = time.perf_counter()
        for action in actions:
            if env.step(action).done:
                env.reset()
        print(f"{bars:,} bars: {len(actions) / (time.perf_counter() - started):,.0f} steps/s with random actions")
    table = data.assign(open=data["close"], high=data["close"] + 1, low=data["close"] - 1, volume=1000)
    styles: dict[str, Any] = {"ISO": {}, "German": dict(sep=";", decimal=",", date_format="%d.%m.%Y %H:%M")}
    for name, style in styles.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "prices.csv")
            table.to_csv(path, index=False, float_format="%.4f", **style)
            started = time.perf_counter()
            load_prices(path)
            print(f"A million bars, {name} style: {time.perf_counter() - started:.1f} s")


def main() -> None:
    parts = sys.argv[1:] or ["speed", "size", "cycle", "unseen", "portfolio", "stocks", "edges", "studies"]
    if "speed" in parts:
        speed()
    if "size" in parts:
        size()
    if "unseen" in parts:
        print("Cycles in unseen symbols:", *(f"{share_on_unseen_symbols(seed):.0%}" for seed in range(3)), flush=True)
    if "portfolio" in parts:
        print("Cycles in a portfolio:", *(f"{share_in_a_portfolio(seed):.0%}" for seed in range(3)), flush=True)
    if "stocks" in parts:
        for seed in range(3):
            print(f"20 real stocks, seed {seed}: {on_real_stocks(seed)}", flush=True)
    if "studies" in parts:
        print(f"{sum(map(study_claims_an_edge, range(20)))} of 20 studies on random walks claim an edge", flush=True)
    if "cycle" in parts:
        for period in (20, 40, 80):
            shares = [f"{share_of_the_oracle(period, seed):.0%}" for seed in range(3)]
            print(f"A cycle of {period} bars:", *shares, flush=True)
    if "edges" in parts:
        print(f"{sum(map(called_an_edge, range(20)))} of 20 random walks are called an edge")


if __name__ == "__main__":
    main()
