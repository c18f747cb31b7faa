import math

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import ConfigError
from ding_lite.envs import check_env
from dizoo.trading import TradingEnv
from dizoo.trading.backtest import play
from dizoo.trading.figures import figures
from dizoo.trading.ledger import RUIN, Ledger
from dizoo.trading.loading import load_market
from dizoo.trading.market import periods_of
from dizoo.trading.portfolio import PortfolioEnv
from dizoo.trading.settings import TradingConfig
from tests.trading.series import frame, walk

WALK = walk()
PAIR = pd.concat([frame(WALK, symbol="A", open=WALK * 1.002), frame(walk(seed=1), symbol="B")])
KINDS = [
    dict(data=frame(WALK)),
    dict(data=frame(WALK, open=WALK * 0.997), positions="continuous"),
    dict(data=PAIR, symbol=["A", "B"], long_only=True),
    dict(data=PAIR, symbol=["A", "B"], positions="continuous"),
]


def test_the_ledger_matches_an_account_worked_by_hand_through_long_flip_short_and_ruin():
    ledger = Ledger([8], fee=0.2, slippage=0.05, borrow_rate=0.1)
    assert ledger.trade([1]) == [pytest.approx((0, 8, 0.1, 1, 0.2, 0.8))]  # 0.1 units for 0.8, and 0.2 in costs
    ledger.mark([20], years=1)
    assert ledger.trade([1]) == [] and ledger.equity == pytest.approx(2.0)
    ledger.mark([25])
    ledger.trade([-1])  # sells 2.5 and then 1.5 short, and pays 1.0 on the 4.0
    assert (ledger.equity, ledger.turnover) == pytest.approx((1.5, 0.8 + 4.0 / 2.5))
    ledger.mark([20], years=2)  # 0.06 units short gain 5 each, and borrowing 1.5 costs 0.3
    assert ledger.equity == pytest.approx(1.5)
    ledger.mark([46])
    assert (ledger.ruined, ledger.equity, ledger.trade([1])) == (True, RUIN, [])


def test_a_portfolio_shares_the_equity_and_a_held_asset_keeps_its_units():
    ledger = Ledger([10, 10], fee=0.25)
    assert [trade.units for trade in ledger.trade([1, -1])] == pytest.approx([0.04, -0.04])
    ledger.mark([20, 10])
    assert ledger.trade([1, 0]) == [pytest.approx((1, 10, 0.04, 0, 0.1, 1.1))]
    ledger.mark([30, 99])
    assert ledger.equity == pytest.approx(1.5)


def random_episode(cfg, seed):
    env, rewards, done = TradingEnv(cfg | dict(period="train")), [], False
    env.reset()
    env.action_space.seed(seed)
    while not done:
        _, reward, done, info = env.step(env.action_space.sample())
        rewards.append(reward)
    return rewards, info


@pytest.mark.parametrize("kind", KINDS, ids=range(4))
def test_rewards_sum_to_the_log_return_and_higher_costs_never_help(kind):
    check_env(lambda: TradingEnv(kind), steps=300)
    for seed in range(2):
        for cost in ("fee", "slippage", "borrow_rate"):
            equities = []
            for value in (0, 0.001, 0.02):
                rewards, info = random_episode(kind | {cost: value}, seed)
                assert sum(rewards) == pytest.approx(math.log(info["equity"])) and info["TimeLimit.truncated"]
                equities.append(info["equity"])
            assert equities == sorted(equities, reverse=True)
            assert equities[0] > equities[2] or (cost == "borrow_rate" and kind.get("long_only"))


def test_ruin_ends_the_episode_truly():
    env, done = (
        TradingEnv(dict(data=frame(np.where(np.arange(500) < 450, 1.0, 3.0)), real_moves="all", period="test")),
        False,
    )
    env.reset()
    while not done:
        _, _, done, info = env.step(np.array([0]))
    assert (env.bar, info) == (450, {"equity": RUIN, "TimeLimit.truncated": False})


def test_an_order_fills_at_the_next_open_or_without_opens_at_the_next_close():
    for columns, price in (({}, WALK[400]), (dict(open=WALK * 0.9), WALK[400] * 0.9)):
        record = play(TradingEnv(dict(data=frame(WALK, **columns), fee=0, period="test")), lambda obs: [1])
        assert record.equity[-1] == pytest.approx(WALK[-1] / price) and [bar for bar, _ in record.trades] == [400]


