"""What a manager and its slices of envs say to each other."""

import math
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays, ObsLayout
from ding_lite.envs.contract.masks import MaskSearch

STATUS_SIZE = 8
"""A slice publishes (env id, Call, call number) as int64s before each env call, padded to a cache line."""


class Request(IntEnum):
    """Each is the name of a slice's method."""

    BUILD = 1
    ATTACH = 2
    RESET = 3
    STEP = 4
    CALL = 5
    CLOSE = 6


class Reply(NamedTuple):
    value: Any = None
    faults: tuple[EnvError, ...] = ()
    crashed: bool = False  # the worker is gone, and all of its envs with it


NOTHING = Reply()
"""The usual reply to a step: all that there is to say is in the arrays."""


@dataclass(frozen=True)
class SliceOptions:
    auto_reset: bool
    keep_going: bool  # after one env's fault, go on to the next env
    info_keys: tuple[str, ...] | None
    mask_search: MaskSearch
    gives_hints: bool  # about what is legal but suspect
    for_a_policy: bool  # a policy will act, so a mask that the manager does not store is a fault
    batch: Literal["vector", "pool"] | None  # the kind of the factories, if they are `BatchFactory`s


@dataclass(frozen=True)
class Description:
    """What a slice learns from building an env."""

    spec: EnvSpec
    name: str
    time_limit: int  # the most steps in an episode, or 0 if the env does not say
    frame_stack: int
    spaces: bytes  # packed like an info, so that the manager imports their library only when asked for them
    is_batched: bool = False  # a slice's envs are one object, and step and reset all together
    resets_late: bool = False  # an ended env's `obs` is its last observation, and it resets in the following step
    wrappers: tuple[str, ...] = ()  # class names, outermost last, without passive ones such as TimeLimit
    refusal: str = ""  # why a policy's results in this env would be wrong, and the remedy
    reward_wrappers: tuple[str, ...] = ()  # those of `wrappers` that declare that they change rewards
    enforces_time_limit: bool = False  # episodes are known to be cut off at `time_limit`, rather than truly end


Arguments = tuple[Any, Any] | list[tuple[Any, ...]] | None
"""For a CALL: one call's (args, kwargs), several calls' args, or None to read an attribute."""

Ending = tuple[int, bool, bool, float | None, int, bytes | None]
"""An episode's end: env id, terminated, truncated, score, length, packed info. A discarded step has no score."""


class StepArrays:
    """The arrays that envs write into, one row for each env, laid over one buffer."""

    def __init__(self, layout: ObsLayout, env_num: int, buffer: Any = None) -> None:
        plan, size = self._plan(layout, env_num)
        buffer = np.zeros(size, np.uint8) if buffer is None else buffer
        arrays = [np.ndarray(shape, dtype, buffer, offset) for shape, dtype, offset in plan]
        self.reward, self.agent_reward, self.has_agent_reward, *observations = arrays
        self.obs: Arrays = dict(zip(layout.fields, observations))
        self.final_obs: Arrays = dict(zip(layout.fields, observations[len(layout.fields) :]))

    def travelling(self, with_final_obs: bool) -> list[np.ndarray]:
        """The arrays that a reply must carry when no memory is shared."""
        return [
            self.reward,
            self.agent_reward,
            self.has_agent_reward,
            *self.obs.values(),
            *(self.final_obs.values() if with_final_obs else ()),
        ]

    @classmethod
    def size(cls, layout: ObsLayout, env_num: int) -> int:
        return cls._plan(layout, env_num)[1]

    @staticmethod
    def _plan(layout: ObsLayout, env_num: int) -> tuple[list[tuple[tuple[int, ...], str, int]], int]:
        rows = [((), "float32"), ((layout.agents,), "float32"), ((), "bool")]
        rows += [(field.shape, field.dtype) for field in layout.fields.values()] * 2
        plan, offset = [], 0
        for shape, dtype in rows:
            plan.append(((env_num, *shape), dtype, offset))
            offset += (env_num * math.prod(shape) * np.dtype(dtype).itemsize // 64 + 1) * 64
        return plan, offset
