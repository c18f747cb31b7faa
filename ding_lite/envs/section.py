"""The config's `env` section, checked against its source, and the env managers that it describes."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from easydict import EasyDict
from pydantic import create_model

from ding_lite.config.describing import described
from ding_lite.config.nesting import copied, merged
from ding_lite.config.schema import Schema, stable_baselines3_advice, validate
from ding_lite.envs.contract.factories import BatchFactory, Wrapper, saving_videos, with_default_attributes, wrapped
from ding_lite.envs.contract.sequences import FROM_THE_CONFIG, SEQUENCE_KEYS
from ding_lite.envs.manager.auto import create_env_manager, manager_for
from ding_lite.envs.manager.base import EnvManager
from ding_lite.envs.manager.env_slice import EnvFactory
from ding_lite.envs.manager.settings import ManagerConfig
from ding_lite.envs.settings import WRAPPERS, WRAPPING_KEYS, EnvConfig
from ding_lite.envs.sources import EnvSource, section_source, source_for, target_of
from ding_lite.envs.wrappers import is_gymnasium_wrapper, listed_wrappers, wrapper_types
from ding_lite.utils.errors import ConfigError, brief, nearest
from ding_lite.utils.notices import notify
from ding_lite.utils.registry import ENV_REGISTRY

EnvSetting = tuple[type, Sequence[Mapping[str, Any]], Sequence[Mapping[str, Any]]]
"""DI-engine's `env_setting`: an env class, and one config for each training env and for each evaluation env."""
Role = Literal["collector", "evaluator"]
AdaptEnv = Callable[[Any], Any]
"""Takes a new `BaseEnv`, and returns the env to use."""
_NEVER_AN_ENVS_OWN = ("n_envs", "total_timesteps", "env_kwargs")  # of Stable-Baselines3's names
_TIME_LIMIT_ADVICE = "For a time limit on a class, give env.wrappers=[dict(type='TimeLimit', max_episode_steps=...)]."
_EVALUATION_MANAGERS = {"async_subprocess": "subprocess", "gym_vector": "base", "env_pool": "base"}


