import math
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.config import ConfigError
from dizoo.trading import TradingEnv
from dizoo.trading.band import best_band, held_within, positions_along
from dizoo.trading.linear import fit_linear
from dizoo.trading.loading import load_market
from dizoo.trading.regression import fit_terms, t_statistics
from dizoo.trading.settings import TradingConfig
from dizoo.trading.training_bars import Frictions, training_bars
from tests.running import checkpoint, config, same
from tests.trading.series import frame, hinted, load, train, universe, walk


def fitted(mean, rows=4000, seed=0, columns=2):
    """The terms found in 13 useless built-in features and `columns` of the user's, of which `mean` is a function."""
    rng = np.random.default_rng(seed)
    features = rng.standard_normal((rows, 13 + columns), np.float32)
    returns = mean(features[:, 13:]) + rng.standard_normal(rows)
    return fit_terms(features, returns, np.arange(rows), 13, rng.standard_normal(rows))


def test_noise_seldom_gives_a_forecast():
    # The groups' chances and the drift's add up to 10%.
    assert sum(fitted(lambda x: 0, 1000, seed).forecast.any() for seed in range(100)) <= 16


@pytest.mark.parametrize(
    ("mean", "term"),
    [(lambda x: 0.2 * x[:, 0], (0, 14)), (lambda x: 0.2 * x[:, 0] * x[:, 1], (14, 15)), (lambda x: 0.2, (0, 0))],
    ids=["slope", "product", "drift"],
)
def test_a_clear_term_is_found_at_its_size(mean, term):
    products = fitted(mean).products
    assert products[term] == pytest.approx(0.2, abs=0.04)
    products[term] = 0
    assert np.abs(products).max() < 0.06


def test_the_networks_count_only_if_their_held_out_output_foretells_returns():
    rng = np.random.default_rng(0)
    features, output, noise = rng.standard_normal((2000, 13), np.float32), *rng.standard_normal((2, 2000))
    weights = [
        fit_terms(features, sign * 0.3 * output + noise, np.arange(2000), 13, output).networks for sign in (1, -1)
    ]
    assert weights == [pytest.approx(0.3, abs=0.05), 0]


def test_copies_of_one_asset_are_no_further_evidence():
    column, returns = np.random.default_rng(0).standard_normal((2, 500))
    once = t_statistics(column[:, None], returns, np.arange(500))
    assert t_statistics(np.tile(column, 9)[:, None], np.tile(returns, 9), np.tile(np.arange(500), 9)) == pytest.approx(
        once
    )


def test_the_joined_ranges_give_what_a_loop_over_the_rows_does():
    rng = np.random.default_rng(0)
    for rows in (1, 2, 7, 64, 65):
        low, high = np.sort(rng.standard_normal((2, rows, 3)), 0)
        held = [np.zeros(3)]
        for row in range(rows):
            held.append(held[-1].clip(low[row], high[row]))
        assert np.array_equal(held_within(low, high), held[1:])


def test_a_position_is_held_inside_the_band_and_a_short_must_pay_for_its_loan():
    forecast = np.array([1, 3, -1, -3, -6, 1, 3.0])
    assert positions_along(forecast, 2, Frictions(0, 0, 1e-9), -1, True).tolist() == [0, 1, 1, -1, -1, -1, 1]
    assert positions_along(forecast, 2, Frictions(0, 2, 1e-9), -1, True).tolist() == [0, 1, 1, 0, -1, 0, 1]
    assert positions_along(forecast, 2, Frictions(0, 0, 1e-9), 0, True).tolist() == [0, 1, 1, 0, 0, 0, 1]
    assert positions_along(forecast, 2, Frictions(0, 0, 8), -1, False).tolist() == [
        0,
        1 / 8,
        1 / 8,
        -1 / 8,
        -1 / 2,
        -1 / 8,
        1 / 8,
    ]


