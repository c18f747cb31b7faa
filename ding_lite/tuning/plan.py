"""The first step of a study: from the user's config to a checked `StudyPlan`. Nothing is trained or written."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from ding_lite.config.nesting import merged, value_in, with_values, without_keys
from ding_lite.entry.resolve import Experiment, default_limit, resolve
from ding_lite.model.custom import CustomModule
from ding_lite.tuning.evaluation_env import check_agent_keys, evaluation_values
from ding_lite.tuning.records import Values
from ding_lite.tuning.space import Space, space_for
from ding_lite.tuning.trial import TrialJob, UserRegistrations
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import Notice, captured
from ding_lite.worker.callbacks import Callback


@dataclass(frozen=True)
class StudyPlan:
    """What a study searches, and what each of its runs is made from."""

    experiment: Experiment  # the user's config, checked
    config: dict[str, Any]  # the user's config, without `tune` and with a training budget
    original: dict[str, Any]  # `config` with every default filled in
    space: Space
    evaluation_values: Values  # keep every trial's evaluation env the same as the original's
    keys_for_trials: Mapping[str, Any]  # what the env's class lays over each trial's config
    job: TrialJob  # of the config as given, with the user's network and callbacks
    config_warnings: Sequence[str]  # about the config as given, which the user has seen
    space_warnings: Sequence[str]  # further ones, about values in the space

    @property
    def fresh_seeds(self) -> list[int]:
        """The seeds on which the finalists are retrained. The search uses none of them."""
        run = self.experiment.run
        return [run.seed + 1 + index for index in range(run.tune.seeds)]

    def with_options(self, values: Values) -> Self:
        """This plan, with `values` laid over the user's config."""
        config = with_values(self.config, values)
        return replace(self, config=config, original=_QuietResolver(config).resolved({}))

    def trial_config(self, values: Values, workers: int) -> dict[str, Any]:
        """The config of a silent run with these values, in a study that makes `workers` runs at a time."""
        silent = dict(log_level="error", trackers=[], policy=dict(learn=dict(resume_training=False)))
        config = with_values(self.config, values | self.evaluation_values)
        config = merged(merged(config, silent), self.keys_for_trials)
        if self.experiment.policy.task == "env":
            config = with_values(config, {"evaluation.baselines": {"random": None}})
        if workers > 1:
            config = with_values(config, self._keys_for_one_core(config))
        return config

    def _keys_for_one_core(self, config: Mapping[str, Any]) -> Values:
        """One thread and no env workers, unless the user's config asks for more."""
        keys: Values = {"policy.num_threads": value_in(config, "policy.num_threads") or 1}
        manager = value_in(self.original, "env.manager") or {}
        has_a_timeout = any(manager[key] for key in manager if "timeout" in key)
        needs_env_workers = has_a_timeout or manager.get("on_error") == "restart"
        if manager.get("type") == "auto" and not needs_env_workers:
            keys["env.manager.type"] = "base"
        return keys


def plan_study(
    users_config: Mapping[str, Any], custom: CustomModule | None, callbacks: Sequence[Callback]
) -> StudyPlan:
    """Check the config, every choice and bound of the space, and that a worker can be sent all that a run needs."""
    experiment = resolve(users_config, is_for_training=False)
    tune, task = experiment.run.tune, experiment.task
    config = without_keys(experiment.given, ["tune"]) | default_limit(experiment.run, experiment.policy, task)
    resolver = _QuietResolver(config)
    original = resolver.resolved({})
    config_warnings = resolver.take_new_warnings()

    space = space_for(experiment.policy, tune.space, resolver.resolved)
    hook = task.hooks.keys_for_trials
    keys_for_trials = hook(task.section, list(space)) if hook else {}
    check_agent_keys(tune.agent_keys, space)
    agent_keys = [*tune.agent_keys, *(value_in(keys_for_trials, "tune.agent_keys") or ())]
    try:
        evaluation = evaluation_values(space, agent_keys, task, resolver.resolved)
    except ConfigError as error:  # a warning may show that the key is misspelt
        raise ConfigError("\n".join([str(error), *resolver.take_new_warnings()])) from None

    job = TrialJob(config, custom, callbacks, UserRegistrations.of_this_process(config))
    job.packed()  # refuses what cannot be pickled, before the study has a folder
    return StudyPlan(
        experiment=experiment,
        config=config,
        original=original,
        space=space,
        evaluation_values=evaluation,
        keys_for_trials=keys_for_trials,
        job=job,
        config_warnings=config_warnings,
        space_warnings=resolver.take_new_warnings(),
    )


class _QuietResolver:
    """Resolves variations of one config, and collects their warnings in place of showing them."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        self._config = config
        self._warnings: list[str] = []  # each once
        self._taken = 0

    def resolved(self, values: Values) -> dict[str, Any]:
        with captured(self._collect):
            return resolve(with_values(self._config, values), is_for_training=False).resolved()

    def take_new_warnings(self) -> list[str]:
        """The warnings that no earlier call has returned."""
        new = self._warnings[self._taken :]
        self._taken = len(self._warnings)
        return new

    def _collect(self, notice: Notice, _count: int) -> None:
        if notice.level >= logging.WARNING and notice.text not in self._warnings:
            self._warnings.append(notice.text)
