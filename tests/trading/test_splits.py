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
def test_dividends_too_small_to_see_are_added_to_the_return(power):
    factor = 1.003 ** (BARS // 60)
    for true in (walk(seed=seed) for seed in range(10)):
        assert load_prices(frame(true / factor, adj_factor=factor**power))["close"].to_numpy() == pytest.approx(
            true / factor[-1]
        )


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
        frame(falling(1.65)),
        frame(CRASH, open=np.roll(CRASH, 1) * 0.99),
        frame(CRASH, adj_close=CRASH),
        frame(WILD),
    ],
    ids=["no split's size", "after the open", "adjusted", "usual for it"],
)
def test_a_real_crash_is_traded_as_it_is(bars):
    assert market_of(bars).close[:, 0].tolist() == bars["close"].tolist()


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
