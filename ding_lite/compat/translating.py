"""A whole config, from DI-engine's spellings to ours."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from easydict import EasyDict

from ding_lite.compat.defaults import di_engine_defaults
from ding_lite.compat.env_keys import translate_env
from ding_lite.compat.imports import import_all
from ding_lite.compat.policy_keys import translate_policy
from ding_lite.config.nesting import copied, flattened, merged
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import MODEL_REGISTRY, POLICY_REGISTRY


class Translation(NamedTuple):
    env: dict[str, Any]
    policy: dict[str, Any]
    make_model: Callable[[], Any] | None = None  # where `policy.model.type` names one of the user's
    # What stands in for the arguments of `eval` and `collect_demo_data` that are left out.
    load_path: str | None = None
    replay_path: str | None = None
    save_path: str | None = None


def translate(env: Mapping[str, Any], policy: Mapping[str, Any] | None, theirs: bool) -> Translation:
    """With `theirs`, DI-engine's defaults fill the gaps, and its idle keys get one notice rather than errors."""
    new_env, new_policy = copied(env), copied(policy or {})
    import_all(new_env.get("import_names"), "env.import_names")
    idle, make_model = translate_env(new_env, new_policy, theirs), None
    if policy:
        make_model = _take_registered_model(new_policy)
        idle += translate_policy(new_policy, built_in_base(policy["type"]), theirs)
    if idle:
        notify(f"These keys of DI-engine's change nothing that is learnt, there or here: {', '.join(idle)}.")
    if not (theirs and policy):
        return Translation(new_env, new_policy, make_model)
    defaults = di_engine_defaults(built_in_base(policy["type"]), bool(new_policy.get("multi_agent")))
    given = flattened({"env": env, "policy": policy})
    load_path = given.get("policy.learn.learner.load_path") or given.get("policy.load_path")
    paths = load_path, given.get("env.replay_path"), given.get("policy.collect.save_path")
    return Translation(merged(defaults["env"], new_env), merged(defaults["policy"], new_policy), make_model, *paths)


def built_in_base(policy_type: str) -> str:
    """The algorithm whose keys and defaults apply: for the user's subclass of one of ours, that one."""
    homes = (kind.__module__.rpartition(".") for kind in POLICY_REGISTRY.get(policy_type).__mro__)
    return next((name for package, _, name in homes if package == "ding_lite.algorithms"), policy_type)


def _take_registered_model(policy: dict[str, Any]) -> Callable[[], Any] | None:
    """The other keys under `policy.model` are then its constructor's."""
    if not isinstance(model := policy.get("model"), dict):
        return None
    import_all(model.get("import_names"), "policy.model.import_names")
    if not (isinstance(name := model.get("type"), str) and name in MODEL_REGISTRY):
        return None
    del policy["model"], model["type"]
    model.pop("import_names", None)
    return partial(MODEL_REGISTRY.get(name), **EasyDict(model))
