"""`signal --holdings` reads real holdings and lists whole orders, and `signal` refuses bars of another length."""

import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ding_lite.config import ConfigError
from ding_lite.policy import TrainedPolicy
from dizoo.trading.__main__ import main
from dizoo.trading.bar_length import other_bar_length
from dizoo.trading.holdings import read_holdings
from dizoo.trading.market import Market
from dizoo.trading.orders import Holding, whole_orders
from dizoo.trading.universe import Universe
from tests.trading.series import frame, load, train, walk

FREE = dict(cost_rate=0.0, min_trade=0.05, may_borrow=False, keeps_units=False)


def orders(cash, *holdings, **options):
    """Each holding is (units, price, target), and a full position is an equal share."""
    return whole_orders([Holding(*holding, 1 / len(holdings)) for holding in holdings], cash, **FREE | options)


def test_a_holding_is_rounded_towards_zero():
    assert orders(1000, (0, 30, 0.5), (0, 30, -0.5)) == [16, -16]  # of 16.67
    assert orders(100, (30, 30, 0.5)) == [-14]
    assert orders(0.3, (0, 0.1, 1)) == [3]  # though 0.3 / 0.1 is 2.9999999999999996


def test_a_purchase_leaves_the_cash_for_its_costs():
    assert orders(1000, (0, 10, 1), cost_rate=0.02) == [98]  # 999.60 in all
    assert orders(1000, (0, 10, 0.5), cost_rate=0.02) == [50]


def test_sales_pay_for_purchases_and_shorts_do_not():
    assert orders(0, (100, 10, 0), (0, 20, 1)) == [-100, 50]
    assert orders(1000, (0, 10, -0.5), (0, 10, 1.5)) == [-50, 100]
    assert orders(1000, (0, 10, -0.5), (0, 10, 1.5), may_borrow=True) == [-50, 150]


def test_a_small_change_is_no_order_unless_it_goes_flat():
    assert orders(40, (96, 10, 1)) == [0] and orders(60, (94, 10, 1)) == [6]
    assert orders(990, (1, 10, 0)) == [-1]


def test_a_fraction_of_a_unit_stays_rather_than_becoming_a_short():
    assert orders(0, (10.5, 10, 0)) == [-10] and orders(0, (0.5, 1000, 0.2)) == [0]


def test_a_kept_position_is_not_trimmed_and_is_topped_up_last():
    assert orders(300, (70, 10, 0.5), (0, 10, 0.5)) == [-20, 50]
    assert orders(300, (70, 10, 0.5), (0, 10, 0.5), keeps_units=True) == [0, 30]
    grown, short_of_it, new = (50, 10, 1 / 3), (20, 10, 1 / 3), (0, 10, 1 / 3)
    assert orders(500, grown, short_of_it, new, keeps_units=True) == [0, 10, 40]  # each target is 40


def test_longs_are_sold_if_covering_a_short_takes_more_than_the_cash():
    assert orders(300, (-50, 10, 0), (100, 10, 0.5), keeps_units=True) == [50, -20]


def test_orders_are_whole_never_overspend_and_leave_nothing_to_order():
    rng = random.Random(0)
    for _ in range(1000):
        count, equity = rng.randint(1, 5), 10 ** rng.uniform(3, 6)
        rate, band = rng.choice([0, 0.001, 0.02]), rng.choice([0, 0.05])
        options = FREE | dict(cost_rate=rate, min_trade=band, keeps_units=rng.random() < 0.5)
        before = []
        for price in (10 ** rng.uniform(-1, 3) for _ in range(count)):
            units = round(rng.choice([0, rng.uniform(-1.5, 2)]) * equity / count / price, rng.choice([0, 0, 2]))
            before.append(Holding(units, price, rng.choice([-1, 0, 1, rng.uniform(-1, 1)]) / count, 1 / count))
        cash = equity - sum(holding.units * holding.price for holding in before)
        found = whole_orders(before, cash, **options)
        after = [holding._replace(units=holding.units + order) for holding, order in zip(before, found)]
        cash -= sum((order + rate * abs(order)) * holding.price for holding, order in zip(before, found))
        assert all(isinstance(order, int) for order in found) and (cash > -0.01 or max(found) <= 0)
        for old, new in zip(before, after):
            assert abs(new.units) <= max(abs(old.units), abs(old.target) * equity / old.price) + 1e-6
        assert not any(whole_orders(after, cash, **options))


