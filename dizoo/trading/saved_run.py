"""A finished run's env and market, rebuilt from its folder and the command line."""

import argparse
import json
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from ding_lite import load_policy
from ding_lite.config import ConfigError, compile_config
from ding_lite.experiment import newer_run
from ding_lite.utils import ENV_REGISTRY, REDACTED
from dizoo.trading.backtest import Agent, checkpoint_name, env_for
from dizoo.trading.bar_length import other_bar_length
from dizoo.trading.baselines import FittedBaselines, MovingAverage
from dizoo.trading.choice import agent_of
from dizoo.trading.env import TradingEnv
from dizoo.trading.linear import Linear
from dizoo.trading.loading import UnknownSymbol, load_market
from dizoo.trading.market import Market, Period, time_label
from dizoo.trading.portfolio import PortfolioEnv
from dizoo.trading.seen import seen_bars, started_from
from dizoo.trading.settings import REFIT, TradingConfig, backtest_section
from dizoo.trading.splits import LikelySplit
from dizoo.trading.stocks import StocksEnv
from dizoo.trading.universe import Universe
from dizoo.trading.universe_env import UniverseEnv

if TYPE_CHECKING:
    from ding_lite.policy import TrainedPolicy

_FLAGS_FOR_KEYS = ("data", "symbol", "columns", "dayfirst", "decimal", "sheet", "encoding", "splits", "real_moves")
# By the `env.type` in a stored config, which describes a class as "<TradingEnv>".
_BUILT_IN_ENVS = {"trading": TradingEnv, "portfolio": PortfolioEnv, "stocks-v0": StocksEnv}
_BUILT_IN_ENVS |= {f"<{env_class.__name__}>": env_class for env_class in _BUILT_IN_ENVS.values()}


@dataclass(frozen=True)
class SavedRun:
    """A finished run's policy, with the market that `signal` or `backtest` is to try it on."""

    path: Path
    policy: "TrainedPolicy"
    make: type  # the env's class
    section: dict[str, Any]  # the run's `env` keys, with the command line's changes
    market: Market
    baselines: dict[str, Any]  # the user's, from the config given with -c
    fitted: FittedBaselines
    verdict: dict[str, Any] | None  # the run's `verdict.json`, if it has finished and was tested
    source: str  # what the run was trained on

    @classmethod
    def load(cls, args: argparse.Namespace) -> "SavedRun":
        """For `signal` the policy is the run's refit, if it has one. For `backtest` it is the one that was tested."""
        stored = _stored_backtest(args.run)
        has_a_refit = bool(stored.verdict and stored.verdict.get("refit"))
        policy = _refit_of(args.run) if has_a_refit and args.command == "signal" else load_policy(stored.policy_path)
        section = _saved_section(args.run)
        config = compile_config(args.config) if args.config else None
        source = str(section["data"] or "the ECB's euro rates")
        env_class = _env_class(section["type"], config)
        section = _with_the_flags(_with_its_code(section, config, args), args)
        try:
            market = replace(_market(section, args), free_loans=stored.free_loans)
        except LikelySplit as error:
            raise ConfigError(f"{error}\nHere, give those as --splits JSON and --real-moves MOVE.") from None
        baselines = dict(config["evaluation"]["baselines"]) if config else {}
        make = UniverseEnv if isinstance(market, Universe) else env_class
        return cls(args.run, policy, make, section, market, baselines, stored.fitted, stored.verdict, source)

    @cached_property
    def agent(self) -> Agent:
        return agent_of(self.policy, self.section | {"market": self.market})

    @property
    def learnt_until(self) -> str | None:
        """The last bar that played any part in training or choosing the policy."""
        seen = seen_bars(self.policy.run_dir or self.path)
        return time_label(seen.time[-1]) if seen else None

    @property
    def options(self) -> TradingConfig:
        """The options under which the agent trades."""
        return TradingConfig.within({**self.section, **self.agent.keys})

    def env(self, period: Period, market: Market | None = None) -> Any:
        """An env that plays `period`. It is refused if its observations do not fit the policy."""
        env = env_for(self.make, {**self.section, **self.agent.keys, "market": market or self.market, "period": period})
        try:
            self.policy.predict(env.reset()[0] if isinstance(self.market, Universe) else env.reset())
        except ValueError as error:
            raise ConfigError(
                f"These prices give other observations than the run's; is it as many symbols? {error}"
            ) from None
        self.policy.reset()
        return env

    def doubts(self) -> list[str]:
        """Warnings that the agent's orders may mean little: it is old, untrained, or of another bar length."""
        doubts = []
        if newer := newer_run(self.path):
            doubts.append(f"This agent is from {self.path}, as asked. A newer run of that name is in {newer}.")
        if self.verdict is None and not self.options.all_bars:
            doubts.append("The run has not finished, so nothing shows that this agent beats holding. Resume it.")
        is_trained = self.policy.train_iter > 0
        with suppress(OSError, ValueError, LookupError, TypeError):
            is_trained = is_trained or bool(started_from(self.path))
        if not is_trained:
            doubts.append(
                f"{checkpoint_name(self.policy)} is from before any training, so its orders are arbitrary. "
                "Resume the run, which then chooses a trained policy."
            )
        if other_length := other_bar_length(self.path, self.market):
            doubts.append(other_length.sentence)
        return doubts


