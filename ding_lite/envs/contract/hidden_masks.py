"""An `obs["action_mask"]` that a wrapper flattens or drops."""

import copy
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.contract.wrapping import class_names, declares_a_mask, is_wrapper, layers_of


class MaskKeeper:
    """Stands inside a wrapper that takes `obs["action_mask"]` away, and keeps the latest one."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self._mask = None

    def __getattr__(self, name: str) -> Any:
        if name == "env" or name.startswith("__"):  # asked of a copy that is not filled in yet
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        result = self.env.reset(**options)
        self._keep(result[0] if isinstance(result, tuple) else result)
        return result

    def step(self, action: Any) -> Any:
        result = self.env.step(action)
        self._keep(result[0])
        return result

    def latest_mask(self) -> Any:
        return self._mask

    def _keep(self, obs: Any) -> None:
        self._mask = copy.deepcopy(obs.get(MASK)) if isinstance(obs, Mapping) else None  # a wrapper may pop or reuse it


def keep_hidden_mask(env: Any) -> Callable[[], Any] | None:
    """Where a wrapper hides the observation's mask, put a `MaskKeeper` inside it, and return what reads the mask."""
    for outer, inner in pairwise(layers_of(env)):
        if declares_a_mask(outer) or not (is_wrapper(outer) or "DingEnvWrapper" in class_names(outer)):
            return None
        if is_wrapper(outer) and declares_a_mask(inner):
            outer.env = inner if isinstance(inner, MaskKeeper) else MaskKeeper(inner)
            return outer.env.latest_mask
    return None


def lost_mask(layers: list[Any]) -> str:
    """For an env that shows no mask: why it should, and the remedy; or nothing."""
    for outer, inner in pairwise(layers):
        if (is_wrapper(outer) or hasattr(outer, "env_fns")) and declares_a_mask(inner):
            return (
                "a wrapper takes obs['action_mask'] out of its observations, so illegal actions would be taken. Leave "
                "the wrapper out, since a Dict observation needs no flattening, or give the mask in info too."
            )
    return ""