@dataclass(frozen=True)
class EnvSection:
    cfg: EnvConfig
    source: EnvSource
    wrapping: Mapping[str, Any] = field(default_factory=dict)  # the `WRAPPING_KEYS` that the env does not declare
    setting: EnvSetting | None = None
    adapt_env: AdaptEnv | None = None
    finished_factories: Mapping[Role, list[EnvFactory]] | None = None  # in a copy for another process

    @classmethod
    def from_config(
        cls, section: Any, setting: EnvSetting | None = None, adapt_env: AdaptEnv | None = None
    ) -> "EnvSection":
        given = validate(EnvConfig, section, "env", "the config")
        if setting is None:
            source = source_for(target_of(given), given)
        else:
            section = {**section, **_env_counts(setting)}
            source = section_source(setting[0])
        wrapping = _wrapping_keys(given, source)
        if source.hooks.config_schema or not source.takes_section:
            section = {key: section[key] for key in section if key not in wrapping}
        cfg = validate(_schema_for(source), merged(_defaults(given, source), section), "env", source.name)
        envs = cls(cfg, source, wrapping, setting, adapt_env)
        if setting is None:
            envs = envs._with_its_variant()
        _check_keys(envs)
        _check_options_agree(envs)
        if setting is None and envs.source.hooks.check_config:
            envs.source.hooks.check_config(envs._section_for_hooks())
        return envs

    def held_out(self, section: Mapping[str, Any], keys: Mapping[str, Any]) -> "EnvSection":
        """The evaluation envs: `section`, from which this one was made, with `evaluation.env`'s keys laid over it."""
        if self.setting:
            raise ConfigError(
                "env_setting gives the evaluation envs their configs, so evaluation.env would be ignored."
            )
        if "collector_env_num" in keys:
            raise ConfigError("evaluation.env.collector_env_num means nothing. Did you mean evaluator_env_num?")
        try:
            held_out = EnvSection.from_config(merged(section, keys), None, self.adapt_env)
        except ConfigError as error:
            raise ConfigError(f"With evaluation.env laid over env: {error}") from None
        if held_out.lends_envs:
            raise ConfigError(
                "evaluation.env needs envs of its own, but evaluator_env_num=0 borrows the training envs."
            )
        if self.source.hooks.create_evaluator_env_cfg:
            _refuse_overridden_keys(self, held_out, keys)
        return held_out

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def lends_envs(self) -> bool:
        """Whether evaluation plays in the training envs."""
        return not self.cfg.evaluator_env_num

    @property
    def built_in(self) -> str | None:
        """The env's registered name, if it is one of ours."""
        return self.cfg.type if ENV_REGISTRY.is_built_in(self.cfg.type) else None

    @property
    def records_its_own_videos(self) -> bool:
        return self.source.takes_section and hasattr(self.source.constructor, "enable_save_replay")

    def resolved(self) -> dict[str, Any]:
        """The whole section with its defaults filled in. Live objects are the user's own, not copies."""
        return _dumped(self.cfg) | copied(self.wrapping)

    def shipped(self, workers: int) -> "EnvSection":
        """A copy with finished factories, for a process that has neither this one's registries nor its files."""
        options = {key: getattr(self.cfg, key) for key in EnvConfig.model_fields}
        options["type"] = self.built_in
        options["manager"] = self.cfg.manager.model_copy(
            update={"num_workers": self.cfg.manager.num_workers or workers}
        )
        factories: dict[Role, list[EnvFactory]] = {
            "collector": self.factories("collector"),
            "evaluator": self.factories("evaluator"),
        }
        return EnvSection(
            EnvConfig(**options), EnvSource(self.name, _not_in_this_process), finished_factories=factories
        )

    def collector_manager(self, share: slice = slice(None), env_steps: float = math.inf) -> EnvManager:
        """A manager of this `share` of the training envs, which will take at most `env_steps` steps."""
        options = dict(self.cfg.manager) | {"info_keys": self.cfg.manager.info_keys or [], "copy_on_get": True}
        manager = manager_for(options, self.factories("collector")[share], env_steps)
        manager.for_a_policy = True
        return manager

    def evaluator_manager(
        self, like: EnvManager | None = None, most: int | None = None, video_folder: str | None = None
    ) -> EnvManager:
        """A manager of the evaluation envs. It is synchronous, and of single envs if it can be, to seed each episode.

        Under `auto` it is of the same kind as `like`, the training envs' manager. It has at `most` so many envs.
        """
        if most is None and not self.lends_envs:
            most = self.cfg.n_evaluator_episode
        factories = self.factories("evaluator", video_folder)[:most]
        kind: str = self.cfg.manager.type
        if like and kind == "auto" and len(factories) > 1:  # `auto` keeps a single env here, unless it needs timeouts
            kind = like.kind
        kind = _EVALUATION_MANAGERS.get(kind, kind)
        options = dict(self.cfg.manager) | {"type": kind, "info_keys": [], "auto_reset": False}
        if isinstance(factories[0], BatchFactory):  # in one piece, so that the scenarios do not depend on the manager
            options |= {"auto_reset": True, "num_workers": 1}
        manager = create_env_manager(options, factories)
        manager.for_a_policy = True
        return manager

    def factories(self, role: Role, video_folder: str | None = None) -> list[EnvFactory]:
        """One factory for each env, or for each row of a batched env. Envs with the same config share a factory."""
        if self.finished_factories:
            return self.finished_factories[role]
        if self.lends_envs:
            role = "collector"
        wrappers, make_env_pool = self._wrappers(video_folder), self.source.hooks.make_env_pool
        if role == "collector" and self.cfg.manager.type == "env_pool" and make_env_pool:
            pool = BatchFactory(partial(make_env_pool, dict(self._section_for_hooks())), {}, is_pool=True)
            return [pool] * self.cfg.collector_env_num
        configs = self.configs(role)
        if role == "evaluator" and self.source.is_batched:  # a row for each episode
            configs = [configs[0]] * self.cfg.n_evaluator_episode
        factory_by_id: dict[int, EnvFactory] = {}
        for config in configs:
            if id(config) not in factory_by_id:
                keys = copied(config) if self.source.takes_section else self._arguments_in(config, video_folder)
                factory_by_id[id(config)] = wrapped(self.source.factory(keys), wrappers)
        return [factory_by_id[id(config)] for config in configs]

    def configs(self, role: Role) -> Sequence[Mapping[str, Any]]:
        """The section as each env gets it."""
        hooks, is_training = self.source.hooks, role == "collector"
        if self.setting:
            return self.setting[1] if is_training else self.setting[2]
        hook = hooks.create_collector_env_cfg if is_training else hooks.create_evaluator_env_cfg
        if hook is None:
            section = self._section_for_hooks() if self.source.takes_section else _dumped(self.cfg)
            return [section] * (self.cfg.collector_env_num if is_training else self.cfg.evaluator_env_num)
        returned = hook(self._section_for_hooks())
        configs = list(returned) if isinstance(returned, Iterable) else []
        if not configs or not all(isinstance(config, Mapping) for config in configs):
            raise ConfigError(
                f"{self.name}.create_{role}_env_cfg returned {brief(returned)}; it must return a list of dicts."
            )
        return configs

    def _arguments_in(self, config: Mapping[str, Any], video_folder: str | None) -> dict[str, Any]:
        """The keys of one env's config that are not our options. A schema's default that it cannot take is left out."""
        source, arguments = self.source, {}
        schema_defaults = set(type(self.cfg).model_fields) - self.cfg.model_fields_set
        for key in config:
            if key in EnvConfig.model_fields or (key == "num_envs" and source.is_batched):
                continue
            if source.accepts(key):
                arguments[key] = copied(config[key])
            elif key not in schema_defaults:
                taken = ", ".join(source.parameters) or "none"
                raise ConfigError(f"env.{key} is not an argument of {self.name}. It takes: {taken}.")
        if source.takes_env_id and "env_id" in config and config["env_id"] is not None:
            arguments["env_id"] = config["env_id"]
        if video_folder and source.accepts("render_mode"):
            arguments["render_mode"] = "rgb_array"
        return arguments

    def _wrappers(self, video_folder: str | None) -> list[Wrapper]:
        """What is done to each new env."""
        source, wrappers = self.source, listed_wrappers(self.wrapping.get(WRAPPERS), self.source.is_batched)
        sequence_keys = {key: self.wrapping[key] for key in SEQUENCE_KEYS if self.wrapping.get(key) is not None}
        if sequence_keys and source.takes_section and not source.hooks.config_schema:
            wrappers.append(Wrapper(with_default_attributes, sequence_keys))  # these keys may be the env's own
        elif sequence_keys:
            wrappers.append(Wrapper(with_default_attributes, {FROM_THE_CONFIG: sequence_keys}))
        if self.adapt_env and source.takes_section:
            wrappers.append(Wrapper(self.adapt_env, {}))
        if video_folder and self.records_its_own_videos:
            wrappers.append(Wrapper(saving_videos, {"folder": video_folder}))
        return wrappers

    def _with_its_variant(self) -> "EnvSection":
        choose = self.source.hooks.variant
        variant = choose(self._section_for_hooks()) if choose else None
        if variant is None:
            return self
        cls, options = variant
        return replace(self, source=source_for(cls, self.cfg), cfg=self.cfg.model_copy(update=options))

    def _section_for_hooks(self) -> EasyDict:
        """The section as the env's class gets it.

        It has no `env_id` unless one was given, so that `cfg.get("env_id", default)` finds the env's default.
        """
        section = dict(self.source.registered_arguments) | _dumped(self.cfg)
        if section["env_id"] is None:
            del section["env_id"]
        return EasyDict(section)