def test_the_band_stops_a_signal_that_cannot_pay_its_costs_and_lets_a_slow_one_through():
    costs = Frictions(10, 0, 1e-9)
    for bars_on_a_side, turnover in (1, 0), (20, 19):
        forecast = np.tile(np.repeat([4.0, -4.0], bars_on_a_side), 5)
        held = positions_along(forecast, best_band(forecast, forecast, costs, -1, True), costs, -1, True)
        assert np.abs(np.diff(held, prepend=0)).sum() == turnover


def test_a_rows_return_is_what_the_env_pays_for_holding_through_it_and_ends_within_the_period():
    data = frame(close := walk(), open=np.roll(close, 1))[1:]
    env = TradingEnv(dict(data=data, period=(100, 130), fee=0))
    bars = env.training_data()
    observations, rewards = [env.reset()], []
    for _ in range(29):
        obs, reward, _, _ = env.step([2])
        observations.append(obs)
        rewards.append(reward)
    assert np.log1p(bars.returns * bars.volatility) == pytest.approx(rewards)
    assert np.array_equal(bars.features, np.array(observations)[:-1, :-1])


def test_a_universe_gives_only_real_bars_of_the_symbols_that_training_may_see():
    cfg = TradingConfig(data=universe(), symbol="all", test_symbols=["S0"])
    bars = training_bars(load_market(cfg).part("train"), (60, 300), cfg)
    assert len(bars.returns) == 2 * 239 + (299 - 150 - 60) and bars.bar.max() == 238 and bars.assets == 1


def test_the_bars_through_which_nothing_may_be_held_are_not_learnt_from():
    days = pd.bdate_range("2020-01-06", periods=50).repeat(10) + pd.to_timedelta(np.tile(np.arange(9, 19), 50), "h")
    cfg = TradingConfig(data=frame(walk()).assign(date=days), rules=dict(flat_at_session_end=True))
    assert len(training_bars(load_market(cfg), (100, 201), cfg).returns) == 80


def test_the_linear_baseline_follows_a_column_that_foretells_returns_and_otherwise_stays_flat():
    for size in 1, 0:
        cfg = TradingConfig(data=hinted(size=size), extra_columns=["hint"], fee=0.0)
        market = load_market(cfg)
        held = fit_linear(market, (60, 700), cfg).positions(market, (700, 799), cfg)[:, 0]
        assert (held == size * np.sign(market.features[700:799, -1])).mean() > 0.85


def traded(data, steps=256, **env):
    policy = train(data, steps, "trader", extra_columns=["hint"], **env)
    return policy, load(policy.run_dir / "backtest.json")["test"]


def several(*sizes):
    return pd.concat(hinted(size=size, seed=seed).assign(symbol=f"S{seed}") for seed, size in enumerate(sizes))


@pytest.mark.parametrize(
    "env",
    [{}, dict(positions="continuous"), dict(long_only=True), dict(positions="continuous", long_only=True)],
    ids=str,
)
def test_the_trader_takes_the_side_that_the_hint_foretells(env):
    policy, _ = traded(hinted(), **env)
    obs = np.zeros((2, 15), np.float32)
    obs[:, -2] = 2, -2
    lowest = 0 if "long_only" in env else -1
    assert (policy.predict(obs).ravel() + (0 if "positions" in env else lowest)).tolist() == [1, lowest]


def test_with_nothing_to_find_the_trader_is_flat_whatever_it_holds():
    policy, test = traded(hinted(size=0))
    obs = np.random.default_rng(0).standard_normal((9, 15))
    obs[:, -1] = [-1, 0, 1] * 3
    assert test["agent"]["trades"] == 0 and policy.predict(obs).ravel().tolist() == [1] * 9


def test_a_higher_fee_means_fewer_trades_and_risk_aversion_smaller_positions():
    cheap, dear = (traded(hinted(), fee=fee)[1]["agent"] for fee in (0.0, 0.01))
    assert dear["turnover"] < 0.7 * cheap["turnover"]
    assert traded(hinted(), positions="continuous", risk_aversion=200)[1]["agent"]["exposure"] < 0.5 * cheap["exposure"]


