"""Inspects the wrappers around an env, whether the config lists them or a factory applies them.

Classes are known by their names, so that workers need import neither Gymnasium nor gym.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from numbers import Integral
from typing import Any

from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.contract.spaces import space_kind

STEP_LIMIT = "_ding_lite_step_limit"
"""The attribute under which a factory leaves a time limit on an env, for the manager to enforce."""
# Wrappers that only watch, check or end episodes.
_PASSIVE = {
    "Autoreset",
    "HumanRendering",
    "MaskKeeper",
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
# Wrappers that keep running statistics, and the option to use in place of each.
_NORMALISING = {
    "NormalizeObservation": "policy.obs_norm, which is on by default",
    "NormalizeReward": "policy.reward_norm",
}
SB3_VEC_ENV = (
    "it is a Stable-Baselines3 VecEnv. Give one env, and set env.collector_env_num. In place of VecNormalize, use "
    "policy.obs_norm and policy.reward_norm."
)


def layers_of(env: Any) -> list[Any]:
    """`env` and every env inside it, outermost first."""
    layers: list[Any] = []
    while env is not None and not any(env is layer for layer in layers):
        layers.append(env)
        held = (getattr(env, "__dict__", {}).get(name) for name in ("env", "_env"))
        env = next((inner for inner in held if hasattr(inner, "step") and hasattr(inner, "reset")), None)
    return layers


@contextmanager
def batch_layers_of(env: Any) -> Iterator[list[Any]]:
    """`layers_of` a batched env, followed by those of the first single env in it, if it is made of single envs."""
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
    """Whether the layer wraps another env. An env class that only keeps a simulator in `self.env` does not."""
    if isinstance(layer, BaseEnv) or "env" not in getattr(layer, "__dict__", {}):
        return False
    return len(layers_of(layer)) > 1 and getattr(layer, "unwrapped", None) is not layer


def passes_results_on(layer: Any) -> bool:
    """Whether each step of the layer is one step of the env inside it.

    That holds for wrappers and for Gymnasium's vector envs. Another class may step its inner env at any pace.
    """
    return is_wrapper(layer) or bool(class_names(layer) & {"DingEnvWrapper", "SyncVectorEnv", "AsyncVectorEnv"})


def is_sb3_vec_env(env: Any) -> bool:
    return hasattr(env, "env_is_wrapped") and hasattr(env, "step_async")


def wrapped_attribute(env: Any, name: str) -> Any:
    """An attribute of `env` or of anything that it wraps, or None."""
    try:
        return env.get_wrapper_attr(name) if hasattr(env, "get_wrapper_attr") else getattr(env, name)
    except (AttributeError, NotImplementedError):
        return None


def library_of(method: Any) -> str:
    """The top-level package that defines `method`. It is "" for one with no module, as when `exec` made it."""
    module = getattr(method, "__module__", None) or ""
    return module.partition(".")[0]


def class_names(layer: Any) -> set[str]:
    """The names of the layer's class and of all its base classes."""
    return {cls.__name__ for cls in type(layer).__mro__}


def wrapper_names(layers: list[Any]) -> tuple[str, ...]:
    """The wrappers' class names, outermost last, without those that only watch, check or end episodes."""
    names = (type(layer).__name__ for layer in reversed(layers) if is_wrapper(layer))
    return tuple(name for name in names if name not in _PASSIVE)


def reward_wrapper_names(layers: list[Any]) -> tuple[str, ...]:
    changing = (layer for layer in layers if class_names(layer) & {"RewardWrapper", "VectorRewardWrapper"})
    return tuple(type(layer).__name__ for layer in changing)


def step_limit_of(layers: list[Any]) -> int:
    """The time limit, in steps, that a factory left on one of the layers for the manager to enforce; or 0."""
    limits: Iterator[Any] = (getattr(layer, "__dict__", {}).get(STEP_LIMIT) for layer in layers)
    return int(next((limit for limit in limits if _is_count(limit)), 0))


def time_limit_of(layers: list[Any]) -> int:
    """The most steps in an episode: the shortest of the enforced limits and the env's declared one, or 0 for none."""
    limits: list[Any] = [step_limit_of(layers)]
    declared = []
    for layer in layers:
        if "TimeLimit" in class_names(layer):
            limits.append(getattr(layer, "_max_episode_steps", None))
        declared.append(optional_attribute(layer, "max_episode_steps"))
        declared.append(getattr(optional_attribute(layer, "spec"), "max_episode_steps", None))
        if not passes_results_on(layer):
            break
    limits.append(next(filter(_is_count, declared), None))  # the outermost declaration wins
    return int(min(filter(_is_count, limits), default=0))


def enforces_time_limit(layers: list[Any], limit: int) -> bool:
    """Whether a layer is known to cut episodes off at `limit`. An env that only declares it may truly end there."""
    limits = [step_limit_of(layers)]
    for layer in layers:
        if "TimeLimit" in class_names(layer):
            limits.append(getattr(layer, "_max_episode_steps", 0))
        spec = optional_attribute(layer, "spec")  # `gymnasium.make` and `make_vec` apply its limit
        limits.append(getattr(spec, "max_episode_steps", 0))
    return limit > 0 and limit in limits


def harmful_wrapper(layers: list[Any]) -> str:
    """The error message, with a remedy, if a wrapper would make training or scores wrong; otherwise ""."""
    for layer in layers:
        names = class_names(layer)
        state = getattr(layer, "__dict__", {})
        has_statistics = any(type(value).__name__ == "RunningMeanStd" for value in state.values())
        for name, instead in _NORMALISING.items():
            if name in names and has_statistics and getattr(layer, "update_running_mean", True):
                return (
                    f"it is wrapped in {type(layer).__name__}, whose statistics drift, differ between envs and are not "
                    f"saved, so scores and the trained policy would be wrong. Leave that out, and use {instead}. "
                    "To go on from a run that was trained behind it, start a new run without it, with --load-path "
                    "and the old run's folder."
                )
        if "AutoResetWrapper" in names:
            return (
                "it is wrapped in gym's AutoResetWrapper, which hides each episode's last observation. Leave that "
                "out: ding_lite resets envs itself."
            )
    return ""


def declares_a_mask(layer: Any) -> bool:
    """Whether the layer's observation space has an action mask."""
    space = optional_attribute(layer, "observation_space")
    return space_kind(space) == "Dict" and MASK in space.spaces


def _is_count(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


def optional_attribute(layer: Any, name: str) -> Any:
    """The layer's attribute `name`, or None if it has none or leaves it unimplemented."""
    try:
        return getattr(layer, name)
    except (AttributeError, NotImplementedError):
        return None
