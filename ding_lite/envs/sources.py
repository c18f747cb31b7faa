"""How to make the env that a config names. Each kind of source is one function here, listed in `SOURCE_KINDS`.

A source is told by its class, its signature and its `config_schema`. Its code is never read.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from ding_lite.envs.contract.adapter import follows_gymnasium, is_old_gym
from ding_lite.envs.contract.factories import (
    BatchFactory,
    ClassFactory,
    GymFactory,
    KeywordFactory,
    batched_version,
    gym_spec,
    is_for_the_section,
    pool_version,
)
from ding_lite.envs.hooks import EnvHooks, hooks_of
from ding_lite.envs.manager.checking import makes_a_batch
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.settings import WRAPPING_KEYS, EnvConfig
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.lazy import callable_named
from ding_lite.utils.registry import ENV_REGISTRY


@dataclass(frozen=True)
class EnvSource:
    """How to make one kind of env from the keys of the config's `env` section."""

    name: str
    """For messages."""
    factory: Callable[[Mapping[str, Any]], EnvFactory]
    """From one env's keys, a picklable callable that makes that env. The keys are the user's own, without our options.
    A batched source returns a `BatchFactory`."""
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """The keys that the env takes by name, each with its default, or with `inspect.Parameter.empty`."""
    takes_any_key: bool = False
    """Whether `factory` also gets keys that are not in `parameters`. Otherwise those are refused."""
    takes_env_id: bool = False
    """Whether `factory` also gets `env_id`, which is otherwise one of our options."""
    takes_section: bool = False
    """Whether `factory` gets the whole section, our options included, as a `BaseEnv` does. The two flags above
    then make no difference."""
    is_batched: bool = False
    """Whether one object holds all the envs, in evaluation too."""
    constructor: Any = None
    """The class or function behind it, if that is known."""
    hooks: EnvHooks = field(default_factory=EnvHooks)
    registered_arguments: Mapping[str, Any] = field(default_factory=dict)
    """The arguments that a Gymnasium id is registered with."""

    @classmethod
    def from_signature(cls, name: str, constructor: Any, factory: Callable[[Mapping[str, Any]], EnvFactory]) -> Self:
        """A source whose keys are the parameters of `constructor`, and whose hooks are that class's."""
        declared = list(inspect.signature(constructor).parameters.values())
        takes_any_key = any(parameter.kind is parameter.VAR_KEYWORD for parameter in declared)
        if takes_any_key and isinstance(constructor, type):
            declared += _inherited_parameters(constructor)
        parameters: dict[str, Any] = {}
        for parameter in _named(declared):
            parameters.setdefault(parameter.name, parameter.default)
        return cls(
            name,
            factory,
            parameters,
            takes_any_key,
            takes_env_id="env_id" in parameters,
            constructor=constructor,
            hooks=hooks_of(constructor),
        )

    def accepts(self, key: str) -> bool:
        return self.takes_any_key or key in self.parameters


def source_for(target: Any, cfg: EnvConfig) -> EnvSource:
    """The source of the first kind that recognises `target`, which is what `target_of` gave."""
    for kind in SOURCE_KINDS:
        source = kind(target, cfg)
        if source is not None:
            return source
    advice = " Several copies are needed, so give what makes one." if hasattr(target, "step") else ""
    raise ConfigError(f"env.type is {brief(target)}, but it must be a class, a function or a registered name.{advice}")


def target_of(cfg: EnvConfig) -> Any:
    """What `env.type` stands for, imported. None if the section gives only a Gymnasium id."""
    if cfg.type is None and cfg.env_id is None:
        raise ConfigError("The config needs env.env_id (a Gymnasium id) or env.type (a class or a registered name).")
    if not isinstance(cfg.type, str):
        return cfg.type
    if cfg.type in ENV_REGISTRY:
        return ENV_REGISTRY.get(cfg.type)
    if _gymnasium_knows(cfg.type):
        raise ConfigError(f"env.type is {cfg.type!r}, which is a Gymnasium id. Give it as env.env_id.")
    return callable_named(cfg.type, "env.type") if ":" in cfg.type else ENV_REGISTRY.get(cfg.type)


