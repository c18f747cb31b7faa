"""Use a trained trading agent: `signal` prints its position for the next bar, and `backtest` tries it on new data."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from ding_lite import load_policy
from ding_lite.config import ConfigError, compile_config
from ding_lite.utils import ENV_REGISTRY, DingLiteError, TrainingError, inform
from dizoo.trading.backtest import contest, play, write_json, write_trades
from dizoo.trading.env import TradingEnv
from dizoo.trading.luck import judge
from dizoo.trading.market import LEAST_BARS, Market, UnknownSymbol, load_market
from dizoo.trading.sections import contest_section
from dizoo.trading.seen import seen_bars, seen_by
from dizoo.trading.settings import TradingConfig
from dizoo.trading.stocks import StocksEnv

_READING = ("columns", "dayfirst", "decimal", "sheet")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m dizoo.trading", description=__doc__)
    add = parser.add_argument
    add("command", choices=["signal", "backtest"])
    add("run", type=_folder, help="the run folder")
    add("--data", metavar="FILE", help="the prices; by default those of the run")
    add("--symbol", nargs="+", help="which of the file's symbols; by default those of the run")
    add("--columns", type=_columns, metavar="JSON", help='as env.columns: {"close": "Last"}; {} for none')
    add("--dayfirst", action=argparse.BooleanOptionalAction, help="as env.dayfirst")
    add("--decimal", choices=[".", ","], help="as env.decimal")
    add("--sheet", help="as env.sheet")
    add("-c", "--config", metavar="FILE", help="the run's config, if it has env.features or an env class of your own")
    add("--position", type=position, nargs="+", help="signal: long, flat, short or a weight: what you hold now")
    add("-o", "--output", type=_folder, metavar="DIR", help="backtest: a new folder for backtest.json and trades.csv")
    args = parser.parse_args(argv)
    try:
        policy, section = load_policy(args.run), _env_section(args)
        market = _market(section, args)
        _say(market.summary)
        (signal if args.command == "signal" else backtest)(policy, section | {"market": market}, market, args)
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
        if not isinstance(error, BrokenPipeError):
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


def position(text: str) -> float:
    return float({"long": 1, "flat": 0, "short": -1}.get(text.lower(), text))


def signal(policy: Any, section: dict[str, Any], market: Market, args: argparse.Namespace) -> None:
    """The agent's position is part of what it sees, so the latest bars are replayed to arrive at one."""
    last = len(market.time) - 1
    env = _env_class(section)(section | {"period": (max(market.first, last - section["episode_length"]), last)})
    _check_fit(policy, env)
    play(env, lambda obs: env.positions_for(policy.predict(obs)))
    env.bar = last
    if args.position:
        if len(args.position) != len(market.names) or not all(env.lowest <= own <= 1 for own in args.position):
            raise ConfigError(
                f"--position needs one number from {env.lowest} to 1 for each of: {', '.join(market.names)}."
            )
        env.ledger.positions = args.position
    fill = "close" if np.array_equal(market.fill, market.close) else "open"
    _say(f"After the bar of {market.label(last)}, to fill at the next {fill}:")
    for name, old, new in zip(market.names, env.ledger.positions, env.positions_for(policy.predict(env.observe()))):
        word = "long" if new > 0 else "short" if new < 0 else "flat"
        _say(f"{name}: {word}, position {new:.3g} ({'unchanged' if new == old else f'from {old:.3g}'})")


