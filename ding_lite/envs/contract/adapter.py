"""`Adapter` gives BaseEnv, Gymnasium and gym envs one interface. `EnvSpec` describes their observations and actions."""

import inspect
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from dataclasses import field as dataclass_field
from functools import cached_property
from typing import Any

import numpy as np

from ding_lite.envs.contract.action_bounds import bounds_in
from ding_lite.envs.contract.action_changes import ActionChange, action_change
from ding_lite.envs.contract.actions import ActionLayout, read_action_space
from ding_lite.envs.contract.base_env import BaseEnv
from ding_lite.envs.contract.errors import ContractViolation
from ding_lite.envs.contract.hidden_masks import keep_hidden_mask
from ding_lite.envs.contract.inference import infer_layout
from ding_lite.envs.contract.layout import MASK, Arrays, Field, ObsLayout, rows_in
from ding_lite.envs.contract.mask_parts import MaskPart, joined_mask, mask_part_keys, mask_parts
from ding_lite.envs.contract.masks import (
    MaskSearch,
    given_mask,
    is_for_inner_actions,
    mask_field,
    mask_method,
    read_mask,
)
from ding_lite.envs.contract.sequences import padding_of
from ding_lite.envs.contract.spaces import is_batched, space_kind
from ding_lite.envs.contract.validator import read_flag, read_info
from ding_lite.envs.contract.wrapping import (
    SB3_VEC_ENV,
    is_sb3_vec_env,
    is_wrapper,
    layers_of,
    library_of,
    optional_attribute,
    step_limit_of,
    time_limit_of,
)
from ding_lite.utils.errors import brief
from ding_lite.utils.notices import notify

StepResult = tuple[Any, Any, bool, bool, dict[Any, Any]]
"""obs, reward, terminated, truncated, info. The observation and the reward are not validated yet."""

_RESET_INFO_TYPES = (dict, Mapping, type(None))  # dict comes first, since the test for a Mapping is slow
_DEFINE_RESET = "Define it as reset(self, *, seed=None, options=None), and begin it with super().reset(seed=seed)."


@dataclass(frozen=True)
class EnvSpec:
    """The layouts of an env's observations and actions, which are all that a policy needs to know of the env."""

    obs: ObsLayout
    action: ActionLayout
    # For logs with no env: how their cells become these arrays. See `ding_lite.logs`.
    table: dict[str, Any] | None = dataclass_field(default=None, compare=False)

    def fits(self, other: "EnvSpec") -> bool:
        """Whether a policy made for this spec can play in `other`. A mask outside the observation may differ."""

        def core(spec: EnvSpec) -> tuple[ObsLayout, ActionLayout]:
            fields = {key: field.with_true_infinities() for key, field in spec.action.fields.items()}
            # A policy may read the parts of a mask as numbers, where the env gives them as flags.
            seen = {
                key: Field(field.label, field.shape, "bool") if key.startswith(f"{MASK}/") else field
                for key, field in spec.obs.observed.fields.items()
            }
            return replace(spec.obs.observed, fields=seen), replace(spec.action, fields=fields)

        return core(self) == core(other)

    def with_action_format_of(self, other: "EnvSpec") -> "EnvSpec":
        """This spec with `other`'s format of a discrete action, an int or an array of shape (1,).

        One policy may train in EnvPool and be evaluated in a `BaseEnv`, and those two differ in nothing else.
        """
        return replace(self, action=replace(self.action, boxed=other.action.boxed))

    @property
    def mask_search(self) -> MaskSearch:
        """When a manager should store a mask from outside the observation, for a policy that was made for this spec."""
        if self.obs.has_outside_mask:
            return "always"
        return "never" if self.obs.ignores_outside_mask else "reset"

    @cached_property
    def mask_parts(self) -> list[MaskPart]:
        """The parts of `obs["action_mask"]` in the action's order. Empty unless that mask is a dict or tuple."""
        return mask_parts(self.obs, self.action)

    @property
    def has_mask(self) -> bool:
        return MASK in self.obs.fields or bool(mask_part_keys(self.obs))

    def check_mask(self) -> None:
        """Refuse a mask in the observation that does not fit the actions."""
        if self.mask_parts or MASK not in self.obs.fields:
            return
        field = self.obs.fields[MASK]
        mask_field(self.action, self.obs.agents, (np.ones(field.shape, bool), field.label))

    def mask(self, obs: Arrays) -> np.ndarray | None:
        """The env's action mask for a batch of observations, as one bool array with a row for each; or None."""
        return joined_mask(self.mask_parts, obs) if self.mask_parts else obs.get(MASK)

    def legal(self, obs: Arrays) -> np.ndarray | None:
        """The legal choices for a batch of observations, as a bool array, or None if every choice is legal.

        It is the env's mask, less the choices that would pick a sequence's padding.
        """
        mask = self.mask(obs)
        picked = self.obs.picked
        if picked is None:
            return mask
        present = obs[picked.present]
        if mask is None:
            legal = np.ones((len(present), self.action.choices), bool)
        else:
            legal = mask.reshape(len(present), -1).copy()
        legal[:, : picked.limit] &= present
        return legal

    def bounds(self, obs: Mapping[str, Any]) -> tuple[Any, Any] | None:
        """The lows and highs of the next continuous action, each (rows, size), or None if its bounds do not move."""
        return bounds_in(self.obs, obs) if self.obs.bounds_keys else None

    def sample(self, rng: np.random.Generator, obs: Arrays) -> Any:
        """Uniformly random actions that a batch of observations allows."""
        return self.action.sample(rng, rows_in(obs), self.legal(obs), self.bounds(obs))

    def to_plain(self) -> dict[str, Any]:
        plain = {"obs": self.obs.to_plain(), "action": self.action.to_plain()}
        return plain | ({"table": self.table} if self.table else {})

    def __str__(self) -> str:
        return f"{self.obs} and {self.action}"


