"""The trading job: `speed` of the env and the reader, its share of a planted `cycle`, and false `edges`."""

import json
import math
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.peers import ROOT
from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from dizoo.trading import TradingEnv, load_prices
from dizoo.trading.backtest import play

BARS, NOISE = 4000, 0.005


def prices(log_close: np.ndarray, spacing: str = "B") -> pd.DataFrame:
    return pd.DataFrame(
        {"date": pd.date_range("2000-01-03", periods=len(log_close), freq=spacing), "close": 100 * np.exp(log_close)}
    )


def trained_on(data: pd.DataFrame, seed: int, max_env_step: int | None = None) -> dict[str, Any]:
    """The verdict of the shipped config on `data`. Its envs run in this process, which changes no result."""
    with tempfile.TemporaryDirectory() as folder:
        own = dict(exp_name=folder, log_level="warning", env=dict(data=data, manager=dict(type="base")))
        serial_pipeline(merged(load_config(ROOT / "dizoo/trading/config.py"), own), seed, max_env_step=max_env_step)
        return json.loads(Path(folder, "verdict.json").read_text())


def share_of_the_oracle(period: int, seed: int) -> float:
    """Test log return over that of a trader who knows the cycle. Its steepest bar moves as much as the noise does."""
    cycle = NOISE * period / (2 * np.pi) * np.sin(2 * np.pi * np.arange(BARS + 2) / period)
    data = prices(cycle[:BARS] + np.random.default_rng(seed).normal(0, NOISE, BARS).cumsum())
    env = TradingEnv(dict(data=data, period="test"))
    oracle = play(env, lambda obs: [float(np.sign(cycle[env.bar + 2] - cycle[env.bar + 1]))])
    return math.log1p(trained_on(data, seed)["total_return"]) / math.log(oracle.equity[-1])


def called_an_edge(seed: int, max_env_step: int | None = None) -> bool:
    return trained_on(prices(np.random.default_rng(seed).normal(0, 0.01, 2000).cumsum()), seed, max_env_step)["edge"]


def speed() -> None:
    for bars in (2000, 1_000_000):
        data = prices(np.random.default_rng(0).normal(0, 1e-4, bars).cumsum(), "min")
        env, actions = TradingEnv(dict(data=data)), list(np.random.default_rng(0).integers(3, size=(200_000, 1)))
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
            table.to_csv(path := Path(folder, "prices.csv"), index=False, float_format="%.4f", **style)
            started = time.perf_counter()
            load_prices(path)
            print(f"A million bars, {name} style: {time.perf_counter() - started:.1f} s")


def main() -> None:
    parts = sys.argv[1:] or ["speed", "cycle", "edges"]
    if "speed" in parts:
        speed()
    for period in (20, 40, 80) if "cycle" in parts else ():
        print(
            f"A cycle of {period} bars:", *(f"{share_of_the_oracle(period, seed):.0%}" for seed in range(3)), flush=True
        )
    if "edges" in parts:
        print(f"{sum(map(called_an_edge, range(20)))} of 20 random walks are called an edge")


if __name__ == "__main__":
    main()
