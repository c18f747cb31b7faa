"""Env factories that can be sent to a worker."""

import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

from easydict import EasyDict

from ding_lite.config.nesting import copied
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.utils.errors import ConfigError, did_you_mean
from ding_lite.utils.lazy import how_to_install

_EXTRA_OF = {"box2d": "box2d", "mujoco": "mujoco"}


@dataclass(frozen=True)
class ClassFactory:
    """Makes a `BaseEnv` with a config of its own, or a Gymnasium env with the config's keys as arguments."""

    cls: Any
    cfg: Mapping[str, Any]
    as_arguments: bool = False
    replay_path: str | None = None  # for an env that records itself
    recast_space: Any = None  # see `BaseEnv`

    def __call__(self) -> Any:
        if self.as_arguments:
            return self.cls(**copied(self.cfg))
        cfg = EasyDict(copied(self.cfg))
        env = self.cls(cfg=cfg) if _names_cfg(self.cls) else self.cls(cfg)
        if self.recast_space:
            env._recast_space = self.recast_space
        if self.replay_path:
            env.enable_save_replay(self.replay_path)
        return env


def _names_cfg(cls: Any) -> bool:
    """Whether the constructor takes its config by that name, rather than as its first argument."""
    signature = inspect.signature(partial(cls.__init__, None))
    by_name, first = "cfg" in signature.parameters, next(iter(signature.parameters.values()), None)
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
class GymFactory:
    """`gymnasium.make`. It carries the env's spec, so that an id registered in the user's script works in workers."""

    env_id: str
    arguments: Mapping[str, Any]
    spec: Any

    def __call__(self) -> Any:
        import gymnasium

        return gymnasium.make(self.spec, **{"disable_env_checker": True, **self.arguments})  # ours checks every step


def gym_spec(env_id: str) -> Any:
    """Gymnasium's spec of `env_id`, with its class imported."""
    import gymnasium

    module, _, name = env_id.rpartition(":")
    if module or _named_as_atari(name):
        _import(module or "ale_py", env_id, "" if module else "atari")
    try:
        spec = gymnasium.spec(name)
    except gymnasium.error.Error as error:
        hint = did_you_mean(name, gymnasium.registry) or f" {error}"
        raise ConfigError(f"env.env_id is {env_id!r}, which Gymnasium does not know.{hint}") from None
    if not isinstance(spec.entry_point, str):
        return spec
    home = spec.entry_point.partition(":")[0]
    _import(home, env_id, next((extra for part, extra in _EXTRA_OF.items() if f".{part}" in home), ""))
    return replace(spec, entry_point=pkgutil.resolve_name(spec.entry_point))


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
