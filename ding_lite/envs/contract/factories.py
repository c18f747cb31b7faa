"""Env factories: picklable callables that each make one env, in whichever process steps it."""

import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from easydict import EasyDict

from ding_lite.config.nesting import copied
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.wrapping import STEP_LIMIT
from ding_lite.utils.errors import ConfigError, brief, did_you_mean
from ding_lite.utils.lazy import how_to_install, import_extra

_SECTION_ENDINGS = ("cfg", "config", "conf", "params")
_EXTRA_OF = {"box2d": "box2d", "mujoco": "mujoco"}


@dataclass(frozen=True)
class ClassFactory:
    """Makes an env whose constructor takes the whole `env` section, as a `BaseEnv`'s does."""

    cls: Any
    section: Mapping[str, Any]

    def __call__(self) -> Any:
        cfg = EasyDict(copied(self.section))
        if _takes_cfg_by_name(self.cls, cfg):
            return self.cls(cfg=cfg)
        return self.cls(cfg, **_named_keys(self.cls, self.section))


@dataclass(frozen=True)
class KeywordFactory:
    """Calls a Gymnasium class or a function with a fresh copy of its arguments."""

    make: Callable[..., Any]
    arguments: Mapping[str, Any]

    def __call__(self) -> Any:
        return self.make(**copied(self.arguments))


def is_for_the_section(first: inspect.Parameter) -> bool:
    """Whether a constructor's first parameter, if no key fills it, is meant for the whole `env` section."""
    return first.default is first.empty or first.name.lower().endswith(_SECTION_ENDINGS)


def _named_keys(cls: Any, section: Mapping[str, Any]) -> dict[str, Any]:
    """The entries of `section` that name a constructor's parameter after its first, to be passed as keywords.

    Those parameters would otherwise keep their defaults.
    """
    later = list(inspect.signature(partial(cls.__init__, None)).parameters.values())[1:]
    by_name = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
    names = [parameter.name for parameter in later if parameter.kind in by_name]
    return copied({name: section[name] for name in names if name in section and name != "type"})


def _takes_cfg_by_name(cls: Any, section: Mapping[str, Any]) -> bool:
    """Whether the constructor takes the `env` section as `cfg=`, not as its first argument. Raises if neither."""
    signature = inspect.signature(partial(cls.__init__, None))
    by_name, first = "cfg" in signature.parameters, next(iter(signature.parameters.values()), None)
    is_meant_for_it = by_name or first is None or is_for_the_section(first)
    missed = [name for name in list(signature.parameters)[1:] if name in section]
    if missed and not is_meant_for_it:
        raise ContractViolation(
            f"{cls.__name__}{signature} would get the config's whole env section as its first argument, and "
            f"{missed[0]} would keep its default. Define __init__(self, cfg), or make the class a gymnasium.Env."
        )
    try:
        signature.bind(cfg=None) if by_name else signature.bind(None)
        if by_name or first is None or first.default is first.empty or isinstance(first.default, Mapping | None):
            return by_name
    except TypeError:
        pass
    raise ContractViolation(
        f"{cls.__name__}{signature} must take one argument, the config's env section. Define __init__(self, cfg), "
        "and read your own keys from it, as in cfg.get('window', 10)."
    )


@dataclass(frozen=True)
class OldGymSpec:
    """The spec of an env id that only the old gym's registry has, with the attribute names of Gymnasium's `EnvSpec`."""

    entry_point: Callable[..., Any]
    kwargs: Mapping[str, Any]
    max_episode_steps: int | None
    vector_entry_point: None = None

    def make(self, arguments: Mapping[str, Any]) -> Any:
        """Make the env, without gym's own wrappers, which take only the five-value `step`."""
        given = copied({**self.kwargs, **arguments})
        limit = given.pop("max_episode_steps", None) or self.max_episode_steps
        given.pop("disable_env_checker", None)
        env = self.entry_point(**given)
        vars(env)[STEP_LIMIT] = limit
        return env


@dataclass(frozen=True)
class GymFactory:
    """Makes an env by `gymnasium.make`.

    It carries the env's spec, so that an id registered in the user's script works in workers.
    """

    env_id: str
    arguments: Mapping[str, Any]
    spec: Any

    def __call__(self) -> Any:
        import gymnasium

        if isinstance(self.spec, OldGymSpec):
            return self.spec.make(self.arguments)
        spec, arguments = self.spec, {"disable_env_checker": True, **self.arguments}  # ours checks every step
        if "id" in arguments:  # which is also the name of `make`'s first parameter
            spec = replace(spec, kwargs=spec.kwargs | {"id": arguments.pop("id")})
        return gymnasium.make(spec, **arguments)


@dataclass(frozen=True)
class Wrapper:
    """A wrapper to apply to each new env: `wrap(env, **arguments)` returns the env to use."""

    wrap: Callable[..., Any]
    arguments: Mapping[str, Any]
    key: str | None = None  # where the config lists it

    def __call__(self, env: Any) -> Any:
        env = self.wrap(env, **copied(self.arguments))
        if self.key and not hasattr(env, "step"):
            raise ContractViolation(f"{self.key} returned {brief(env)}, not an env.")
        return env


