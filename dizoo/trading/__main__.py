"""Use a trained trading agent: `signal` prints its position for the next bar, and `backtest` tries it on new data."""

import argparse
import json
import math
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from ding_lite.config import ConfigError
from ding_lite.utils import DingLiteError, TrainingError, inform, printable, write_json
from dizoo.trading.files import Split, write_backtest
from dizoo.trading.holdings import read_holdings
from dizoo.trading.luck import BacktestVerdict
from dizoo.trading.market import LEAST_BARS
from dizoo.trading.saved_run import SavedRun, is_named_after_its_file
from dizoo.trading.sections import backtest_table, span_in_words, verdict_in_words
from dizoo.trading.seen import seen_by
from dizoo.trading.settings import TradingConfig
from dizoo.trading.signal_output import signal_as_json, signal_in_words
from dizoo.trading.signals import (
    account_of,
    aliases_of,
    signals_of,
    signals_with_orders,
    warnings_for,
    warnings_on_orders,
)
from dizoo.trading.study import agent_in_words, backtest_of, verdict_on

_COMMAND_OF_FLAG = dict(position="signal", holdings="signal", json="signal", equity="signal", output="backtest")


def _parsed(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m dizoo.trading", description=__doc__)
    add = parser.add_argument
    add("command", choices=["signal", "backtest"])
    add("run", type=_folder, help="the run folder")
    add("--data", metavar="FILE", help="the prices: a file, folder or glob; by default those of the run")
    add("--symbol", nargs="+", help="which of the file's symbols, or the name of its only series; by default the run's")
    add("--columns", type=_columns, metavar="JSON", help='as env.columns: {"close": "Last"}; {} for none')
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="as env.dayfirst")
    add("--decimal", choices=[".", ","], help="as env.decimal")
    add("--sheet", help="as env.sheet")
    add("--encoding", help="as env.encoding")
    add("--splits", type=_splits, metavar="JSON", help='more of env.splits: {"2020-08-31": 4}; {} for none')
    add("--real-moves", type=_move, nargs="+", metavar="MOVE", help="more of env.real_moves: 2020-03-16, or all")
    add("-c", "--config", metavar="FILE", help="the run's config, if it has functions or an env class of your own")
    add("--position", type=position, nargs="+", help="signal: long, flat, short or a weight: what you hold now")
    add("--holdings", metavar="FILE", help="signal: a table of the symbols and units that you hold, to get orders")
    add("--holdings.sheet", dest="holdings_sheet", metavar="NAME", help="that file's sheet, if several have holdings")
    add("--holdings.encoding", dest="holdings_encoding", metavar="NAME", help="that file's encoding, if it is misread")
    add("--json", action="store_true", help="signal: print only JSON")
    add("--equity", type=_amount, metavar="AMOUNT", help="signal: your account's value, to get the units to hold")
    add("-o", "--output", type=_folder, metavar="DIR", help="backtest: a new folder for its files")
    args = parser.parse_args(argv)
    for flag, command in _COMMAND_OF_FLAG.items():
        if vars(args)[flag] and command != args.command:
            parser.error(f"--{flag} is for {command}, not {args.command}")
    if args.holdings is not None and args.position:
        parser.error("--holdings and --position both say what you hold; give one of them")
    if args.holdings is None and (args.holdings_sheet or args.holdings_encoding):
        parser.error("--holdings.sheet and --holdings.encoding need --holdings")
    if args.real_moves and "all" in args.real_moves:
        args.real_moves = "all"
    return args


def main(argv: Sequence[str] | None = None) -> int:
    """Run the `signal` or `backtest` command. Returns the exit status: 2 for bad input, and 1 for a failure."""
    args = _parsed(argv)
    try:
        run = SavedRun.load(args)
        if not args.json:
            agent = agent_in_words(run.policy, run.options)
            inform(f"{agent} It is from {run.policy.run_dir}, a run on {run.source}.\n{run.market.summary}")
        if args.command == "signal":
            signal(run, args)
        else:
            backtest(run, args)
        _check_the_output()
    except DingLiteError as error:
        print(f"{type(error).__name__}: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _check_the_output() -> None:
    """Flush stdout, and raise a `TrainingError` if the output could not be written, as on a full disk.

    `inform` never fails, but a signal that did not reach its file must not exit with 0.
    """
    try:
        print(end="", flush=True)
    except OSError as error:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())  # or Python would fail again as it exits
        raise TrainingError(f"The output could not be written: {error.strerror}.") from None


