"""The optional class methods by which an env's class takes part in a run. See docs/envs.md."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ding_lite.utils.errors import ConfigError
from ding_lite.utils.notices import notify

Section = Mapping[str, Any]
_RUN_HOOKS = ("after_run", "further_runs", "data_fingerprint")


@dataclass(frozen=True)
class EnvHooks:
    """The optional members of an env's class. Each hook is None unless the class defines it."""

    config_schema: type[BaseModel] | None = None
    default_config: Callable[[], Section] | None = None
    check_config: Callable[[Section], None] | None = None
    create_collector_env_cfg: Callable[[Section], Any] | None = None
    create_evaluator_env_cfg: Callable[[Section], Any] | None = None
    data_fingerprint: Callable[[Section], Any] | None = None
    further_runs: Callable[[Section], Any] | None = None
    after_run: Callable[[Section, Any, Path], Any] | None = None

    # The rest are for the built-in envs, whose classes define them with a leading underscore.
    variant: Callable[[Section], tuple[type, dict[str, Any]] | None] | None = None
    """Another class to use for this section, and options to change with it."""
    make_env_pool: Callable[..., Any] | None = None
    """From the section, `num_envs` and `seed`: the training envs under `env.manager.type="env_pool"`."""
    keys_for_trials: Callable[[Section, Sequence[str]], Section] | None = None
    """From the section and the searched options: the keys to lay over each trial's config."""
    keys_for_the_winner: Callable[[Section, int], Section] | None = None
    """From the section and the number of trials: the keys to lay over `env` when a study trains its best config."""
    key_naming_code: Callable[[Section], str | None] | None = None
    """The first key of a stored section that would make the env import or call something that the user chose."""
    free_on_resume: Sequence[str] = ()
    """The keys under `env` that may change when a run is resumed."""
    kept_on_resume: Sequence[str] = ()
    """The keys under `env` that have the run's own value if a resumed run's config leaves them out."""
    fixed_action: Callable[[Section, Any], tuple[str, float] | None] | None = None
    """From the config and the trained policy: the name and value of a fixed action to be the run's policy instead."""
    final_runs: Callable[[Section, Any], Any] | None = None
    """From the config and the run's policy: as `further_runs`, but these are trained once `after_run` has ended."""
    why_last: Callable[[Section], str | None] | None = None
    """From the section: the reason, if the run's policy must be its last weights whatever the evaluations say."""
    plays_random: bool = True
    """Whether random play is a baseline by default."""


def hooks_of(constructor: Any) -> EnvHooks:
    """The hooks that an env's class defines. A function that makes envs has none."""
    if not isinstance(constructor, type):
        return EnvHooks()
    schema = getattr(constructor, "config_schema", None)
    return EnvHooks(
        config_schema=schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None,
        default_config=_class_method(constructor, "default_config"),
        check_config=_class_method(constructor, "check_config"),
        create_collector_env_cfg=_class_method(constructor, "create_collector_env_cfg"),
        create_evaluator_env_cfg=_class_method(constructor, "create_evaluator_env_cfg"),
        data_fingerprint=_class_method(constructor, "data_fingerprint"),
        further_runs=_class_method(constructor, "further_runs"),
        after_run=_class_method(constructor, "after_run"),
        variant=_class_method(constructor, "_variant"),
        make_env_pool=_class_method(constructor, "_make_env_pool"),
        keys_for_trials=_class_method(constructor, "_keys_for_trials"),
        keys_for_the_winner=_class_method(constructor, "_keys_for_the_winner"),
        key_naming_code=_class_method(constructor, "_key_naming_code"),
        free_on_resume=getattr(constructor, "_free_on_resume", ()),
        kept_on_resume=getattr(constructor, "_kept_on_resume", ()),
        fixed_action=_class_method(constructor, "_fixed_action"),
        final_runs=_class_method(constructor, "_final_runs"),
        why_last=_class_method(constructor, "_why_last"),
        plays_random=getattr(constructor, "_plays_random", True),
    )


def _class_method(cls: type, name: str) -> Callable[..., Any] | None:
    """The class method of this name, or None. An instance method is refused if it was clearly meant as the hook."""
    method = getattr(cls, name, None)
    parameters = set(inspect.signature(method).parameters) if inspect.isfunction(method) else set()
    if not parameters & {"self", "cls"}:
        return method if callable(method) else None
    if name.startswith("create_") or (name in _RUN_HOOKS and parameters & {"cls", "cfg"}):
        raise ConfigError(f"{cls.__name__}.{name} is called without an env. Put @classmethod on it.")
    if name in _RUN_HOOKS:
        notify(f"{cls.__name__}.{name} is not called, because it is not a @classmethod.")
    return None
