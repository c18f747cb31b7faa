"""The config's `evaluation` section: the envs that only evaluation sees, and the rules that it compares with."""

import inspect
from collections.abc import Mapping
from typing import Any

from ding_lite.config.nesting import merged
from ding_lite.run.env_dressing import named_function
from ding_lite.run.env_section import EnvSection
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.worker.baselines import RANDOM, Rule, Rules


def held_out_section(training: EnvSection, section: Mapping[str, Any], keys: Mapping[str, Any]) -> EnvSection:
    """`section`, from which `training` was made, with `keys` laid over it."""
    if training.setting:
        raise ConfigError("env_setting gives the evaluation envs their configs, so evaluation.env would be ignored.")
    if "collector_env_num" in keys:
        raise ConfigError("evaluation.env.collector_env_num means nothing. Did you mean evaluator_env_num?")
    try:
        held_out = EnvSection.from_section(merged(section, keys), None, training.theirs)
    except ConfigError as error:
        raise ConfigError(f"With evaluation.env laid over env: {error}") from None
    if held_out.lends_envs:
        raise ConfigError("evaluation.env needs envs of its own, but evaluator_env_num=0 borrows the training envs.")
    return held_out


def rules_of(baselines: Mapping[str, Any]) -> Rules:
    named = ((name, given) for name, given in baselines.items() if (name, given) != (RANDOM, RANDOM))
    return {name: rule_of(f"evaluation.baselines[{name!r}]", given) for name, given in named}


def rule_of(where: str, given: Any) -> Rule | None:
    """`where` is its key in the config."""
    rule = named_function(given, where) if isinstance(given, str) else given
    if rule is None:
        return None
    if not callable(rule):
        raise ConfigError(f"{where} is {brief(rule)}, but it must be a function from an observation to an action.")
    parameters = inspect.signature(rule).parameters if inspect.isfunction(rule) else {"obs": None}
    if not parameters:
        raise ConfigError(f"{where} takes no argument, but it is called with an observation.")
    return rule