def _folder(text: str) -> Path:
    """The path of a folder that exists or could be made. argparse reports the ValueError of an impossible name."""
    path = Path(os.path.expanduser(text))
    try:
        os.stat(path)
    except FileNotFoundError:
        pass
    except OSError as error:
        raise argparse.ArgumentTypeError(f"{text} cannot be used: {error.strerror}") from None
    return path


def _columns(text: str) -> dict[str, int | str] | None:
    try:
        return TradingConfig(columns=json.loads(text)).columns
    except (ValueError, RecursionError):
        raise argparse.ArgumentTypeError('it must be JSON such as {"close": "Last"}') from None


def _splits(text: str) -> dict[str, float] | None:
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
    amount = float(text)
    if not 0 < amount < math.inf:
        raise argparse.ArgumentTypeError("it must be a positive number")
    return amount


def signal(run: SavedRun, args: argparse.Namespace) -> None:
    account = None
    if args.holdings is None:
        signals = signals_of(run, args.position)
    else:
        holdings = read_holdings(
            args.holdings,
            run.market.names,
            aliases_of(run),
            args.holdings_encoding,
            args.holdings_sheet,
            is_named_after_its_file(run.market, run.section),
        )
        account = account_of(run, holdings, args.equity)
        signals = signals_with_orders(run, account)
    warnings = warnings_for(run, is_holding_given=bool(args.position or account))
    if account:
        warnings += warnings_on_orders(run, signals, account)
    if args.json:
        inform(signal_as_json(run, signals, args.equity, warnings))
    else:
        inform(signal_in_words(run, signals, args.equity, account))
    _warn(warnings)


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        print(f"Warning: {printable(warning)}", file=sys.stderr)


def backtest(run: SavedRun, args: argparse.Namespace) -> None:
    if args.output and args.output.exists():
        raise ConfigError(f"{args.output} exists; give -o a new folder.")
    market, cfg = run.market, run.options
    seen = seen_by(run.path, market)
    note = f"{seen.note} They are left out." if seen.last else seen.note
    period = max(seen.last, market.first), len(market.time) - 1
    if period[1] - period[0] < LEAST_BARS:
        raise ConfigError(
            f"There are {max(0, period[1] - period[0])} bars to trade, and {LEAST_BARS} are needed. {note}"
        )
    run.env(period)  # which refuses prices that do not fit the policy
    section = run.section | {"market": market, "period": period}
    split = backtest_of(run.make, section, run.policy, run.baselines, run.fitted)
    verdict = verdict_on(split, run.policy, cfg, seen.is_new_from(period[0]), run.fitted)
    table = backtest_table(split, verdict, span_in_words(market, split.time, "on these prices"), [note], cfg)
    inform(f"\n{table.as_text()}\n{verdict_in_words(verdict, len(market.names))}")
    warnings = run.doubts()
    loan = split.records["agent"].weights.sum(1).max() - 1
    if market.free_loans and loan >= 0.001:
        warnings.append(
            f"The agent borrows up to {loan:.1%} of its equity for free, as in this run's stored backtest. "
            "Resume the run for a backtest without free loans."
        )
    _warn(warnings)
    if args.output:
        _write_files(args.output, split, verdict)


def _write_files(folder: Path, split: Split, verdict: BacktestVerdict) -> None:
    """Write all of a backtest's files into a new folder, or none."""
    try:
        folder.mkdir(parents=True)
    except OSError as error:
        raise ConfigError(f"The folder {folder} cannot be made: {error.strerror}.") from None
    try:
        write_backtest(folder, {"test": split})
        write_json(folder / "verdict.json", asdict(verdict))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)  # so that the same command can be given again
        raise


if __name__ == "__main__":
    sys.exit(main())