class Adapter:
    """Calls an env in its own convention. `step` returns (obs, reward, terminated, truncated, info)."""

    def __init__(self, env: Any) -> None:
        if isinstance(env, type) or not (hasattr(env, "reset") and hasattr(env, "step")):
            raise ContractViolation(f"the factory returned {brief(env)}, not an env with reset() and step().")
        if hasattr(env, "possible_agents") and not isinstance(env, BaseEnv):
            problem = "it is a PettingZoo env. To learn it by self-play, give it as env=dict(type='game', game=...)."
            if not hasattr(env, "agent_iter"):
                problem += " For a team, use type='petting_zoo' and parallel_env=."
            raise ContractViolation(problem)
        if is_batched(env) and getattr(env, "num_envs", 1) > 1:
            raise ContractViolation(
                "it is a batched env. As env.type, give its class, or a function that takes num_envs and returns it."
            )
        if is_sb3_vec_env(env):
            raise ContractViolation(SB3_VEC_ENV)
        self.env = env
        self.name = type(getattr(env, "unwrapped", env)).__name__
        self._is_base_env = isinstance(env, BaseEnv)
        self.five_values = follows_gymnasium(type(env))  # whether its `step` returns five values, or four
        self._boxed = self._is_base_env or not (self.five_values or is_old_gym(type(env)))
        self._seed: int | None = None
        self.reset_info: Mapping[Any, Any] = {}
        self._mask_method: Callable[[], Any] | None = None
        self.action_change: ActionChange | None = None
        self._hidden_mask = keep_hidden_mask(env)
        self._check_reset_takes_a_seed()
        self._step_limit = step_limit_of(layers_of(env))
        self._episode_steps = 0
        self._step = self._step_five if self.five_values else self._step_four
        self.step = self._step_within_limit if self._step_limit else self._step

    def seed(self, seed: int, dynamic: bool) -> None:
        """Seed the next `reset`."""
        if self.five_values:
            self._seed = seed
        elif getattr(self.env, "seed", None):
            if _takes(self.env.seed, "dynamic_seed", by_name=True):
                self.env.seed(seed, dynamic_seed=dynamic)
            else:
                self.env.seed(seed)
        elif is_old_gym(type(self.env)):
            self.env.np_random = np.random.default_rng(seed)

    def reset(self) -> Any:
        """Start an episode and return its first observation. The reset's info is kept as `reset_info`."""
        seed = self._seed
        self._seed = None
        self._episode_steps = 0
        result = self.env.reset() if seed is None else self.env.reset(seed=seed)
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], _RESET_INFO_TYPES)
        if self.five_values:
            if not is_pair:
                raise ContractViolation(f"returned {brief(result)}; a Gymnasium env's reset returns (obs, info).")
            self.reset_info = dict(result[1] or {})
            return result[0]
        if is_pair and space_kind(self.declared("observation_space")) != "Tuple":
            if not self._boxed:
                raise ContractViolation(f"returned (obs, info), but takes no seed. {_DEFINE_RESET}")
            raise ContractViolation("returned (obs, info); a BaseEnv's reset returns the observation alone.")
        self.reset_info = self.env._wrapped_reset_info if self._is_base_env else {}
        return result

    def find_mask_method(self) -> None:
        """Look for the env's `action_masks`. Call this after a reset, since a property may read an episode's state."""
        change = self.action_change = action_change(layers_of(self.env))
        hidden = None if change and change.has_obs_mask_inside else self._hidden_mask
        self._mask_method = mask_method(self.env) or hidden

    def gives_mask(self, info: Mapping[Any, Any], action: ActionLayout) -> bool:
        """Whether the env gives a mask outside its observation, by a method or in this `info`."""
        return self._mask_method is not None or self.gives_mask_in(info, action)

    def gives_mask_in(self, info: Mapping[Any, Any], action: ActionLayout) -> bool:
        """Whether `info` has a mask that is for the policy's actions."""
        return info.get(MASK) is not None and MASK in self._obeyed_info(info, action)

    def _obeyed_info(self, info: Mapping[Any, Any], action: ActionLayout) -> Mapping[Any, Any]:
        """`info`, or an empty dict if its mask is for the actions of an env inside a wrapper that changes them."""
        if self.action_change and is_for_inner_actions(info.get(MASK), self.action_change, action):
            return {}
        return info

    def mask_field(self, spec: EnvSpec, first_obs: Any, info: Mapping[Any, Any]) -> Field | None:
        """The field in which to store the mask that `info` or the env's method gives now, or None if there is none.

        If the observation has a mask too, nothing is stored, and the two are checked against each other.
        """
        mask, label = given_mask(self._obeyed_info(info, spec.action), self._mask_method)
        if mask is None:
            return None
        if not spec.has_mask:
            return mask_field(spec.action, spec.obs.agents, (mask, label))
        self._check_masks_agree(spec, first_obs[MASK], mask, label)
        return None

    def mask(self, info: Mapping[Any, Any], field: Field, action: ActionLayout) -> np.ndarray:
        """The current mask from `info` or the env's method, in `field`'s shape. All true if the env gives none."""
        return read_mask(*given_mask(self._obeyed_info(info, action), self._mask_method), field, (), action)

    def final_mask(self, info: Mapping[Any, Any], field: Field, action: ActionLayout, terminated: bool) -> np.ndarray:
        """The mask of an episode's last observation, which only the bootstrap after a time limit needs.

        An env owes no mask once its episode is over, so any failure gives a mask that allows everything.
        """
        try:
            return np.ones(field.shape, bool) if terminated else self.mask(info, field, action)
        except Exception:
            return np.ones(field.shape, bool)

    def _check_masks_agree(self, spec: EnvSpec, observed: Any, other: Any, label: str) -> None:
        """Raise if the observation's mask, which is the one obeyed, allows an action that the `other` mask forbids."""
        field = mask_field(spec.action, spec.obs.agents)
        if field is None:
            return
        try:
            obeyed, ignored = (read_mask(mask, label, field, (), spec.action) for mask in (observed, other))
        except ContractViolation:
            return  # a wrapper has changed the actions, and the other mask is for those of the env inside it
        if (obeyed & ~ignored).any():
            raise ContractViolation(
                f"obs['action_mask'] allows actions that {label} forbids. Make the two agree, or give only one."
            )

    def _check_reset_takes_a_seed(self) -> None:
        """Refuse a Gymnasium env whose `reset` takes no seed, also inside the library's wrappers, which pass it on."""
        if not self.five_values:
            return
        for layer in layers_of(self.env):
            if not _takes(layer.reset, "seed"):
                raise ContractViolation(f"{type(layer).__name__}.reset takes no seed. {_DEFINE_RESET}")
            if not is_wrapper(layer) or library_of(layer.reset) not in ("gym", "gymnasium"):
                return  # any other code may keep the seed to itself

    def reaches_step_limit(self) -> bool:
        """Count one step of the episode, and return whether it reaches the limit that a factory left on the env."""
        self._episode_steps += 1
        return self._episode_steps == self._step_limit

    def _step_within_limit(self, action: Any) -> StepResult:
        obs, reward, terminated, truncated, info = self._step(action)
        return obs, reward, terminated, self.reaches_step_limit() or truncated, info

    def _step_five(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if not isinstance(result, tuple) or len(result) != 5:
            raise malformed(result, five_values=True)
        obs, reward, terminated, truncated, info = result
        if type(terminated) is bool and type(truncated) is bool and type(info) is dict:
            return result
        return obs, reward, read_flag(terminated, "terminated"), read_flag(truncated, "truncated"), read_info(info)

    def _step_four(self, action: Any) -> StepResult:
        result = self.env.step(action)
        if not isinstance(result, tuple) or len(result) != 4:
            raise malformed(result, five_values=False)
        obs, reward, done, info = result
        if type(info) is not dict:
            info = read_info(info)
        if done is False or not read_flag(done, "done"):
            return obs, reward, False, False, info
        truncated = read_flag(info.get("TimeLimit.truncated", False), "info['TimeLimit.truncated']")
        return obs, reward, not truncated, truncated, info

    def close(self) -> None:
        if getattr(self.env, "close", None):
            self.env.close()

    def declared(self, name: str) -> Any:
        """The env's attribute `name`, or None if it has none."""
        return optional_attribute(self.env, name)

    def mention_unseeded_generator(self) -> None:
        """Warn if the env holds a random generator of its own, but has no `seed` method through which to seed it."""
        if self.five_values or getattr(type(self.env), "seed", BaseEnv.seed) is not BaseEnv.seed:
            return
        for name, value in getattr(self.env, "__dict__", {}).items():
            is_seeded_by_us = name == "_np_random" and is_old_gym(type(self.env))
            if not is_seeded_by_us and isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
                return notify(
                    f"{self.name} has a generator of its own, self.{name}, but no seed(self, seed) method. Its copies "
                    "may then play the same episodes, and evaluations will not repeat theirs."
                )

    def time_limit(self) -> int:
        """The longest episode that the env says it has, or 0."""
        return time_limit_of(layers_of(self.env))

    def frame_stack(self) -> int:
        """How many frames the env says that it stacks: by its attribute, or by ending in Gymnasium's wrapper."""
        wrapped = any(cls.__name__ == "FrameStackObservation" for cls in type(self.env).__mro__)
        frames = self.declared("frame_stack") or (self.env.stack_size if wrapped else 1)
        return frames if isinstance(frames, int) else 1

    def action_layout(self, agents: int) -> ActionLayout:
        """The layout of the env's `action_space`. `agents` is the size of its team, or 0."""
        rescales = self._is_base_env and self.env._rescales_actions
        space = self.declared("action_space")
        if self._is_base_env and self.env._recast_space and not agents:
            space = self.env._recast_space(space)
        boxed = self.env._takes_boxed_actions if self._is_base_env else self._boxed
        return read_action_space(space, boxed=boxed, rescales=rescales, agents=agents)

    def layout(self, first_obs: Any) -> ObsLayout:
        """The layout of the env's observations. Warns if the first one departs from the declared space."""
        padding = padding_of(self.env, self.declared("action_space"))
        layout, departures = infer_layout(first_obs, self.declared("observation_space"), padding)
        if departures:
            notify(f"{self.name} departs from its observation_space: {'; '.join(departures)}. The observation wins.")
        return layout


def follows_gymnasium(cls: Any) -> bool:
    """Whether the env class has Gymnasium's `reset(seed=)` and five-value `step`, rather than BaseEnv's."""
    return not issubclass(cls, BaseEnv) and (
        "gymnasium" in _libraries(cls) or _takes(getattr(cls, "reset", None), "seed")
    )


def is_old_gym(cls: Any) -> bool:
    """Whether the class is a gym env with the four-value `step`, and a `reset` that takes no seed."""
    return "gym" in _libraries(cls) and not (issubclass(cls, BaseEnv) or follows_gymnasium(cls))


def _libraries(cls: type) -> set[str]:
    """The top-level packages that define `cls` and its base classes."""
    return {parent.__module__.partition(".")[0] for parent in cls.__mro__}


def malformed(result: Any, five_values: bool) -> ContractViolation:
    """The error for a `step` that returned something other than the tuple of its convention."""
    expected = (
        "(obs, reward, terminated, truncated, info)" if five_values else "BaseEnvTimestep(obs, reward, done, info)"
    )
    came = f"{len(result)} values" if isinstance(result, tuple) else brief(result)
    return ContractViolation(f"returned {came}; it must return {expected}.")


def _takes(function: Any, parameter: str, by_name: bool = False) -> bool:
    """Whether `function` accepts this keyword. Unless `by_name`, a `**kwargs` counts."""
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return parameter in parameters or (not by_name and any(p.kind is p.VAR_KEYWORD for p in parameters.values()))
