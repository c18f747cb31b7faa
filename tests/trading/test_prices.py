"""The same four bars, written in many ways, must always read the same, or be refused with the reason."""

import gzip
import json
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from ding_lite.config import ConfigError
from dizoo.trading import load_prices
from dizoo.trading.loading import ECB_RATES, load_market
from dizoo.trading.settings import TradingConfig

DAYS = [datetime(2024, 3, day) for day in (11, 12, 13, 14)]
BARS = dict(
    open=[990.0, 1001.5, 1210.25, 1100.0],
    high=[1010.0, 1250.75, 1220.0, 1190.5],
    low=[985.5, 1000.0, 1090.5, 1095.0],
    close=[1000.5, 1211.0, 1101.25, 1180.0],
    volume=[1500.0, 2_500_000.0, 3000.0, 4000.0],
)
NAMES = dict(time="Date", open="Open", high="High", low="Low", close="Close", volume="Volume")


def text(names=NAMES, sep=",", time="%Y-%m-%d", number="{:.2f}".format, header=True, reverse=False):
    def cell(role, row):
        value = (
            (time(DAYS[row]) if callable(time) else DAYS[row].strftime(time))
            if role == "time"
            else number(BARS[role][row])
        )
        return f'"{value}"' if sep in value and sep != " " and not callable(time) else value

    rows = [sep.join(cell(role, row) for role in names) for row in range(4)]
    return "\n".join([sep.join(names.values())] * header + rows[:: -1 if reverse else 1]) + "\n"


def named(*headings):
    return dict(zip(NAMES, headings))


def continental(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def read(content, encoding="utf-8", **options):
    Path("p.csv").write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return load_prices("p.csv", **options)


def assert_the_four_bars(prices, hour=0):
    assert prices["time"].tolist() == [day.replace(hour=hour) for day in DAYS]
    assert prices.drop(columns=["time", "symbol"]).to_dict("list") == BARS


SHAPES = {
    "plain": text(),
    "tabs": text(sep="\t"),
    "bars": text(sep="|"),
    "spaces": text(sep=" "),
    "padded": text().replace(",", " , "),
    "old mac lines": text().replace("\n", "\r"),
    "blank lines": "\n\n" + text().replace("\n", "\r\n\r\n"),
    "trailing separators": text().replace("\n", ",,\n") + ",,,,,,,\n",
    "titles": "sep=,\nPrices of ACME, daily\nExported,2024-03-15,12\n\n" + text(),
    "footer": text() + "Total,,,,4492.75,\nSource: the exchange\n",
    "header repeated": text() + text().splitlines()[0],
    "newest first": text(reverse=True),
    "no header": text(header=False),
    "no header, newest first": text(header=False, reverse=True),
    "no header, close first": text(dict.fromkeys(["time", "close", "high", "low", "open", "volume"], ""), header=False),
    "any order and case": text(
        dict(volume="VOL", close="close_price", time="TIMESTAMP", low="low", open="OPEN", high="High")
    ),
    "brackets": text(named("<DATE>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<VOL>")),
    "units": text(named("Date (UTC)", "Open (USD)", "High (USD)", "Low (USD)", "Close (USD)", "Volume")),
    "prefixed": text(named("Index", "SPY.Open", "SPY.High", "SPY.Low", "SPY.Close", "SPY.Volume")),
    "three header rows": text(named("Price", *list(NAMES.values())[1:])).replace(
        "\n", "\nTicker,A,A,A,A,A\nDate,,,,,\n", 1
    ),
    "german": text(named("Datum", "Eröffnung", "Hoch", "Tief", "Schlusskurs", "Volumen"), ";", "%d.%m.%Y", continental),
    "quoted decimal commas": text(time="%d/%m/%Y", number=continental),
    "french": text(sep=";", time="%d mars %Y", number=lambda x: f"{x:,.2f} €".replace(",", "\u202f").replace(".", ",")),
    "dollars": text(time="%m/%d/%Y", number="${:,.2f}".format),
    "swiss": text(number=lambda x: f"CHF {x:,.2f}".replace(",", "'")),
    "suffixes": text().replace("2500000.00", "2.5M").replace("1500.00", "1.5K"),
    "month names": text(time="%b %d, %Y"),
    "weekdays": text(time="%A %d %B %Y"),
    "short years": text(time="%d-%b-%y"),
    "chinese dates": text(time="{0.year}年{0.month:02}月{0.day:02}日".format),
    "integer dates": text(time="%Y%m%d"),
    "excel day numbers": text(time=lambda day: str(45351 + day.day)),
    "local midnight": text(time="%Y-%m-%d 00:00:00+05:30"),
    "year, month, day": text(named("Year,Month,Day", *list(NAMES.values())[1:]), time=lambda day: f"2024,3,{day.day}"),
    "row numbers": "".join(f"{row - 1 if row else ''},{line}\n" for row, line in enumerate(text().splitlines())),
} | {
    f"epoch with {zeros} more digits": text(
        time=lambda day, zeros=zeros: f"{int(pd.Timestamp(day).timestamp())}{'0' * zeros}"
    )
    for zeros in (0, 3, 6, 9)
}


@pytest.mark.parametrize("name", SHAPES)
def test_each_shape_reads_as_the_same_bars_and_says_how_in_one_line(name, capsys):
    assert_the_four_bars(read(SHAPES[name]))
    (line,) = capsys.readouterr().out.splitlines()
    assert line.startswith("p.csv: 4 bars, 2024-03-11 to 2024-03-14; ") and "close from" in line


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("utf-8-sig", NAMES),
        ("utf-16", NAMES),
        ("utf-16-le", NAMES),
        ("gbk", named("日期", "开盘价", "最高价", "最低价", "收盘价", "成交量")),
        ("cp932", named("日付", "始値", "高値", "安値", "終値", "出来高")),
        ("cp1251", named("Дата", "Откр.", "Макс.", "Мин.", "Цена", "Объём")),
        ("cp1252", named("Fecha", "Apertura", "Máximo", "Mínimo", "Último", "Vol.")),
    ],
)
def test_each_encoding_and_language(encoding, names):
    assert_the_four_bars(read(text(names), encoding))


