"""`env.data` as one frame of prices, whether it is a file, a DataFrame, a folder, a glob or a list."""

import glob
import os
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices import read_prices
from dizoo.trading.prices.factors import with_factors_applied
from dizoo.trading.prices.rows import clashes_in_words, clashing_closes
from dizoo.trading.settings import TradingConfig

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".parquet", ".gz", ".zip")
_MOST_NAMED = 3  # ways of reading, in the summary


class Prices(NamedTuple):
    frame: pd.DataFrame
    summary: str
    details: tuple[str, ...] = ()  # each file's own summary, if there are several


_latest: dict[Any, Prices] = {}  # a run asks for its prices several times, and a large file takes seconds to read


def prices_in(data: Any, cfg: TradingConfig) -> Prices:
    sources, passed_over = _expanded(data)
    options = cfg.columns, cfg.dayfirst, cfg.decimal, cfg.extra_columns, cfg.sheet
    stamps = [_stamp(source) for source in sources]
    if (key := repr((stamps, options))) not in _latest or None in stamps:
        _latest.clear()
        read = [read_prices(source, *options) for source in sources]
        whole = Prices(*read[0]) if len(read) == 1 else _joined(sources, read)
        frame, on_factors = with_factors_applied(whole.frame)
        _latest[key] = Prices(frame, f"{whole.summary} {on_factors}".rstrip(), whole.details)
    prices = _latest[key] if None not in stamps else _latest.pop(key)
    return prices._replace(summary=prices.summary + f" Not read: {', '.join(passed_over[:5])}." * bool(passed_over))


def _stamp(source: Any) -> Any:
    if not (isinstance(source, str | os.PathLike) and os.path.isfile(file := os.path.expanduser(source))):
        return None
    return str(source), os.path.realpath(file), os.stat(file).st_mtime_ns, os.stat(file).st_size


def _expanded(data: Any) -> tuple[list[Any], list[str]]:
    """The sources, and the names of what a folder holds beside them."""
    sources, passed_over = list[Any](), list[str]()
    for source in data if isinstance(data, list | tuple) else [data]:
        path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
        if os.path.isdir(path):
            entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith((".", "~$")))
            found = [str(entry) for entry in entries if entry.suffix.lower() in _SUFFIXES and entry.is_file()]
            passed_over += [printable(entry.name) for entry in entries if str(entry) not in found]
        elif glob.has_magic(path) and not os.path.exists(path):
            found = sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))
        else:
            found = [source]
        if not found:
            raise ConfigError(f"env.data is {str(source)!r}, where there is no price file.")
        sources += found
    if not sources:
        raise ConfigError("env.data is an empty list.")
    return sources, passed_over


def _joined(sources: list[Any], read: list[tuple[pd.DataFrame, str]]) -> Prices:
    """Files may hold other symbols, or other years of one."""
    frames, details = [frame for frame, _ in read], tuple(summary for _, summary in read)
    clashes = clashing_closes(pd.concat(frames))
    if len(clashes) and all(frame["symbol"].nunique() == 1 for frame in frames):
        # Each file's one heading, such as "Wert", was taken for its symbol.
        stems = (printable(Path(x).stem) if _stamp(x) else frame["symbol"] for x, frame in zip(sources, frames))
        frames = [frame.assign(symbol=stem) for frame, stem in zip(frames, stems)]
        clashes = clashing_closes(pd.concat(frames))
    if len(clashes):
        raise ConfigError(
            f"env.data has two closes for {clashes_in_words(clashes)}. Give each symbol a name of its own."
        )
    frame = pd.concat(frames).drop_duplicates(["time", "symbol"]).sort_values(["time", "symbol"], ignore_index=True)
    ways: dict[str, list[str]] = {}
    for summary in details:
        name, _, way = summary.partition("; ")
        ways.setdefault(way, []).append(Path(name.rpartition(": ")[0]).name)
    told = [f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)}: {way}" for way, names in ways.items()]
    told[_MOST_NAMED:] = ["The report says how the others were read."] * (len(told) > _MOST_NAMED)
    span = f"{frame['time'].iloc[0]} to {frame['time'].iloc[-1]}".replace(" 00:00:00", "")
    whole = f"{len(sources)} files: {len(frame):,} bars of {frame['symbol'].nunique()} symbols, {span}."
    return Prices(frame, " ".join([whole, *told]), details)
