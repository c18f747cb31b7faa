"""Reads `env.data` into one frame of prices, whether it is a file, a DataFrame, a folder, a glob or a list."""

import glob
import os
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ding_lite.config import ConfigError
from ding_lite.utils import printable
from dizoo.trading.prices import PriceFile, ReadingOptions, read_prices, span_of
from dizoo.trading.prices.factors import with_factors_applied
from dizoo.trading.prices.rows import clashes_in_words, clashing_closes
from dizoo.trading.prices.tables import Source
from dizoo.trading.settings import TradingConfig

_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".parquet", ".gz", ".zip")
_MOST_NAMED = 3  # ways of reading, in the summary


class Prices(NamedTuple):
    """The bars of all of `env.data`, oldest first, and how they were read."""

    frame: pd.DataFrame
    summary: str
    details: tuple[str, ...]  # each file's summary, if there are several
    in_utc: bool  # some file's times are known to be UTC


_latest: dict[str, Prices] = {}  # a run asks for its prices several times, and a large file takes seconds to read


def prices_in(data: Source | list[Source], cfg: TradingConfig) -> Prices:
    sources, passed_over = _expanded(data)
    options = ReadingOptions(cfg.columns, cfg.dayfirst, cfg.decimal, cfg.extra_columns, cfg.sheet, cfg.encoding)
    stamps = [_stamp(source) for source in sources]
    key = repr((stamps, options))
    prices = _latest.get(key)
    if prices is None:
        _latest.clear()
        prices = _read(sources, options)
        if None not in stamps:  # a DataFrame may have changed without a sign
            _latest[key] = prices
    if passed_over:
        return prices._replace(summary=f"{prices.summary} Not read: {', '.join(passed_over[:5])}.")
    return prices


def _read(sources: list[Source], options: ReadingOptions) -> Prices:
    files = [read_prices(source, options) for source in sources]
    if len(files) == 1:
        frame, summary = files[0].bars, files[0].summary
    else:
        frame = _joined(sources, files)
        summary = _joint_summary(frame, files)
    frame, on_factors = with_factors_applied(frame)
    details = tuple(file.summary for file in files) if len(files) > 1 else ()
    return Prices(frame, f"{summary} {on_factors}".rstrip(), details, any(file.in_utc for file in files))


def _stamp(source: Source) -> tuple[str, str, int, int] | None:
    """A file's cache key: its given and real paths, time of change and size. None if `source` is no file."""
    if not isinstance(source, str | os.PathLike):
        return None
    path = os.path.expanduser(source)
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return str(source), os.path.realpath(path), status.st_mtime_ns, status.st_size


def _expanded(data: Source | list[Source]) -> tuple[list[Source], list[str]]:
    """The files and DataFrames in `data`, with folders and globs opened; and the names of a folder's other entries."""
    sources: list[Source] = []
    passed_over: list[str] = []
    for source in data if isinstance(data, list | tuple) else [data]:
        path = os.path.expanduser(source) if isinstance(source, str | os.PathLike) else ""
        if os.path.isdir(path):
            entries = sorted(entry for entry in Path(path).iterdir() if not entry.name.startswith((".", "~$")))
            found = [str(entry) for entry in entries if entry.suffix.lower() in _SUFFIXES and entry.is_file()]
            passed_over += [printable(entry.name) for entry in entries if str(entry) not in found]
        elif glob.has_magic(path) and not os.path.exists(path):
            found = sorted(filter(os.path.isfile, glob.glob(path, recursive=True)))
        else:
            sources.append(source)
            continue
        if not found:
            raise ConfigError(f"env.data is {str(source)!r}, where there is no price file.")
        sources += found
    if not sources:
        raise ConfigError("env.data is an empty list.")
    return sources, passed_over


def _joined(sources: list[Source], files: list[PriceFile]) -> pd.DataFrame:
    """The bars of several files, which may hold different symbols, or different years of one."""
    frames = [file.bars for file in files]
    clashes = clashing_closes(pd.concat(frames))
    if len(clashes) and all(frame["symbol"].nunique() == 1 for frame in frames):
        # Each file's one heading, such as "Wert", was taken for its symbol. The file's name is a better one.
        for index, source in enumerate(sources):
            if not isinstance(source, pd.DataFrame):
                frames[index] = frames[index].assign(symbol=printable(Path(source).stem))
        clashes = clashing_closes(pd.concat(frames))
    if len(clashes):
        raise ConfigError(
            f"env.data has two closes for {clashes_in_words(clashes)}. Give each symbol a name of its own."
        )
    return pd.concat(frames).drop_duplicates(["time", "symbol"]).sort_values(["time", "symbol"], ignore_index=True)


def _joint_summary(frame: pd.DataFrame, files: list[PriceFile]) -> str:
    """The size of the whole, and one sentence for each group of files that were read alike."""
    names_by_reading: dict[str, list[str]] = {}
    for file in files:
        names_by_reading.setdefault(file.reading, []).append(Path(file.name).name)
    sentences = [f"{len(files)} files: {len(frame):,} bars of {frame['symbol'].nunique()} symbols, {span_of(frame)}."]
    for reading, names in list(names_by_reading.items())[:_MOST_NAMED]:
        group = f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]
        sentences.append(f"{group}: {reading}.")
    if len(names_by_reading) > _MOST_NAMED:
        sentences.append("The report says how the others were read.")
    return " ".join(sentences)