@pytest.mark.parametrize("name", ["比亚迪", "格力电器", "韦尔股份"])
def test_a_name_repeated_in_every_row_does_not_hide_the_code_page(name):
    days = pd.date_range("2020-01-01", periods=500)
    rows = "".join(f"{day:%Y/%m/%d},{name},10.5,10.25,1200\n" for day in days)
    prices = read("日期,名称,收盘价,开盘价,成交量\n" + rows, "gbk")
    assert prices.iloc[-1, 2:].to_dict() == dict(open=10.25, close=10.5, volume=1200)


def test_an_encoding_that_is_detected_wrongly_is_settled_by_its_option():
    Path("p.csv").write_bytes(text(named("Дата", "Откр.", "Макс.", "Мин.", "Цена", "Объём")).encode("mac-cyrillic"))
    assert_the_four_bars(load_prices("p.csv", encoding="mac-cyrillic"))
    Path("p.csv").write_bytes(text(named("Fecha", "Apertura", "Máximo", "Mínimo", "Último", "Vol.")).encode("cp850"))
    with pytest.raises(ConfigError, match=r"if its words look wrong, set env\.encoding"):
        load_prices("p.csv")
    assert_the_four_bars(load_prices("p.csv", encoding="cp850"))
    assert load_market(TradingConfig(data=ECB_RATES, symbol="USD", encoding="cp850")).summary.count("cp850") == 1
    for encoding, words in [("utf-8", "not utf-8 text"), ("klingon", "no text encoding")]:
        with pytest.raises(ConfigError, match=words):
            load_prices("p.csv", encoding=encoding)


def test_a_heading_may_have_a_line_break():
    assert_the_four_bars(read(text(NAMES | dict(close='"Close\n(USD)"'))))


@pytest.mark.parametrize(
    ("heading", "time"),
    [
        ("Date", "%Y-%m-%dT16:00:00Z"),
        ("Date", "%Y-%m-%d 11:00:00-05:00"),
        ("Date", "%m/%d/%Y 4:00 PM"),
        ("Date", "%d.%m.%Y 17:00:00.000 GMT+0100"),
        ("Date", "%Y%m%d 160000"),
        ("Date", "%Y%m%d1600"),
        ("Date,Time", "%Y.%m.%d,16:00"),
        ("Date,Time", "%Y%m%d,160000"),
    ],
)
def test_times_of_day_and_zones(heading, time):
    assert_the_four_bars(read(text(NAMES | {"time": heading}, time=lambda day: day.strftime(time))), hour=16)


