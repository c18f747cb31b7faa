"""A finished run's env and market, rebuilt from its folder and the command line."""

import argparse
import json
import pkgutil
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from ding_lite import load_policy
from ding_lite.config import ConfigError, compile_config
from ding_lite.utils import ENV_REGISTRY, REDACTED
from dizoo.trading.backtest import env_for
from dizoo.trading.env import TradingEnv
from dizoo.trading.loading import UnknownSymbol, load_market
from dizoo.trading.market import Market, Period
from dizoo.trading.portfolio import PortfolioEnv
from dizoo.trading.seen import seen_bars, started_from
from dizoo.trading.settings import TradingConfig, backtest_section
from dizoo.trading.splits import LikelySplit
from dizoo.trading.stocks import StocksEnv
from dizoo.trading.universe import Universe
from dizoo.trading.universe_env import UniverseEnv

_READING = ("columns", "dayfirst", "decimal", "sheet", "encoding", "splits", "real_moves")
_OURS = {"trading": TradingEnv, "portfolio": PortfolioEnv, "stocks-v0": StocksEnv}
_OURS |= {f"<{own.__name__}>": own for own in _OURS.values()}


@dataclass(frozen=True)
class SavedRun:
    path: Path
    policy: Any
    make: Any  # the env's class
    section: dict[str, Any]
    market: Market
    baselines: dict[str, Any]
    source: str  # what it was trained on

    @classmethod
    def load(cls, args: argparse.Namespace) -> "SavedRun":
        is_format_2 = _has_a_format_2_backtest(args.run)
        policy = load_policy(args.run / "ckpt" / "ckpt_best.pth.tar" if is_format_2 else args.run)
        section = _saved_section(args.run)
        config = compile_config(args.config) if args.config else None
        source, make = str(section["data"] or "the ECB's euro rates"), _env_class(section["type"], config)
        section = _with_the_flags(_with_its_code(section, config, args), args)
        try:
            market = replace(_market(section, args), free_loans=is_format_2)
        except LikelySplit as error:
            raise ConfigError(f"{error}\nHere, give those as --splits JSON and --real-moves MOVE.") from None
        baselines = dict(config["evaluation"]["baselines"]) if config else {}
        make = UniverseEnv if isinstance(market, Universe) else make
        return cls(args.run, policy, make, section, market, baselines, source)

    def env(self, period: Period, market: Market | None = None) -> Any:
        """One whose observations are known to fit the policy."""
        env = env_for(self.make, self.section | {"market": market or self.market, "period": period})
        try:
            self.policy.predict(env.reset()[0] if isinstance(self.market, Universe) else env.reset())
        except ValueError as error:
            raise ConfigError(
                f"These prices give other observations than the run's; is it as many symbols? {error}"
            ) from None
        self.policy.reset()
        return env

    def doubts(self) -> list[str]:
        """Why the agent's orders on these prices may mean little."""
        doubts = []
        is_trained = self.policy.train_iter > 0
        with suppress(OSError, ValueError, LookupError, TypeError):
            is_trained = is_trained or bool(started_from(self.path))
        if not is_trained:
            doubts.append(
                f"{self.policy.checkpoint.name} is from before any training, so its orders are arbitrary. "
                "Resume the run, which then chooses a trained policy."
            )
        if seen := seen_bars(self.path):
            ratio = float(np.median(np.diff(self.market.time)) / np.median(np.diff(seen[0])))
            if not 0.5 < ratio < 2:
                doubts.append(f"These bars are {ratio:.3g} times as long as training's.")
        return doubts


def _has_a_format_2_backtest(run: Path) -> bool:
    """Or one of format 1. Those are of ckpt_best and had free loans, and their folders must give them again."""
    with suppress(OSError, ValueError, TypeError, RecursionError):
        verdict, result = (json.loads((run / name).read_bytes()) for name in ("verdict.json", "result.json"))
        return "checkpoint" not in verdict and "policy" not in result
    return False


