"""All of a study's trials are scored in one env, the config's own, so that no trial wins by an easier task."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ding_lite.config.comparing import is_within
from ding_lite.config.describing import described
from ding_lite.config.nesting import flattened, merged, value_in, with_values
from ding_lite.tuning.records import Values
from ding_lite.tuning.space import Resolve, Space, paths_overlap
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.env_task import EnvTask
from ding_lite.worker.task import Task

_ONLY_FOR_TRAINING = ("env.collector_env_num", "env.manager")
_STEP_LIMIT = "policy.eval.evaluator.max_episode_steps"
_MISSING = inspect.Parameter.empty  # which is also what an env's constructor gives for a parameter with no default


def evaluation_values(space: Space, agent_keys: Sequence[str], task: Task, resolve: Resolve) -> Values:
    """The `evaluation.env` keys that hold each searched key under `env` at the config's own value.

    `agent_keys` are left to follow the trial, since they change the agent and not the task.
    """
    _refuse_keys_that_define_the_score(space, task)
    original = resolve({})
    values: Values = {}
    for key, dimension in space.items():
        if not key.startswith("env.") or is_within(key, [*_ONLY_FOR_TRAINING, *agent_keys]):
            continue
        value = _evaluated_value(key, original, task)
        if value is _MISSING:
            raise unfair_search_error([key], f"The config gives {key} no value to score them with. Give it one")
        if not all(_replaces_wholly(value, example) for example in dimension.examples):
            cause = f"Some choices have keys that the config's {key} lacks. Give those a value there"
            raise unfair_search_error([key], cause)
        # `evaluation.env` may give only part of a dict, and the rest would then follow the trial.
        if _lookup(original, f"evaluation.{key}") is _MISSING or isinstance(value, Mapping):
            values[f"evaluation.{key}"] = value
    try:
        resolve(values)
    except ConfigError as error:
        raise unfair_search_error(list(values), f"{error} Take it out of tune.space") from None
    return values


def check_agent_keys(agent_keys: Sequence[str], space: Space) -> None:
    """Refuse a key in `tune.agent_keys` that the study does not search."""
    searched = [key for key in space if key.startswith("env.")]
    for key in agent_keys:
        if not (key.startswith("env.") and any(paths_overlap(key, other) for other in searched)):
            raise ConfigError(f"tune.agent_keys has {key!r}, which is not a key under env that tune.space searches.")


def unfair_search_error(keys: Sequence[str], cause_and_remedy: str) -> ConfigError:
    """The error for searched keys under `env` that evaluation cannot hold at one value."""
    keys = [key.removeprefix("evaluation.") for key in keys]
    return ConfigError(
        f"The study searches {', '.join(keys)}, but its trials must be scored in one env, or the easiest env would "
        f"win. {cause_and_remedy}. Or, if a key changes only how the agent sees or acts, and not the task or its "
        f"rewards, say so: tune.agent_keys={keys}."
    )


def _refuse_keys_that_define_the_score(space: Space, task: Task) -> None:
    """Such as the length of an evaluation episode, or a game's opponent. A choice that is a dict may hold one too."""
    changed_paths: list[str] = []
    for key, dimension in space.items():
        for example in dimension.examples:
            changed_paths += flattened(with_values({}, {key: example}))
    for option in (_STEP_LIMIT, *task.opponent_options):
        if any(is_within(path, [option]) for path in changed_paths):
            raise ConfigError(f"{option} cannot be tuned, since it changes what a score means.")


def _replaces_wholly(value: Any, choice: Any) -> bool:
    """Whether laying `value` over `choice` leaves nothing of `choice`. Two dicts are merged, so keys may remain."""
    return bool(described(merged({"key": choice}, {"key": value})["key"]) == described(value))


def _evaluated_value(key: str, config: Mapping[str, Any], task: Task) -> Any:
    """What the evaluation envs of the resolved `config` get for `key`, or `_MISSING`."""
    section = merged(config["env"], config["evaluation"]["env"])
    return _lookup({"env": merged(_constructor_defaults(task), section)}, key)


def _constructor_defaults(task: Task) -> dict[str, Any]:
    if not isinstance(task, EnvTask) or task.training_envs.source.takes_section:
        return {}
    source = task.training_envs.source
    return {**source.parameters, **source.registered_arguments}


def _lookup(config: Mapping[str, Any], key: str) -> Any:
    """The value at a dotted path, or `_MISSING`. `value_in` cannot tell a missing key from a value of None."""
    path, _, name = key.rpartition(".")
    section = value_in(config, path)
    return section[name] if isinstance(section, Mapping) and name in section else _MISSING
