"""Many symbols with histories of their own, and outside series."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite.cli.main import main
from ding_lite.config import ConfigError
from ding_lite.entry import eval
from dizoo.trading import TradingEnv
from dizoo.trading.__main__ import main as trading_main
from dizoo.trading.loading import load_market
from dizoo.trading.settings import TradingConfig
from dizoo.trading.universe_env import UniverseEnv
from tests.running import ROOT, result
from tests.trading.series import BRIEFLY, frame, load, train, universe, walk

DATA, DAYS = universe(), frame(walk())["date"]
COSTS = dict(fee=0.002, slippage=0.001, borrow_rate=0.05)


def market_of(**keys):
    return load_market(TradingConfig(**keys))


def written(data=DATA):
    Path("prices").mkdir()
    for symbol, bars in data.groupby("symbol"):
        bars.drop(columns="symbol").to_csv(f"prices/{symbol}.csv", index=False)
    return "prices"


def test_a_folder_a_glob_and_a_list_give_one_market_in_which_no_history_is_cut():
    Path(written(), "notes.md").write_text("Not prices")
    each = [
        market_of(data=data, symbol="all")
        for data in ("prices", "prices/S*.csv", ["prices/S0.csv", "prices/S[1-3].csv"])
    ]
    assert len({market.fingerprint() for market in each}) == 1 and len((market := each[0]).time) == 500
    assert market.listed(slice(None)).sum(0).tolist() == [440, 290, 440, 390]
    assert all(
        words in market.summary for words in ("4 files", "S0.csv and 3 more", "last price: S3.", "read: notes.md")
    )
    assert "survivors" not in market.summary and "survivors" in market_of(data="prices/S[01].csv", symbol="all").summary
    with pytest.raises(ConfigError, match="where there is no price file"):
        market_of(data="prices/*.xlsx")


def test_files_may_be_years_of_one_symbol_but_not_two_series_under_one_name():
    bars = frame(walk(), symbol="A")
    assert market_of(data=[bars[:300], bars[250:]]).fingerprint() == market_of(data=bars).fingerprint()
    with pytest.raises(ConfigError, match="two closes for A"):
        market_of(data=[bars, frame(walk(seed=1), symbol="A")])


@pytest.mark.parametrize(
    "keys",
    [
        {},
        dict(positions="continuous", risk_aversion=3),
        dict(long_only=True, rules=dict(stop_loss=0.01, volatility_target=0.1)),
        dict(
            positions="continuous",
            rules=dict(max_leverage=0.6, function=lambda x, bar: x + bar.position / len(bar.close)),
        ),
    ],
    ids=range(4),
)
def test_each_row_of_the_batched_env_is_the_single_env_on_that_symbol(keys):
    batch = UniverseEnv(data=DATA, symbol="all", period=(100, 499), **COSTS, **keys)
    singles = [
        TradingEnv(dict(data=bars, period=(100 if symbol != "S1" else 60, len(bars) - 1)) | COSTS | keys)
        for symbol, bars in DATA.groupby("symbol")
    ]
    assert np.array_equal(batch.reset()[0], [env.reset() for env in singles])
    batch.single_action_space.seed(0)
    playing = dict(enumerate(singles))
    while playing:
        actions = np.repeat(batch.single_action_space.sample(), 4).reshape(4, -1)
        obs, rewards, _, out_of_data, info = batch.step(actions)
        for row, env in list(playing.items()):
            step = env.step(actions[row])
            assert step.reward == pytest.approx(rewards[row], abs=1e-12) and step.done == out_of_data[row]
            assert step.obs == pytest.approx(info["final_obs"][row] if step.done else obs[row], abs=1e-6)
            playing.pop(row) if step.done else None


def test_training_episodes_stay_within_the_training_period_and_symbols():
    env, seen = UniverseEnv(16, data=DATA, symbol="all", test_symbols="S0", episode_length=30), set()
    np.random.seed(0)
    env.reset()
    for _ in range(300):
        env.step(np.ones(16, int))
        seen |= {env.market.names[symbol] for symbol in env.symbol}
        assert env.market.lines.time[env.bar].max() < DAYS[299]
    assert seen == {"S1", "S2", "S3"}


def restless(position, bar):
    return [1, 1, -1, 0, 1][len(bar.close) // 7 % 5] if bar.symbol != "S3" else 1


@pytest.mark.parametrize("max_weight", [None, 0.5])
def test_the_equity_is_what_the_trades_and_the_prices_alone_give(max_weight):
    train(DATA, BRIEFLY, symbol="all", rules=restless, max_weight=max_weight, **COSTS)
    trades, curve = (
        pd.read_csv(f"run/{x}.csv", parse_dates=["time"]).query("split == 'test'") for x in ("trades", "equity")
    )
    closes, opens = (DATA.pivot(index="date", columns="symbol", values=column) for column in ("close", "open"))
    cash, units, equity, gross, marks = 1.0, pd.Series(0.0, closes.columns), [1.0], [], closes.ffill()
    for before, now in zip(curve["time"], curve["time"][1:]):
        cash += (min(cash, 0) + (units.clip(upper=0) * marks.loc[before]).sum()) * 0.05 * (now - before).days / 365.25
        for trade in trades[trades["time"] == now].itertuples():
            is_closing = trade.symbol == "S3" and now == DAYS[450]
            price = closes.loc[before, "S3"] if is_closing else opens.loc[now, trade.symbol]  # NaN in a halt
            cash -= trade.units * price + 0.003 * abs(trade.units) * price
            units[trade.symbol] += trade.units
        equity.append(cash + (units * marks.loc[now]).sum())
        gross.append((units.abs() * marks.loc[now]).sum() / equity[-1])
    assert curve["agent"].tolist() == pytest.approx(equity, rel=1e-10) and len(trades) > 30
    last = trades[trades["symbol"] == "S3"].iloc[-1]
    assert (last["time"], last["position"], round(units["S3"], 12)) == (DAYS[450], 0, 0)
    assert trades["position"].max() == pytest.approx(max_weight or 1 / 3) and max(gross) < 1.3
    assert load("run/backtest.json")["test"]["agent"]["exposure"] == pytest.approx(np.mean(gross))


@pytest.mark.slow
def test_the_shipped_config_trains_backtests_and_signals_a_folder(capsys, with_reports):
    flags = ["--set", f"env.data={written()}", "--set", "env.symbol=all", "--env-step", "2400", "--exp-name", "run"]
    assert main(["-c", str(ROOT / "dizoo/trading/config.py"), *flags]) == 0
    assert main(["-c", str(ROOT / "dizoo/trading/config.py"), *flags, "--resume"]) == 0
    assert eval(load_path="run") == pytest.approx(result()["policy"]["score"])
    page, output = Path("run/report.html").read_text(), capsys.readouterr().out
    titles = [
        "in the test period",
        "Tear sheet",
        "return by month",
        "Profit by asset",
        "How the data was read",
        "Summary",
    ]
    assert [page.index(title) for title in titles] == sorted(page.index(title) for title in titles)
    assert "S2.csv: 485 bars" in page and "equal weight" in output and "Tear sheet" not in output
    assert trading_main(["backtest", "run", "-o", "again"]) == 0
    assert load("again/backtest.json")["test"]["agent"] == pytest.approx(load("run/backtest.json")["test"]["agent"])
    capsys.readouterr()
    assert trading_main(["signal", "run", "--json", "--equity", "9000", "--position", "1", "0", "-1"]) == 0
    signals = json.loads(capsys.readouterr().out)["symbols"]
    assert {name: own["previous_position"] for name, own in signals.items()} == dict(S0=1, S1=0, S2=-1)
    for name, own in signals.items():
        price = DATA[DATA["symbol"] == name]["close"].iloc[-1]
        assert (own["share_of_equity"], own["units"]) == pytest.approx(
            (own["position"] / 3, own["position"] * 3000 / price)
        )


def test_held_out_symbols_have_no_say_in_the_agent_and_are_all_that_the_test_trades():
    changed = DATA.assign(close=np.where(DATA["symbol"] == "S0", DATA["close"] ** 2 / 100, DATA["close"]))
    first, second = (train(data, 300, symbol="all", test_symbols=["S0"]).run_dir for data in (DATA, changed))
    results = [load(run / "backtest.json") for run in (first, second)]
    assert results[0]["validation"] == results[1]["validation"] and results[0]["test"] != results[1]["test"]
    trades = pd.read_csv(first / "trades.csv")
    assert ((trades["symbol"] == "S0") == (trades["split"] == "test")).all()


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (dict(symbol="all", test_symbols=["S9"]), "some, not all, of: S0"),
        (dict(symbol="S0", test_symbols=0.5), "needs symbol='all'"),
        (dict(symbol="all", kind="portfolio"), "not PortfolioEnv"),
        (dict(symbol="S0", series=dict(data=frame(walk(), rate=1), delay="3")), "must be a length of time"),
        (dict(symbol="S0", series=frame(walk())), "has a column 'close'"),
    ],
    ids=range(5),
)
def test_a_wrong_option_is_explained(keys, words):
    with pytest.raises(ConfigError, match=words):
        train(DATA, **keys)


def test_an_outside_series_is_seen_only_once_it_is_known():
    Path("rates.csv").write_text("Datum;Zins\n03.01.2000;-0,5\n15.04.2000;1,25\n")  # a Monday and a Saturday

    def first_sight(data, **keys):
        market = market_of(data=data, series=dict(data="rates.csv", **keys))
        assert set(market.features[market.first :, -1]) <= {-0.5, 1.25} and "Zins" in market.summary
        return market.label(int(np.argmax(market.features[:, -1] == 1.25)))

    assert first_sight(frame(walk())) == "2000-04-17" and first_sight(frame(walk()), delay="5 days") == "2000-04-20"
    hourly = frame(walk()).assign(date=pd.date_range("2000-04-01", periods=500, freq="h"))
    assert first_sight(hourly) == "2000-04-16"


def test_a_series_with_symbols_gives_each_its_own():
    moods = DATA[["date", "symbol"]].assign(mood=DATA["symbol"].str[1].astype(float))
    market = market_of(data=DATA, symbol="all", series=moods)
    assert market.features[market.row[-1], -1].tolist() == [0, 1, 2, 3]


def test_a_short_that_doubles_stays_in_a_portfolio_that_can_bear_it():
    soaring = DATA.assign(close=DATA["close"] * np.where((DATA["symbol"] == "S0") & (DATA["date"] > DAYS[420]), 3, 1))
    train(
        soaring.drop(columns="open"),
        BRIEFLY,
        symbol="all",
        rules=lambda position, bar: -1,
        max_weight=0.2,
        real_moves="all",
    )
    assert pd.read_csv("run/trades.csv").query("split == 'test' and symbol == 'S0'")["position"].max() < 0


def test_a_gross_limit_is_shared_among_the_symbols_once():
    train(DATA, BRIEFLY, symbol="all", max_weight=0.2, rules=dict(max_leverage=0.5, function=lambda position, bar: 1))
    assert pd.read_csv("run/trades.csv").query("split == 'test'")["position"].iloc[0] == pytest.approx(0.5 / 4)


def test_symbols_on_other_clocks_change_no_volatility_and_delist_nobody():
    hourly = frame(walk(), symbol="late").assign(
        date=pd.date_range(end=DAYS[499] + pd.Timedelta("20h"), periods=500, freq="h")
    )
    alone, mixed = (
        market_of(data=frame(walk())),
        market_of(data=pd.concat([frame(walk(), symbol="A"), hourly]), symbol="all"),
    )
    assert mixed.lines.volatility[60:500] == pytest.approx(alone.volatility[60:]) and "delisted" not in mixed.summary


def test_a_listing_too_recent_for_a_feature_is_left_out():
    market = market_of(data=DATA, symbol="all", features=lambda bars: bars["close"].rolling(400).mean())
    assert market.names == ["S0", "S2", "S3"] and "no value for any bar of S1" in market.summary


def test_a_series_without_the_prices_zone_is_refused_until_a_delay_settles_it():
    hours = pd.date_range("2024-01-01", periods=500, freq="h")
    data, moods = (
        frame(walk()).assign(date=hours.tz_localize("America/New_York")),
        pd.DataFrame(dict(time=hours, mood=range(500))),
    )
    with pytest.raises(ConfigError, match="could be seen hours early"):
        market_of(data=data, series=moods)
    assert market_of(data=data, series=dict(data=moods, delay="5h")).features[:, -1].tolist() == list(range(500))
