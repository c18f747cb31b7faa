"""The class methods that a run calls on `TradingEnv` and `UniverseEnv`: env configs, folds, tuning and backtests."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_lite.config import ConfigError
from ding_lite.utils import inform
from dizoo.trading.loading import load_market
from dizoo.trading.market import Market, periods_of
from dizoo.trading.settings import HIGHEST_USUAL_FEE, REFIT, TradingConfig

_PERIOD_KEYS = ("data", "validation_start", "test_start", "test_symbols", "folds", "fold", "all_bars")
_PRICE_KEYS = ("symbol", "columns", "dayfirst", "decimal", "sheet", "splits", "real_moves", "encoding")
_AGENT_KEYS = (  # they change what the agent sees or orders, and not what an order earns
    *("window", "features", "extra_columns", "series", "episode_length"),
    *("positions", "long_only", "min_trade", "max_weight", "rules"),
)


class TradingHooks:
    config_schema = TradingConfig
    _free_on_resume = ("real_moves", "holding_competes", "refit")
    _kept_on_resume = ("fee",)
    _plays_random = False  # the backtest has a random trader, and gives the verdict

    @classmethod
    def create_collector_env_cfg(cls, cfg: Any) -> list[Any]:
        section, market = _loaded(cfg)
        inform(market.summary)
        options = TradingConfig.within(cfg)
        fee = options.fee_rate
        if options.fee is None and options.data is not None:
            inform(f"No env.fee is given, so a cautious {fee:.1%} of every trade is assumed. Give your own.")
        if fee > HIGHEST_USUAL_FEE:
            warnings.warn(
                f"env.fee={fee} takes {fee:.0%} of every trade. For {fee}%, give {fee / 100:g}.", stacklevel=2
            )
        return [section] * cfg["collector_env_num"]

    @classmethod
    def create_evaluator_env_cfg(cls, cfg: Any) -> list[Any]:
        return [_loaded(cfg)[0] | {"period": "validation"}] * cfg["evaluator_env_num"]

    @classmethod
    def data_fingerprint(cls, cfg: Any) -> str:
        """A checksum of the prices and features. A run may not resume on other prices, which would move the periods."""
        return load_market(TradingConfig.within(cfg)).fingerprint()

    @classmethod
    def further_runs(cls, cfg: Any) -> dict[str, dict[str, Any]]:
        """The config overrides of the extra runs for `env.folds` and `env.seeds`, by the name of each run's subfolder.

        The main run is the last fold, so that its checkpoint is the one trained on the latest data.
        """
        options, first = TradingConfig.within(cfg["env"]), cfg["seed"]
        if options.all_bars:
            return {}
        folds, seeds = range(1, 1 if options.fold else options.folds), range(first + 1, first + options.seeds)
        runs: dict[str, dict[str, Any]] = {
            f"fold{fold}": dict(env=dict(seeds=1, fold=fold, refit=False)) for fold in folds
        }
        return runs | {f"seed{seed}": dict(seed=seed, env=dict(seeds=1, refit=False)) for seed in seeds}

    @classmethod
    def after_run(cls, cfg: Any, policy: Any, run_dir: Path) -> Any:
        """Backtest the policy on the test period, which nothing else has seen."""
        from dizoo.trading.study import conclude

        return conclude(cls, cfg, policy, run_dir)

    @classmethod
    def _fixed_action(cls, cfg: Any, learner: Any) -> tuple[str, float] | None:
        from dizoo.trading.choice import fixed_action

        return fixed_action(cls, cfg, learner)

    @classmethod
    def _why_last(cls, cfg: Any) -> str | None:
        return (
            "since it has learnt from every bar that could judge them" if TradingConfig.within(cfg).all_bars else None
        )

    @classmethod
    def _final_runs(cls, cfg: Any, policy: Any) -> dict[str, dict[str, Any]]:
        from dizoo.trading.study import needs_a_refit

        is_needed = needs_a_refit(TradingConfig.within(cfg["env"]), policy)
        return {REFIT: dict(env=dict(all_bars=True))} if is_needed else {}

    @classmethod
    def _keys_for_trials(cls, cfg: Any, searched: list[str]) -> dict[str, Any]:
        """The config overrides for each tuning trial. Refuses `searched` keys that would change the periods or prices.

        A later fold validates on an earlier fold's test period, so tuning uses the first fold. A trial is scored by
        what it has learnt, even if holding is better.
        """
        for key in searched:
            section, name, *_ = key.split(".")
            if section == "env" and name in _PERIOD_KEYS:
                raise ConfigError(f"{key} cannot be tuned, since trials would then be scored on the test period.")
            if section == "env" and name in _PRICE_KEYS:
                raise ConfigError(f"{key} cannot be tuned, since trials would then be scored on other prices.")
        walks_forward = TradingConfig.within(cfg).folds > 1 and cfg["fold"] is None
        agent_keys = [f"env.{name}" for name in _AGENT_KEYS]
        env = dict(holding_competes=False) | (dict(fold=1) if walks_forward else {})
        return dict(env=env, tune=dict(agent_keys=agent_keys))

    @classmethod
    def _key_naming_code(cls, section: Mapping[str, Any]) -> str | None:
        rules = section.get("rules")
        if section.get("features"):
            return "features"
        if isinstance(rules, str):
            return "rules"
        return "rules.function" if rules and rules.get("function") else None

    @classmethod
    def _keys_for_the_winner(cls, cfg: Any, trials: int) -> dict[str, Any]:
        return dict(tries=trials * (cfg["tries"] or 1))


def _loaded(cfg: Mapping[str, Any]) -> tuple[dict[str, Any], Market]:
    """Load the prices and check the periods. Returns the `env` section with the market in it, and the market.

    This is done here, once, so that the envs get arrays and need no pandas.
    """
    trading_cfg = TradingConfig.within(cfg)
    market = load_market(trading_cfg)
    periods_of(market, trading_cfg)
    return {
        **cfg,
        "fee": trading_cfg.fee_rate,
        "data": None,
        "features": None,
        "series": None,
        "market": market,
    }, market
