"""Lazy imports: of a package's public names, of optional dependencies, and of a config's "module:name" strings."""

import pkgutil
import re
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

import lazy_loader

from ding_lite.utils.errors import ConfigError, brief, did_you_mean

Lookup = Callable[[str], Any]
"""A module's `__getattr__`."""
_LOOP = "Call serial_pipeline, or write the loop with Collector, Learner and Evaluator from ding_lite.worker"
_INSTEAD = {
    r"entry\.serial_pipeline_(dqfd|sqil|r2d3)": "Call serial_pipeline with demonstrations in policy.collect.demo_path",
    r"worker\.(BaseLearner|\w+(Collector|Evaluator|ReplayBuffer|Commander))": _LOOP,
    r"rl_utils\.get_epsilon_greedy_fn": "A policy follows policy.other.eps by itself",
    r"policy\.[A-Z]\w*Policy": "Name the algorithm in policy.type, or call ding_lite.policy.create_policy",
    r"model\.[A-Z]\w+": "Describe the network under policy.model, or pass an nn.Module of your own as model=",
    r"entry\.serial_pipeline_\w+": "Only serial_pipeline, with _onpolicy, _offline, _bc and _reward_model_*, exists",
    r"envs\.\w+ManagerV2": "Leave out the V2; step_batch takes and returns stacked arrays",
    r"envs\.\w+Wrapper": "Use one of gymnasium.wrappers. For Atari, env.type='atari' does the usual preprocessing",
}
"""Advice for the import of a name that DI-engine has and ding_lite lacks, by a pattern for that name."""


def lazy_package(package: str, init_file: str) -> tuple[Lookup, Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the names in the `__init__.pyi` beside `init_file`.

    Each name is imported when it is first used, so that env workers and `--help` never load torch.
    """
    lookup, listing, names = lazy_loader.attach_stub(package, init_file)

    def lookup_with_advice(name: str) -> Any:
        return lookup(name) if name in names else refuse_absent_name(package, name)

    return lookup_with_advice, listing, names


def refuse_absent_name(package: str, name: str) -> NoReturn:
    for pattern, advice in _INSTEAD.items():
        if re.fullmatch(rf"ding_lite\.{pattern}", f"{package}.{name}"):
            raise ImportError(f"{package} has no {name}. {advice}. See docs/migrating.md.")
    raise AttributeError(f"module {package!r} has no attribute {name!r}")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"{purpose} needs {module}, which could not be imported ({error}). {how_to_install(extra)}"
        ) from None


def how_to_install(extra: str) -> str:
    """Advice on a missing extra. The package's name alone could fetch a stranger's package, so it is not offered."""
    return f'Run pip install ".[{extra}]" in a clone of ding_lite, or pip install "ding_lite[{extra}] @ git+ITS_URL".'


def callable_named(name: str, key: str) -> Any:
    """Import the class or function that "module:name" stands for. `key` is where the config gives that name."""
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = did_you_mean(str(error.name), dir(error.obj)) if isinstance(error, AttributeError) else ""
        raise ConfigError(f"{key} is {name!r}, which cannot be imported: {error}.{hint}") from None
    if not callable(found):
        raise ConfigError(f"{key} is {name!r}, which is {brief(found)}, not a class or a function.")
    return found