def test_workbooks_archives_and_frames():
    table = pd.DataFrame({"Date": DAYS, **BARS})
    with pd.ExcelWriter("p.xlsx") as book:
        pd.DataFrame([["About these prices"]]).to_excel(book, sheet_name="Notes", header=False, index=False)
        table.to_excel(book, sheet_name="Prices", startrow=2, startcol=1, index=False)
    Path("p.csv.gz").write_bytes(gzip.compress(text().encode()))
    with zipfile.ZipFile("p.zip", "w") as archive:
        archive.writestr("inner.csv", text())
    indexed, before = table.set_index("Date"), table.copy()
    layered = pd.concat({"A": indexed}, axis=1)
    frames = [table, indexed, indexed.tz_localize("Asia/Tokyo"), table.astype(str), layered, layered.swaplevel(axis=1)]
    for source in ["p.xlsx", "p.csv.gz", "p.zip", *frames]:
        assert_the_four_bars(load_prices(source))
    assert table.equals(before)


@pytest.mark.slow
def test_parquet():
    pd.DataFrame(BARS, index=pd.DatetimeIndex(DAYS)).to_parquet("p.parquet")
    assert_the_four_bars(load_prices("p.parquet"))


@pytest.mark.parametrize(
    "content",
    [
        "date,tic,close\n2024-01-02,C,1\n2024-01-02,007,3\n2024-01-03,C,2\n2024-01-03,007,4",
        "date,tic,close\n2024-01-02,C,1\n2024-01-02,007,3\n2024-01-03,c,2\n2024-01-03,007,4",
        "date,C,007\n2024-01-02,1,3\n2024-01-03,2,4",
        "date,Close_C,Close_007,Volume_C\n2024-01-02,1,3,9\n2024-01-03,2,4,9",
        "Price,Close,Close,Volume,Volume\nTicker,C,007,C,007\nDate,,,,\n2024-01-02,1,3,9,9\n2024-01-03,2,4,9,9",
        ",C,,007,\nDate,Close,Volume,Close,Volume\n2024-01-02,1,9,3,9\n2024-01-03,2,9,4,9",
    ],
)
def test_several_symbols_long_or_wide(content):
    assert read(content).groupby("symbol")["close"].agg(list).to_dict() == {"C": [1, 2], "007": [3, 4]}


def test_an_adjusted_close_wins_and_scales_the_bar():
    prices = read("Date,Open,High,Low,Prev Close,Close,Adj Close\n2024-01-02,8,12,6,99,10,5")
    assert prices.iloc[0, 2:].to_dict() == dict(open=4, high=6, low=3, close=5)


def test_opens_on_another_basis_are_ignored_and_that_is_said(capsys):
    prices = read("date,open,high,low,close\n2024-01-02,10,11,9,5\n2024-01-03,10,11,9,5.1")
    assert list(prices) == ["time", "symbol", "close"] and "ignored the opens" in capsys.readouterr().out


def test_missing_closes_and_repeated_times_are_dropped_and_counted(capsys):
    rows = zip(["01", "02", "03", "04", "05", "05", "06", "07"], ["null", "1", ".", "0", "3", "3.0", "#N/A", "4"])
    assert read("date,GOLD\n" + "".join(f"2024-01-{day},{close}\n" for day, close in rows))["close"].tolist() == [
        1,
        3,
        4,
    ]
    assert "dropped 4 with no positive close; dropped 1 repeated" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("content", "words", "option", "expected"),
    [
        ("date,close\n01/02/2024,7\n01/03/2024,8", "env.dayfirst", dict(dayfirst=True), ("2024-02-01", 7)),
        ("date;close\n2024-01-02;1.234", "env.decimal", dict(decimal=","), ("2024-01-02", 1234)),
        ("date,close,Close\n2024-01-02,1,2", "env.columns", dict(columns=dict(close=2)), ("2024-01-02", 2)),
        ("2024-01-02,1,2\n2024-01-03,3,4", "env.columns", dict(columns=dict(close=1)), ("2024-01-02", 1)),
        (
            "pvm,avaus,ylin,alin,loppu\n2024-01-02,2.9,3.1,2.8,3",
            "env.columns",
            dict(columns=dict(close="loppu")),
            ("2024-01-02", 3),
        ),
    ],
)
def test_what_cannot_be_told_is_refused_with_the_option_that_settles_it(content, words, option, expected):
    with pytest.raises(ConfigError, match=words):
        read(content)
    first = read(content, **option).iloc[0]
    assert (str(first["time"].date()), first["close"]) == expected


