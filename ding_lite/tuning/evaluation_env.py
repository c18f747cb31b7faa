"""All of a study's trials are scored in one env, the config's own, so that none wins by an easier task."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from ding_lite.config.describing import described
from ding_lite.config.nesting import flattened, merged, value_in, with_values
from ding_lite.tuning.space import Resolve, Space, Values, overlap
from ding_lite.utils.errors import ConfigError
from ding_lite.worker.env_task import EnvTask
from ding_lite.worker.task import Task

_ONLY_FOR_TRAINING = ("env.collector_env_num", "env.manager")
_STEP_LIMIT = "policy.eval.evaluator.max_episode_steps"
_UNKNOWN = inspect.Parameter.empty


def evaluation_values(space: Space, agent_keys: Sequence[str], task: Task, resolve: Resolve) -> Values:
    """The `evaluation.env` keys that hold each searched key under `env` at the config's own value.

    `agent_keys` are left to follow the trial, since they change the agent and not the task.
    """
    for key, dimension in space.items():
        changed = {name for example in dimension.examples for name in flattened(with_values({}, {key: example}))}
        for scoring in (_STEP_LIMIT, *task.opponent_options):
            if any(_is_within(name, scoring) for name in changed):
                raise ConfigError(f"{scoring} cannot be tuned, since it changes what a score means.")
    original, values = resolve({}), Values()
    for key in space:
        if not key.startswith("env.") or any(_is_within(key, each) for each in (*_ONLY_FOR_TRAINING, *agent_keys)):
            continue
        value = _evaluated_value(key, original, task)
        if value is _UNKNOWN:
            raise refusal([key], f"The config gives {key} no value to score them with. Give it one")
        evaluated = {"value": value}
        if any(described(merged({"value": each}, evaluated)) != described(evaluated) for each in space[key].examples):
            raise refusal([key], f"Some choices have keys that the config's {key} lacks. Give those a value there")
        if _lookup(original, f"evaluation.{key}") is _UNKNOWN or isinstance(value, Mapping):
            values[f"evaluation.{key}"] = value
    try:
        resolve(values)
    except ConfigError as error:
        raise refusal(list(values), f"{error} Take it out of tune.space") from None
    return values


def check_agent_keys(agent_keys: Sequence[str], space: Space) -> None:
    searched = [key for key in space if key.startswith("env.")]
    for key in agent_keys:
        if not (key.startswith("env.") and any(overlap(key, other) for other in searched)):
            raise ConfigError(f"tune.agent_keys has {key!r}, which is not a key under env that tune.space searches.")


def refusal(keys: Sequence[str], cause_and_remedy: str) -> ConfigError:
    keys = [key.removeprefix("evaluation.") for key in keys]
    return ConfigError(
        f"The study searches {', '.join(keys)}, but its trials must be scored in one env, or the easiest env would "
        f"win. {cause_and_remedy}. Or, if a key changes only how the agent sees or acts, and not the task or its "
        f"rewards, say so: tune.agent_keys={keys}."
    )


def _is_within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def _evaluated_value(key: str, config: Mapping[str, Any], task: Task) -> Any:
    """What the evaluation envs of the config as given get for `key`."""
    evaluated = {"env": merged(config["env"], config["evaluation"]["env"])}
    return _lookup(merged({"env": _constructor_defaults(task)}, evaluated), key)


def _constructor_defaults(task: Task) -> dict[str, Any]:
    if not isinstance(task, EnvTask) or task.training_envs.source.takes_section:
        return {}
    source = task.training_envs.source
    return {**source.parameters, **source.registered_arguments}


def _lookup(config: Mapping[str, Any], key: str) -> Any:
    """Unlike `value_in`, this tells a key that is None from one that is missing."""
    path, _, name = key.rpartition(".")
    section = value_in(config, path)
    return section[name] if isinstance(section, Mapping) and name in section else _UNKNOWN
