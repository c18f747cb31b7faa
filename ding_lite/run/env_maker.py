"""The class, function or Gymnasium id that an `env` section names: the arguments it takes, and the hooks it has."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import import_module
from typing import Any

from pydantic import BaseModel

from ding_lite.envs.contract.adapter import follows_gymnasium, is_old_gym
from ding_lite.envs.contract.factories import gym_spec, is_for_the_section, pool_version
from ding_lite.run.env_config import EnvConfig
from ding_lite.run.env_dressing import named_function, takes_argument
from ding_lite.utils.errors import ConfigError, brief
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import ENV_REGISTRY

_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")


@dataclass(frozen=True)
class EnvMaker:
    cfg: EnvConfig
    cls: Any  # None for a Gymnasium id
    has_setting: bool  # `env_setting` gives each env one config, in place of arguments
    is_shipped: bool  # this process has finished factories, and may not know the id

    @property
    def name(self) -> str:
        maker = getattr(self.cls, "func", self.cls) if isinstance(self.cls, partial) else self.cls
        return str(self.cfg.env_id) if maker is None else getattr(maker, "__name__", type(maker).__name__)

    @cached_property
    def spec(self) -> Any:
        """Gymnasium's, for an id that is not EnvPool's alone."""
        if self.cls or self.is_shipped:
            return None
        try:
            return gym_spec(self.name)
        except ConfigError:
            if self.cfg.manager.type != "env_pool" or self.name in import_module("gymnasium").registry:
                raise
        pool_version(self.name, {})
        return None

    @property
    def constructor(self) -> Any:
        """The class or function that takes the section's keys, if that is known."""
        return self.cls or (self.spec and (self.spec.entry_point or self.spec.vector_entry_point))

    @property
    def schema(self) -> Any:
        declared = getattr(self._owner, "config_schema", None)
        return declared if isinstance(declared, type) and issubclass(declared, BaseModel) else None

    @cached_property
    def _owner(self) -> Any:
        """The class whose hooks count: for a Gymnasium id, the one that it is registered with."""
        return self.constructor if isinstance(self.constructor, type) else None

    @property
    def registered_arguments(self) -> dict[str, Any]:
        return dict(self.spec.kwargs) if self.spec else {}

    def defaults(self) -> dict[str, Any]:
        """A Gymnasium env may mean something else by `default_config`, as highway-env's do."""
        defaults = dict((self.hook("default_config") or dict)())
        accepted = self.accepted_arguments() if self.takes_arguments and defaults else None
        known = {*EnvConfig.model_fields, *getattr(self.schema, "model_fields", ())}
        if (accepted is not None or self.cls is None) and not defaults.keys() <= known.union(accepted or ()):
            return {}
        return {key: value for key, value in defaults.items() if key not in self.registered_arguments}

    def hook(self, name: str) -> Any:
        """One of the optional class methods of `BaseEnv`, which a Gymnasium env's class may have as well."""
        method = getattr(self._owner, name, None)
        if not (inspect.isfunction(method) and {"self", "cls"} & {*inspect.signature(method).parameters}):
            return method if callable(method) else None
        is_run_hook = name in ("after_run", "further_runs", "data_fingerprint")  # other names may be the env's own
        takes_the_config = bool({"cls", "cfg"} & {*inspect.signature(method).parameters})
        if name.startswith("create_") or (is_run_hook and takes_the_config):
            raise ConfigError(f"{self.name}.{name} is called without an env. Put @classmethod on it.")
        if is_run_hook:
            notify(f"{self.name}.{name} is not called, because it is not a @classmethod.")
        return None

    @property
    def records_itself(self) -> bool:
        return hasattr(self.cls, "enable_save_replay") and not self.takes_arguments

    def accepts(self, argument: str) -> bool:
        """Whether the env's constructor takes this keyword."""
        accepted = self.accepted_arguments() if self.takes_arguments else []
        return accepted is None or argument in accepted

    @property
    def takes_arguments(self) -> bool:
        if not isinstance(self.cls, type):
            return not self.has_setting
        if self.has_setting:
            return False
        return follows_gymnasium(self.cls) or (is_old_gym(self.cls) and not self._takes_a_section)

    @property
    def _takes_a_section(self) -> bool:
        """For an old gym class, which may take either the section or its keys."""
        parameters, keys = _named_parameters(self.cls), dict(self.cfg)
        unfilled = [each for each in parameters if each.name not in keys]
        if any(each.name == "cfg" for each in unfilled):
            return True
        return bool(parameters) and parameters[0].name not in keys and is_for_the_section(parameters[0])

    def check_keys_have_a_parameter(self, keys: Iterable[str]) -> None:
        """Refuse an old gym class whose optional first parameter may or may not be meant for the section."""
        if not (isinstance(self.cls, type) and is_old_gym(self.cls) and self.takes_arguments):
            return
        parameters = _named_parameters(self.cls)
        names = [each.name for each in parameters]
        unnamed = [key for key in keys if key not in names]
        if unnamed and names and names[0] not in dict(self.cfg) and isinstance(parameters[0].default, Mapping | None):
            raise ConfigError(
                f"env.{unnamed[0]} names no parameter of {self.name}({', '.join(names)}). If {names[0]} is meant for "
                f"the whole env section, rename it to cfg. If not, set env.{names[0]} too, even to None."
            )

    @property
    def takes_env_id(self) -> bool:
        is_function_of_any_keys = not isinstance(self.cls, type) and self.accepted_arguments() is None
        return is_function_of_any_keys or takes_argument(self.cls, "env_id")

    def accepted_arguments(self) -> list[str] | None:
        """None if the constructor takes any keyword."""
        parameters: Iterable[inspect.Parameter] = (
            inspect.signature(self.constructor).parameters.values() if self.constructor else ()
        )
        if not self.constructor or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return [parameter.name for parameter in parameters] + list(
            _MAKE_ARGUMENTS if self.spec and self.spec.entry_point else ()
        )


def _named_parameters(cls: type) -> list[inspect.Parameter]:
    """The constructor's, or a base class's where it only takes `*args` to pass them on."""
    for constructor in (vars(base).get("__init__") for base in cls.__mro__):
        if inspect.isfunction(constructor):
            parameters = list(inspect.signature(constructor).parameters.values())[1:]
            if not parameters or parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
                return [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
    return []


def class_of(cfg: EnvConfig) -> Any:
    if cfg.type is None:
        if cfg.env_id is None:
            raise ConfigError(
                "The config needs env.env_id (a Gymnasium id) or env.type (a class or a registered name)."
            )
        return None
    if isinstance(cfg.type, str):
        if cfg.type not in ENV_REGISTRY and cfg.type in import_module("gymnasium").registry:
            raise ConfigError(f"env.type is {cfg.type!r}, which is a Gymnasium id. Give it as env.env_id.")
        if cfg.type not in ENV_REGISTRY and ":" in cfg.type:
            return named_function(cfg.type, "env.type")
        return ENV_REGISTRY.get(cfg.type)
    if not callable(cfg.type) or (hasattr(cfg.type, "step") and not isinstance(cfg.type, type)):
        advice = " Several copies are needed, so give what makes one." * hasattr(cfg.type, "step")
        raise ConfigError(
            f"env.type is {brief(cfg.type)}, but it must be a class, a function or a registered name.{advice}"
        )
    return cfg.type