class _StoredBacktest(NamedTuple):
    """How a run's stored backtest was made, so that `backtest` gives the same figures again."""

    policy_path: Path
    free_loans: bool
    fitted: FittedBaselines
    verdict: dict[str, Any] | None


def _stored_backtest(run: Path) -> _StoredBacktest:
    """Read which checkpoint, loan terms and baselines the run's stored backtest used.

    This is the only place that tells the formats of a trading run's folder apart.

    The backtests of formats 1 and 2 name no checkpoint: they are of ckpt_best, and their accounts borrowed for free.
    They have no regression, and format 1 has no moving average. A walk-forward's joined verdict is in their folds.json.
    """
    result = _json_object(run / "result.json")
    verdict = _json_object(run / "verdict.json") or {}
    average = linear = None
    with suppress(LookupError, TypeError, ValueError):
        average = MovingAverage(*map(int, verdict["moving_average"]))
    with suppress(LookupError, TypeError, ValueError):
        fit = verdict["linear"]
        linear = Linear(list(map(float, fit["slopes"])), float(fit["drift"]), float(fit["band"]))
    fitted = FittedBaselines(average, linear)
    is_judged = bool(result and verdict and result.get("judged_by_the_env"))
    if result and result.get("policy") and not (is_judged or _saved_section(run)["all_bars"]):
        raise ConfigError(f"{run} has no verdict on its present policy. Resume the run, which writes it.")
    if result is None or not verdict:
        return _StoredBacktest(run, free_loans=False, fitted=fitted, verdict=None)
    if "checkpoint" not in verdict and "policy" not in result:
        joined = (_json_object(run / "folds.json") or {}).get("verdict")
        verdict = joined if isinstance(joined, dict) else verdict
        return _StoredBacktest(run / "ckpt" / "ckpt_best.pth.tar", free_loans=True, fitted=fitted, verdict=verdict)
    return _StoredBacktest(run, free_loans=False, fitted=fitted, verdict=verdict)


def _refit_of(run: Path) -> "TrainedPolicy":
    if _json_object(run / REFIT / "result.json") is None or seen_bars(run / REFIT) is None:
        raise ConfigError(f"The signal comes from {run / REFIT}, which is missing or unfinished. Resume {run}.")
    return load_policy(run / REFIT)