@dataclass(frozen=True)
class BatchFactory:
    """Makes one batched env, by `make(num_envs=, **arguments)`. A manager's factories list it once for each row."""

    make: Callable[..., Any]
    arguments: Mapping[str, Any]
    is_pool: bool = False  # EnvPool takes its seed as it is made, and ignores `reset(seed=)`
    wrappers: Sequence[Wrapper] = ()

    def __call__(self, num_envs: int = 1, seed: int = 0) -> Any:
        seeding = {"seed": seed // 2} if self.is_pool else {}  # EnvPool's seeds have one bit fewer
        return _make_wrapped(partial(self.make, num_envs=num_envs, **copied(self.arguments), **seeding), self.wrappers)


def wrapped(factory: Callable[[], Any], wrappers: Sequence[Wrapper]) -> Callable[[], Any]:
    """A factory of the same envs inside `wrappers`, innermost first."""
    if not wrappers:
        return factory
    if isinstance(factory, BatchFactory):
        return replace(factory, wrappers=wrappers)
    return partial(_make_wrapped, factory, wrappers)


def _make_wrapped(factory: Callable[[], Any], wrappers: Sequence[Wrapper]) -> Any:
    env = factory()
    for wrapper in wrappers:
        env = wrapper(env)
    return env


def with_default_attributes(env: Any, **attributes: Any) -> Any:
    """Give the env each attribute that its constructor has not set."""
    for name, value in attributes.items():
        vars(env).setdefault(name, value)
    return env


def saving_videos(env: Any, folder: str) -> Any:
    env.enable_save_replay(folder)
    return env


def batched_version(spec: Any, arguments: Mapping[str, Any]) -> BatchFactory:
    import gymnasium

    return BatchFactory(partial(gymnasium.make_vec, spec), arguments)


def pool_version(env_id: Any, arguments: Mapping[str, Any]) -> BatchFactory:
    if env_id not in (known := pool_ids()):
        hint = did_you_mean(str(env_id), known)
        if _named_as_atari(str(env_id)):
            hint = " For an Atari game, set env.type='atari'."
        raise ConfigError(f"env.manager.type='env_pool' needs an env.env_id that EnvPool knows, not {env_id!r}.{hint}")
    return BatchFactory(partial(_make_pool, env_id), arguments, is_pool=True)


def pool_ids() -> list[str]:
    return list(import_extra("envpool", "envpool", "env.manager.type='env_pool'").list_all_envs())


def _make_pool(env_id: str, **arguments: Any) -> Any:
    import envpool

    return envpool.make_gymnasium(env_id, **arguments)


def gym_spec(env_id: str) -> Any:
    """Gymnasium's spec of `env_id`, or else an `OldGymSpec`, with its class imported."""
    import gymnasium

    module, _, name = env_id.rpartition(":")
    if module or _named_as_atari(name):
        _import(module or "ale_py", env_id, "" if module else "atari")
    old_registry = sys.modules["gym"].envs.registry if "gym" in sys.modules else {}  # whatever registers imports it
    if name not in gymnasium.registry and name in old_registry:
        old = old_registry[name]
        return OldGymSpec(_resolved(old.entry_point, env_id), old.kwargs, old.max_episode_steps)
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        hint = did_you_mean(name, gymnasium.registry) or did_you_mean(name, old_registry) or f" {error}"
        if module and hasattr(sys.modules[module], name):
            hint = f" For a class or function of yours, give env.type instead, as with --set env.type={env_id}"
        raise ConfigError(f"env.env_id is {env_id!r}, which Gymnasium does not know.{hint}") from None
    if spec.entry_point:
        return replace(spec, entry_point=_resolved(spec.entry_point, env_id))
    return replace(spec, vector_entry_point=_resolved(spec.vector_entry_point, env_id))


def _resolved(entry_point: Any, env_id: str) -> Any:
    if not isinstance(entry_point, str):
        return entry_point
    home = entry_point.partition(":")[0]
    _import(home, env_id, next((extra for part, extra in _EXTRA_OF.items() if f".{part}" in home), ""))
    return pkgutil.resolve_name(entry_point)


def is_atari(env_id: str) -> bool:
    if not (env_id.startswith("ale_py:") or _named_as_atari(env_id)):
        return False
    return str(getattr(gym_spec(env_id).entry_point, "__module__", "")).startswith("ale_py")


def _named_as_atari(name: str) -> bool:
    return name.startswith("ALE/") or "NoFrameskip" in name


def _import(module: str, env_id: str, extra: str) -> None:
    import gymnasium

    try:
        import_module(module)
    except (ImportError, gymnasium.error.DependencyNotInstalled) as error:
        advice = how_to_install(extra) if extra else f"{error}."
        raise ConfigError(f"env.env_id is {env_id!r}, which needs a package that is missing. {advice}") from None
