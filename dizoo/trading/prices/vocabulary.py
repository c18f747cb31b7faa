"""What column headings mean, in the languages of the larger markets."""

import re
import unicodedata

# For each role, headings that surely mean it, and then ones that do only if there is nothing surer.
_WORDS = {
    "time": (
        "date, datetime, date time, trade date, trading day, open time, fecha, datum, data, tarih, tanggal, ngay, "
        "дата, 日期, 交易日期, 日付, 날짜, 일자",
        "time, timestamp, time stamp, gmt time, local time, unix, unix timestamp, epoch, ts, dt, t, period, index, "
        "window start, datadate, as of, "
        "observation date, time period, zeit, czas, 时间, 日時",
    ),
    "clock": ("time, hour, hora, heure, ora, zeit, uhrzeit, czas, saat, время, 时间, 時間, 時刻, 시간", ""),
    "symbol": (
        "symbol, ticker, tic, sym, code, ts code, pair, instrument, isin, simbolo, тикер, "
        "股票代码, 代码, コード, 종목코드",
        "name, asset, stock, security, market, currency, coin, 名称",
    ),
    "open": (
        "open, opening, apertura, abertura, ouverture, ouv, eroffnung, eroffnungskurs, erster, otwarcie, acilis, "
        "pembukaan, открытие, откр, 开盘, 开盘价, 開盤, 開盤價, 始値, 시가",
        "o",
    ),
    "high": (
        "high, highest, maximo, maxima, massimo, haut, plus haut, hoch, tageshoch, hoog, najwyzszy, yuksek, "
        "tertinggi, максимум, макс, 最高, 最高价, 最高價, 高値, 고가",
        "h, max",
    ),
    "low": (
        "low, lowest, minimo, minima, bas, plus bas, tief, tagestief, laag, najnizszy, dusuk, terendah, минимум, "
        "мин, 最低, 最低价, 最低價, 安値, 저가",
        "l, min",
    ),
    "close": (
        "close, closing, close last, cierre, fechamento, cloture, chiusura, schluss, schlusskurs, slot, slotkoers, "
        "cls pric, "
        "zamkniecie, kapanis, закрытие, 收盘, 收盘价, 收盤, 收盤價, 終値, 종가",
        "last, price, px last, last traded, ltp, settle, settlement, value, obs value, nav, rate, c, ultimo, dernier, "
        "prc, prccd, nav per share, "
        "zuletzt, letzter, kurs, cours, precio, preco, prezzo, laatste, ostatnio, simdi, terakhir, цена, 现价",
    ),
    "adjusted": (
        "adj close, adjusted close, close adj, close adjusted, adjusted, cierre ajustado, fechamento ajustado, "
        "adjustment close, close qfq, close hfq, "
        "cloture ajustee, chiusura aggiustata, 复权收盘价, 調整後終値, 수정종가",
        "",
    ),
    "adjustment": (
        "adj factor, adjust factor, adjustment factor, cum adj factor, cumulative adjustment factor, cfacpr, ajexdi, "
        "复权因子, 調整係数",
        "split factor, split ratio, split coefficient, stock split, stock splits, split, splits, factor",
    ),
    "volume": (
        "volume, vol, volumen, wolumen, hacim, объем, 成交量, 交易量, 出来高, 거래량",
        "v, tickvol, tick volume, shares traded",
    ),
}
# Words that stand beside "close" or "open" in a heading without being a symbol, as in "Prev Close".
_NOT_A_SYMBOL = {
    "prev",
    "previous",
    "prior",
    "pre",
    "time",
    "date",
    "change",
    "chg",
    "pct",
    "adj",
    "interest",
    "log",
    "adjustment",
}


def plain(heading: str) -> str:
    """A heading in lower-case letters and digits: no accents, numbering, units in brackets or trailing "price"."""
    text = re.sub(r"^\d+\w?\. |(?<=\S)\s*(\(.*\)|\[.*\])", "", heading)
    text = unicodedata.normalize("NFKD", text.casefold().replace("ı", "i"))
    letters = "".join(character for character in text if character.isalnum() or character == "%")
    return letters if letters == "price" else letters.removesuffix("price")


def _roles_by_word() -> dict[str, dict[str, int]]:
    roles: dict[str, dict[str, int]] = {}
    for role, tiers in _WORDS.items():
        for tier, words in enumerate(tiers):
            for word in filter(None, words.split(", ")):
                roles.setdefault(plain(word), {})[role] = tier
    return roles


_MEANINGS = _roles_by_word()


def meanings(heading: str) -> dict[str, int]:
    """The roles that `heading` may have, each with its tier: 0 if sure, 1 if not. "收盘Close" counts as a close."""
    word = plain(heading)
    if word in _MEANINGS:
        return _MEANINGS[word]
    halves = [_MEANINGS.get(half, {}) for half in re.findall(r"[a-z]+|[^a-z]+", word)]
    if len(halves) == 2 and halves[0].keys() & halves[1].keys():
        return halves[0]
    return {}


def split_symbol(heading: str) -> tuple[str, str] | None:
    """Split a heading into its symbol and its role, or return None if it does not have both.

    "AAPL.Close", "Close_AAPL" and "('Close', 'AAPL')" give ("AAPL", "close"), and "BidClose" gives ("Bid", "close").
    """
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", re.sub(r"[()'\"]", "", heading)).strip()
    found = []
    for gap in re.finditer(r"[\s._,:|-]+", text):
        left, right = text[: gap.start()], text[gap.end() :]
        for symbol, name in ((left, right), (right, left)):
            sure = [
                role for role, tier in meanings(name).items() if tier == 0 and role not in ("time", "clock", "symbol")
            ]
            if sure and symbol and not _NOT_A_SYMBOL & set(re.split(r"[\W_]+", symbol.casefold())):
                found.append((len(name), symbol, sure[0]))
    return max(found)[1:] if found else None
