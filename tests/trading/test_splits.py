"""Splits are adjusted for or refused, and real crashes stay."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import ConfigError, compile_config
from dizoo.trading import load_prices
from dizoo.trading.__main__ import main
from dizoo.trading.loading import load_market
from dizoo.trading.settings import TradingConfig
from tests.trading.series import frame, load, train, walk

TRUE, BARS = walk(), np.arange(500)
FIRST, SECOND = "2000-10-09", "2001-09-24"  # bars 200 and 450
RATIOS = np.select([BARS == 200, BARS == 450], [4.0, 0.1], 1.0)
SHARES = RATIOS.cumprod()
RAW = TRUE * SHARES[-1] / SHARES


def market_of(data, **keys):
    return load_market(TradingConfig(data=data, **keys))


def falling(ratio, bar=200):
    return TRUE / np.where(bar <= BARS, ratio, 1)


@pytest.mark.parametrize(
    ("heading", "column"),
    [
        ("adj_factor", SHARES),
        ("复权因子", 7 * SHARES),
        ("CFACPR", SHARES[-1] / SHARES),
        ("adj_factor", np.where((RATIOS != 1) | (BARS == 0), SHARES, np.nan)),
        ("splitFactor", RATIOS),
        ("Stock Splits", np.where(RATIOS == 1, 0, RATIOS)),
        ("AdjustmentFactor", 1 / RATIOS),
        ("AdjustmentFactor", np.roll(1 / RATIOS, -1)),
        ("Split", np.select([BARS == 200, BARS == 450], ["4-for-1", "1:10"], "")),
    ],
    ids=["running", "Chinese", "divisor", "sparse", "ratio", "zeros", "inverse", "on the eve", "spelt"],
)
def test_a_files_factors_give_the_true_prices_in_each_convention(heading, column):
    frame(RAW, open=RAW * 1.001, volume=1e6 / RAW, **{heading: column})[::-1].to_csv("p.csv", index=False)
    prices = load_prices("p.csv")
    assert list(prices) == ["time", "symbol", "open", "close", "volume"]
    assert prices.iloc[:, 2:].to_numpy() == pytest.approx(np.column_stack([TRUE * 1.001, TRUE, 1e6 / TRUE]))
    assert market_of("p.csv").close[:, 0] == pytest.approx(TRUE)


@pytest.mark.parametrize(
    "columns",
    [
        {"close": TRUE, "Stock Splits": RATIOS},
        {"close": TRUE, "factor": SHARES},
        {"close": RAW, "adj_close": TRUE, "splitFactor": RATIOS},
        {"close": TRUE, "split": np.where(BARS < 400, "train", "test")},
        {"close": TRUE, "split": BARS // 100},
    ],
    ids=["ratios", "running", "adjusted close", "words", "folds"],
)
def test_prices_that_are_adjusted_already_are_left_alone(columns):
    assert load_prices(frame(**columns))["close"].tolist() == TRUE.tolist()


@pytest.mark.parametrize("power", [1, -1])
def test_dividends_too_small_to_see_are_added_to_the_return_if_their_column_is_named(power):
    factor = 1.003 ** (BARS // 60)
    for true in (walk(seed=seed) for seed in range(10)):
        prices = load_prices(frame(true / factor, adj_factor=factor**power), dict(adjustment="adj_factor"))
        assert prices["close"].to_numpy() == pytest.approx(true / factor[-1])


def test_a_split_that_shows_brings_the_dividends_of_its_column_with_it():
    factor = SHARES * 1.003 ** (BARS // 60)
    assert load_prices(frame(TRUE / factor, adj_factor=factor))["close"].to_numpy() == pytest.approx(TRUE / factor[-1])


@pytest.mark.parametrize(
    "column",
    [{"Stock Splits": np.where(BARS == 200, 1.05, 0)}, {"adj_factor": np.where(BARS < 200, 1, 1.05)}],
    ids=["ratio", "running"],
)
def test_a_small_ratio_that_the_prices_may_include_is_not_applied_again(column, capsys):
    for true in (walk(seed=seed) ** 2 for seed in range(20)):
        assert load_prices(frame(true, **column))["close"].tolist() == true.tolist()
    assert "NOT applied" in capsys.readouterr().out


@pytest.mark.parametrize("signal", [TRUE / TRUE[0], TRUE / np.roll(TRUE, 20)], ids=["growth", "momentum"])
def test_a_signal_headed_factor_is_no_adjustment_though_it_explains_the_moves(signal):
    assert market_of(frame(TRUE, factor=signal)).close[:, 0].tolist() == TRUE.tolist()


def test_a_large_ratio_that_the_prices_may_include_is_refused_until_it_is_explained():
    true, ratios = TRUE * np.exp(0.1 * np.sin(BARS * 2.0)), {"Stock Splits": np.where(BARS == 200, 1.25, 0)}
    adjusted, raw = frame(true, **ratios), frame(true * np.where(BARS < 200, 1.25, 1), **ratios)
    for bars in adjusted, raw:
        with pytest.raises(ConfigError, match=rf"(?s)file has a ratio of 1.25.*\{{'{FIRST}': 1.25\}}"):
            market_of(bars)
    assert market_of(adjusted, real_moves=FIRST).close[:, 0].tolist() == true.tolist()
    assert market_of(raw, splits={FIRST: 1.25}).close[:, 0] == pytest.approx(true)


def test_factors_are_applied_beside_an_adjusted_close_that_is_a_copy():
    assert market_of(frame(RAW, adj_close=RAW, splitFactor=RATIOS)).close[:, 0] == pytest.approx(TRUE)


def test_factors_hold_across_files_and_for_their_own_symbol_alone():
    bars = frame(RAW, symbol="A", adj_factor=SHARES)
    market = market_of([bars[:300], bars[300:], frame(walk(seed=1), symbol="B")], symbol=["A", "B"])
    assert market.close == pytest.approx(np.column_stack([TRUE, walk(seed=1)]))


def test_env_columns_names_a_factor():
    assert market_of(frame(RAW, k=SHARES), columns=dict(adjustment="k")).close[:, 0] == pytest.approx(TRUE)


def test_every_likely_split_of_a_traded_symbol_is_named_until_it_is_explained(capsys):
    data = pd.concat([frame(RAW, symbol="A"), frame(falling(1.5), symbol="B"), frame(TRUE, symbol="C")])
    load_prices(data)
    assert capsys.readouterr().out.count(FIRST) == 2
    with pytest.raises(ConfigError, match=rf"(?s)A {FIRST} .*A {SECOND} .*B {FIRST} .*\{{'A {FIRST}': 4\}}"):
        market_of(data, symbol="all")
    splits = {f"A {FIRST}": 4, f"A {SECOND}": 0.1}
    with pytest.raises(ConfigError, match=rf"losses:\n  B {FIRST} [^\n]*\nSay"):
        market_of(data, symbol="all", splits=splits)
    market = market_of(data, symbol="all", splits=splits, real_moves=f"B {FIRST}")
    assert market.close == pytest.approx(np.column_stack([TRUE, falling(1.5), TRUE]))
    assert market_of(data, symbol="C").names == ["C"]


def test_a_split_may_be_dated_on_a_day_without_a_bar_and_one_outside_the_prices_is_named():
    market = market_of(frame(falling(2)), splits={date(2000, 10, 7): 2, "1990-01-01": 3})
    assert market.close[:, 0] == pytest.approx(TRUE / 2) and "traded prices: 1990-01-01" in market.summary


@pytest.mark.parametrize(
    ("close", "splits", "words"),
    [
        (falling(2), {FIRST: 0.5}, "new shares for each old one"),
        (TRUE, {FIRST: 2}, "adjusted already"),
        (falling(4), {FIRST: 2}, "look like splits"),
    ],
)
def test_a_split_that_the_prices_contradict_is_refused(close, splits, words):
    with pytest.raises(ConfigError, match=words):
        market_of(frame(close), splits=splits)


@pytest.mark.parametrize("keys", [dict(splits={"May 6": 2}), dict(splits={FIRST: 0}), dict(real_moves=["2020-13-01"])])
def test_a_malformed_declaration_is_refused_by_its_key(keys):
    with pytest.raises(ConfigError, match=rf"env\.{next(iter(keys))}"):
        compile_config(dict(env=dict(type="trading", **keys), policy=dict(type="dqn")))


def test_a_split_among_several_symbols_needs_its_symbol():
    data = pd.concat([frame(falling(2), symbol="A"), frame(TRUE, symbol="B")])
    with pytest.raises(ConfigError, match="Name one"):
        market_of(data, symbol="all", splits={FIRST: 2})


CRASH = falling(2)
WILD = np.exp(0.3 * np.sin(BARS * 2.0)) * CRASH


@pytest.mark.parametrize(
    "bars",
    [
        frame(falling(1.3)),
        frame(CRASH, open=np.roll(CRASH, 1) * 0.99),
        frame(CRASH * np.where(BARS < 100, 1.02, 1), adj_close=CRASH),
        frame(WILD),
    ],
    ids=["no split's size", "after the open", "adjusted", "usual for it"],
)
def test_a_real_crash_is_traded_as_it_is(bars):
    assert market_of(bars).close[:, 0].tolist() == bars.get("adj_close", bars["close"]).tolist()


@pytest.mark.parametrize(
    "bars",
    [
        frame(falling(2 / 1.12)),
        frame(falling(1.5 / 1.08)),
        frame(falling(1.5 * 1.1)),
        frame(falling(0.5 * 1.15)),
        frame(falling(1.3), open=np.where(BARS == 200, TRUE / 1.5, falling(1.3))),
        frame(CRASH, adj_close=CRASH),
        frame(CRASH, adj_close=CRASH.round(2)),
        frame(CRASH).rename(columns={"close": "Adj Close"}),
    ],
    ids=["2:1 up", "3:2 up", "3:2 down", "1:2 down", "rallies after the open", "copied", "rounded", "only so headed"],
)
def test_an_overnight_move_of_a_splits_size_is_refused_unless_moves_are_declared_real(bars):
    with pytest.raises(ConfigError, match=FIRST):
        market_of(bars)
    assert market_of(bars, real_moves="all").close[:, 0] == pytest.approx(bars.iloc[:, 1], abs=0.005)


def test_an_adjusted_close_vouches_for_its_own_symbol_alone():
    data = pd.concat([frame(RAW, adj_close=TRUE, symbol="A"), frame(CRASH, adj_close=CRASH, symbol="B")])
    with pytest.raises(ConfigError, match=f"B {FIRST}"):
        market_of(data, symbol="all")


def test_the_bundled_rates_need_no_declaration():
    assert "EUR/USD" in market_of(None, symbol="all").names


def test_opens_that_only_repeat_the_close_before_prove_no_crash():
    with pytest.raises(ConfigError, match=FIRST):
        market_of(frame(CRASH, open=np.roll(CRASH, 1)))


def test_a_saved_run_keeps_its_splits_and_is_told_of_a_new_one(capsys):
    frame(falling(4)).to_csv("p.csv", index=False)
    frame(RAW).to_csv("newer.csv", index=False)
    train("p.csv", fee=0, splits={FIRST: 4})
    assert main(["signal", "run", "--data", "newer.csv"]) == 2
    assert SECOND in (error := capsys.readouterr().err) and FIRST not in error and "--splits" in error
    assert main(["signal", "run", "--data", "newer.csv", "--real-moves", SECOND]) == 0
    assert main(["backtest", "run", "--data", "newer.csv", "--splits", f'{{"{SECOND}": 0.1}}', "-o", "again"]) == 0
    for folder in "run", "again":
        held = load(f"{folder}/backtest.json")["test"]["buy_and_hold"]
        assert held["total_return"] == pytest.approx(TRUE[-1] / TRUE[400] - 1)
