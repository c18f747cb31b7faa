"""Use a trained trading agent: `signal` prints its position for the next bar, and `backtest` tries it on new data."""

import argparse
import errno
import json
import math
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.config import ConfigError
from ding_lite.utils import DingLiteError, TrainingError, inform, printable
from dizoo.trading.backtest import contest
from dizoo.trading.baselines import MovingAverage
from dizoo.trading.files import Split, write_backtest, write_json
from dizoo.trading.market import LEAST_BARS
from dizoo.trading.saved_run import SavedRun
from dizoo.trading.sections import verdict_section
from dizoo.trading.seen import seen_by
from dizoo.trading.settings import TradingConfig
from dizoo.trading.signals import signals_of, warnings_for
from dizoo.trading.study import agent_in_words, agent_of, verdict_on

_ONLY_FOR = dict(position="signal", json="signal", equity="signal", output="backtest")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m dizoo.trading", description=__doc__)
    add = parser.add_argument
    add("command", choices=["signal", "backtest"])
    add("run", type=_folder, help="the run folder")
    add("--data", metavar="FILE", help="the prices: a file, folder or glob; by default those of the run")
    add("--symbol", nargs="+", help="which of the file's symbols; by default those of the run")
    add("--columns", type=_columns, metavar="JSON", help='as env.columns: {"close": "Last"}; {} for none')
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="as env.dayfirst")
    add("--decimal", choices=[".", ","], help="as env.decimal")
    add("--sheet", help="as env.sheet")
    add("--encoding", help="as env.encoding")
    add("--splits", type=_splits, metavar="JSON", help='more of env.splits: {"2020-08-31": 4}; {} for none')
    add("--real-moves", type=_move, nargs="+", metavar="MOVE", help="more of env.real_moves: 2020-03-16, or all")
    add("-c", "--config", metavar="FILE", help="the run's config, if it has functions or an env class of your own")
    add("--position", type=position, nargs="+", help="signal: long, flat, short or a weight: what you hold now")
    add("--json", action="store_true", help="signal: print only JSON")
    add("--equity", type=_amount, metavar="AMOUNT", help="signal: your account's value, to get the units to hold")
    add("-o", "--output", type=_folder, metavar="DIR", help="backtest: a new folder for its files")
    args = parser.parse_args(argv)
    for flag in (flag for flag, command in _ONLY_FOR.items() if getattr(args, flag) and command != args.command):
        parser.error(f"--{flag} is for {_ONLY_FOR[flag]}, not {args.command}")
    if args.real_moves and "all" in args.real_moves:
        args.real_moves = "all"
    try:
        run = SavedRun.load(args)
        if not args.json:
            _say(f"{agent_in_words(run.policy)} It was trained in {args.run}, on {run.source}.\n{run.market.summary}")
        (signal if args.command == "signal" else backtest)(run, args)
    except DingLiteError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _say(text: str) -> None:
    """When the reader has gone, as `head` does, the work goes on: -o still gets its files."""
    try:
        inform(text)
        print(end="", flush=True)
    except OSError as error:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())  # or Python would fail again as it exits
        if error.errno not in (errno.EPIPE, errno.EINVAL):  # Windows gives the second for a closed pipe
            raise TrainingError(f"The output could not be written: {error.strerror}.") from None


def _folder(text: str) -> Path:
    """argparse reports the ValueError of a name that no folder can have."""
    try:
        os.stat(path := Path(os.path.expanduser(text)))
    except FileNotFoundError:
        pass
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text} cannot be used: {error.strerror}") from None
    return path


def _columns(text: str) -> Any:
    try:
        return TradingConfig(columns=json.loads(text)).columns
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError('it must be JSON such as {"close": "Last"}') from None


def _splits(text: str) -> Any:
    try:
        return TradingConfig(splits=json.loads(text)).splits
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError('it must be JSON such as {"AAPL 2020-08-31": 4}') from None


def _move(text: str) -> str:
    try:
        TradingConfig(real_moves=[text])
    except ValueError:
        raise argparse.ArgumentTypeError('it must be all, a date, or a symbol and a date: "AAPL 2000-09-29"') from None
    return text


def position(text: str) -> float:
    return float({"long": 1, "flat": 0, "short": -1}.get(text.lower(), text))


def _amount(text: str) -> float:
    if not 0 < (amount := float(text)) < math.inf:
        raise argparse.ArgumentTypeError("it must be a positive number")
    return amount


def signal(run: SavedRun, args: argparse.Namespace) -> None:
    market, signals, warnings = run.market, signals_of(run, args.position), warnings_for(run, bool(args.position))
    fill = "close" if np.array_equal(market.fill, market.close) else "open"
    lines, entries = [f"After the bar of {market.label(-1)}, to fill at the next {fill}:"], {}
    for name, old, new, share, price in signals:
        units = {"units": share * args.equity / price} if args.equity else {}
        entries[name] = dict(position=new, previous_position=old, share_of_equity=share, price=price) | units
        word = "long" if new > 0 else "short" if new < 0 else "flat"
        size = f", {share:.1%} of the equity" * bool(new) + "".join(f", {x:,.6g} units" for x in units.values())
        lines.append(f"{name}: {word}, position {new:.3g} ({'unchanged' if new == old else f'from {old:.3g}'}){size}")
    content = dict(time=market.label(-1), fill=fill, symbols=entries, warnings=warnings, data=market.summary)
    content |= agent_of(run.policy)
    _say(json.dumps(content, indent=2) if args.json else "\n".join(lines))
    _warn(warnings)


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def backtest(run: SavedRun, args: argparse.Namespace) -> None:
    if args.output and args.output.exists():
        raise ConfigError(f"{args.output} exists; give -o a new folder.")
    market, cfg, seen = run.market, TradingConfig.within(run.section), seen_by(run.path, run.market)
    note, period = (
        seen.note + " They are left out." * bool(seen.last),
        (max(seen.last, market.first), len(market.time) - 1),
    )
    if period[1] - period[0] < LEAST_BARS:
        raise ConfigError(
            f"There are {max(0, period[1] - period[0])} bars to trade, and {LEAST_BARS} are needed. {note}"
        )
    run.env(period)
    section, average = run.section | {"market": market, "period": period}, _chosen_average(run.path)
    split = Split(market, period, contest(run.make, section, run.policy, run.baselines, average))
    verdict = verdict_on(split, run.policy, cfg, seen.is_new_from(period[0]), average)
    _say(f"\n{verdict_section(split, verdict, 'on these prices', note, cfg).as_text()}")
    _warn(run.doubts())
    if market.free_loans and (loan := split.records["agent"].weights.sum(1).max() - 1) >= 0.001:
        _warn(
            [
                f"The agent borrows up to {loan:.1%} of its equity for free, as in this run's stored backtest. "
                "Resume the run for a backtest without free loans."
            ]
        )
    if args.output:
        try:
            args.output.mkdir(parents=True)
        except OSError as error:
            raise ConfigError(f"The folder {args.output} cannot be made: {error.strerror}.") from None
        try:
            write_backtest(args.output, {"test": split})
            write_json(args.output / "verdict.json", asdict(verdict))
        except BaseException:
            shutil.rmtree(args.output, ignore_errors=True)  # so that the same command can be given again
            raise


def _chosen_average(run: Path) -> MovingAverage | None:
    """On the run's validation period. A run of format 1 has none."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        return MovingAverage(*map(int, json.loads((run / "verdict.json").read_bytes())["moving_average"]))
    return None


if __name__ == "__main__":
    sys.exit(main())
