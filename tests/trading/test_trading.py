import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite import serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.entry.cli import main
from dizoo.trading import TradingEnv, load_prices
from dizoo.trading.backtest import figures, play, verdict
from dizoo.trading.ledger import RUIN, Ledger
from dizoo.trading.market import load_market
from dizoo.trading.prices import ECB_RATES
from dizoo.trading.settings import TradingConfig
from tests.running import ROOT, config


def frame(close):
    return pd.DataFrame({"date": pd.date_range("2020-01-01", periods=len(close)), "close": close})


WALK = 100 * np.exp(np.random.default_rng(0).normal(0, 0.01, 500).cumsum())


def test_the_ledger_matches_an_account_worked_by_hand():
    ledger = Ledger(fee=0.25, price=10)
    ledger.advance(8, 1)  # buys 0.1 units for 0.8, and pays 0.2
    assert ledger.equity == pytest.approx(0.8)
    ledger.advance(20, 1)  # holds
    assert (ledger.equity, ledger.trades) == (pytest.approx(2.0), 1)
    ledger.advance(25, -1)  # sells 2.5 and then 1.5 short, and pays 1.0 on the 4.0
    assert (ledger.equity, ledger.turnover) == pytest.approx((1.5, 0.8 + 4.0 / 2.5))
    ledger.advance(20, -1)  # 0.06 units short gain 5 each
    assert ledger.equity == pytest.approx(1.8)
    ledger.advance(60, 0)
    assert (ledger.ruined, ledger.equity) == (True, RUIN)


def test_rewards_sum_to_the_log_return_and_the_end_of_data_is_a_time_limit():
    env, total, done = TradingEnv(dict(data=frame(WALK), fee=0.001, episode_length=50)), 0, False
    env.reset()
    while not done:
        _, reward, done, info = env.step(np.random.randint(3, size=1))
        total += reward
    assert total == pytest.approx(math.log(info["equity"])) and info["TimeLimit.truncated"]


def test_an_order_fills_at_the_close_after_the_one_observed():
    equity = play(TradingEnv(dict(data=frame(WALK), fee=0, period="test")), lambda obs: np.array([2]))
    assert equity[1] == 1 and equity[-1] == pytest.approx(WALK[-1] / WALK[401])


def test_later_prices_change_no_earlier_feature_and_periods_do_not_overlap():
    changed = np.append(WALK[:200], WALK[200:] * 3)
    first, second = (load_market(dict(TradingConfig(data=frame(close)))) for close in (WALK, changed))
    assert (first.features[:200] == second.features[:200]).all() and (first.features[200] != second.features[200]).any()
    assert first.periods == {"train": (60, 300), "validation": (300, 400), "test": (400, 499)}


def test_figures_by_hand():
    got = figures(np.array([1, 1.5, 0.75, 1.125]), bars_per_year=12)
    assert got == pytest.approx({"total_return": 0.125, "sharpe": 1.0, "max_drawdown": 0.5})
    assert figures(np.ones(5), 12)["sharpe"] is None


def test_a_losing_agent_is_called_one():
    text = verdict({"agent": {"total_return": -0.2}, "buy_and_hold": {"total_return": 0.1}})
    assert "lost 20.0% and lost to buy-and-hold (+10.0%)" in text


def test_the_shipped_rates_start_with_the_euro():
    prices = load_prices(ECB_RATES)
    assert prices.head(4).set_index("symbol")["close"].to_dict() == dict(CHF=1.6168, GBP=0.7111, JPY=133.73, USD=1.1789)
    assert prices["time"].iloc[0] == pd.Timestamp("1999-01-04") and len(prices) > 4 * 7000


@pytest.mark.parametrize(("encoding", "separator"), [("utf-8-sig", ","), ("utf-16", "\t"), ("utf-8", ";")])
def test_a_file_is_sorted_adjusted_and_cleaned(encoding, separator):
    text = "Date,Open,Close,Adj Close\n2024-01-03,18,20,10\n2024-01-02,null,null,null\n2024-01-01,8,10,5\n\n"
    Path("abc.csv").write_text(text.replace(",", separator), encoding, newline="\r\n")
    with pytest.warns(UserWarning, match="dropped 1 rows"):
        prices = load_prices("abc.csv")
    assert prices.drop(columns="time").to_dict("list") == dict(symbol=["abc"] * 2, open=[4, 9], close=[5, 10])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("day,close\n1,2", "needs a column named date or time"),
        ("date,close\n01/02/2024,2", "the time '01/02/2024'"),
        ('date,close\n2024-01-02,"1,5"', "the close '1,5'"),
        ("date,close\n2024-01-02,1", "has 1 bars, which is too few"),
        ("date,a,b\n2024-01-02,1,2", "must be one of the data's: a, b"),
        ("", "not a CSV file"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_with_the_reason(text, words):
    Path("p.csv").write_text(text)
    with pytest.raises(ConfigError, match=words):
        TradingEnv(dict(data="p.csv"))


def test_the_shipped_config_trains_prints_its_table_and_writes_the_backtest(capsys, with_reports):
    shipped = str(ROOT / "dizoo/trading/config.py")
    assert main(["-c", shipped, "--set", "env.fe=0.1"]) == 2
    assert "Did you mean env.fee?" in capsys.readouterr().err
    assert main(["-c", shipped, "--env-step", "2400", "--exp-name", "run"]) == 0
    assert "buy-and-hold" in capsys.readouterr().out and "buy-and-hold" in Path("run/report.html").read_text()
    results = json.loads(Path("run/backtest.json").read_text())
    assert list(results) == ["train", "validation", "test"]
    assert all(list(own) == ["agent", "cash", "buy_and_hold", "random"] for own in results.values())
    assert results["test"]["cash"] == dict(total_return=0, sharpe=None, max_drawdown=0, turnover=0, trades=0)
    best = json.loads(Path("run/result.json").read_text())["best_eval_value"]
    assert math.log1p(results["validation"]["agent"]["total_return"]) == pytest.approx(best)


@pytest.mark.parametrize("as_file", [True, False])
def test_a_run_is_not_resumed_on_other_prices_and_an_untrained_agent_is_called_one(as_file, capsys):
    def run(close, **options):
        frame(close).to_csv("p.csv", index=False)
        data = "p.csv" if as_file else frame(close).astype({"date": str}).set_index("date")
        serial_pipeline(config(TradingEnv, steps=40, log_level="info", env_keys=dict(data=data)), **options)

    run(WALK)
    assert "before any training" in capsys.readouterr().out
    run(WALK, resume=True)
    with pytest.raises(ConfigError, match="env data: '500 closes"):
        run(WALK[::-1], resume=True)
