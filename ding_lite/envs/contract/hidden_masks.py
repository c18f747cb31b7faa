"""Recovers an `obs["action_mask"]` that a wrapper flattens or drops, and reports masks that cannot be obeyed."""

import copy
from collections.abc import Callable, Mapping
from itertools import pairwise
from typing import Any

from ding_lite.envs.contract.action_changes import ActionChange, has_own_step
from ding_lite.envs.contract.layout import MASK
from ding_lite.envs.contract.masks import METHOD
from ding_lite.envs.contract.wrapping import declares_a_mask, is_wrapper, layers_of, passes_results_on
from ding_lite.utils.notices import notify


class MaskKeeper:
    """Goes between an env and a wrapper that removes `obs["action_mask"]`, and keeps a copy of the latest mask."""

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
    """Where a wrapper hides the observation's mask, put a `MaskKeeper` inside it.

    Returns the function that reads the latest mask, or None if no keeper was put in.
    """
    for outer, inner in pairwise(layers_of(env)):
        if declares_a_mask(outer) or has_own_step(outer) or not passes_results_on(outer):
            return None
        if is_wrapper(outer) and declares_a_mask(inner):
            outer.env = inner if isinstance(inner, MaskKeeper) else MaskKeeper(inner)
            return outer.env.latest_mask
    return None


def mask_refusal(layers: list[Any], change: ActionChange | None, has_mask: bool) -> str:
    """The error message, with a remedy, if wrappers keep an inner `obs["action_mask"]` from being obeyed; else ""."""
    if change and change.has_obs_mask_inside:
        if change.may_rewrite_obs or not (has_mask and declares_a_mask(layers[0])):
            return ""
        return (
            f"{change.wrapper} changes the actions, but obs['action_mask'] is still for those of the env inside it. "
            "Change that mask to match, or drop it, in an ObservationWrapper."
        )
    if has_mask:
        return ""
    for outer, inner in pairwise(layers):
        if has_own_step(outer) or not passes_results_on(outer):
            break
        if declares_a_mask(inner):
            return (
                "a wrapper takes obs['action_mask'] out of its observations, so illegal actions would be taken. Leave "
                "the wrapper out, since a Dict observation needs no flattening, or give the mask in info too."
            )
    return ""


def mention_inner_mask(layers: list[Any], change: ActionChange | None, info: Mapping[Any, Any]) -> None:
    """Warn if an env that shows no mask wraps one that has a mask. Only the user knows whether that still applies."""
    for outer, inner in pairwise(layers):
        if not passes_results_on(outer):
            return
        if declares_a_mask(inner) or (change and (MASK in info or METHOD in dir(inner))):
            wrapper = change.wrapper if change else type(next(filter(has_own_step, layers), outer)).__name__
            return notify(
                f"{wrapper} may change the actions, so the action mask of the env inside it is not obeyed. If some of "
                f"its own actions are illegal, give {wrapper} a method {METHOD}()."
            )