def env_pool_id(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """An id that only EnvPool knows."""
    env_id = str(cfg.env_id)
    if target is not None or cfg.manager.type != "env_pool" or _gymnasium_knows(env_id):
        return None
    try:
        gym_spec(env_id)  # an id of Atari's or of another package is registered only now
    except ConfigError:
        if _gymnasium_knows(env_id):
            raise
        pool_version(env_id, {})  # refuses an id that EnvPool lacks too
        return EnvSource(env_id, partial(pool_version, env_id), takes_any_key=True, is_batched=True)
    return None


def gymnasium_id(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """An id in Gymnasium's registry, or in gym's. One with only a `vector_entry_point` is batched."""
    if target is not None:
        return None
    name = str(cfg.env_id)
    spec = gym_spec(name)
    if not spec.entry_point:
        source = EnvSource.from_signature(name, spec.vector_entry_point, partial(batched_version, spec))
        return replace(source, takes_env_id=False, is_batched=True, registered_arguments=spec.kwargs)

    def factory(keys: Mapping[str, Any]) -> EnvFactory:
        """A `create_*_env_cfg` hook may give an env another id, which has its own registered arguments."""
        arguments = dict(keys)
        env_id = arguments.pop("env_id", name)
        if env_id != name:
            for key in spec.kwargs.keys() - cfg.model_fields_set:
                arguments.pop(key, None)
        return GymFactory(env_id, arguments, gym_spec(env_id))

    source = EnvSource.from_signature(name, spec.entry_point, factory)
    of_gymnasium_make = {"max_episode_steps": spec.max_episode_steps, "disable_env_checker": True}
    parameters = {**source.parameters, **of_gymnasium_make}
    return replace(source, parameters=parameters, takes_env_id=True, registered_arguments=spec.kwargs)


def batched_maker(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """A `VectorEnv` class, or a function that takes `num_envs`."""
    if not makes_a_batch(target):
        return None
    return replace(_called_with_keys(target, cfg, BatchFactory), is_batched=True)


def env_function(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """A function that takes the section's keys and returns an env."""
    if isinstance(target, type) or not callable(target) or hasattr(target, "step"):
        return None
    return _called_with_keys(target, cfg, KeywordFactory)


def gymnasium_class(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """A Gymnasium or gym class, whose constructor takes the section's keys as arguments."""
    if not isinstance(target, type):
        return None
    if follows_gymnasium(target) or (is_old_gym(target) and not _old_gym_takes_section(target, cfg)):
        return _called_with_keys(target, cfg, KeywordFactory)
    return None


def section_class(target: Any, cfg: EnvConfig) -> EnvSource | None:
    """Any other class, such as a `BaseEnv`. Its constructor takes the whole section."""
    return section_source(target) if isinstance(target, type) else None


SOURCE_KINDS: list[Callable[[Any, EnvConfig], EnvSource | None]] = [
    env_pool_id,
    gymnasium_id,
    batched_maker,
    env_function,
    gymnasium_class,
    section_class,
]
"""Tried in this order. Each takes what `env.type` stands for and the section, and returns None for another kind."""


def section_source(cls: Any) -> EnvSource:
    source = EnvSource.from_signature(_name_of(cls), cls, partial(ClassFactory, cls))
    return replace(source, takes_any_key=True, takes_section=True)


def _called_with_keys(maker: Any, cfg: EnvConfig, factory_class: Callable[..., EnvFactory]) -> EnvSource:
    source = EnvSource.from_signature(_name_of(maker), maker, partial(factory_class, maker))
    is_only_a_label = isinstance(maker, type)  # DI-engine's configs name their env's class in both keys
    if cfg.env_id is not None and not (source.accepts("env_id") or is_only_a_label):
        raise ConfigError(f"env.type is {source.name}, which takes no env_id, so env.env_id would be ignored.")
    return replace(source, takes_env_id=source.accepts("env_id"))


def _constructors(cls: type) -> list[list[inspect.Parameter]]:
    """The parameters of each `__init__` along the class's bases, without `self`."""
    methods = [vars(base).get("__init__") for base in cls.__mro__]
    return [list(inspect.signature(method).parameters.values())[1:] for method in methods if inspect.isfunction(method)]


def _inherited_parameters(cls: type) -> list[inspect.Parameter]:
    """The parameters of the base classes that `**kwargs` can reach."""
    reached = []
    for parameters in _constructors(cls):
        reached += parameters
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            break
    return reached


def _named(parameters: list[inspect.Parameter]) -> list[inspect.Parameter]:
    variadic = inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD
    return [parameter for parameter in parameters if parameter.kind not in variadic]


def _old_gym_takes_section(cls: type, cfg: EnvConfig) -> bool:
    """Whether an old gym class takes the whole section, and not its keys. A doubtful signature is refused."""
    keys, parameters = {key for key, _ in cfg}, list[inspect.Parameter]()
    for declared in _constructors(cls):
        if not declared or declared[0].kind is not inspect.Parameter.VAR_POSITIONAL:  # which only passes them on
            parameters = _named(declared)
            break
    names = [parameter.name for parameter in parameters]
    if "cfg" in names and "cfg" not in keys:
        return True
    if not parameters or names[0] in keys:
        return False
    if is_for_the_section(parameters[0]):
        return True
    schema = hooks_of(cls).config_schema
    known = {*names, *WRAPPING_KEYS, *(schema.model_fields if schema else ())}
    unnamed = [key for key in cfg.model_extra or {} if key not in known]
    if unnamed and isinstance(parameters[0].default, Mapping | None):
        raise ConfigError(
            f"env.{unnamed[0]} names no parameter of {cls.__name__}({', '.join(names)}). If {names[0]} is meant for "
            f"the whole env section, rename it to cfg. If not, set env.{names[0]} too, even to None."
        )
    return False


def _gymnasium_knows(env_id: str) -> bool:
    import gymnasium

    return env_id in gymnasium.registry


def _name_of(maker: Any) -> str:
    named = maker.func if isinstance(maker, partial) else maker
    return str(getattr(named, "__name__", type(named).__name__))
