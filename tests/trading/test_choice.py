"""Holding against the learner, costs, the refit, and the one story that the report tells."""

import json
import math
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.entry import eval
from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main
from dizoo.trading.backtest import play
from dizoo.trading.figures import figures_of
from tests.running import config, result
from tests.trading.series import frame, hinted, load, train, walk

BARS = np.arange(500)
IN_VALIDATION = np.clip(BARS - 300, 0, 99)


def competing(data, policy="trader", **env):
    return train(data, 120, policy, **dict(holding_competes=True, refit=True) | env)


def signal(capsys, *flags):
    capsys.readouterr()
    assert main(["signal", "run", "--json", *flags]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("algorithm", ["trader", "dqn"])
@pytest.mark.parametrize(("trend", "chosen", "position"), [(0.05, "buy_and_hold", 1), (-0.005, "cash", 0)])
def test_a_learner_that_is_not_ahead_on_validation_gives_way_everywhere(algorithm, trend, chosen, position, capsys):
    close = walk() * np.exp(trend * IN_VALIDATION)
    close[300:400] = close[299] * np.exp(trend * np.arange(1, 101))
    close[400:] = close[399] * walk(100) / 100
    frame(close).to_csv("p.csv", index=False)
    policy = competing("p.csv", algorithm, long_only=True)
    verdict, test = load("run/verdict.json"), load("run/backtest.json")["test"]
    assert verdict["chosen"] == policy.fixed_action == result()["policy"]["fixed_action"] == chosen
    assert "nothing beat holding" in verdict["sentence"] and verdict["sentence"] in capsys.readouterr().out
    assert test["agent"] == test[chosen] and not verdict["edge"] and not Path("run/refit").exists()
    obs = np.random.default_rng(0).standard_normal((5, 14))
    assert policy.predict(obs).tolist() == load_policy("run").predict(obs).tolist() == [position] * 5
    assert eval(load_path="run") == pytest.approx(policy.result["policy"]["score"])
    assert policy.result["policy"]["score"] == pytest.approx(position * (99 * trend - math.log(1.001)))
    assert load_policy("run").learner.fixed_action is None
    printed = signal(capsys)
    assert (printed["chosen"], printed["symbols"]["p"]["position"]) == (chosen, position)


def test_a_fixed_action_sends_explain_to_the_learner():
    policy = competing(frame(walk()))
    with pytest.raises(ValueError, match=r"fixed action \w+\. What was learnt is policy\.learner"):
        policy.explain(np.zeros((50, 1)))


def test_the_test_period_has_no_say_in_the_choice():
    runs = [competing(frame(walk() * np.exp(sign * 0.02 * np.clip(BARS - 399, 0, None)))) for sign in (1, -1)]
    assert runs[0].fixed_action == runs[1].fixed_action is not None


@pytest.mark.parametrize("symbol", [["A", "B"], "all"], ids=["portfolio", "universe"])
@pytest.mark.parametrize("positions", ["discrete", "continuous"])
@pytest.mark.parametrize("chosen", ["equal_weight", "buy_and_hold"])
def test_rebalancing_wins_where_prices_swing_back_and_holding_where_they_part(symbol, positions, chosen, capsys):
    gap = 0.1 * np.sin(IN_VALIDATION) if chosen == "equal_weight" else 0.01 * IN_VALIDATION
    closes = {
        name: walk(seed=seed) * np.exp(0.004 * IN_VALIDATION + sign * gap)
        for name, seed, sign in [("A", 0, 1), ("B", 1, -1)]
    }
    pd.concat(frame(close, symbol=name) for name, close in closes.items()).to_csv("p.csv", index=False)
    assert competing("p.csv", symbol=symbol, positions=positions).fixed_action == chosen
    test = load("run/backtest.json")["test"]
    assert test["agent"] == pytest.approx(test[chosen])
    prices = {name: entry["price"] for name, entry in signal(capsys)["symbols"].items()}
    Path("held.csv").write_text(f"symbol,units\nA,{70_000 // prices['A']}\nB,{30_000 // prices['B']}\ncash,0")
    sides = [order["side"] for order in signal(capsys, "--holdings", "held.csv")["orders"]]
    assert sides == (["sell", "buy"] if chosen == "equal_weight" else [])


def test_holding_keeps_to_the_users_rules(capsys):
    frame(walk() * np.exp(0.01 * IN_VALIDATION)).to_csv("p.csv", index=False)
    assert competing("p.csv", rules=dict(max_leverage=0.3)).fixed_action == "buy_and_hold"
    assert load("run/backtest.json")["test"]["agent"]["max_exposure"] < 0.31
    assert "within your rules" in load("run/verdict.json")["sentence"]
    assert signal(capsys)["symbols"]["p"]["share_of_equity"] == pytest.approx(0.3, abs=0.02)


def test_holding_buys_again_once_the_price_is_back_from_a_stop():
    close = 100 * np.exp(0.004 * IN_VALIDATION)
    close[305:310] *= 0.85
    assert competing(frame(close), rules=dict(stop_loss=0.05), fee=0.0).fixed_action == "buy_and_hold"
    trades = pd.read_csv("run/trades.csv").query("split == 'validation'")
    assert trades["position"].tolist() == [1, 0, 1] and trades["price"].tolist() == pytest.approx(
        close[[300, 306, 311]]
    )


def test_an_env_with_actions_of_its_own_keeps_its_learner_and_says_so():
    assert competing(frame(walk()), "dqn", kind="stocks-v0", refit=False).fixed_action is None
    assert "did not have to beat holding" in load("run/verdict.json")["sentence"]


def test_the_signal_is_from_a_refit_that_has_seen_the_bars_which_the_tested_agent_has_not(capsys):
    data = hinted().assign(late=np.random.default_rng(1).choice([-1, 1], 800) * (np.arange(800) >= 640))
    data["close"] *= np.exp((0.05 * data["late"].shift(2, fill_value=0)).cumsum())  # known only in the test period
    data.loc[799, ["hint", "late"]] = 0.5, -1
    data.to_csv("p.csv", index=False)
    competing("p.csv", extra_columns=["hint", "late"])
    printed, verdict = signal(capsys), load("run/verdict.json")
    assert (printed["chosen"], printed["verdict"], printed["edge"]) == ("learner", verdict["sentence"], verdict["edge"])
    assert (printed["learnt_until"], printed["checkpoint"]) == ("2003-01-24", "refit/ckpt/ckpt_last.pth.tar")
    assert printed["symbols"]["p"]["position"] == -1 and load_policy("run").predict([0] * 13 + [0.5, -1, 0]) == [2]
    assert Path("run/verdict.json").stat().st_mtime_ns < Path("run/refit/config.json").stat().st_mtime_ns
    assert main(["signal", "run"]) == 0 and "It has learnt up to 2003-01-24" in capsys.readouterr().out
    assert main(["backtest", "run", "-o", "again"]) == 0
    assert load("again/backtest.json")["test"] == load("run/backtest.json")["test"]
    assert main(["backtest", "run/refit"]) == 2 and "There are 0 bars to trade" in capsys.readouterr().err

    shutil.rmtree("run/refit")
    assert main(["signal", "run"]) == 2 and "missing or unfinished" in capsys.readouterr().err
    serial_pipeline(resume="run")
    assert signal(capsys) == printed


def test_a_walk_forwards_verdict_is_that_of_its_folds_joined(capsys, with_reports):
    competing(
        hinted(),
        extra_columns=["hint"],
        folds=2,
        refit=False,
        more=dict(evaluation=dict(baselines=dict(mine=lambda obs: 2))),
    )
    verdict, folds, output = load("run/verdict.json"), load("run/folds.json"), capsys.readouterr().out
    growth = math.prod(1 + fold["total_return"] for fold in folds["verdicts"])
    assert verdict == folds["verdict"] and verdict["total_return"] == pytest.approx(growth - 1)
    assert folds["joined"]["agent"]["turnover"] == sum(fold["agent"]["turnover"] for fold in folds["folds"])
    assert "mine" in verdict["leads"] and result()["verdict"].startswith(verdict["sentence"])
    for text in output, Path("run/report.html").read_text():
        assert f"The agent made {growth - 1:.1%}" in text and text.count("The agent made") == 1
        assert "Against the baselines" not in text and "random play" not in text


def test_a_signal_on_another_instrument_says_that_the_verdict_is_not_about_it(capsys):
    for name, close in dict(p=walk(), longer=walk(600), other=walk(seed=1)).items():
        frame(close).to_csv(f"{name}.csv", index=False)
    competing("p.csv")
    for name, is_other in dict(longer=False, other=True).items():
        assert ("not the prices that the run" in str(signal(capsys, "--data", f"{name}.csv")["warnings"])) == is_other


def test_a_column_that_starts_late_is_named_as_the_reason_for_too_few_bars():
    data = frame(walk(), late=np.where(BARS < 350, np.nan, walk(seed=1)))
    with pytest.raises(ConfigError, match="has no value before 2001-05-07"):
        TradingEnv(dict(data=data, extra_columns=["late"]))


@pytest.mark.parametrize("start", range(100, 900, 160))
def test_a_rare_flag_is_not_taken_for_a_future_price(start):
    flag = np.isin(np.arange(1000), range(start, start + 40)) * 1
    env = TradingEnv(dict(data=frame(walk(1000), flag=flag), extra_columns=["flag"]))
    assert env.market.features[:, -1].sum() == 40


def test_a_users_prices_get_a_cautious_fee_which_is_said_and_a_given_fee_stands(capsys):
    for env, fee, is_said in ({}, 0.001, True), (dict(fee=0.0), 0.0, False):
        run = train(frame(walk()), 1, "trader", **env).run_dir
        assert load(run / "backtest.json")["test"]["buy_and_hold"]["costs"] == pytest.approx(fee / (1 + fee))
        assert load(run / "verdict.json")["fee"] == fee
        output = capsys.readouterr().out
        assert ("a cautious 0.1%" in output) == ("an assumed fee of 0.1%" in output) == is_said
    assert TradingEnv()._options.fee_rate == 0.0001


def test_a_run_from_before_these_options_resumes_with_its_folds_at_the_fee_that_it_had():
    keys = dict(data=frame(walk()), evaluator_env_num=1, n_evaluator_episode=1, folds=2)
    cfg = config(TradingEnv, "dqn", 120, env_keys=keys)
    serial_pipeline(cfg | dict(env=cfg["env"] | dict(fee=0.0001, refit=False)))
    for path in Path("run").rglob("ckpt_last.pth.tar"):
        stored = torch.load(path)
        for key in "holding_competes", "refit", "all_bars":
            del stored["config"]["env"][key]
        torch.save(stored, path)
    serial_pipeline(cfg, resume=True)
    assert load("run/verdict.json")["fee"] == 0.0001


def test_buy_and_hold_as_the_agent_is_the_baseline_of_that_name_where_symbols_list_and_delist():
    trends = {"A": 0.02, "B": 0.0, "C": 0.0, "late": 0.0}
    frames = [
        frame(walk(seed=seed) * np.exp(trend * IN_VALIDATION), symbol=name)
        for seed, (name, trend) in enumerate(trends.items())
    ]
    assert (
        competing(pd.concat([*frames[:2], frames[2][:450], frames[3][370:]]), symbol="all").fixed_action
        == "buy_and_hold"
    )
    test = load("run/backtest.json")["test"]
    assert test["agent"] == pytest.approx(test["buy_and_hold"])


def test_a_refit_has_its_last_weights_even_if_those_that_it_started_from_score_better():
    first = competing(hinted(), extra_columns=["hint"], refit=False)
    hook = dict(policy_keys=dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run=first.run_dir)))))
    other = hinted(size=-1, seed=1)
    other.loc[640:, "hint"] *= -1  # so that the loaded weights are right in the latest bars, and only there
    assert train(other, 120, "trader", more=hook, extra_columns=["hint"], all_bars=True).train_iter == 1


