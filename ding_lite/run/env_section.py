"""Turns the config's `env` section into the factories and managers that it describes."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

from easydict import EasyDict
from pydantic import create_model

from ding_lite.compat.actions import recast_space
from ding_lite.compat.translating import translate
from ding_lite.config.nesting import copied, merged
from ding_lite.config.schema import Schema, validate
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
from ding_lite.run.env_config import EnvConfig
from ding_lite.run.env_dressing import (
    DRESSING_KEYS,
    WRAPPERS,
    dressing_of,
    reads_key,
    takes_argument,
)
from ding_lite.run.env_maker import EnvMaker, class_of
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import ENV_REGISTRY

EnvSetting = tuple[type, Sequence[Mapping[str, Any]], Sequence[Mapping[str, Any]]]
"""An env class, and one config for each training env and for each evaluation env."""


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
        env_class = setting[0] if setting else class_of(loose)
        draft = cls(loose, env_class, setting)
        derived, dressing = merged(draft.maker.defaults(), derived), draft._dressing_keys()
        if draft.maker.takes_arguments or draft.maker.schema:
            section = {key: section[key] for key in section if key not in dressing}
        if draft.is_batched and isinstance(rows := section.get("num_envs"), int) and rows > 1:
            derived["collector_env_num"] = rows
        schema: Any = EnvConfig
        if draft.maker.schema:
            schema = create_model(
                "EnvConfig", __base__=(EnvConfig, draft.maker.schema), __cls_kwargs__={"extra": "forbid"}
            )
        cfg = validate(schema, merged(derived, section), "env", draft.name)
        setup = cls(cfg, env_class, setting, theirs=theirs, dressing=dressing)
        if setting is None and (choose := setup.maker.hook("_variant")) and (variant := choose(setup._for_the_env())):
            setup = replace(setup, cls=variant[0], cfg=cfg.model_copy(update=variant[1]))
        if not setup.cfg.manager.auto_reset:
            raise ConfigError("env.manager.auto_reset=False is for direct use of a manager; a pipeline needs True.")
        setup._check_own_keys()
        setup._check_agreement()
        if setting is None and (check := setup.maker.hook("check_config")):
            check(setup._for_the_env())
        return setup

    @cached_property
    def maker(self) -> EnvMaker:
        return EnvMaker(self.cfg, self.cls, bool(self.setting), bool(self.made))

    @property
    def name(self) -> str:
        return self.maker.name

    @property
    def is_batched(self) -> bool:
        """Whether there are no single envs, so that evaluation is of a batch too."""
        if self.made:
            return isinstance(self.made["evaluator"][0], BatchFactory)
        if self.cls is None:
            return self.maker.spec is None or not self.maker.spec.entry_point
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
            {key: value for key, value in self.dressing.items() if self.maker.takes_arguments or key != WRAPPERS},
            self.is_batched,
        )
        dressed = {key: dressing.around(factory) for key, factory in {id(each): each for each in bare}.items()}
        return [dressed[id(factory)] for factory in bare]

    def _bare_factories(self, role: str, arguments: dict[str, Any]) -> list[EnvFactory]:
        replay_path, count = arguments.pop("replay_path", None), getattr(self.cfg, f"{role}_env_num")
        if role == "collector" and self.cfg.manager.type == "env_pool" and (make := self.maker.hook("_make_env_pool")):
            return [BatchFactory(partial(make, dict(self._for_the_env())), {}, is_pool=True)] * count
        if role == "evaluator" and self.is_batched:  # a row for each episode
            hooked = self.configs(role)[0] if self.maker.hook("create_evaluator_env_cfg") else self._own_section()
            return [self._gymnasium_factory(hooked, arguments)] * self.cfg.n_evaluator_episode
        if self.maker.takes_arguments and self.maker.hook(f"create_{role}_env_cfg"):
            return [self._gymnasium_factory(each, arguments) for each in self.configs(role)]
        if self.maker.takes_arguments:
            return [self._gymnasium_factory(self._own_section(), arguments)] * count
        recast = recast_space if self.written_for_di_engine else None
        return [ClassFactory(self.cls, copied(each), False, replay_path, recast) for each in self.configs(role)]

    def configs(self, role: str) -> Sequence[Mapping[str, Any]]:
        """One for each env."""
        if self.setting:
            return self.setting[1] if role == "collector" else self.setting[2]
        name = f"create_{role}_env_cfg"
        configs = (self.maker.hook(name) or getattr(BaseEnv, name))(self._for_the_env())
        each = list(configs) if isinstance(configs, Iterable) else []
        if not each or not all(isinstance(config, Mapping) for config in each):
            raise ConfigError(f"{self.name}.{name} returned {brief(configs)}; it must return a list of dicts.")
        return each

    def collector_manager(self, share: slice = slice(None), env_steps: float = math.inf) -> EnvManager:
        manager = self.cfg.manager
        options = dict(manager) | {"info_keys": manager.info_keys or [], "copy_on_get": True}
        return _for_a_policy(manager_for(options, self.factories("collector")[share], env_steps))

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
        return _for_a_policy(create_env_manager(options, factories))

    def _own_section(self) -> dict[str, Any]:
        return {key: _dumped(value) for key, value in self.cfg}

    def _dressing_keys(self) -> dict[str, Any]:
        given = {key: value for key, value in self._arguments().items() if key in DRESSING_KEYS}
        takes = takes_argument if self.maker.takes_arguments else reads_key
        declared = getattr(self.maker.schema, "model_fields", ())
        ours = {
            key: value for key, value in given.items() if key not in declared and not takes(self.maker.constructor, key)
        }
        if self.maker.takes_arguments:
            dressing_of(ours, self.is_batched)  # refuses a wrong wrapper before anything starts
            return ours
        if ours.get(WRAPPERS):
            raise ConfigError(
                f"env.wrappers is for Gymnasium envs, and would wrap nothing in {self.name}. Apply the wrappers inside "
                "that class. If the key is the env's own, declare it in its config_schema."
            )
        return {key: value for key, value in ours.items() if key != WRAPPERS}

    def _check_agreement(self) -> None:
        kind = self.cfg.manager.type
        if self.cls and not isinstance(self.cls, type) and self.cfg.env_id is not None and not self.maker.takes_env_id:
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

    def _gymnasium_factory(self, cfg: Mapping[str, Any], more: Mapping[str, Any]) -> EnvFactory:
        """`cfg` is the section, or what a hook made of it. A schema's default that it cannot take is left out."""
        accepted, env_id = self.maker.accepted_arguments(), cfg.get("env_id") or self.name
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
        if self.cls and cfg.get("env_id") is not None and self.maker.takes_env_id:
            arguments["env_id"] = cfg["env_id"]
        if self.is_batched:
            arguments = {key: value for key, value in (arguments | dict(more)).items() if key != "num_envs"}
            if self.cls:
                return BatchFactory(self.cls, arguments)
            return (
                batched_version(self.maker.spec, arguments) if self.maker.spec else pool_version(self.name, arguments)
            )
        if self.cls:
            return ClassFactory(self.cls, arguments | dict(more), as_arguments=True)
        if env_id != self.name:
            arguments = {
                key: value
                for key, value in arguments.items()
                if key in self._arguments() or key not in self.maker.registered_arguments
            }
        return GymFactory(env_id, arguments | dict(more), gym_spec(env_id))

    def _for_the_env(self) -> EasyDict:
        """Without an `env_id` that no one gave, so that `cfg.get("env_id", default)` finds the env's default."""
        section = self.maker.registered_arguments | self._own_section()
        return EasyDict({key: value for key, value in section.items() if key != "env_id" or value is not None})

    def _arguments(self) -> dict[str, Any]:
        return copied(self.cfg.model_extra or {})

    def _mention_shadowed_arguments(self) -> None:
        for key in self.maker.accepted_arguments() or ():
            if key in EnvConfig.model_fields and key in self.cfg.model_fields_set and key != "env_id":
                notify(
                    f"env.{key} is one of our options, so it does not reach {self.name}'s parameter of that name. To "
                    f"set that one, give functools.partial({self.name}, {key}=...) as env.type."
                )

    def _check_own_keys(self) -> None:
        ours = {name: f"env.{name}" for name in (*EnvConfig.model_fields, *DRESSING_KEYS)}
        ours |= {name: f"env.manager.{name}" for name in ManagerConfig.model_fields if name not in ours}
        ours |= {name: f"{name}, at the config's top level" for name in ("max_env_step", "max_train_iter", "exp_name")}
        accepted = self.maker.accepted_arguments() if self.maker.takes_arguments else None
        if self.maker.takes_arguments and self.maker.hook("create_collector_env_cfg"):
            accepted = None  # the hooks may take keys of their own, and what they return is checked
        if self.maker.takes_arguments:
            self._mention_shadowed_arguments()
            self.maker.check_keys_have_a_parameter(self._arguments())
        for key in self._arguments():
            if accepted is not None and key not in accepted:
                known = ours | {name: f"env.{name}" for name in accepted}
                match = nearest(key, known)
                hint = f"Did you mean {known[match]}?" if match else f"It takes: {', '.join(accepted) or 'none'}."
                raise ConfigError(f"env.{key} is neither one of our options nor an argument of {self.name}. {hint}")
            if accepted is None and key not in DRESSING_KEYS and (match := nearest(key, ours, 0.82)):
                notify(f"env.{key} goes to {self.name} and means nothing to ding_lite. Did you mean {ours[match]}?")


def get_vec_env_setting(cfg: Mapping[str, Any], collect: bool = True, eval_: bool = True) -> tuple[Any, Any, Any]:
    """From a config's `env` section: the class, and a config for each training env and each evaluation env."""
    section = translate(cfg, None, theirs=True).env
    setup = EnvSection.from_section(section)
    if setup.maker.takes_arguments:
        raise ConfigError(f"get_vec_env_setting is for a BaseEnv, which {setup.name} is not. Make it in a function.")
    wanted = {"collector": collect, "evaluator": eval_}
    each = [[EasyDict(copied(config)) for config in setup.configs(role)] if wanted[role] else None for role in wanted]
    return setup.cls, each[0], each[1]


def _for_a_policy(manager: EnvManager) -> EnvManager:
    manager.for_a_policy = True
    return manager


def _dumped(value: Any) -> Any:
    if isinstance(value, Schema):
        return {key: _dumped(item) for key, item in value}
    return [_dumped(item) for item in value] if type(value) is list else copied(value)
