"""Translates a config's `env` and `policy` sections from DI-engine's keys to ding_lite's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from easydict import EasyDict

from ding_lite.compat.actions import recast_space
from ding_lite.compat.defaults import di_engine_defaults
from ding_lite.compat.env_keys import translate_env
from ding_lite.compat.imports import import_all
from ding_lite.compat.policy_keys import translate_policy
from ding_lite.config.nesting import copied, flattened, merged
from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.section import AdaptEnv, EnvSection
from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY


class Translation(NamedTuple):
    """The `env` and `policy` sections in ding_lite's keys, and the model, env adapter and paths that they named."""

    env: dict[str, Any]
    policy: dict[str, Any]
    make_model: Callable[[], Any] | None = None  # where `policy.model.type` names one of the user's
    adapt_env: AdaptEnv | None = None  # gives the user's `BaseEnv` its actions as DI-engine would
    # What stands in for the arguments of `eval` and `collect_demo_data` that are left out.
    load_path: str | None = None
    replay_path: str | None = None
    save_path: str | None = None


def translate(env: Mapping[str, Any], policy: Mapping[str, Any] | None, is_di_engine_config: bool) -> Translation:
    """Return copies of the `env` and `policy` sections in ding_lite's keys.

    In a DI-engine config, that library's defaults fill the gaps, and keys that have no effect get one warning instead
    of errors.
    """
    new_env, new_policy = copied(env), copied(policy or {})
    import_all(new_env.get("import_names"), "env.import_names")
    idle, make_model = translate_env(new_env, new_policy, is_di_engine_config), None
    if policy:
        make_model = _take_registered_model(new_policy)
        idle += translate_policy(new_policy, built_in_base(policy["type"]), is_di_engine_config)
    if idle:
        notify(f"These keys of DI-engine's change nothing that is learnt, there or here: {', '.join(idle)}.")
    adapt_env = _with_di_engines_actions if is_di_engine_config else None
    if not (is_di_engine_config and policy):
        return Translation(new_env, new_policy, make_model, adapt_env)
    defaults = di_engine_defaults(built_in_base(policy["type"]), bool(new_policy.get("multi_agent")))
    given = flattened({"env": env, "policy": policy})
    return Translation(
        merged(defaults["env"], new_env),
        merged(defaults["policy"], new_policy),
        make_model,
        adapt_env,
        load_path=given.get("policy.learn.learner.load_path") or given.get("policy.load_path"),
        replay_path=given.get("env.replay_path"),
        save_path=given.get("policy.collect.save_path"),
    )


def get_vec_env_setting(cfg: Mapping[str, Any], collect: bool = True, eval_: bool = True) -> tuple[Any, Any, Any]:
    """Return the env class, the training envs' configs and the evaluation envs' configs for the `env` section `cfg`."""
    envs = EnvSection.from_config(translate(cfg, None, is_di_engine_config=True).env)
    if not envs.source.takes_section:
        raise ConfigError(f"get_vec_env_setting is for a BaseEnv, which {envs.name} is not. Make it in a function.")
    collector = [EasyDict(copied(config)) for config in envs.configs("collector")] if collect else None
    evaluator = [EasyDict(copied(config)) for config in envs.configs("evaluator")] if eval_ else None
    return envs.source.constructor, collector, evaluator


def has_the_users_step(env_class: Any) -> bool:
    """Whether `env_class` is a `BaseEnv` whose `step` the user wrote.

    In a DI-engine config, such an env follows DI-engine's conventions, such as its action formats.
    """
    is_base_env = isinstance(env_class, type) and issubclass(env_class, BaseEnv)
    return is_base_env and not env_class.step.__module__.startswith(("ding_lite.", "dizoo."))


def _with_di_engines_actions(env: Any) -> Any:
    if has_the_users_step(type(env)):
        env._recast_space = recast_space
    return env


def built_in_base(policy_type: str) -> str:
    """The name of the built-in algorithm that `policy_type` is or inherits from, or else `policy_type` itself.

    That algorithm's keys and defaults apply.
    """
    homes = (kind.__module__.rpartition(".") for kind in POLICY_REGISTRY.get(policy_type).__mro__)
    return next((name for package, _, name in homes if package == "ding_lite.algorithms"), policy_type)


def _take_registered_model(policy: dict[str, Any]) -> Callable[[], Any] | None:
    """If `policy.model.type` names a registered class, remove `policy.model` and return a factory for that model.

    The section's other keys are the class's arguments. Returns None for any other `policy.model`.
    """
    if not isinstance(model := policy.get("model"), dict):
        return None
    import_all(model.get("import_names"), "policy.model.import_names")
    if not (isinstance(name := model.get("type"), str) and name in MODEL_REGISTRY):
        return None
    del policy["model"], model["type"]
    model.pop("import_names", None)
    return partial(MODEL_REGISTRY.get(name), **EasyDict(model))
