"""Real weights, `env.rules`, and a subclass's own rules."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import ConfigError
from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main
from tests.trading.series import BRIEFLY, frame, load, train, walk

SHORT, FLAT, LONG = 0, 1, 2
RISING = 100 * 1.01 ** np.arange(500)


def positions(data, actions, **keys):
    """The real weights after each step, from bar 100 on."""
    env, weights = TradingEnv(dict(data=data, period=(100, 100 + len(actions)), fee=0) | keys), []
    env.reset()
    for action in actions:
        obs, *_ = env.step(np.atleast_1d(action))
        weights.append(env.ledger.real_positions())
        assert keys.get("positions") != "continuous" or obs[-1] == pytest.approx(weights[-1][-1])
    return np.squeeze(weights)


def test_a_steady_weight_is_kept_within_min_trade_and_is_what_the_agent_sees():
    weights = positions(frame(RISING), [-0.5] * 300, positions="continuous")
    assert -0.57 < weights.min() < -0.55 and weights.max() == pytest.approx(-0.5)


def test_a_discrete_short_keeps_its_units_and_a_cap_rebalances_it():
    assert positions(frame(RISING), [SHORT] * 60)[-1] == pytest.approx(-(1.01**59) / (2 - 1.01**59))
    capped = positions(frame(RISING), [SHORT] * 300, rules=dict(max_leverage=1.5))
    assert -1.55 < capped.min() < -1.5 and (np.diff(capped) > 0.4).sum() > 5
    assert positions(frame(RISING), [LONG] * 3, rules=dict(max_leverage=0.5))[0] == pytest.approx(0.5)


def test_a_stop_loss_goes_flat_until_the_agent_asks_for_something_else():
    """The short fills at bar 101 and is 3% down at bar 104's close, so it is closed at bar 105."""
    weights = positions(frame(RISING), [SHORT] * 8 + [FLAT, SHORT], rules=dict(stop_loss=0.025))
    assert np.sign(weights).tolist() == [-1] * 4 + [0] * 5 + [-1]


def test_a_volatility_target_sizes_the_position():
    data = frame(100 * np.exp(0.01 * (np.arange(500) % 2)))
    yearly = 0.01 * np.sqrt(TradingEnv(dict(data=data)).market.bars_per_year)
    for keys, size in [({}, 0.5), (dict(max_leverage=3), 2), ({}, 1)]:
        rules = keys | dict(volatility_target=yearly * (0.5 if size == 0.5 else 2))
        assert positions(data, [LONG] * 2, rules=rules)[0] == pytest.approx(size, rel=1e-4)


@pytest.mark.parametrize(("start", "held"), [(True, [0, 1, 1, 1, 0]), ("12:00", [0, 1, 1, 0, 0])])
def test_nothing_is_held_overnight(start, held):
    hours = pd.to_timedelta(np.tile([10, 11, 12, 13, 14], 100), unit="h")
    data = frame(walk()).assign(date=pd.bdate_range("2024-01-01", periods=100).repeat(5) + hours)
    weights = positions(data, [LONG] * 14, rules=dict(flat_at_session_end=start))
    assert weights[4:].round().tolist() == held * 2
    with pytest.raises(ConfigError, match="needs several bars in a day"):
        TradingEnv(dict(data=frame(walk()), rules=dict(flat_at_session_end=start)))


@pytest.mark.parametrize(("start", "held"), [(True, [0, 1, 1, 1, 0]), ("00:00", [0, 1, 1, 0, 0])])
def test_a_session_that_runs_through_midnight_ends_at_its_own_close(start, held):
    hours = pd.to_timedelta(np.tile([8, 9, 10, 11, 12], 100), unit="h")
    times = (pd.bdate_range("2024-01-01", periods=100).repeat(5) + hours).tz_localize("Australia/Brisbane")
    weights = positions(frame(walk()).assign(date=times), [LONG] * 14, rules=dict(flat_at_session_end=start))
    assert weights[4:].round().tolist() == held * 2


def test_a_portfolio_may_concentrate_under_its_gross_limit():
    data = pd.concat(frame(np.full(500, 10.0), symbol=name) for name in "ABCD")
    actions = [[LONG, FLAT, FLAT, FLAT], [LONG, SHORT, FLAT, FLAT], [LONG, SHORT, LONG, LONG]]
    shares = positions(data, actions, symbol=list("ABCD"), max_weight=0.4) / 4
    assert shares == pytest.approx(np.array([[0.4, 0, 0, 0], [0.4, -0.4, 0, 0], [0.25, -0.25, 0.25, 0.25]]))


def test_risk_aversion_takes_half_the_squared_return():
    env = TradingEnv(dict(data=frame(RISING), period="test", fee=0, risk_aversion=10))
    env.reset()
    assert [env.step([LONG]).reward for _ in range(2)][1] == pytest.approx(np.log(1.01) - 5 * np.log(1.01) ** 2)


def always_short(position, bar):
    assert len(bar.close) == len(pd.bdate_range("2000-01-03", bar.time))
    return -0.25