def _saved_section(run: Path) -> dict[str, Any]:
    try:
        section = backtest_section(json.loads((path := run / "config.json").read_bytes()))
    except OSError:
        raise ConfigError(f"{run} is not a run folder: it has no readable config.json.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ConfigError(f"{path} is damaged: its env section cannot be read ({error}).") from None
    if not {"fee", "episode_length"} <= section.keys():
        raise ConfigError(f"{run} is not a run of the trading env.")
    for key, kind in dict(type=str, data=str | list | None, symbol=object, features=object).items():
        if key not in section or not isinstance(section[key], kind):
            raise ConfigError(f"{path} is damaged: it has no usable env.{key}.")
    try:
        return section | TradingConfig.within(section).model_dump()
    except ValidationError as failure:
        first = failure.errors()[0]
        raise ConfigError(f"{path} is damaged: env.{first['loc'][0]}: {first['msg']}.") from None


def _env_class(saved: str, config: Any) -> Any:
    """A class of the user's own is known only if its config is given."""
    if config is None:
        if saved not in _OURS:
            raise ConfigError(f"The run's env is {saved}, and a run folder holds no code. Give its config with -c.")
        return _OURS[saved]
    kind = config["env"]["type"]
    if isinstance(kind, str):
        kind = ENV_REGISTRY.get(kind) if kind in ENV_REGISTRY else pkgutil.resolve_name(kind)
    if (
        saved not in (config["env"]["type"], f"<{getattr(kind, '__qualname__', kind)}>")
        and _OURS.get(saved) is not kind
    ):
        raise ConfigError(f"The run's env is {saved}, but the config given with -c has {config['env']['type']}.")
    return kind


def _with_its_code(section: dict[str, Any], config: Any, args: argparse.Namespace) -> dict[str, Any]:
    """The folder only describes functions, DataFrames and secrets, and what it names is never imported."""
    lacking = [key for key, value in section.items() if key not in ("type", "data") and _is_described(value)]
    lacking += ["features"] * (section["features"] not in (None, StocksEnv.default_config()["features"]))
    lacking += ["rules"] * bool((section["rules"] or {}).get("function"))
    for key in lacking:
        given = config["env"].get(key) if config else None
        if given is None or (key == "rules" and given["function"] is None):
            advice = "The config given with -c lacks it." if config else "Give its config with -c."
            raise ConfigError(f"The run has env.{key}, and a run folder holds no code, tables or secrets. {advice}")
    if _is_described(section["data"]) and not args.data:
        raise ConfigError("The run's prices were a DataFrame. Give a file with --data.")
    live = {key: config["env"][key] for key in lacking}
    if "rules" in live:  # the limits stay the run's own
        live["rules"] = section["rules"] | {"function": live["rules"]["function"]}
    return section | live


def _is_described(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_is_described, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (REDACTED in value or (value.startswith("<") and value.endswith(">")))


def _with_the_flags(section: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    given = {key: getattr(args, key) for key in ("data", "symbol", *_READING)}
    if isinstance(section["symbol"], list) and set(args.symbol or ()) == set(section["symbol"]):
        given["symbol"] = None  # the agent knows its assets by their order
    if args.symbol == ["all"] or (args.symbol and section["symbol"] == "all"):
        raise ConfigError("--symbol is not for a universe, which is all the symbols of --data. A glob chooses files.")
    if args.data and section["data"] is None:
        section["symbol"] = section["symbol"] or "USD"
    if args.splits:  # those that the run was told of still hold
        given["splits"] = (section["splits"] or {}) | args.splits
    if isinstance(args.real_moves, list) and isinstance(section["real_moves"], list):
        given["real_moves"] = section["real_moves"] + args.real_moves
    return section | {"test_symbols": None} | {key: value for key, value in given.items() if value is not None}


def _market(section: dict[str, Any], args: argparse.Namespace) -> Market:
    try:
        market = load_market(TradingConfig.within(section))
    except UnknownSymbol:
        if args.symbol or not isinstance(section["symbol"], str):
            raise
        market = load_market(TradingConfig.within(section | {"symbol": None}))  # a file of one other symbol
    return market
