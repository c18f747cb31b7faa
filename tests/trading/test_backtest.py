import json
import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main as trading_main
from dizoo.trading.luck import block_interval, judge
from tests.running import ROOT, config, result
from tests.trading.series import BRIEFLY, frame, load, walk


def train(data, steps=BRIEFLY, policy="dqn", resume=False, **env):
    keys = dict(data=data, evaluator_env_num=1, n_evaluator_episode=1, holding_competes=False, refit=False, **env)
    return serial_pipeline(config(TradingEnv, policy, steps, log_level="info", env_keys=keys), resume=resume)


def test_the_shipped_config_trains_prints_its_table_and_writes_the_backtest(capsys, with_reports, with_compiling):
    shipped = str(ROOT / "dizoo/trading/config.py")
    assert main(["-c", shipped, "--set", "env.fe=0.1"]) == 2
    assert "Did you mean env.fee?" in capsys.readouterr().err
    assert main(["-c", shipped, "--env-step", "2400", "--exp-name", "run"]) == 0
    output = capsys.readouterr().out
    assert (
        output.count("close from") == 1
        and "buy-and-hold" in output
        and "nothing beat holding" in Path("run/report.html").read_text()
    )
    results = load("run/backtest.json")
    assert list(results) == ["train", "validation", "test"]
    strategies = ["agent", "learner", "cash", "buy_and_hold", "random", "equal_weight", "moving_average", "linear"]
    assert all(list(own) == strategies for own in results.values())
    assert results["test"]["cash"]["sharpe"] is None and not any(results["test"]["cash"].values())
    assert math.log1p(results["validation"]["agent"]["total_return"]) == pytest.approx(result()["policy"]["score"])
    assert pd.read_csv("run/trades.csv").groupby("split").size().to_dict() == {
        split: own["agent"]["trades"] for split, own in results.items() if own["agent"]["trades"]
    }


def test_the_test_periods_prices_have_no_say_in_the_agent():
    close = walk()
    runs = [train(frame(own), 300).run_dir for own in (close, np.append(close[:400], walk(100, seed=9)))]
    first, second = (load(run / "backtest.json") for run in runs)
    assert (first["train"], first["validation"]) == (second["train"], second["validation"])
    assert first["test"] != second["test"]


def test_a_portfolio_of_weights_trains_and_a_symbol_stays_text():
    data = pd.concat([frame(walk(), symbol="=1+1"), frame(walk(seed=1), symbol="B")])
    train(data, policy="ppo", symbol=["=1+1", "B"], positions="continuous", min_trade=0)
    assert set(pd.read_csv("run/trades.csv")["symbol"]) == {"'=1+1", "B"}


@pytest.mark.slow
def test_folds_and_seeds_get_runs_and_files_of_their_own(capsys):
    train(frame(walk()), folds=2, seeds=2)
    folds = load("run/folds.json")
    assert folds["folds"] == [load(f"{run}/backtest.json")["test"] for run in ("run/fold1", "run")]
    growth = math.prod(1 + fold["agent"]["total_return"] for fold in folds["folds"])
    assert folds["joined"]["agent"]["total_return"] == pytest.approx(growth - 1)
    assert load("run/seeds.json") == {"0": folds["verdict"], "1": load("run/seed1/folds.json")["verdict"]}
    assert "of 2 seeds show an edge" in capsys.readouterr().out
    train(frame(walk()), folds=2, seeds=2, resume=True)
    assert load("run/folds.json") == folds


def test_a_run_is_not_resumed_on_other_prices():
    frame(walk()).to_csv("p.csv", index=False)
    train("p.csv")
    frame(walk(seed=1)).to_csv("p.csv", index=False)
    with pytest.raises(ConfigError, match="env data: '500 bars"):
        train("p.csv", resume=True)


def test_the_signal_and_the_backtest_trade_and_name_the_policy_that_the_run_chose(capsys):
    frame(walk()).to_csv("p.csv", index=False)
    train("p.csv")
    chosen, verdict = result()["policy"], load("run/verdict.json")
    assert (verdict["checkpoint"], verdict["train_iter"]) == (chosen["checkpoint"], chosen["train_iter"])
    for name in ("best", "last"):
        checkpoint = f"ckpt/ckpt_{name}.pth.tar"
        Path("run/result.json").write_text(json.dumps(result() | dict(policy=chosen | dict(checkpoint=checkpoint))))
        assert trading_main(["backtest", "run", "-o", name]) == 0
        assert f"The agent is the learner: ckpt_{name}.pth.tar" in capsys.readouterr().out
        assert trading_main(["signal", "run", "--json"]) == 0
        assert (
            json.loads(capsys.readouterr().out)["checkpoint"]
            == load(f"{name}/verdict.json")["checkpoint"]
            == checkpoint
        )


def test_a_run_that_never_learnt_gives_no_backtest_and_no_signal(capsys):
    frame(walk()).to_csv("p.csv", index=False)
    train("p.csv", steps=8)
    assert not Path("run/verdict.json").exists() and trading_main(["signal", "run"]) == 2
    assert "has no policy" in capsys.readouterr().err


