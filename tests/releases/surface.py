"""What a program may rely on: public names with their arguments and members, config keys, and flags."""

import contextlib
import inspect
import io
import pkgutil
import re
from importlib import import_module

from ding_lite.cli.main import main
from ding_lite.config import Schema, compile_config
from ding_lite.utils import POLICY_REGISTRY

# The members of these classes that the docs describe. Their others are internal.
DOCUMENTED = {
    "QLearning": "Config build update table best taken following descend expected atoms margin_loss",
    "Policy": "build greedy explore update act infer placed adam not_learning draw_noise noise phase finish_update "
    "only_for_learning",
    "PPOPolicy": "build loss",
    "SACPolicy": "sample target_q next_value improve_actor",
    **dict.fromkeys(["QConfig", "PolicyConfig", "PPOConfig", "SACConfig"], ""),
    "Schema": "within",
    "Learner": "store learn",
    "Collector": "collect",
}


def _arguments(function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[each.name, each.kind.name, each.default is each.empty] for each in parameters]


def public_names():
    """Each dotted name, and the name, kind and necessity of its arguments if it takes any."""
    packages = [import_module(root) for root in ("ding_lite", "dizoo")]
    found = (one for package in packages for one in pkgutil.walk_packages(package.__path__, f"{package.__name__}."))
    modules = [*packages, *(import_module(one.name) for one in found if one.ispkg or "torch_utils" in one.name)]
    names = {}
    for module in modules:
        for name in getattr(module, "__all__", ()):
            value, path = getattr(module, name), f"{module.__name__}:{name}"
            names[path] = _arguments(value) if name not in DOCUMENTED or name in ("Learner", "Collector") else None
            members = [key for key in dir(value) if not key.startswith("_")] if isinstance(value, type) else []
            for member in DOCUMENTED[name].split() if name in DOCUMENTED else members:
                part = getattr(value, member, None)
                if inspect.isroutine(part) and str(getattr(part, "__module__", "")).startswith(("ding_lite", "dizoo")):
                    names[f"{path}.{member}"] = _arguments(part)
                elif isinstance(part, property):
                    names[f"{path}.{member}"] = None
    return names


def _keys(schema, path):
    for name, field in schema.model_fields.items():
        yield f"{path}.{name}"
        for kind in (field.annotation, *getattr(field.annotation, "__args__", ())):
            if isinstance(kind, type) and issubclass(kind, Schema):
                yield from _keys(kind, f"{path}.{name}")


def _leaves(section, path):
    for key, value in section.items():
        yield from _leaves(value, f"{path}{key}.") if isinstance(value, dict) and value else [path + key]


def config_keys():
    keys = {key for name in POLICY_REGISTRY.query() for key in _keys(POLICY_REGISTRY.get(name).Config, name)}
    for env in dict(env_id="CartPole-v1"), dict(type="trading"):
        keys.update(_leaves(compile_config(dict(env=env, policy=dict(type="ppo"))), ""))
    return sorted(keys)


def flags():
    with contextlib.redirect_stdout(io.StringIO()) as usage, contextlib.suppress(SystemExit):
        main(["--help"])
    return sorted(set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", usage.getvalue())))