def read(content, names=("ABC", "0700", "NA", "Société")):
    Path("held").write_bytes(content.encode() if isinstance(content, str) else content)
    return read_holdings("held", names)[:2]


@pytest.mark.parametrize(
    "content",
    [
        'symbol,units\nabc,"1,000"\n0700,-5\nABC,200\nCash,"$2,500.50"\n',
        "Depot;12345\n\nName;Ticker;Stück;Kurs\nA AG;ABC;1.200;9,5\nT;0700;-5;3\n;cash;2.500,50;\nSumme;;1.195;\n",
        "QTY\tInstrument\n1 200\tABC\n(5)\t0700\n2500.5\tCASH\nPrices are delayed.\n".encode("utf-16"),
        'Symbol,Side,Shares\nABC,Long,1200\n="0700",Short,5\ncash,,2500.5\n',
        "My holdings\nABC;1200\n0700;-5\ncash;2500,5\n",
        '{"ABC": 1000, "0700": -5, "ABC": 200, "cash": 2500.5}',
        '[{"asset": "ABC", "qty": 1200}, {"asset": "0700", "qty": "-5"}, {"asset": "cash", "qty": 2500.5}]',
        '[["ABC", 1200], ["0700", -5], ["cash", 2500.5]]',
    ],
    ids=["lots", "German broker", "UTF-16", "sides", "no headings", "JSON object", "JSON records", "JSON rows"],
)
def test_holdings_are_read_as_people_save_them(content):
    assert read(content) == ({"ABC": 1200, "0700": -5}, 2500.5)


def test_a_workbook_is_read():
    book = openpyxl.Workbook()
    for row in ["Positions"], ["Ticker", "Position"], [600519, 1.234], ["NA", 7]:
        book.active.append(row)
    book.save("held.xlsx")
    assert read_holdings("held.xlsx", ["600519", "NA"]).units == {"600519": 1.234, "NA": 7}


@pytest.mark.parametrize("content", ["Symbol,Quantity\n", "symbol;units", "{}", "[]"])
def test_a_file_with_no_rows_holds_nothing(content):
    assert read(content) == ({}, None)


def test_symbols_stay_symbols_whatever_they_look_like():
    assert read("\n".join([",SOCIE\u0301TE\u0301,3", ",NA,2"])) == ({"Société": 3, "NA": 2}, None)
    assert read('{"COIN": 1, "SIZE": 2}', ["COIN", "SIZE"]) == ({"COIN": 1, "SIZE": 2}, None)


def test_a_traded_symbol_named_cash_is_not_the_cash():
    assert read("cash,5", ["CASH"]) == ({"CASH": 5}, None)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("symbol,units\nNA,1\nABD,2", "data row 2 has 'ABD', which the run does not trade. Did you mean ABC?"),
        ("symbol,units\n\x1b[2J,2", r"has '\x1b[2J'"),
        ("ABC,ten\nNA,1", "data row 1 has 'ten' for 'ABC', which is not a number"),
        ("symbol,units\nABC,", "data row 1 has no number of units"),
        ("symbol,units\nABC,inf", "not a number"),
        ("symbol,units\nABC,25%", "not a number"),
        ("symbol,units\n,5", "no symbol"),
        ("symbol,units\nABC,1,200", "more cells than the 2 expected"),
        ("symbol,units\nNA,1\nABC 10", "data row 2"),
        ("symbol;units\nABC;1.200", "a decimal mark or a thousands mark. Write 1200"),
        ("symbol,weight\nABC,0.5", "its headings are 'symbol', 'weight'"),
        ("symbol,Amount (USD)\nABC,500", "one of units"),
        ("", "It is empty"),
    ],
)
def test_bad_holdings_are_refused_with_the_cause(content, cause):
    with pytest.raises(ConfigError) as error:
        read(content)
    assert cause in str(error.value)


