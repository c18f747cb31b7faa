"""The config's `env` section: its schema, and the factories and managers that it describes."""

import inspect
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from importlib import import_module
from typing import Annotated, Any

from easydict import EasyDict
from pydantic import BaseModel, ConfigDict, Field, create_model

from ding_lite.compat.actions import recast_space
from ding_lite.compat.translating import translate
from ding_lite.config.nesting import copied, merged
from ding_lite.config.schema import EnvCount, Schema, validate
from ding_lite.envs.contract.adapter import follows_gymnasium
from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.contract.factories import (
    BatchFactory,
    ClassFactory,
    GymFactory,
    batched_version,
    gym_spec,
    pool_version,
)
from ding_lite.envs.manager.auto import create_env_manager, manager_for
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.checking import makes_a_batch
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.run.env_dressing import (
    DRESSING_KEYS,
    WRAPPERS,
    dressing_of,
    mention_normalising,
    named_function,
    reads_key,
    takes_argument,
)
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import ENV_REGISTRY

EnvSetting = tuple[type, Sequence[Mapping[str, Any]], Sequence[Mapping[str, Any]]]
"""An env class, and one config for each training env and for each evaluation env."""
_MAKE_ARGUMENTS = ("max_episode_steps", "disable_env_checker")


class EnvConfig(Schema):
    model_config = ConfigDict(extra="allow")

    type: Any = None
    """A registered name; a `BaseEnv`, Gymnasium or `VectorEnv` class; a function that makes one; or `module:name`."""
    env_id: str | int | None = None
    """Without `type`: the Gymnasium env to make."""
    import_names: list[str] = []
    """Modules to import first, for an env that one of them registers."""
    collector_env_num: EnvCount = 8
    """Training envs."""
    evaluator_env_num: Annotated[int, Field(ge=0, le=100_000)] = 5
    """Evaluation envs; never more than the episodes. With 0, evaluation borrows the training envs."""
    n_evaluator_episode: EnvCount = 10
    """Episodes in each evaluation. By default at least one for each evaluation env."""
    stop_value: float | None = None
    """Stop once an evaluation's mean return reaches this."""
    act_scale: bool = False
    """The `BaseEnv` rescales continuous actions itself, and gets them in [-1, 1]."""
    manager: ManagerConfig = ManagerConfig()


