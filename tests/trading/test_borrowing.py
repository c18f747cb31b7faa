"""A long-only account buys only with its cash, unless leverage is asked for. Any loan is paid for."""

import numpy as np
import pandas as pd
import pytest

from dizoo.trading import TradingEnv
from dizoo.trading.backtest import contest, play
from dizoo.trading.baselines import MovingAverage, simple_strategies
from dizoo.trading.ledger import Ledger
from dizoo.trading.loading import load_market
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe_env import UniverseEnv
from tests.trading.series import frame, universe, walk

RISING = 100 * 1.01 ** np.arange(500)


def test_a_purchase_is_cut_to_the_cash_and_completed_when_there_is_more():
    ledger = Ledger([10, 10], fee=0)
    ledger.trade([1, 0])
    ledger.mark([30, 10])  # 1.5 in the first asset, and 0.5 in cash
    assert ledger.trade([1, 1]) == [pytest.approx((1, 10, 0.05, 0.5, 0, 2))] and ledger.cash == pytest.approx(0)
    assert ledger.trade([1, 1]) == [] and ledger.positions == pytest.approx([1, 0.5])
    ledger.trade([0, 1])
    assert ledger.units == pytest.approx([0, 0.1]) and ledger.positions == [0, 1]


def test_a_cut_purchase_pays_its_fee_from_the_same_cash():
    ledger = Ledger([10], fee=0.25)
    assert ledger.trade([3]) == [pytest.approx((0, 10, 0.08, 1, 0.2, 0.8))] and ledger.cash == pytest.approx(0)


def test_a_short_is_closed_even_without_the_cash_and_the_loan_is_paid_for():
    ledger = Ledger([10, 10], fee=0, borrow_rate=0.1)
    ledger.trade([3, -1])
    ledger.mark([10, 20])
    ledger.trade([3, 0])
    assert (ledger.units[1], ledger.cash) == pytest.approx((0, -1))
    ledger.mark([10, 20], years=2)
    assert ledger.equity == pytest.approx(0.5 - 0.2)


class Restless:
    """Holds the first symbol, and goes in and out of the others."""

    def __init__(self, count, positions):
        self.count, self.rng = count, np.random.default_rng(0)
        self.kind = float if positions == "continuous" else int

    def reset(self):
        pass

    def predict(self, obs):
        return np.append(1, self.rng.random(self.count - 1) < 0.8).astype(self.kind)


@pytest.mark.parametrize("positions", ["discrete", "continuous"])
@pytest.mark.parametrize("symbol", [["S0", "S1", "S2", "S3"], "all"], ids=["list", "all"])
@pytest.mark.parametrize(
    "keys",
    [{}, dict(max_weight=0.4), dict(rules=dict(function=lambda x, bar: 2 * x)), dict(rules=dict(max_leverage=3))],
    ids=["plain", "max_weight", "doubling rule", "max_leverage"],
)
def test_no_long_only_strategy_holds_more_than_its_equity(symbol, positions, keys):
    data = pd.concat([universe().query("symbol != 'S0'"), frame(RISING, open=RISING * 0.999, symbol="S0")])
    section = dict(data=data, symbol=symbol, long_only=True, positions=positions, fee=0.001, **keys)
    market = load_market(TradingConfig(**section))
    section |= dict(market=market, period=(market.first, len(market.time) - 1))
    make, rng = UniverseEnv if symbol == "all" else TradingEnv, np.random.default_rng(1)
    mine = {"mine": lambda obs: 1 * (rng.random(1 if symbol == "all" else 4) < 0.9)}
    records = contest(make, section, Restless(4, positions), mine, MovingAverage(5, 0))
    if "max_leverage" in keys.get("rules", {}):
        del records["agent"]  # which alone may borrow
    exposures = {name: record.weights.sum(1).max() for name, record in records.items() if name != "cash"}
    assert max(exposures.values()) < 1 + 1e-8 and exposures.get("agent", 1) > 0.99


def test_the_long_baselines_do_not_borrow_beside_an_agent_that_may():
    data = pd.concat([frame(walk(), symbol="A"), frame(RISING, symbol="B")])
    cfg = TradingConfig(data=data, symbol=["A", "B"])
    records = simple_strategies(load_market(cfg), (60, 499), cfg, 50, MovingAverage(5, 0))
    assert max(record.weights.sum(1).max() for record in records.values()) == pytest.approx(1)


def test_leverage_that_was_asked_for_pays_the_borrow_rate():
    keys = dict(data=frame(np.full(500, 10.0)), fee=0, borrow_rate=0.1, rules=dict(max_leverage=2), period=(100, 102))
    record = play(TradingEnv(keys), lambda obs: [2])  # the loan of 1 is held from a Tuesday to the Wednesday
    assert (1 - record.equity[-1], record.costs, -record.profits[0]) == pytest.approx([0.1 / 365.25] * 3)


@pytest.mark.parametrize("max_leverage", [None, 3])
def test_a_universes_rows_borrow_as_a_single_env_does(max_leverage):
    rules = dict(max_leverage=max_leverage, function=lambda x, bar: 2 * x)
    keys = dict(data=frame(walk()), period=(100, 200), fee=0.001, borrow_rate=0.2, long_only=True, rules=rules)
    batch, single = UniverseEnv(symbol="all", **keys), TradingEnv(keys)
    assert np.array_equal(batch.reset()[0][0], single.reset())
    for action in np.random.default_rng(0).choice(2, (99, 1), p=[0.2, 0.8]):
        (obs, rewards, *_), step = batch.step(action), single.step(action)
        assert rewards[0] == pytest.approx(step.reward, abs=1e-12) and obs[0] == pytest.approx(step.obs)