def market_at(time, name="A"):
    close = walk(len(time))[:, None]
    return Market([name], np.asarray(time, "datetime64[us]"), close, close, close, 0, "")


def sentence_for(trained, latest):
    np.savez("history.npz", time=trained.time, close=trained.close)
    found = other_bar_length(Path(), latest)
    return found.sentence if found else None


def every(step, start="2020-01-01"):
    return pd.date_range(start, periods=300, freq=step)


@pytest.mark.parametrize(("trained", "latest"), [("B", "D"), ("D", "B"), ("MS", "BME"), ("h", "bh"), ("bh", "h")])
def test_weekends_nights_and_unequal_months_are_no_other_bar_length(trained, latest):
    assert sentence_for(market_at(every(trained)), market_at(every(latest))) is None


@pytest.mark.parametrize(
    ("trained", "latest", "words"),
    [
        ("bh", every("30min"), ("30 minutes", "1 hour")),
        ("bh", every("45min"), ("45 minutes", "1 hour")),
        ("B", every("W"), ("1 week", "1 day")),
        ("MS", every("B"), ("1 day", "1 month")),
        ("B", every("B").append(every("h", "2022-01-01")[:40]), ("1 hour", "1 day")),
    ],
)
def test_another_bar_length_is_named_in_words(trained, latest, words):
    expected = "The latest bars are {} long, but the agent was trained on bars of {}.".format(*words)
    assert sentence_for(market_at(every(trained)), market_at(latest)) == expected


def test_a_universe_is_judged_by_its_symbols_own_bars():
    def universe(*times):
        return Universe.of([market_at(time, name) for name, time in zip("ABC", times)], [])

    staggered = universe(*(every("D", f"2020-01-01 {hour}:00") for hour in (6, 14, 22)))
    aligned = universe(every("D"), every("D"))
    assert sentence_for(staggered, aligned) is sentence_for(aligned, staggered) is None
    assert "8 hours long" in sentence_for(staggered, universe(every("8h"), every("8h")))
    assert "bars of C are 3 days" in sentence_for(aligned, universe(every("D"), every("D"), every("D")[::3]))


def ending_at(last, symbol, bars=300):
    close = walk(bars, seed=last)
    return frame(close / close[-1] * last, symbol=symbol)


