"""The wrappers around an env, whether the config lists them or a factory applies them.

Classes are known by their names, so that workers need import neither Gymnasium nor gym.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from numbers import Integral
from typing import Any

from ding_lite.envs.contract.base_env import BaseEnv

_PASSIVE = {
    "Autoreset",
    "HumanRendering",
    "Monitor",
    "OrderEnforcing",
    "OrderEnforcingWrapper",
    "PassiveEnvChecker",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "TimeLimit",
    "VectorWrapper",
}


def layers_of(env: Any) -> list[Any]:
    """`env` and every env inside it, outermost first."""
    layers = []
    while env is not None and not any(env is layer for layer in layers):
        layers.append(env)
        held = (getattr(env, "__dict__", {}).get(name) for name in ("env", "_env"))
        env = next((inner for inner in held if hasattr(inner, "step") and hasattr(inner, "reset")), None)
    return layers


@contextmanager
def batch_layers_of(env: Any) -> Iterator[list[Any]]:
    """The same for a batched env, down to the first of any single envs that it is made of."""
    layers = layers_of(env)
    parts = getattr(layers[-1], "__dict__", {})
    if "env_fns" not in parts:
        yield layers
    elif "envs" in parts:
        yield layers + layers_of(parts["envs"][0])
    else:  # its envs live in other processes
        with closing(parts["env_fns"][0]()) as single:
            yield layers + layers_of(single)


def is_wrapper(layer: Any) -> bool:
    """An env class that keeps a simulator in `self.env` is no wrapper."""
    if isinstance(layer, BaseEnv) or "env" not in getattr(layer, "__dict__", {}):
        return False
    return len(layers_of(layer)) > 1 and getattr(layer, "unwrapped", None) is not layer


def class_names(layer: Any) -> set[str]:
    return {cls.__name__ for cls in type(layer).__mro__}


def wrapper_names(layers: list[Any]) -> tuple[str, ...]:
    """Outermost last, and without those that only watch, check or end episodes."""
    names = (type(layer).__name__ for layer in reversed(layers) if is_wrapper(layer))
    return tuple(name for name in names if name not in _PASSIVE)


def time_limit_of(layers: list[Any]) -> int:
    """The shortest limit that a `TimeLimit` wrapper enforces, or else the one that the env declares, or 0."""
    enforced, declared = [], []
    for layer in layers:
        if "TimeLimit" in class_names(layer):
            enforced.append(getattr(layer, "_max_episode_steps", None))
        declared.append(_attribute(layer, "max_episode_steps"))
        declared.append(getattr(_attribute(layer, "spec"), "max_episode_steps", None))
        if not (is_wrapper(layer) or class_names(layer) & {"DingEnvWrapper", "SyncVectorEnv", "AsyncVectorEnv"}):
            break  # an env class may step the env inside it at any pace, and reset it at will
    limits = [limit for limit in enforced if _is_count(limit)] + [limit for limit in declared if _is_count(limit)][:1]
    return int(min(limits, default=0))


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and int(value) > 0


def _attribute(layer: Any, name: str) -> Any:
    try:
        return getattr(layer, name)
    except (AttributeError, NotImplementedError):
        return None