def _env_counts(setting: EnvSetting) -> dict[str, int]:
    if not (isinstance(setting, Sequence) and len(setting) == 3 and all(setting)):
        raise ConfigError(f"env_setting must be (class, collector configs, evaluator configs), not {brief(setting)}.")
    return {"collector_env_num": len(setting[1]), "evaluator_env_num": len(setting[2])}


def _schema_for(source: EnvSource) -> type[EnvConfig]:
    if source.hooks.config_schema is None:
        return EnvConfig
    bases: Any = EnvConfig, source.hooks.config_schema
    return create_model("EnvConfig", __base__=bases, __cls_kwargs__={"extra": "forbid"})


def _defaults(given: EnvConfig, source: EnvSource) -> dict[str, Any]:
    """The class's `default_config`, and the defaults that follow from other options."""
    defaults = _class_defaults(given, source)
    defaults["n_evaluator_episode"] = max(given.n_evaluator_episode, given.evaluator_env_num)
    rows = (given.model_extra or {}).get("num_envs")
    if source.is_batched and isinstance(rows, int) and rows > 1:
        defaults["collector_env_num"] = rows
    return defaults


def _class_defaults(given: EnvConfig, source: EnvSource) -> dict[str, Any]:
    """The class's `default_config`, unless it has keys that the env cannot take, as highway-env's has."""
    defaults = dict(source.hooks.default_config()) if source.hooks.default_config else {}
    known = {*_schema_for(source).model_fields, *(() if source.takes_any_key else source.parameters)}
    takes_them_all = source.takes_any_key and (source.takes_section or given.type is not None)
    if not (takes_them_all or defaults.keys() <= known):
        return {}
    return {key: value for key, value in defaults.items() if key not in source.registered_arguments}


def _wrapping_keys(given: EnvConfig, source: EnvSource) -> dict[str, Any]:
    """The `WRAPPING_KEYS` in the section that the env does not declare as its own."""
    keys = {key: copied(value) for key, value in given if key in WRAPPING_KEYS}
    if not keys:
        return {}
    declared = {*source.parameters, *_schema_for(source).model_fields, *_class_defaults(given, source)}
    keys = {key: value for key, value in keys.items() if key not in declared}
    if not source.takes_section:
        listed_wrappers(keys.get(WRAPPERS), source.is_batched)  # refuses a wrong wrapper before anything starts
    elif wrappers := keys.pop(WRAPPERS, None):
        problem = (
            f"env.wrappers is for Gymnasium envs, and would wrap nothing in {source.name}. Apply the wrappers inside "
            "that class. If the key is the env's own, declare it in its config_schema or default_config."
        )
        listed = wrapper_types(wrappers)
        are_gymnasiums = any(is_gymnasium_wrapper(kind) or str(kind).startswith("gymnasium.") for kind in listed)
        if source.hooks.config_schema or are_gymnasiums:
            raise ConfigError(problem)
        notify(problem)  # the env gets the whole section, so only the user knows whether it reads this key
    return keys