PRICES = pd.concat([ending_at(50, "ABC"), ending_at(20, "XYZ"), ending_at(10, "OLD", bars=280)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("orders")


@pytest.fixture
def signal(folder, monkeypatch, capsys):
    """Runs `signal` on a universe's run, with `env` keys changed, and an agent that asks for `wanted` positions."""
    monkeypatch.chdir(folder)
    if not Path("run").exists():
        PRICES.to_csv("p.csv", index=False)
        train("p.csv", symbol="all", fee=0.001, episode_length=20)
        Path("trained.json").write_bytes(Path("run/config.json").read_bytes())

    def run(holdings, wanted, *flags, **env):
        def predict(policy, obs):
            if callable(wanted):
                return wanted(obs) + 1
            return np.resize(wanted, len(obs) if obs.ndim == 2 else len(wanted)) + ("positions" not in env)

        config = load("trained.json")
        config["env"] |= env
        Path("run/config.json").write_text(json.dumps(config))
        Path("held.csv").write_text(holdings)
        monkeypatch.setattr(TrainedPolicy, "predict", predict)
        capsys.readouterr()
        status = main(["signal", "run", "--holdings", "held.csv", *flags])
        return status, *capsys.readouterr()

    return run


def test_a_portfolio_sells_first_and_then_has_nothing_to_trade(signal):
    status, text, _ = signal("XYZ,250\ncash,5000", [1, 0], symbol=["ABC", "XYZ"])
    assert status == 0 and text.endswith("\nSell 250 XYZ\nBuy 100 ABC\n")
    assert signal("ABC,100\ncash,4990", [1, 0], symbol=["ABC", "XYZ"])[1].endswith("There is nothing to trade.\n")


def test_json_has_the_orders_and_the_units_before_and_after(signal):
    found = json.loads(signal("abc,-20", [1], "--json", "--equity", "1000", symbol="ABC")[1])
    assert found["orders"] == [dict(symbol="ABC", side="buy", units=39, price=pytest.approx(50))]  # 40 with no fee
    entry = found["symbols"]["ABC"]
    assert (entry["previous_position"], entry["held"], entry["order"], entry["units"]) == (-1, -20, 39, 19)


@pytest.mark.parametrize(
    ("units", "env", "shown"),
    [(8, {}, 0), (12, {}, 1), (8, dict(positions="continuous"), 0.4), (8, dict(max_weight=0.5), 0.8)],
)
def test_the_agent_is_told_the_side_or_the_real_weight(signal, units, env, shown):
    found = json.loads(signal(f"ABC,{units}", [0], "--json", "--equity", "1000", symbol="ABC", **env)[1])
    assert (found["symbols"]["ABC"]["previous_position"], found["symbols"]["ABC"]["units"]) == (pytest.approx(shown), 0)


def test_a_universe_warns_of_a_delisted_holding_and_spends_none_of_it(signal):
    _, text, warnings = signal("OLD,500\ncash,1000", [1])
    assert text.endswith("\nBuy 9 ABC\nBuy 24 XYZ\n")  # the cash and the fee allow just under a sixth of 60 and 150
    assert "OLD is not listed now, so your 500 units get no order" in warnings


def test_an_agent_that_would_undo_its_orders_gets_a_warning(signal):
    _, text, warnings = signal("cash,1000", lambda obs: 1 - int(obs[-1]), symbol="ABC")
    assert text.endswith("Buy 19 ABC\n") and "asks for another position in ABC" in warnings
    assert "another position" not in signal("cash,1000", [1], symbol="ABC")[2]


def test_the_shipped_rates_go_by_their_currency(signal):
    assert signal("usd,100\ncash,5", [0], data=None, symbol=None)[1].endswith("\nSell 100 EUR/USD\n")


def test_a_unit_that_costs_more_than_the_target_gets_a_warning(signal):
    _, text, warnings = signal("cash,30", [1], symbol="ABC")
    assert "nothing to trade" in text and "costs 50.00, more than its whole target of 30.00" in warnings


@pytest.mark.parametrize(
    ("holdings", "flags", "cause"),
    [
        ("ABC,10", [], "add a row named cash, or give --equity"),
        ("ABC,10\ncash,500", ["--equity", "1100"], "come to 1,000.00, but --equity is 1,100.00"),
        ("ABC,-10\ncash,400", [], "come to -100.00, but the equity must be positive"),
    ],
)
def test_an_unclear_equity_is_refused(signal, holdings, flags, cause):
    status, _, error = signal(holdings, [1], *flags)
    assert status == 2 and cause in error


def test_holdings_and_a_position_are_not_taken_together(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["signal", "run", "--holdings", "held.csv", "--position", "long"])
    assert "give one of them" in capsys.readouterr().err


def test_weekly_bars_are_refused_by_signal_and_doubted_by_backtest(signal, capsys):
    frame(walk(300)).assign(date=every("W")).to_csv("weeks.csv", index=False)
    sentence = "The latest bars are 1 week long, but the agent was trained on bars of 1 day."
    status, _, error = signal("cash,1", [1], "--data", "weeks.csv")
    assert status == 2 and sentence in error
    assert main(["backtest", "run", "--data", "weeks.csv"]) == 0 and f"Warning: {sentence}" in capsys.readouterr().err