def test_unmarked_numbers_show_that_a_mark_is_for_thousands():
    assert read("date;close\n2024-01-02;998\n2024-01-03;1.002")["close"].tolist() == [998, 1002]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "It is empty"),
        ("<html>Too many requests</html>", "starts with '<html>"),
        (bytes(range(256)) * 9, "it is not text"),
        ("date,close\n2024-01-02,1,234.5\n2024-01-03,999", "more cells than"),
        ("date,close\n2024-01-02,1\n2024-01-03,l.5\n2024-01-04,2", "data row 2 has 'l.5' in 'close'"),
        ("date,close\n2024-01-02,1\n2024-02-31,2\n2024-03-01,2", "its time, '2024-02-31', cannot be read"),
        ("date,close\n13/01/2024,1\n01/14/2024,2", "one order"),
        ("date,close\n" + "".join(f"24/01/{day},1\n" for day in range(10, 20)), "no clear year"),
        ("date;close\n2024-01-02;1.5\n2024-01-03;1,5", "two decimal marks"),
        ("unix,close\n1.71012E+12,1\n1.71012E+12,2", "rounded its times"),
        ("date,close\n2024-01-02,1\n2024-01-02,2", "occur more than once"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused_with_the_reason(content, words):
    with pytest.raises(ConfigError, match=rf"^p\.csv: .*{words}"):
        read(content)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("big.csv").open("wb") as file:
        file.truncate(600_000_000)
    with pytest.raises(ConfigError, match="larger than 500 MB"):
        load_prices("big.csv")


def test_the_shipped_rates_start_with_the_euro():
    prices = load_prices(ECB_RATES)
    assert prices.head(4).set_index("symbol")["close"].to_dict() == dict(CHF=1.6168, GBP=0.7111, JPY=133.73, USD=1.1789)
    assert prices["time"].iloc[0] == pd.Timestamp("1999-01-04") and np.isfinite(prices["close"]).sum() > 4 * 7000


def test_an_unused_adjustment_and_a_wild_open_are_mentioned(capsys):
    prices = read("date,open,close,adj_px\n2024-01-02,99,100,1\n2024-01-03,0.01,101,1")
    output = capsys.readouterr().out
    assert (
        prices["open"].isna().tolist() == [False, True] and "NOT adjusted by 'adj_px'" in output and "1 opens" in output
    )


def test_a_named_close_brings_the_columns_that_share_its_prefix():
    prices = read("Date,BidOpen,BidClose,AskOpen,AskClose\n2024-01-02,1.1,1.2,1.3,1.4", columns=dict(close="AskClose"))
    assert prices.iloc[0, 2:].to_dict() == dict(open=1.3, close=1.4)


@pytest.mark.parametrize(
    "content",
    [
        "date,ticker,aaa,bbb\n2024-01-02,X,1,2",
        "Dt,Id,Opn,Hgh,Lw,Cl\n2024-01-02,777,2.9,3.1,2.8,3\n2024-01-03,777,3,3.2,2.9,3.1",
    ],
)
def test_unknown_headings_are_not_taken_for_symbols(content):
    with pytest.raises(ConfigError, match=r"env\.columns"):
        read(content)


TIDY = pd.DataFrame(BARS, index=pd.DatetimeIndex(DAYS, name="date"))
RECORDS = json.loads(TIDY.reset_index().to_json(orient="records", date_format="iso"))
AS_WRITTEN = {
    **{orient: TIDY.to_json(orient=orient, date_format="iso") for orient in ("columns", "index", "split", "table")},
    "records": json.dumps(RECORDS, indent=2),
    "lines": "\n".join(map(json.dumps, RECORDS)),
    "under a key": json.dumps({"status": "OK", "meta": {"zone": "UTC"}, "results": RECORDS}),
    "rows": json.dumps([[day.value // 10**6, *row] for day, row in zip(TIDY.index, TIDY.to_numpy().tolist())]),
    "lists": json.dumps({"s": "ok", "t": [day.value // 10**9 for day in TIDY.index]} | {k[0]: BARS[k] for k in BARS}),
    "printed": TIDY.to_string(),
    "printed with clocks": TIDY.assign(end=TIDY.index + pd.Timedelta("86399s")).to_string(),
    "a clock with no heading": text(time=lambda day: f"{day:%Y-%m-%d},00:00:00"),
    "two languages": text(named("日期Date", "开盘Open", "最高High", "最低Low", "收盘Close", "成交量Volume")),
    "an idle volume": TIDY.rename(columns=dict(volume="<TICKVOL>")).assign(**{"<VOL>": 0}).to_csv(),
}


@pytest.mark.parametrize("form", AS_WRITTEN)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_and_printed_tables_read_like_a_clean_file(form, encoding):
    prices = read(AS_WRITTEN[form], encoding)
    assert prices["time"].tolist() == DAYS and prices[list(BARS)].to_dict("list") == BARS


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (json.dumps(RECORDS)[:-9], "damaged JSON"),
        (json.dumps(dict(A=RECORDS, B=RECORDS)), "no single table"),
        ('{"error": "no such symbol"}', "no single table"),
        ("[" * 100_000, "no single table"),
        (pd.DataFrame(dict(A=[0.3, -1, -0.2, 2], B=[-1, 1, -1, 1], RF=0.02), DAYS).to_csv(), "look like returns"),
    ],
    ids=range(5),
)
def test_json_without_a_table_and_a_table_of_returns_are_refused(content, words):
    with pytest.raises(ConfigError, match=words):
        read(content)


def test_a_daily_bar_stamped_an_hour_early_keeps_its_date():
    stamps = ["11.03.2024 00:00 GMT+0300", "12.03.2024 00:00 GMT+0300", "12.03.2024 23:00 GMT+0200"]
    assert read(text(time=lambda day: [*stamps, "14.03.2024 00:00 GMT+0200"][day.day - 11]))["time"].tolist() == DAYS


def test_opens_that_a_named_close_leaves_out_are_mentioned(capsys):
    assert "open" not in read(text(NAMES | dict(close="Loppu")), columns=dict(close="Loppu"))
    assert "NOT filling at 'Open'" in capsys.readouterr().out


def test_a_sheet_is_chosen_by_its_name_or_number():
    with pd.ExcelWriter("book.xlsx") as book:
        TIDY.to_excel(book, sheet_name="2024")
        (TIDY * 2).to_excel(book, sheet_name="Twice")
    for sheet, factor in [("Twice", 2), (1, 2), (2024, 1)]:
        assert load_prices("book.xlsx", sheet=sheet)["close"].tolist() == [factor * x for x in BARS["close"]]
    for source, sheet, words in [
        ("book.xlsx", None, "name one in env.sheet"),
        ("book.xlsx", "X", "'Twice'"),
        (TIDY, 0, "no workbook"),
    ]:
        with pytest.raises(ConfigError, match=words):
            load_prices(source, sheet=sheet)


def test_two_closes_for_one_bar_are_refused_with_every_such_date():
    rows = ["2024-03-12,1,1,1,1209.5,7", "2024-03-14,1,1,1,1181,7", "2024-03-11,1,1,1,1000.5,7"]
    with pytest.raises(ConfigError, match=r"2024-03-12 \(1209.5 and 1211\), p on 2024-03-14 \(1180 and 1181\)\. "):
        read(text() + "\n".join(rows))


QUOTE = ",1181,1185,1170,1172,10\n"


@pytest.mark.parametrize(
    "content",
    [
        text(reverse=True).replace("\n", f"\n13:45{QUOTE}", 1),
        text() + f"1:45 PM{QUOTE}",
        text() + f"2024-03-15 13:45:02{QUOTE}",
        text() + f"2024-03-14 13:45:02{QUOTE}",
        text(time="%Y-%m-%d 00:00:00-04:00") + f"2024-03-15 13:45:02-04:00{QUOTE}",
    ],
    ids=["clock first", "clock last", "next day", "same day", "with a zone"],
)
def test_the_quote_of_an_unfinished_day_is_left_out(content, capsys):
    assert_the_four_bars(read(content))
    assert "time from 'Date', close from 'Close'; left out the quote of an unfinished day." in capsys.readouterr().out


def test_bars_within_a_day_are_not_taken_for_quotes():
    times = ["2024-03-11 00:00", "2024-03-11 12:00", "2024-03-12 00:00", "2024-03-12 12:00"]
    for zone in "", "Z":
        assert len(read("time,close\n" + "".join(f"{time}{zone},7\n" for time in times))) == 4


@pytest.mark.parametrize(
    "content",
    [
        "date,symbol,close\n2024-01-02,A\x1b[2J\x9b\u202e,1\n2024-01-02,B,2",
        "date,A\x1b[2J\x9b\u202e,B\n2024-01-02,1,2",
        json.dumps([{"date": f"2024-01-0{day}", "A\x1b[2J\x9b\u202e": 1, "B": 2} for day in (2, 3)]),
    ],
    ids=["cell", "heading", "JSON key"],
)
def test_control_characters_in_a_symbol_are_spelt_out(content, capsys):
    assert set(read(content)["symbol"]) == {r"A\x1b[2J\x9b\u202e", "B"}
    assert capsys.readouterr().out.rstrip().isprintable()


@pytest.mark.posix
def test_control_characters_in_a_files_name_are_spelt_out(capsys):
    Path("a\x07.csv").write_text(text())
    assert set(load_prices("a\x07.csv")["symbol"]) == {r"a\x07"} and "\x07" not in capsys.readouterr().out