def test_a_weight_that_rules_have_shrunk_is_held_and_not_shrunk_again():
    free, sized = (
        traded(hinted(size=0.5), positions="continuous", fee=0.003, rules=rules)[1]["agent"]
        for rules in (None, dict(max_leverage=0.25))
    )
    assert sized["exposure"] == pytest.approx(free["exposure"] / 4, rel=0.15)


def test_one_forecast_serves_a_universe_and_its_unseen_symbols():
    _, test = traded(several(1, 1, 1), symbol="all", test_symbols=["S2"])
    assert test["agent"]["sharpe"] > 5


def test_each_asset_of_a_portfolio_may_answer_a_feature_in_its_own_way():
    policy, _ = traded(several(1, -1), symbol=["S0", "S1"])
    obs = np.zeros(30, np.float32)
    obs[[13, 27]] = 2
    assert policy.predict(obs).tolist() == [2, 0]


def test_the_networks_find_what_no_slope_or_product_shows(with_compiling):
    policy, _ = traded(hinted(2000, shape=lambda hint: np.sin(4 * hint)), 100_000, fee=0.0)
    obs = np.zeros((4, 15), np.float32)
    obs[:, -2] = np.array([-3, -1, 1, 3]) * math.pi / 8
    assert policy.predict(obs).ravel().tolist() == [2, 0, 2, 0]


def test_a_resumed_trader_ends_as_one_that_never_stopped():
    cfg = config("trading", "trader", None, env_keys=dict(env_id=None, type="trading", data=hinted()))
    cfg["env"] |= dict(extra_columns=["hint"], n_evaluator_episode=1, evaluator_env_num=1, refit=False)
    serial_pipeline(cfg | dict(exp_name="whole"), max_train_iter=70)
    serial_pipeline(cfg, max_train_iter=30)
    serial_pipeline(cfg, max_train_iter=70, resume=True)
    assert same(checkpoint("whole")["policy"], checkpoint()["policy"]) and checkpoint()["clock"]["env_step"] == 70 * 256


def test_a_trader_from_other_bars_is_fitted_afresh():
    first, _ = traded(hinted(size=-1, seed=1))
    hook = dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run=first.run_dir))))
    assert traded(hinted(), more=dict(policy_keys=hook))[1]["agent"]["sharpe"] > 5


@pytest.mark.slow
@pytest.mark.parametrize("size", [1, 0], ids=["learner", "fixed action"])
def test_the_export_acts_as_the_runs_policy_does(size):
    import onnxruntime

    policy, _ = traded(hinted(size=size), holding_competes=True)
    assert (policy.fixed_action is None) == bool(size)
    policy.export("policy.onnx")
    obs = np.random.default_rng(0).standard_normal((50, 15), np.float32)
    [actions] = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": obs})
    assert actions.tolist() == load_policy(policy.run_dir).predict(obs).ravel().tolist()


class NeverShort(TradingEnv):
    def step(self, action):
        return super().step(np.maximum(action, 1))


def test_a_subclasss_step_applies_to_the_trader_which_says_that_it_does_not_learn_from_it(capsys):
    traded(hinted(), kind=NeverShort)
    assert pd.read_csv("run/trades.csv")["position"].min() == 0
    assert "trader learns from the prices and costs alone" in capsys.readouterr().err


class Observant(TradingEnv):
    def observe(self):
        return -super().observe()


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        (Observant, {}, "this env has others.*dizoo/trading/dqn_config.py"),
        ("stocks-v0", {}, "this env has others"),
        ("trading", dict(encoder=nn.Identity()), "no place for encoder="),
        ("cartpole", {}, r"training_data\(\)"),
    ],
)
def test_what_the_trader_would_ignore_is_refused_at_the_start(kind, arguments, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(dict(exp_name="run", env=dict(type=kind), policy=dict(type="trader")), **arguments)
    assert not Path("run").exists()