def volatility(bars):
    return bars["close"].pct_change().rolling(70).std()


@pytest.mark.parametrize("bar", [90, 200, 298])
def test_changing_prices_after_a_bar_changes_nothing_up_to_it(bar):
    def history(close):
        data = frame(close, open=close * 1.001, volume=close, mood=np.sin(close))
        env = TradingEnv(dict(data=data, period="train", features=volatility, extra_columns=["mood"]))
        seen = [env.reset().tolist()]
        while env.bar <= bar:
            obs, reward, _, _ = env.step(np.array([env.bar % 3]))
            seen.append([*obs, reward])
        return seen

    first, second = history(WALK), history(np.where(np.arange(500) > bar, walk(seed=5) * 1.2, WALK))
    assert first[:-1] == second[:-1] and first[-1] != second[-1] and np.isfinite(first[0]).all()


@pytest.mark.parametrize(
    "function",
    [
        lambda bars: bars["close"].shift(-1),
        lambda bars: bars["close"].rolling(5, center=True, min_periods=1).mean(),
        lambda bars: bars["close"] / bars["close"].mean(),
        lambda bars: bars["close"].rank(),
        lambda bars: bars["close"].where(bars.index % 7 == 0).bfill(),
    ],
)
def test_a_feature_function_that_looks_ahead_is_refused(function):
    with pytest.raises(ConfigError, match="looks ahead"):
        TradingEnv(dict(data=frame(WALK), features=function))


CLOSE = pd.Series(WALK)


@pytest.mark.parametrize("label", [CLOSE.shift(-1), np.sign(CLOSE.diff().shift(-1)), CLOSE.shift(-5) / CLOSE - 1])
def test_a_column_that_is_a_label_is_refused(label):
    with pytest.raises(ConfigError, match="'tip' all but gives the next"):
        TradingEnv(dict(data=frame(WALK, tip=label), extra_columns=["tip"]))


def periods(**keys):
    own = TradingConfig(data=frame(WALK), **keys)
    return list(periods_of(load_market(own), own).values())


def test_periods_by_share_by_date_and_by_fold():
    assert periods() == [(60, 299), (299, 399), (399, 499)]
    dates = frame(WALK)["date"]
    assert periods(validation_start=str(dates[300].date()), test_start=dates[400]) == periods()
    assert [periods(folds=2, fold=1), periods(folds=2)] == [
        [(60, 299), (299, 399), (399, 449)],
        [(60, 349), (349, 449), (449, 499)],
    ]
    with pytest.raises(ConfigError, match="too few: test 0"):
        periods(test_start="2030-01-01")
    with pytest.raises(ConfigError, match="10 bars, which is too few"):
        TradingEnv(dict(data=frame(WALK[:10])))


def test_figures_by_hand_and_years_by_the_datas_own_spacing():
    got = figures(np.array([1, 1.5, 0.75, 1.125]), bars_per_year=12)
    assert got == pytest.approx(
        dict(total_return=0.125, sharpe=1.0, max_drawdown=0.5, cagr=1.125**4 - 1, volatility=2, sortino=2)
        | dict(calmar=(1.125**4 - 1) / 0.5)
    )
    assert figures(np.ones(5), 12)["sharpe"] is None
    hourly = frame(WALK).assign(date=pd.date_range("2024-01-01", periods=500, freq="h"))
    assert [round(load_market(TradingConfig(data=data)).bars_per_year) for data in (frame(WALK), hourly)] == [261, 8766]


def test_a_teams_rewards_are_each_agents_own_profit_and_sum_to_the_log_return():
    keys = dict(symbol=["USD", "JPY", "GBP"], fee=0.001, borrow_rate=0.05, period="validation")
    team, whole = PortfolioEnv(keys), TradingEnv(keys)
    assert team.reset()["agent_state"].shape == (3, len(whole.reset()) // 3)
    for action in np.random.default_rng(0).integers(3, size=(200, 3)):
        action[2] = 1  # flat
        step = team.step(action)
        assert step.reward.sum() == pytest.approx(whole.step(action).reward, abs=1e-12)
        assert abs(step.reward[2]) <= step.reward.sum() ** 2 + 1e-15
        assert step.obs["agent_state"][:, -1].tolist() == (action - 1).tolist()