@dataclass(frozen=True)
class EnvSection:
    cfg: EnvConfig
    cls: Any  # None for a Gymnasium id
    setting: EnvSetting | None = None
    made: Mapping[str, list[EnvFactory]] | None = None  # by role, in a setup that was shipped
    theirs: bool = False  # it comes from a DI-engine config
    dressing: Mapping[str, Any] = field(default_factory=dict)  # those of `DRESSING_KEYS` that are ours here
    unbatched: bool = False  # a batched class is made once for each env, as in runs of format 1

    @classmethod
    def from_section(cls, section: Any, setting: EnvSetting | None = None, theirs: bool = False) -> "EnvSection":
        loose = validate(EnvConfig, section, "env", "the config")
        derived = {"n_evaluator_episode": max(loose.n_evaluator_episode, loose.evaluator_env_num)}
        if setting is not None:
            if not (isinstance(setting, Sequence) and len(setting) == 3 and all(setting)):
                raise ConfigError(
                    f"env_setting must be (class, collector configs, evaluator configs), not {brief(setting)}."
                )
            section = {**section, "collector_env_num": len(setting[1]), "evaluator_env_num": len(setting[2])}
        env_class = setting[0] if setting else _class_of(loose)
        draft = cls(loose, env_class, setting)
        derived, dressing = merged(draft._defaults(), derived), draft._dressing_keys()
        if draft._takes_arguments or draft._schema:
            section = {key: section[key] for key in section if key not in dressing}
        if draft.is_batched and isinstance(rows := section.get("num_envs"), int) and rows > 1:
            derived["collector_env_num"] = rows
        schema: Any = EnvConfig
        if draft._schema:
            schema = create_model("EnvConfig", __base__=(EnvConfig, draft._schema), __cls_kwargs__={"extra": "forbid"})
        cfg = validate(schema, merged(derived, section), "env", draft.name)
        setup = cls(cfg, env_class, setting, theirs=theirs, dressing=dressing)
        if setting is None and (choose := setup.hook("_variant")) and (variant := choose(setup._for_the_env())):
            setup = replace(setup, cls=variant[0], cfg=cfg.model_copy(update=variant[1]))
        if not setup.cfg.manager.auto_reset:
            raise ConfigError("env.manager.auto_reset=False is for direct use of a manager; a pipeline needs True.")
        setup._check_own_keys()
        setup._check_agreement()
        if setting is None and (check := setup.hook("check_config")):
            check(setup._for_the_env())
        return setup

    @property
    def name(self) -> str:
        maker = getattr(self.cls, "func", self.cls) if isinstance(self.cls, partial) else self.cls
        return str(self.cfg.env_id) if maker is None else getattr(maker, "__name__", type(maker).__name__)

    @property
    def is_batched(self) -> bool:
        """Whether there are no single envs, so that evaluation is of a batch too."""
        if self.made:
            return isinstance(self.made["evaluator"][0], BatchFactory)
        if self.cls is None:
            return self._spec is None or not self._spec.entry_point
        return makes_a_batch(self.cls) and not (self.unbatched or self.setting)

    @property
    def lends_envs(self) -> bool:
        """Whether evaluation plays in the training envs."""
        return not self.cfg.evaluator_env_num

    @property
    def built_in(self) -> str | None:
        """The env's name, if it is one of ours."""
        kind = self.cfg.type
        return kind if isinstance(kind, str) and ENV_REGISTRY.is_built_in(kind) else None

    @property
    def written_for_di_engine(self) -> bool:
        """Whether its `step` is the user's own, and so follows DI-engine's conventions."""
        is_base_env = isinstance(self.cls, type) and issubclass(self.cls, BaseEnv)
        return self.theirs and is_base_env and not self.cls.step.__module__.startswith(("ding_lite.", "dizoo."))

    def hook(self, name: str) -> Any:
        """One of the optional class methods of `BaseEnv`, which a Gymnasium env's class may have as well."""
        method = getattr(self._owner, name, None)
        if not (inspect.isfunction(method) and {"self", "cls"} & {*inspect.signature(method).parameters}):
            return method if callable(method) else None
        if name.startswith("create_"):
            raise ConfigError(f"{self.name}.{name} is called before any env is made. Put @classmethod on it.")
        if name in ("after_run", "further_runs", "data_fingerprint"):  # the other names may well be the env's own
            notify(f"{self.name}.{name} is not called, because it is not a @classmethod.")
        return None

    def section(self) -> dict[str, Any]:
        """The whole section with its defaults filled in. Live objects are the user's own, not copies."""
        return self._own_section() | copied(self.dressing)

    def shipped(self, workers: int) -> "EnvSection":
        """For another process: with finished factories, it needs neither this one's registries nor its files."""
        keys = {key: getattr(self.cfg, key) for key in EnvConfig.model_fields}
        keys["type"] = self.built_in
        keys["manager"] = self.cfg.manager.model_copy(update={"num_workers": self.cfg.manager.num_workers or workers})
        return EnvSection(
            EnvConfig(**keys), None, None, {role: self.factories(role) for role in ("collector", "evaluator")}
        )

    def as_in_format_1(self) -> "EnvSection":
        return replace(self, unbatched=True) if self.cls and self.is_batched else self

    def factories(self, role: str, **arguments: Any) -> list[EnvFactory]:
        """For the role "collector" or "evaluator". `arguments` are for a Gymnasium env's constructor.

        An env that `records_itself` gets `replay_path` instead.
        """
        if self.made:
            return self.made[role]
        bare = self._bare_factories("collector" if self.lends_envs else role, arguments)
        dressing = dressing_of(
            {key: value for key, value in self.dressing.items() if self._takes_arguments or key != WRAPPERS},
            self.is_batched,
        )
        dressed = {key: dressing.around(factory) for key, factory in {id(each): each for each in bare}.items()}
        return [dressed[id(factory)] for factory in bare]

    def _bare_factories(self, role: str, arguments: dict[str, Any]) -> list[EnvFactory]:
        replay_path, count = arguments.pop("replay_path", None), getattr(self.cfg, f"{role}_env_num")
        if role == "collector" and self.cfg.manager.type == "env_pool" and (make := self.hook("_make_env_pool")):
            return [BatchFactory(partial(make, dict(self._for_the_env())), {}, is_pool=True)] * count
        if role == "evaluator" and self.is_batched:  # a row for each episode
            hooked = self.configs(role)[0] if self.hook("create_evaluator_env_cfg") else self._own_section()
            return [self._gymnasium_factory(hooked, arguments)] * self.cfg.n_evaluator_episode
        if self._takes_arguments and self.hook(f"create_{role}_env_cfg"):
            return [self._gymnasium_factory(each, arguments) for each in self.configs(role)]
        if self._takes_arguments:
            return [self._gymnasium_factory(self._own_section(), arguments)] * count
        recast = recast_space if self.written_for_di_engine else None
        return [ClassFactory(self.cls, copied(each), False, replay_path, recast) for each in self.configs(role)]

    def configs(self, role: str) -> Sequence[Mapping[str, Any]]:
        """One for each env."""
        if self.setting:
            return self.setting[1] if role == "collector" else self.setting[2]
        name = f"create_{role}_env_cfg"
        configs = (self.hook(name) or getattr(BaseEnv, name))(self._for_the_env())
        each = list(configs) if isinstance(configs, Iterable) else []
        if not each or not all(isinstance(config, Mapping) for config in each):
            raise ConfigError(f"{self.name}.{name} returned {brief(configs)}; it must return a list of dicts.")
        return each

    @property
    def records_itself(self) -> bool:
        return hasattr(self.cls, "enable_save_replay") and not self._takes_arguments

    def collector_manager(self, share: slice = slice(None), env_steps: float = math.inf) -> EnvManager:
        manager = self.cfg.manager
        options = dict(manager) | {"info_keys": manager.info_keys or [], "copy_on_get": True}
        return manager_for(options, self.factories("collector")[share], env_steps)

    def evaluator_manager(
        self, like: EnvManager | None = None, most: int | None = None, **arguments: Any
    ) -> EnvManager:
        """Always synchronous, and of single envs if there are any, since each episode then gets a seed of its own."""
        factories = self.factories("evaluator", **arguments)[
            : most or (None if self.lends_envs else self.cfg.n_evaluator_episode)
        ]
        kind: str = self.cfg.manager.type
        if like and kind == "auto" and len(factories) > 1:  # `auto` keeps a single env here, unless it needs timeouts
            kind = like.kind
        kind = {"async_subprocess": "subprocess", "gym_vector": "base", "env_pool": "base"}.get(kind, kind)
        options = dict(self.cfg.manager) | {"type": kind, "info_keys": [], "auto_reset": False}
        if isinstance(factories[0], BatchFactory):  # in one piece, so that the scenarios do not depend on the manager
            options |= {"auto_reset": True, "num_workers": 1}
        return create_env_manager(options, factories)

    def accepts(self, argument: str) -> bool:
        """Whether the env's constructor takes this keyword."""
        accepted = self._accepted_arguments() if self._takes_arguments else []
        return accepted is None or argument in accepted

    @property
    def _takes_arguments(self) -> bool:
        if not isinstance(self.cls, type):
            return not self.setting
        return follows_gymnasium(self.cls) and not self.setting

    @cached_property
    def _spec(self) -> Any:
        """Gymnasium's, for an id that is not EnvPool's alone."""
        if self.cls or self.made:
            return None
        try:
            return gym_spec(self.name)
        except ConfigError:
            if self.cfg.manager.type != "env_pool" or self.name in import_module("gymnasium").registry:
                raise
        pool_version(self.name, {})
        return None

    @property
    def _maker(self) -> Any:
        """The class or function that takes the section's keys, if that is known."""
        return self.cls or (self._spec and (self._spec.entry_point or self._spec.vector_entry_point))

    @property
    def _schema(self) -> Any:
        declared = getattr(self._owner, "config_schema", None)
        return declared if isinstance(declared, type) and issubclass(declared, BaseModel) else None

    def _own_section(self) -> dict[str, Any]:
        return {key: _dumped(value) for key, value in self.cfg}

    def _dressing_keys(self) -> dict[str, Any]:
        given = {key: value for key, value in self._arguments().items() if key in DRESSING_KEYS}
        takes = takes_argument if self._takes_arguments else reads_key
        declared = getattr(self._schema, "model_fields", ())
        ours = {key: value for key, value in given.items() if key not in declared and not takes(self._maker, key)}
        if self._takes_arguments:
            mention_normalising(dressing_of(ours, self.is_batched))
            return ours
        if WRAPPERS in ours:
            notify(
                f"env.wrappers is for Gymnasium envs, so it wraps nothing. It only goes to {self.name}, in its config."
            )
        return {key: value for key, value in ours.items() if key != WRAPPERS}

    def _check_agreement(self) -> None:
        kind = self.cfg.manager.type
        if self.cls and not isinstance(self.cls, type) and self.cfg.env_id is not None and not self._takes_env_id:
            raise ConfigError(f"env.type is {self.name}, which takes no env_id, so env.env_id would be ignored.")
        if self.dressing.get(WRAPPERS) and kind in ("gym_vector", "env_pool") and not self.is_batched:
            raise ConfigError(f"env.wrappers wrap single envs, which the {kind} manager does not make. Use 'auto'.")
        if self.lends_envs and kind == "async_subprocess":
            raise ConfigError("env.evaluator_env_num=0 needs envs that step together. Use the manager 'subprocess'.")
        rows = self._arguments().get("num_envs", 1) if self.is_batched else 1
        if rows not in (1, self.cfg.collector_env_num):
            raise ConfigError(
                f"env.num_envs is {brief(rows)}, but env.collector_env_num is {self.cfg.collector_env_num}. "
                "Give only the second."
            )

    @cached_property
    def _owner(self) -> Any:
        """The class whose hooks count: for a Gymnasium id, the one that it is registered with."""
        return self._maker if isinstance(self._maker, type) else None

    @property
    def _registered_arguments(self) -> dict[str, Any]:
        return dict(self._spec.kwargs) if self._spec else {}

    def _defaults(self) -> dict[str, Any]:
        """A Gymnasium env may mean something else by `default_config`, as highway-env's do."""
        defaults = dict((self.hook("default_config") or dict)())
        accepted = self._accepted_arguments() if self._takes_arguments and defaults else None
        known = {*EnvConfig.model_fields, *getattr(getattr(self._owner, "config_schema", None), "model_fields", ())}
        if (accepted is not None or self.cls is None) and not defaults.keys() <= known.union(accepted or ()):
            return {}
        return {key: value for key, value in defaults.items() if key not in self._registered_arguments}

    def _gymnasium_factory(self, cfg: Mapping[str, Any], more: Mapping[str, Any]) -> EnvFactory:
        """`cfg` is the section, or what a hook made of it. A schema's default that it cannot take is left out."""
        accepted, env_id = self._accepted_arguments(), cfg.get("env_id") or self.name
        unset = set(type(self.cfg).model_fields) - self.cfg.model_fields_set
        arguments = {
            key: copied(cfg[key])
            for key in cfg
            if key not in EnvConfig.model_fields and (accepted is None or key in accepted or key not in unset)
        }
        for key in arguments.keys() - (arguments if accepted is None else accepted):
            raise ConfigError(
                f"env.{key} is not an argument of {self.name}. It takes: {', '.join(accepted or ['none'])}."
            )
        if self.cls and cfg.get("env_id") is not None and self._takes_env_id:
            arguments["env_id"] = cfg["env_id"]
        if self.is_batched:
            arguments = {key: value for key, value in (arguments | dict(more)).items() if key != "num_envs"}
            if self.cls:
                return BatchFactory(self.cls, arguments)
            return batched_version(self._spec, arguments) if self._spec else pool_version(self.name, arguments)
        if self.cls:
            return ClassFactory(self.cls, arguments | dict(more), as_arguments=True)
        if env_id != self.name:
            arguments = {
                key: value
                for key, value in arguments.items()
                if key in self._arguments() or key not in self._registered_arguments
            }
        return GymFactory(env_id, arguments | dict(more), gym_spec(env_id))

    @property
    def _takes_env_id(self) -> bool:
        is_function_of_any_keys = not isinstance(self.cls, type) and self._accepted_arguments() is None
        return is_function_of_any_keys or takes_argument(self.cls, "env_id")

    def _for_the_env(self) -> EasyDict:
        """Without an `env_id` that no one gave, so that `cfg.get("env_id", default)` finds the env's default."""
        section = self._registered_arguments | self._own_section()
        return EasyDict({key: value for key, value in section.items() if key != "env_id" or value is not None})

    def _arguments(self) -> dict[str, Any]:
        return copied(self.cfg.model_extra or {})

    def _check_own_keys(self) -> None:
        ours = {name: f"env.{name}" for name in (*EnvConfig.model_fields, *DRESSING_KEYS)}
        ours |= {name: f"env.manager.{name}" for name in ManagerConfig.model_fields if name not in ours}
        ours |= {name: f"{name}, at the config's top level" for name in ("max_env_step", "max_train_iter", "exp_name")}
        accepted = self._accepted_arguments() if self._takes_arguments else None
        if self._takes_arguments and self.hook("create_collector_env_cfg"):
            accepted = None  # the hooks may take keys of their own, and what they return is checked
        for key in self._arguments():
            if accepted is not None and key not in accepted:
                known = ours | {name: f"env.{name}" for name in accepted}
                match = nearest(key, known)
                hint = f"Did you mean {known[match]}?" if match else f"It takes: {', '.join(accepted) or 'none'}."
                raise ConfigError(f"env.{key} is neither one of our options nor an argument of {self.name}. {hint}")
            if accepted is None and key not in DRESSING_KEYS and (match := nearest(key, ours, 0.82)):
                notify(f"env.{key} goes to {self.name} and means nothing to ding_lite. Did you mean {ours[match]}?")

    def _accepted_arguments(self) -> list[str] | None:
        """None if the constructor takes any keyword."""
        parameters: Iterable[inspect.Parameter] = (
            inspect.signature(self._maker).parameters.values() if self._maker else ()
        )
        if not self._maker or any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
            return None
        return [parameter.name for parameter in parameters] + list(
            () if self.cls or self.is_batched else _MAKE_ARGUMENTS
        )


def get_vec_env_setting(cfg: Mapping[str, Any], collect: bool = True, eval_: bool = True) -> tuple[Any, Any, Any]:
    """From a config's `env` section: the class, and a config for each training env and each evaluation env."""
    section = translate(cfg, None, theirs=True).env
    setup = EnvSection.from_section(section)
    if setup._takes_arguments:
        raise ConfigError(f"get_vec_env_setting is for a BaseEnv, which {setup.name} is not. Make it in a function.")
    wanted = {"collector": collect, "evaluator": eval_}
    each = [[EasyDict(copied(config)) for config in setup.configs(role)] if wanted[role] else None for role in wanted]
    return setup.cls, each[0], each[1]


def _dumped(value: Any) -> Any:
    if isinstance(value, Schema):
        return {key: _dumped(item) for key, item in value}
    return [_dumped(item) for item in value] if type(value) is list else copied(value)


def _class_of(cfg: EnvConfig) -> Any:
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