def _check_keys(envs: EnvSection) -> None:
    """Refuse a key that nothing takes, and point out one that is nearly one of our options."""
    source = envs.source
    options = {name: f"env.{name}" for name in (*EnvConfig.model_fields, *WRAPPING_KEYS)}
    options |= {name: f"env.manager.{name}" for name in ManagerConfig.model_fields if name not in options}
    options |= {name: f"{name}, at the config's top level" for name in ("max_env_step", "max_train_iter", "exp_name")}
    if not (source.takes_section or source.takes_any_key):
        _mention_shadowed_parameters(envs)
    # The hooks may take keys of their own, and what they return is checked.
    takes_any_key = source.takes_any_key or source.hooks.create_collector_env_cfg is not None
    for key in envs.cfg.model_extra or {}:
        if not takes_any_key and key not in source.parameters:
            known = options | {name: f"env.{name}" for name in source.parameters}
            match = nearest(key, known)
            hint = f"Did you mean {known[match]}?" if match else f"It takes: {', '.join(source.parameters) or 'none'}."
            hint = _TIME_LIMIT_ADVICE if key == "max_episode_steps" else stable_baselines3_advice(key, None) or hint
            raise ConfigError(f"env.{key} is neither one of our options nor an argument of {envs.name}. {hint}")
        match = nearest(key, options, 0.82)
        advice = f"Did you mean {options[match]}?" if match else None
        if key in _NEVER_AN_ENVS_OWN:
            advice = stable_baselines3_advice(key, None)
        if takes_any_key and advice and key not in WRAPPING_KEYS:
            notify(f"env.{key} goes to {envs.name} and means nothing to ding_lite. {advice}")


def _refuse_overridden_keys(envs: EnvSection, held_out: EnvSection, keys: Mapping[str, Any]) -> None:
    """Refuse a key of `evaluation.env` that `create_evaluator_env_cfg` replaces, whatever its value."""
    configs = held_out.configs("evaluator")
    for key in keys:
        if key in EnvConfig.model_fields or not all(key in config for config in configs):
            continue
        received = [described(config[key]) for config in configs]
        if described(held_out.resolved().get(key)) in received:
            continue
        if received == [described(config.get(key)) for config in envs.configs("evaluator")]:
            raise ConfigError(
                f"evaluation.env.{key} would be ignored, since {envs.name}.create_evaluator_env_cfg sets {key} to "
                f"{brief(configs[0][key])}. Set it in only one of the two."
            )


def _mention_shadowed_parameters(envs: EnvSection) -> None:
    for key in envs.source.parameters:
        if key in EnvConfig.model_fields and key in envs.cfg.model_fields_set and key != "env_id":
            notify(
                f"env.{key} is one of our options, so it does not reach {envs.name}'s parameter of that name. To "
                f"set that one, give functools.partial({envs.name}, {key}=...) as env.type."
            )


def _check_options_agree(envs: EnvSection) -> None:
    cfg, kind = envs.cfg, envs.cfg.manager.type
    if not cfg.manager.auto_reset:
        raise ConfigError("env.manager.auto_reset=False is for direct use of a manager; a pipeline needs True.")
    if envs.wrapping.get(WRAPPERS) and kind in ("gym_vector", "env_pool") and not envs.source.is_batched:
        raise ConfigError(f"env.wrappers wrap single envs, which the {kind} manager does not make. Use 'auto'.")
    if envs.lends_envs and kind == "async_subprocess":
        raise ConfigError("env.evaluator_env_num=0 needs envs that step together. Use the manager 'subprocess'.")
    rows = (cfg.model_extra or {}).get("num_envs", 1)
    if envs.source.is_batched and rows not in (1, cfg.collector_env_num):
        raise ConfigError(
            f"env.num_envs is {brief(rows)}, but env.collector_env_num is {cfg.collector_env_num}. "
            "Give only the second."
        )


def _not_in_this_process(keys: Mapping[str, Any]) -> EnvFactory:
    raise RuntimeError("A shipped env section has only its finished factories.")


def _dumped(section: Schema) -> dict[str, Any]:
    """The section as a dict. Unlike `model_dump`, this leaves live objects as they are."""

    def dump(value: Any) -> Any:
        if isinstance(value, Schema):
            return _dumped(value)
        return [dump(item) for item in value] if type(value) is list else copied(value)

    return {key: dump(value) for key, value in section}
