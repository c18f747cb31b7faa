"""The baselines, the verdict, the tear sheet's figures, tuning and the signal's warnings."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import ConfigError
from ding_lite.entry import tune
from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main
from dizoo.trading.features import users_features
from dizoo.trading.figures import returns_by
from dizoo.trading.luck import block_interval, judge
from tests.running import config
from tests.trading.series import BRIEFLY, frame, load, train, walk

PAIR = pd.concat([frame(walk(), symbol="A"), frame(walk(seed=1), symbol="B")])


def curves(run="run"):
    return pd.read_csv(f"{run}/equity.csv", parse_dates=["time"]).query("split == 'test'").set_index("time")


@pytest.mark.parametrize("symbol", [["A", "B"], "all"], ids=["list", "all"])
def test_equal_weight_rebalances_and_the_users_rule_meets_no_rules(symbol):
    mine = dict(evaluation=dict(baselines={"=long": lambda obs: [2, 2] if symbol != "all" else 2}))
    train(PAIR, BRIEFLY, more=mine, symbol=symbol, fee=0, min_trade=0, rules=dict(max_leverage=0.1))
    returns = np.diff(prices := np.stack([walk(), walk(seed=1)], 1)[400:], axis=0) / prices[:-1]
    assert curves()["equal_weight"].iloc[-1] == pytest.approx((1 + returns.mean(1)).prod())
    assert (
        curves()["'=long"].iloc[-1]
        == curves()["buy_and_hold"].iloc[-1]
        == pytest.approx((prices[-1] / prices[0]).mean())
    )


def test_the_moving_average_is_chosen_on_validation_and_pays_the_same_costs():
    trend = np.exp(0.2 * np.sin(np.arange(500) / 12))
    first, second = (
        train(frame(np.append(trend[:400], rest)), BRIEFLY, fee=0.001).run_dir
        for rest in (trend[400:], walk(100) / 100)
    )
    chosen = load(first / "verdict.json")["moving_average"]
    assert chosen == load(second / "verdict.json")["moving_average"] == [5, -1]
    equity, units, side = 1.0, 0.0, 0
    for bar in range(399, 499):
        equity += units * (trend[bar + 1] - trend[bar])
        if (wanted := 1 if trend[bar] > trend[bar - 4 : bar + 1].mean() else -1) != side:
            equity = (equity - 0.001 * abs(units) * trend[bar + 1]) / 1.001
            units, side = wanted * equity / trend[bar + 1], wanted
    assert curves(first)["moving_average"].iloc[-1] == pytest.approx(equity)


def test_a_half_invested_agent_is_not_worse_for_its_risk_and_a_smoother_one_is_better():
    returns = np.random.default_rng(0).normal(0.002, 0.01, 1000)
    held, half, smooth = ((1 + x).cumprod() for x in (returns, returns / 2, returns / 10 + 0.0005))
    verdict = judge(half, held, bars_per_year=250)
    assert verdict.high < 0 and verdict.sharpe_lead == pytest.approx([0, 0, 0], abs=1e-9)
    assert "50% of buy-and-hold's risk" in verdict.risk_sentence and "cannot be told" in verdict.risk_sentence
    assert (verdict := judge(smooth, held)).risk_adjusted_edge and not verdict.edge
    assert not judge(smooth, held, unseen=False).risk_adjusted_edge


def test_twenty_tries_widen_an_interval_as_bonferroni_says():
    returns = np.random.default_rng(0).normal(size=400)
    assert np.ptp(block_interval(returns, 20)) / np.ptp(block_interval(returns)) == pytest.approx(3.023 / 1.96, 1e-3)


@pytest.mark.slow
def test_the_figures_are_empyricals():
    import empyrical

    train(PAIR, symbol=["A", "B"])
    ours, returns = load("run/backtest.json")["test"]["random"], curves().iloc[:, 1:].pct_change().dropna()
    year, random = dict(annualization=499 / (np.ptp(frame(walk())["date"]).days / 365.25)), returns["random"]
    theirs = dict(cagr=empyrical.cagr, volatility=empyrical.annual_volatility, sharpe=empyrical.sharpe_ratio)
    theirs |= dict(sortino=empyrical.sortino_ratio, calmar=empyrical.calmar_ratio)
    expected = {name: function(random, **year) for name, function in theirs.items()}
    expected |= dict(max_drawdown=-empyrical.max_drawdown(random), beta=empyrical.beta(random, returns["buy_and_hold"]))
    assert {name: ours[name] for name in expected} == pytest.approx(expected)
    months = returns_by("M", curves().index.to_numpy(), curves()["random"].to_numpy())
    assert list(months.values()) == pytest.approx(empyrical.aggregate_returns(random, "monthly").tolist())


@pytest.mark.slow
def test_a_study_opens_the_test_period_once_for_its_winner_and_counts_its_tries(capsys):
    env = dict(type="trading", data=frame(walk()), evaluator_env_num=1, n_evaluator_episode=1, folds=2)
    cfg = config(
        None,
        steps=200,
        env_keys=env,
        policy_keys=dict(compile=False),
        log_level="info",
        tune=dict(trials=3, seeds=2, workers=1),
    )
    tune(cfg)
    assert sorted(Path("run").rglob("verdict.json")) == [
        Path("run/best/fold1/verdict.json"),
        Path("run/best/verdict.json"),
    ]
    assert load("run/trials/0/config.json")["env"]["fold"] == 1 and load("run/best/verdict.json")["tries"] == 3
    assert "the best of 3 tries" in capsys.readouterr().out
    with pytest.raises(ConfigError, match=r"env\.test_start cannot be tuned"):
        tune(cfg | dict(tune=dict(space={"env.test_start": [0.8, 0.9]})))


@pytest.mark.slow
def test_an_extended_study_tests_its_winner_again_and_keeps_the_earlier_run():
    env = dict(type="trading", data=frame(walk()), evaluator_env_num=1, n_evaluator_episode=1)
    cfg = config(
        None,
        steps=200,
        env_keys=env,
        policy_keys=dict(compile=False),
        tune=dict(seeds=2, workers=1, space={"env.window": [3, 5]}),
    )
    tune(cfg, trials=2)
    for _ in range(2):
        trials = tune(cfg, trials=3, resume=True).result["trials"]
    assert {trial["state"] for trial in trials} == {"finished"}
    tries = {path.parent.name: load(path)["tries"] for path in Path("run").glob("*/verdict.json")}
    assert tries == {"best": 3, "earlier_best_1": 2}


@pytest.mark.parametrize("key", ["env.symbol", "env.columns.close"])
def test_a_study_may_not_choose_its_prices(key):
    env = dict(type="trading", data=PAIR, symbol="A", n_evaluator_episode=1)
    with pytest.raises(ConfigError, match="scored on other prices"):
        TradingEnv._keys_for_trials(env, [key])


def test_the_backtest_pays_the_costs_of_evaluation_whatever_training_paid():
    frame(close := walk()).to_csv("p.csv", index=False)
    train("p.csv", fee=0, more=dict(evaluation=dict(env=dict(fee=0.01))))
    assert main(["backtest", "run", "-o", "again"]) == 0
    for folder in "run", "again":
        held = load(f"{folder}/backtest.json")["test"]["buy_and_hold"]
        assert held["total_return"] == pytest.approx(close[-1] / close[400] / 1.01 - 1)


def running_sum(bars):
    return pd.DataFrame(dict(flow=np.sign(bars["close"].diff()).cumsum(), smooth=bars["close"].ewm(span=10).mean()))


def test_a_feature_that_depends_on_the_start_is_named_and_its_signal_needs_the_same_start(capsys):
    bars = frame(walk(600))
    for name, part in dict(p=bars[:500], longer=bars, later=bars[50:]).items():
        part.to_csv(f"{name}.csv", index=False)
    Path("own.py").write_text(
        f"main_config = dict(env=dict(type='trading', features='{__name__}:running_sum'), policy=dict(type='dqn'))"
    )
    train("p.csv", BRIEFLY, features=running_sum)
    assert "'flow' of env.features depends on where the history starts" in (said := capsys.readouterr().out)
    assert "smooth" not in said and main(["signal", "run", "-c", "own.py", "--data", "longer.csv"]) == 0
    assert main(["signal", "run", "-c", "own.py", "--data", "later.csv"]) == 2
    assert "starts where training's did, on 2000-01-03" in capsys.readouterr().err


def test_a_signal_warns_of_a_stale_column_and_an_old_bar(capsys):
    bars = frame(walk(), mood=np.sin(np.arange(500)))
    bars.assign(date=pd.date_range(end=pd.Timestamp.now().normalize(), periods=500)).to_csv("fresh.csv", index=False)
    bars.assign(mood=bars["mood"][:450]).to_csv("old.csv", index=False)
    train("fresh.csv", BRIEFLY, extra_columns=["mood"])

    def warnings(file):
        capsys.readouterr()
        assert main(["signal", "run", "--data", file, "--json"]) == 0
        return json.loads(capsys.readouterr().out)["warnings"]

    stale, old = warnings("old.csv")
    assert "'mood' has had no value since 2001-09-21" in stale and "days old" in old and warnings("fresh.csv") == []


def test_a_backtest_on_other_prices_of_the_same_times_is_not_called_unseen(capsys):
    train(frame(walk()), BRIEFLY)
    for name, shift in dict(same=0, later=1000).items():
        frame(walk(seed=3)).assign(date=lambda x, days=shift: x["date"] + pd.Timedelta(days=days)).to_csv(
            f"{name}.csv", index=False
        )
        assert main(["backtest", "run", "--data", f"{name}.csv", "-o", name]) == 0
        assert load(f"{name}/verdict.json")["unseen"] == bool(shift) == ("overlap" not in capsys.readouterr().out)


def test_a_signal_warns_of_a_blank_newest_cell_but_not_of_a_monthly_figure_that_is_not_due():
    bars = frame(walk(), symbol="A", daily=1.0, monthly=np.where(np.arange(500) % 21, np.nan, 1.0))
    bars = bars.rename(columns=dict(date="time"))
    bars.loc[499, "daily"] = np.nan
    (note,) = users_features(bars, ["daily", "monthly"], None, False).stale
    assert "'daily' has had no value since" in note


def test_a_signal_names_a_newer_run_and_takes_a_symbol_for_a_file_that_has_none(capsys):
    frame(walk()).to_csv("latest.csv", index=False)
    Path("held.csv").write_text("symbol,units\nACME,10\ncash,1000\n")
    train("latest.csv", BRIEFLY)
    shutil.copytree("run", "run_270101_120000")
    command = ["signal", "run", "--holdings", "held.csv", "--json"]
    assert main(command) == 2 and "if it has ACME's prices, say so with --symbol" in capsys.readouterr().err
    assert main([*command, "--symbol", "ACME"]) == 0
    signal = json.loads(capsys.readouterr().out)
    assert signal["symbols"]["ACME"]["held"] == 10 and "run_270101_120000" in signal["warnings"][0]
    frame(walk(), symbol="OTHER").to_csv("named.csv", index=False)
    assert main([*command, "--symbol", "ACME", "--data", "named.csv"]) == 2


def test_a_session_rule_on_daily_bars_is_refused_before_any_env_is_made():
    with pytest.raises(ConfigError, match="needs several bars in a day"):
        train(frame(walk()), rules=dict(flat_at_session_end=True))