class ShortByStep(TradingEnv):
    def step(self, action):
        return super().step(np.array([SHORT]))


class ShortByStepTo(TradingEnv):
    def step_to(self, positions):
        return super().step_to([-1])


@pytest.mark.parametrize(
    ("key", "value", "position"),
    [("type", "ShortByStep", -1), ("type", "ShortByStepTo", -1), ("rules", "always_short", -0.25)],
)
def test_a_users_rule_binds_the_agent_everywhere_but_no_baseline_and_cannot_be_forgotten(key, value, position, capsys):
    frame(close := walk()).to_csv("p.csv", index=False)
    train("p.csv", BRIEFLY, fee=0, **{"kind" if key == "type" else key: globals()[value]})
    results, trades = load("run/backtest.json")["test"], pd.read_csv("run/trades.csv")
    assert trades["position"].tolist() == [position] * 3
    assert results["agent"]["total_return"] == pytest.approx(position * (close[-1] / close[400] - 1))
    assert results["buy_and_hold"]["total_return"] == pytest.approx(close[-1] / close[400] - 1)
    plain = "main_config = dict(env=dict(type='trading'), policy=dict(type='dqn'))\n"
    Path("plain.py").write_text(plain)
    Path("own.py").write_text(f"from {__name__} import {value}\n{plain}main_config['env'][{key!r}] = {value}")
    for command in "signal", "backtest":
        assert main([command, "run"]) == main([command, "run", "-c", "plain.py"]) == 2
    assert capsys.readouterr().err.count("-c") == 4
    assert main(["signal", "run", "-c", "own.py", "--position", "long"]) == 0
    assert f"short, position {position} (from 1)" in capsys.readouterr().out
    assert main(["backtest", "run", "-c", "own.py", "-o", "again"]) == 0
    assert load("again/backtest.json")["test"] == results


def test_a_subclass_that_takes_two_bars_for_a_step_is_recorded_bar_by_bar():
    class Slow(TradingEnv):
        def step(self, action):
            first = super().step([LONG])
            return first if first.done else super().step([LONG])

    train(frame(walk()), BRIEFLY, kind=Slow)
    curves = pd.read_csv("run/equity.csv")
    assert curves["agent"].tolist() == curves["buy_and_hold"].tolist()


def test_leverage_that_has_drifted_far_is_mentioned(capsys):
    train(frame(100 * 1.004 ** np.arange(500)), BRIEFLY, kind=ShortByStep)
    assert "exposure drifted to 2.9 times its equity" in capsys.readouterr().out


@pytest.mark.parametrize("symbol", ["A", "all"])
def test_a_signal_is_flat_only_near_the_sessions_end(symbol, capsys):
    times = pd.bdate_range("2024-01-01", periods=100).repeat(5) + pd.to_timedelta(np.tile(range(10, 15), 100), unit="h")
    data = pd.concat(frame(walk(), symbol=name).assign(date=times) for name in "AB")
    rules = f"dict(flat_at_session_end=True, function='{__name__}:always_long')"
    Path("own.py").write_text(f"main_config = dict(env=dict(type='trading', rules={rules}), policy=dict(type='dqn'))")
    train(data, BRIEFLY, symbol=symbol, rules=dict(flat_at_session_end=True, function=always_long))
    for last, word in {-3: "long", -2: "flat"}.items():
        data[data["date"] <= times[last]].to_csv("today.csv", index=False)
        assert main(["signal", "run", "-c", "own.py", "--data", "today.csv"]) == 0
        assert f"A: {word}," in capsys.readouterr().out


def always_long(position, bar):
    return 1


def signal_after(capsys, close, function, *flags, **keys):
    frame(close).to_csv("p.csv", index=False)
    rules = keys.pop("rules", {}) | dict(function=f"{__name__}:{function.__name__}")
    Path("own.py").write_text(f"main_config = dict(env=dict(type='trading', rules={rules}), policy=dict(type='dqn'))")
    train("p.csv", BRIEFLY, rules=rules, episode_length=20, **keys)
    capsys.readouterr()
    assert main(["signal", "run", "-c", "own.py", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)["symbols"]["p"]


def test_a_signal_remembers_a_stop_from_long_ago(capsys):
    close = np.where(np.arange(500) < 420, 100.0, 85.0)
    assert signal_after(capsys, close, always_long, rules=dict(stop_loss=0.05))["position"] == 0


def test_a_signals_share_is_the_one_to_order_not_the_one_that_a_replay_drifted_to(capsys):
    assert signal_after(capsys, RISING, always_short)["share_of_equity"] == -0.25


def test_under_max_weight_a_full_position_is_still_called_1(capsys):
    found = signal_after(capsys, walk(), always_long, "--position", "long", max_weight=0.2)
    assert (found["position"], found["previous_position"], found["share_of_equity"]) == (1, 1, 0.2)


def test_a_users_rule_may_not_short_where_only_longs_are_allowed():
    with pytest.raises(ConfigError, match="long_only is set"):
        positions(frame(walk()), [0], rules=always_short, long_only=True)