def test_signal_and_backtest_use_the_agent_on_a_file(capsys):
    for name, close in (("p", walk()), ("longer", walk(600)), ("other", walk(seed=3))):
        frame(close).to_csv(f"{name}.csv", index=False)
    frame(walk(600) / np.where(np.arange(600) < 99, 1, 4)).assign(
        date=lambda own: own["date"] + pd.Timedelta("16h")
    ).to_csv("raw.csv", index=False)
    policy, env = train("p.csv"), TradingEnv(dict(data="longer.csv", period=(599, 599)))
    env.reset()
    env.ledger.positions = [-1]
    capsys.readouterr()
    assert trading_main(["signal", "run", "--data", "longer.csv", "--position", "-1"]) == 0
    assert (
        f"longer: {['short', 'flat', 'long'][load_policy('run').predict(env.observe())[0]]}, position"
        in capsys.readouterr().out
    )
    assert trading_main(["backtest", "run", "-o", "again"]) == 0
    assert load("again/backtest.json")["test"] == load(policy.run_dir / "backtest.json")["test"]
    assert trading_main(["backtest", "run", "--data", "longer.csv"]) == 0
    assert trading_main(["backtest", "run", "--data", "raw.csv", "--real-moves", "all"]) == 0
    assert capsys.readouterr().out.count("used in training or validation by run. They are left out") == 3
    assert trading_main(["backtest", "run", "--data", "other.csv"]) == 0
    assert "left out" not in capsys.readouterr().out
    assert trading_main(["signal", "run", "--data", "absent.csv"]) == trading_main(["signal", "absent"]) == 2


def test_the_interval_covers_zero_about_95_times_in_100_even_with_spells_of_volatility():
    rng = np.random.default_rng(0)
    series = (rng.standard_t(5, 500) * np.repeat(rng.lognormal(0, 0.5, 20), 25) for _ in range(100))
    assert 88 <= sum(low <= 0 <= high for low, high in map(block_interval, series)) <= 99


@pytest.mark.slow
def test_a_short_period_is_not_overconfident():
    rng = np.random.default_rng(0)
    assert sum(block_interval(rng.normal(size=20))[0] > 0 for _ in range(150)) <= 8  # 2.5% would be about 4


def test_the_sentence_tells_an_edge_from_luck_from_a_loss():
    market, steady = walk(), np.exp(np.arange(500) * 0.001)
    assert judge(market * steady**3, market).edge
    assert "cannot be told from luck" in judge(walk(seed=1), market).sentence
    assert "more than bad luck" in (sentence := judge(market / steady, market).sentence) and "bad luck" in sentence
    assert (
        "not clearly beat cash" in (verdict := judge(np.append(1, np.full(499, 1.0001)), 1 / steady)).sentence
        and not verdict.edge
    )


@pytest.mark.slow
def test_a_portfolio_run_gives_a_signal_for_each_asset(capsys):
    own = dict(exp_name="run", log_level="error", env=dict(manager=dict(type="base")))
    cfg = merged(load_config(ROOT / "dizoo/trading/portfolio_config.py"), own)
    serial_pipeline(cfg, max_train_iter=1)
    assert trading_main(["signal", "run"]) == 0
    assert capsys.readouterr().out.count(", position ") == len(cfg["env"]["symbol"])


@pytest.mark.slow
def test_weights_that_have_seen_the_test_period_show_no_edge_however_many_runs_lie_between(capsys):
    data = frame(100 * np.exp(0.05 * np.sin(np.arange(900) / 2)))

    def verdict(name, source, bars):
        keys = dict(data=data[:bars], evaluator_env_num=1, n_evaluator_episode=1)
        own = dict(discount_factor=0.5, learn=dict(learner=dict(hook=dict(load_ckpt_before_run=source))))
        serial_pipeline(config(TradingEnv, steps=2000, exp_name=name, env_keys=keys, policy_keys=own))
        return load(f"{name}/verdict.json")

    assert verdict("first", "", 900)["edge"] and verdict("again", "first", 900)["edge"]
    for name, source in ("shorter", "first"), ("later", "shorter/ckpt/ckpt_last.pth.tar"):
        own = verdict(name, source, 600)
        assert own["low"] > 0 and not (own["edge"] or own["unseen"]) and "no evidence" in own["sentence"]
    data.to_csv("all.csv", index=False)
    assert trading_main(["backtest", "later", "--data", "all.csv"]) == 0
    assert "validation by first. They are left out" in capsys.readouterr().out
    assert trading_main(["signal", "later", "--data", "all.csv", "--position", "short"]) == 0


def test_a_fee_that_looks_like_a_percentage_is_mentioned(capsys):
    train(frame(walk(600)), steps=8, fee=0.1)
    assert "takes 10% of every trade. For 0.1%, give 0.001" in capsys.readouterr().err
