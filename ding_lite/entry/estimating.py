"""`estimate`: what a saved policy or a rule would earn, by a table of past decisions."""

import os
from collections.abc import Callable, Mapping
from typing import Any

from ding_lite.config.reading import ConfigSource, load_config
from ding_lite.config.schema import validate
from ding_lite.engine.threads import torch_threads
from ding_lite.entry.policies import load_policy
from ding_lite.entry.resolve import top_level
from ding_lite.entry.stored_config import config_for_estimating
from ding_lite.experiment.checkpoint import read_checkpoint
from ding_lite.experiment.console import Console
from ding_lite.policy.settings import DatasetConfig
from ding_lite.policy.trained import TrainedPolicy
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.notices import notify
from ding_lite.worker.baselines import rule_of, rules_of


def estimate(
    cfg: ConfigSource | None = None, policy: TrainedPolicy | Callable[..., Any] | str | os.PathLike[str] | None = None
) -> dict[str, Any]:
    """Estimate the return of `policy` from the logs in `cfg`'s `policy.collect`. Returns what `estimate.json` holds.

    `policy` is a trained policy, its run folder or checkpoint, or a rule: a function from a row's observation, as a
    dict by column, to an action as the logs have it. Without `cfg`, a saved policy's own logs are read again.
    A policy is judged only on episodes that took no part in making it.
    """
    # These load pandas, which a run on an env does not need.
    from ding_lite.logs.conditions import give_aways
    from ding_lite.logs.estimator import UnknownAction
    from ding_lite.logs.evaluating import HeldOutPart
    from ding_lite.logs.proposers import of_a_rule, of_a_saved_policy
    from ding_lite.logs.reading import read_logs
    from ding_lite.logs.settings import SpacesConfig
    from ding_lite.logs.split import all_that_can_be_scored, unused_episodes
    from ding_lite.logs.verdict import as_plain, difference_sections, verdict_on

    if isinstance(policy, str | os.PathLike):
        policy = load_policy(policy)
    if not (isinstance(policy, TrainedPolicy) or callable(policy)):
        raise ConfigError(f"estimate needs a trained policy, its path or a function of a row, not {brief(policy)}.")
    saved = read_checkpoint(policy.checkpoint) if isinstance(policy, TrainedPolicy) and policy.checkpoint else None
    if cfg is None:
        if saved is None:
            raise ConfigError("estimate needs a config whose policy.collect names the logs.")
        cfg = config_for_estimating(saved)
    run = top_level(load_config(cfg))
    collect = validate(DatasetConfig, run.policy.get("collect", {}), "policy.collect", "an estimate")
    declared = {key: value for key, value in run.env.items() if key in SpacesConfig.model_fields}
    console = Console(run.log_level)
    with console.saying_each_notice_once(), torch_threads(1):
        takes_choices = not isinstance(policy, TrainedPolicy) or _has_choices(policy)
        logs = read_logs(collect.dataset(None), validate(SpacesConfig, declared, "env", "an estimate"), takes_choices)
        scored, subject = all_that_can_be_scored(logs), "this rule"
        if isinstance(policy, TrainedPolicy):
            propose, subject = of_a_saved_policy(logs, policy), "this policy"
            if table := policy._policy.spec.table:
                scored = unused_episodes(logs, table["used"])
            elif saved:
                _refuse_its_own_data(saved.config["policy"], collect)
        else:
            propose = of_a_rule(logs, rule_of(policy, "The rule") or policy, "The rule")
        for sentence in give_aways(logs):
            notify(sentence)
        part = HeldOutPart.of_a_finished_policy(logs, scored)
        part.try_out(propose)
        rules = {name: rule for name, rule in rules_of(run.evaluation.baselines).items() if rule}
        baselines = {name: part.estimate(of_a_rule(logs, rule, f"The baseline {name}")) for name, rule in rules.items()}
        found = part.estimate(propose)
        episodes = f"{len(scored):,} of the {len(logs.starts):,} episodes"
        if len(scored) == len(logs.starts):
            episodes = f"all {len(scored):,} episodes"
        console.say(verdict_on(found, subject, episodes, baselines))
        try:
            differences = difference_sections(logs, part.rows, propose(part.rows))
        except UnknownAction:
            differences = []
        for section in differences:
            console.say(f"\n{section.as_text()}")
    return as_plain(found, baselines)


def _has_choices(trained: TrainedPolicy) -> bool:
    return bool(getattr(getattr(trained._policy, "outputs", None), "choices", 1))


def _refuse_its_own_data(stored_policy: Mapping[str, Any], collect: DatasetConfig) -> None:
    """A run with an env holds nothing out of its data."""
    stored = stored_policy.get("collect", {})
    if isinstance(collect.data_path, str | list) and collect.data_path in (
        stored.get("data_path"),
        stored.get("demo_path"),
    ):
        raise ConfigError(
            f"This policy learnt from all of {brief(collect.data_path)}, on which it would look better than it is. "
            "Give other logs, or train it with no env, which holds a part out."
        )