def _json_object(path: Path) -> dict[str, Any] | None:
    """The JSON object in the file at `path`, or None if the file is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return None
    return content if isinstance(content, dict) else None


def _saved_section(run: Path) -> dict[str, Any]:
    """The checked `env` keys of the run's config.json. A key that its release lacked has today's default."""
    path = run / "config.json"
    try:
        section = backtest_section(json.loads(path.read_bytes()))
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


def _env_class(saved: str, config: Mapping[str, Any] | None) -> Any:
    """The class for the stored `env.type`. A class of the user's is known only if its config is given."""
    if config is None:
        if saved not in _BUILT_IN_ENVS:
            raise ConfigError(f"The run's env is {saved}, and a run folder holds no code. Give its config with -c.")
        return _BUILT_IN_ENVS[saved]
    env_type = config["env"]["type"]
    env_class = env_type
    if isinstance(env_type, str):
        env_class = ENV_REGISTRY.get(env_type) if env_type in ENV_REGISTRY else pkgutil.resolve_name(env_type)
    description = f"<{getattr(env_class, '__qualname__', env_class)}>"
    if saved not in (env_type, description) and _BUILT_IN_ENVS.get(saved) is not env_class:
        raise ConfigError(f"The run's env is {saved}, but the config given with -c has {env_type}.")
    return env_class


def _with_its_code(
    section: dict[str, Any], config: Mapping[str, Any] | None, args: argparse.Namespace
) -> dict[str, Any]:
    """`section` with its functions, DataFrames and secrets taken from `config`.

    A run folder only describes those, and what it names is never imported.
    """
    lacking = [key for key, value in section.items() if key not in ("type", "data") and _is_described(value)]
    if section["features"] not in (None, StocksEnv.default_config()["features"]):
        lacking.append("features")
    if section["rules"] and section["rules"].get("function"):
        lacking.append("rules")
    live = {}
    for key in lacking:
        value = config["env"].get(key) if config else None
        if value is None or (key == "rules" and value["function"] is None):
            advice = "The config given with -c lacks it." if config else "Give its config with -c."
            raise ConfigError(f"The run has env.{key}, and a run folder holds no code, tables or secrets. {advice}")
        live[key] = value
    if _is_described(section["data"]) and not args.data:
        raise ConfigError("The run's prices were a DataFrame. Give a file with --data.")
    if "rules" in live:  # the limits stay the run's own
        live["rules"] = section["rules"] | {"function": live["rules"]["function"]}
    return section | live


def _is_described(value: object) -> bool:
    """Whether a stored value holds a stand-in, such as "<function>" or a redacted secret."""
    if isinstance(value, dict | list):
        return any(map(_is_described, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (REDACTED in value or (value.startswith("<") and value.endswith(">")))


def _with_the_flags(section: dict[str, Any], args: argparse.Namespace) -> dict[str, Any]:
    """`section` with the keys that the command line overrides."""
    flags = {key: value for key, value in vars(args).items() if key in _FLAGS_FOR_KEYS}
    if isinstance(section["symbol"], list) and set(args.symbol or ()) == set(section["symbol"]):
        flags["symbol"] = None  # the agent knows its assets by their order
    if args.symbol == ["all"] or (args.symbol and section["symbol"] == "all"):
        raise ConfigError("--symbol is not for a universe, which is all the symbols of --data. A glob chooses files.")
    if args.data and section["data"] is None:
        section["symbol"] = section["symbol"] or "USD"
    if args.splits:  # those that the run was told of still hold
        flags["splits"] = (section["splits"] or {}) | args.splits
    if isinstance(args.real_moves, list) and isinstance(section["real_moves"], list):
        flags["real_moves"] = section["real_moves"] + args.real_moves
    return section | {"test_symbols": None} | {key: value for key, value in flags.items() if value is not None}


def _market(section: dict[str, Any], args: argparse.Namespace) -> Market:
    try:
        return load_market(TradingConfig.within(section))
    except UnknownSymbol:
        if args.symbol and len(args.symbol) == 1:
            with suppress(ConfigError):
                market = load_market(TradingConfig.within(section | {"symbol": None}))
                if is_named_after_its_file(market, section):
                    return replace(market, names=args.symbol)
        if args.symbol or not isinstance(section["symbol"], str):
            raise
        return load_market(TradingConfig.within(section | {"symbol": None}))  # a file of one other symbol


def is_named_after_its_file(market: Market, section: Mapping[str, Any]) -> bool:
    """Whether the market is one series from a file that names no symbol, as "latest" is from latest.csv."""
    data = section["data"]
    return len(market.names) == 1 and isinstance(data, str) and Path(data).name.startswith(f"{market.names[0]}.")