def backtest(policy: Any, section: dict[str, Any], market: Market, args: argparse.Namespace) -> None:
    if args.output and args.output.exists():
        raise ConfigError(f"{args.output} exists; give -o a new folder.")
    first, note, _ = seen_by(args.run, market)
    note += " They are left out." * bool(first)
    period = max(first, market.first), len(market.time) - 1
    if period[1] - period[0] < LEAST_BARS:
        raise ConfigError(
            f"There are {max(0, period[1] - period[0])} bars to trade, and {LEAST_BARS} are needed. {note}"
        )
    env = _env_class(section)(section | {"period": period})
    _check_fit(policy, env)
    records = contest(env, policy)
    verdict = judge(records["agent"].equity, records["buy_and_hold"].equity)
    _say(f"\n{contest_section(market, period, records, verdict, 'on these prices', note).as_text()}")
    if args.output:
        try:
            args.output.mkdir(parents=True)
        except OSError as error:
            raise ConfigError(f"The folder {args.output} cannot be made: {error.strerror}.") from None
        try:
            results = {name: own.figures(market.bars_per_year) for name, own in records.items()}
            write_json(args.output / "backtest.json", {"test": results})
            write_json(args.output / "verdict.json", asdict(verdict))
            write_trades(args.output / "trades.csv", market, {"test": records["agent"]})
        except BaseException:
            shutil.rmtree(args.output, ignore_errors=True)  # so that the same command can be given again
            raise


def _env_class(section: dict[str, Any]) -> Any:
    """A class of the user's own is known only if its config is given."""
    kind = section["type"]
    return kind if isinstance(kind, type) else ENV_REGISTRY.get(kind) if kind in ENV_REGISTRY else TradingEnv


def _saved_section(run: Path) -> dict[str, Any]:
    try:
        section = dict(json.loads((path := run / "config.json").read_bytes())["env"])
    except OSError:
        raise ConfigError(f"{run} is not a run folder: it has no readable config.json.") from None
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise ConfigError(f"{path} is damaged: its env section cannot be read ({error}).") from None
    if not {"fee", "episode_length"} <= section.keys():
        raise ConfigError(f"{run} is not a run of the trading env.")
    for key, kind in dict(type=str, data=str | None, symbol=object, features=object).items():
        if key not in section or not isinstance(section[key], kind):
            raise ConfigError(f"{path} is damaged: it has no usable env.{key}.")
    try:
        return section | dict(TradingConfig.within(section))
    except ValidationError as failure:
        first = failure.errors()[0]
        raise ConfigError(f"{path} is damaged: env.{first['loc'][0]}: {first['msg']}.") from None


def _env_section(args: argparse.Namespace) -> dict[str, Any]:
    section = _saved_section(args.run)
    if args.config:
        own = compile_config(args.config)["env"]
        section |= {
            "type": own["type"],
            "features": section["features"] and (own.get("features") or section["features"]),
        }
    elif section["features"] not in (None, StocksEnv.default_config()["features"]):
        raise ConfigError("The run has env.features, and a run folder holds no code. Give its config with -c.")
    source = section["data"] or "the ECB's euro rates"
    _say(f"The agent in {args.run} was trained on {source}.")
    if not args.data and str(section["data"]).startswith("<"):
        raise ConfigError("The run's prices were a DataFrame. Give a file with --data.")
    given = {key: getattr(args, key) for key in ("data", "symbol", *_READING)}
    if isinstance(section["symbol"], list) and set(args.symbol or ()) == set(section["symbol"]):
        given["symbol"] = None  # the agent knows its assets by their order
    if args.data and section["data"] is None:
        section["symbol"] = section["symbol"] or "USD"
    return section | {key: value for key, value in given.items() if value is not None}


def _market(section: dict[str, Any], args: argparse.Namespace) -> Market:
    try:
        market = load_market(TradingConfig.within(section))
    except UnknownSymbol:
        if args.symbol or not isinstance(section["symbol"], str):
            raise
        market = load_market(TradingConfig.within(section | {"symbol": None}))  # a file of one other symbol
    if seen := seen_bars(args.run):
        ratio = float(np.median(np.diff(market.time)) / np.median(np.diff(seen[0])))
        if not 0.5 < ratio < 2:
            market = replace(
                market, summary=f"{market.summary}\nWarning: these bars are {ratio:.3g} times as long as training's."
            )
    return market


def _check_fit(policy: Any, env: TradingEnv) -> None:
    try:
        policy.predict(env.reset())
    except ValueError as error:
        raise ConfigError(
            f"These prices give other observations than the run's; is it as many symbols? {error}"
        ) from None
    policy.reset()


if __name__ == "__main__":
    sys.exit(main())
