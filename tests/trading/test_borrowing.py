"""An account buys only with its cash, unless leverage is asked for. Any loan is paid for."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main
from dizoo.trading.backtest import Agent, contest, play, play_agent
from dizoo.trading.baselines import FittedBaselines, MovingAverage, simple_strategies
from dizoo.trading.ledger import Ledger
from dizoo.trading.loading import load_market
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe_env import UniverseEnv
from tests.trading.series import BRIEFLY, frame, load, train, universe, walk

LISTED = ["S0", "S1", "S2", "S3"]
RISING = 100 * 1.01 ** np.arange(500)


def test_a_purchase_is_cut_to_the_cash_and_then_keeps_its_units():
    ledger = Ledger([10, 10], fee=0)
    ledger.trade([1, 0])
    ledger.mark([30, 10])  # 1.5 in the first asset, and 0.5 in cash
    assert ledger.trade([1, 1]) == [pytest.approx((1, 10, 0.05, 0.5, 0, 2))] and ledger.cash == pytest.approx(0)
    ledger.mark([30, 90])
    assert ledger.trade([1, 1]) == [] and ledger.positions == [1, 1]
    ledger.trade([0, 1])
    assert ledger.units == pytest.approx([0, 0.05])


def test_a_purchase_with_no_cash_at_all_waits_for_some():
    ledger = Ledger([10, 10], fee=0)
    ledger.trade([2, 0])
    assert ledger.trade([2, 1]) == [] and ledger.positions == [2, 0]
    ledger.trade([0, 1])
    assert ledger.units == pytest.approx([0, 0.05])


@pytest.mark.parametrize("long_only", [False, True])
@pytest.mark.parametrize("rules", [None, dict(stop_loss=0.5)])
def test_an_unchanged_action_trades_nothing_after_a_cut_purchase(long_only, rules):
    data = pd.concat([frame(RISING, symbol="A"), frame(RISING**2, symbol="B")])
    env = TradingEnv(dict(data=data, symbol=["A", "B"], long_only=long_only, rules=rules, fee=0, period=(100, 400)))
    env.reset()
    for bar in range(300):
        step = env.step(np.array([1, int(bar >= 50)]) - env.lowest)
        assert len(env.trades) == (bar in (0, 50))
    assert env.ledger.cash == pytest.approx(0) and step.obs[-2:].tolist() == [1, 1]


def test_a_cut_purchase_pays_its_fee_from_the_same_cash():
    ledger = Ledger([10], fee=0.25)
    assert ledger.trade([3]) == [pytest.approx((0, 10, 0.08, 1, 0.2, 0.8))] and ledger.cash == pytest.approx(0)


def test_what_a_short_was_sold_for_buys_nothing():
    ledger = Ledger([10, 10], fee=0)
    ledger.trade([3, -1])
    assert ledger.units == pytest.approx([0.1, -0.05])


@pytest.mark.parametrize(("halted", "units"), [((), [0.02, 0.02, 0]), ([0], [0.025, 0.015, 0])])
def test_longs_are_sold_to_close_a_short_that_costs_more_than_the_cash(halted, units):
    ledger = Ledger([10, 10, 10], fee=0, unit=0.25)
    ledger.trade([1, 1, -1])
    ledger.mark([50, 50, 50])  # the cash is 0.75, and the short costs 1.25
    ledger.trade([1, 1, 0], halted=halted)
    assert ledger.units == pytest.approx(units) and ledger.cash == pytest.approx(0) and ledger.positions == [1, 1, 0]


def test_no_orders_leave_the_cash_negative_or_lose_money_unaccounted():
    rng, prices = np.random.default_rng(0), np.full(4, 10.0)
    for _ in range(100):
        ledger = Ledger(prices.tolist(), fee=0.01)
        for now in prices * np.exp(rng.normal(0, 0.2, (20, 4)).cumsum(0)):
            ledger.mark(now.tolist())
            cash, trades = ledger.cash, ledger.trade(rng.choice([-1, 0, 1, 3], 4).tolist())
            paid = sum(trade.units * trade.price + trade.cost for trade in trades)
            assert ledger.ruined or (ledger.cash > -1e-8 and ledger.cash == pytest.approx(cash - paid, abs=1e-8))


class Restless:
    """Holds the first symbol, and goes in and out of the others."""

    def __init__(self, count, positions, lowest):
        self.count, self.rng = count, np.random.default_rng(0)
        self.offset = 0 if positions == "continuous" else -lowest
        self.kind = float if positions == "continuous" else int

    def reset(self):
        pass

    def predict(self, obs):
        return np.append(1, self.rng.random(self.count - 1) < 0.8).astype(self.kind) + self.offset


@pytest.mark.parametrize(
    ("symbol", "positions", "lowest"),
    [(LISTED, "discrete", 0), (LISTED, "continuous", -1), ("all", "discrete", -1), ("all", "continuous", 0)],
    ids=["list, long only", "list, may short", "all, may short", "all, long only"],
)
@pytest.mark.parametrize(
    "keys",
    [{}, dict(max_weight=0.4), dict(rules=dict(function=lambda x, bar: 2 * x)), dict(rules=dict(max_leverage=3))],
    ids=["plain", "max_weight", "doubling rule", "max_leverage"],
)
def test_no_strategy_holds_more_than_its_equity(symbol, positions, keys, lowest):
    data = pd.concat([universe().query("symbol != 'S0'"), frame(RISING, open=RISING * 0.999, symbol="S0")])
    section = dict(data=data, symbol=symbol, long_only=not lowest, positions=positions, fee=0.001, **keys)
    market = load_market(TradingConfig(**section))
    section |= dict(market=market, period=(market.first, len(market.time) - 1))
    make, rng = UniverseEnv if symbol == "all" else TradingEnv, np.random.default_rng(1)
    mine = {"mine": lambda obs: 1 * (rng.random(1 if symbol == "all" else 4) < 0.9)}
    agent = play_agent(make, section, Agent(Restless(4, positions, lowest), {}))
    records = {"agent": agent} | contest(make, section, len(agent.trades), mine, FittedBaselines(MovingAverage(5, 0)))
    if "max_leverage" in keys.get("rules", {}):
        del records["agent"]  # which alone may borrow
    exposures = {name: record.weights.sum(1).max() for name, record in records.items() if name != "cash"}
    assert max(exposures.values()) < 1 + 1e-8 and exposures.get("agent", 1) > 0.99


def test_the_long_baselines_do_not_borrow_beside_an_agent_that_may():
    data = pd.concat([frame(walk(), symbol="A"), frame(RISING, symbol="B")])
    cfg = TradingConfig(data=data, symbol=["A", "B"], rules=dict(max_leverage=2))
    records = simple_strategies(load_market(cfg), (60, 499), cfg, 50, FittedBaselines(MovingAverage(5, 0)))
    assert max(record.weights.sum(1).max() for record in records.values()) == pytest.approx(1)


def test_leverage_that_was_asked_for_pays_the_borrow_rate():
    keys = dict(data=frame(np.full(500, 10.0)), fee=0, borrow_rate=0.1, rules=dict(max_leverage=2), period=(100, 102))
    record = play(TradingEnv(keys), lambda obs: [2])  # the loan of 1 is held from a Tuesday to the Wednesday
    assert (1 - record.equity[-1], record.costs, -record.profits[0]) == pytest.approx([0.1 / 365.25] * 3)


def test_a_format_2_folder_is_backtested_with_its_free_loans(capsys):
    frame(RISING).to_csv("p.csv", index=False)
    Path("doubling.py").write_text(
        "main_config = dict(env=dict(type='trading', rules=lambda x, bar: 2), policy=dict(type='dqn'))"
    )
    train("p.csv", BRIEFLY, fee=0, borrow_rate=0.5, rules=lambda x, bar: 2)
    growth = RISING[-1] / RISING[400] - 1
    assert load("run/backtest.json")["test"]["agent"]["total_return"] == pytest.approx(growth)
    capsys.readouterr()
    assert main(["signal", "run", "-c", "doubling.py", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["symbols"]["p"]["share_of_equity"] == 1
    Path("run/ckpt/ckpt_last.pth.tar").replace("run/ckpt/ckpt_best.pth.tar")
    for path, key in (Path("run/verdict.json"), "checkpoint"), (Path("run/result.json"), "policy"):
        path.write_text(json.dumps({name: value for name, value in load(path).items() if name != key}))
    assert main(["backtest", "run", "-c", "doubling.py", "-o", "again"]) == 0
    again = load("again/backtest.json")["test"]["agent"]
    assert (again["total_return"], again["costs"]) == pytest.approx((2 * growth, 0))
    assert "borrows up to 100.0%" in capsys.readouterr().err


@pytest.mark.parametrize(("max_leverage", "free_loans"), [(None, False), (3, False), (None, True)])
def test_a_universes_rows_borrow_as_a_single_env_does(max_leverage, free_loans):
    rules = dict(max_leverage=max_leverage, function=lambda x, bar: 2 * x)
    keys = dict(data=frame(walk()), period=(100, 200), fee=0.001, borrow_rate=0.2, long_only=True, rules=rules)
    batch, single = UniverseEnv(symbol="all", **keys), TradingEnv(keys)
    batch.market, single.market = (replace(env.market, free_loans=free_loans) for env in (batch, single))
    assert np.array_equal(batch.reset()[0][0], single.reset())
    for action in np.random.default_rng(0).choice(2, (99, 1), p=[0.2, 0.8]):
        (obs, rewards, *_), step = batch.step(action), single.step(action)
        assert rewards[0] == pytest.approx(step.reward, abs=1e-12) and obs[0] == pytest.approx(step.obs)