def test_no_signal_comes_from_the_verdict_or_the_refit_of_an_earlier_end(capsys, monkeypatch):
    hinted().to_csv("p.csv", index=False)
    competing("p.csv", extra_columns=["hint"])
    for stopped_in, message in ("after_the_run", "no verdict on its present policy"), ("run_variant", "unfinished"):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(f"ding_lite.entry.pipelines.{stopped_in}", Mock(side_effect=KeyboardInterrupt))
            serial_pipeline(resume="run", max_env_step=600)
        assert main(["signal", "run"]) == 2 and message in capsys.readouterr().err
    serial_pipeline(resume="run")
    assert signal(capsys)["train_iter"] == 3
    cfg = load("run/config.json")
    serial_pipeline(dict(exp_name="run", env=cfg["env"] | dict(refit=False), policy=cfg["policy"]), resume=True)
    assert not Path("run/refit").exists() and Path("run/earlier_refit_1/ckpt").exists()


def test_gross_is_the_return_with_no_costs_and_the_break_even_fee_leaves_nothing():
    def figures(**costs):
        env = TradingEnv(dict(data=hinted(size=0.3), extra_columns=["hint"], period="train", **costs))
        record = play(env, lambda obs: [float(np.sign(obs[-2]))])
        return figures_of(record, record, 261)

    paid, free = figures(fee=0.001, slippage=0.0005, borrow_rate=0.05), figures(fee=0)
    assert paid["gross_return"] == pytest.approx(free["total_return"], rel=0.01) != paid["total_return"]
    at_the_limit = figures(fee=paid["break_even_fee"], slippage=0.0005, borrow_rate=0.05)
    assert abs(at_the_limit["total_return"]) < 0.02 < paid["total_return"]
