"""Chooses the agent on the validation period: the learner, or else cash, buy-and-hold or equal weights.

The simple ones are played through the env as the learner is, so they keep to the user's rules.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from dizoo.trading.account import Record
from dizoo.trading.backtest import Agent, env_for, play_agent
from dizoo.trading.loading import load_market
from dizoo.trading.settings import TradingConfig, backtest_section
from dizoo.trading.universe import Universe

if TYPE_CHECKING:
    from ding_lite.policy import TrainedPolicy

LEARNER = "learner"
_POSITIONS = dict(cash=0, buy_and_hold=1, equal_weight=1)
# A discrete position keeps its units, and a continuous one is traded back to its weight.
_KINDS = dict(buy_and_hold="discrete", equal_weight="continuous")
_ROUNDING = 1e-9


class _SameAction(NamedTuple):
    """Acts like a policy that always takes one action, in each of so many assets."""

    action: float
    assets: int | None  # None in a universe, where each observation is one asset's

    def predict(self, obs: Any) -> np.ndarray:
        return np.full(self.assets or len(obs), self.action)

    def reset(self) -> None:
        """It has no memory."""


def chosen_in(policy: "TrainedPolicy") -> str:
    return policy.fixed_action or LEARNER


def agent_of(policy: "TrainedPolicy", section: Mapping[str, Any]) -> Agent:
    """The agent that a run's policy stands for. `section` is the run's `env`, with its `market`."""
    return _simple_agent(policy.fixed_action, section) if policy.fixed_action else Agent(policy, {})


def fixed_action(env_class: type, cfg: Mapping[str, Any], learner: "TrainedPolicy") -> tuple[str, float] | None:
    """The name and the action of the best simple strategy, unless the learner is ahead of them all on validation.

    The score is that of training: the log return, less any `risk_aversion`.
    """
    section = backtest_section(cfg)
    options = TradingConfig.within(section)
    if not options.holding_competes or options.all_bars:
        return None
    section |= {"market": load_market(options), "period": "validation"}
    records = simple_records(env_class, section)
    if not records:
        return None

    def score(record: Record) -> float:
        return float(options.reward_for(np.diff(np.log(record.equity))).sum())

    best = max(records, key=lambda name: score(records[name]))
    if score(play_agent(env_class, section, Agent(learner, {}))) > score(records[best]) + _ROUNDING:
        return None
    return best, _action_for(_POSITIONS[best], options)


def simple_records(env_class: type, section: Mapping[str, Any]) -> dict[str, Record]:
    """How each simple strategy that can be the agent does in the `section`'s period."""
    names = _competitors(env_for(env_class, section), TradingConfig.within(section))
    return {name: play_agent(env_class, section, _simple_agent(name, section)) for name in names}


def _competitors(env: Any, options: TradingConfig) -> list[str]:
    """The simple strategies that can be played in this env, the simplest first."""
    if isinstance(env.market, Universe):
        return list(_POSITIONS)
    if not env.has_usual_actions:
        return []
    if len(env.market.names) == 1:
        return ["cash", "buy_and_hold"]
    if env.has_its_own_step:  # which may take only the run's kind of action
        return ["cash", *(name for name, kind in _KINDS.items() if kind == options.positions)]
    return list(_POSITIONS)


def _simple_agent(name: str, section: Mapping[str, Any]) -> Agent:
    market = section["market"]
    assets = None if isinstance(market, Universe) else len(market.names)
    keys: dict[str, Any] = {"positions": _KINDS[name]} if name in _KINDS and assets != 1 else {}
    rules = TradingConfig.within(section).rules
    if rules and rules.stop_loss:  # holding never asks for another side, so its first stop would be for ever
        keys["rules"] = dict(rules) | {"re_entry": True}
    action = _action_for(_POSITIONS[name], TradingConfig.within({**section, **keys}))
    return Agent(_SameAction(action, assets), keys, keeps_its_first_shares=name == "buy_and_hold")


def _action_for(position: int, options: TradingConfig) -> float:
    return float(position) if options.positions == "continuous" else position - options.lowest
