"""The requests, replies and arrays that pass between a manager and its slices.

A slice is a run of consecutive envs that one process steps: all the envs, or one worker's share.
"""

import math
import mmap
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from ding_lite.envs.contract.adapter import EnvSpec
from ding_lite.envs.contract.errors import EnvError
from ding_lite.envs.contract.layout import Arrays, ObsLayout
from ding_lite.envs.contract.masks import MaskSearch
from ding_lite.envs.contract.names import Names

STATUS_SIZE = 8
"""The number of int64s in a slice's status: three in use, padded to a cache line.

The slice writes them before each call to an env, so that the manager can name the call if the process dies or hangs.
"""
STATUS_ENV, STATUS_CALL, STATUS_NUMBER = range(3)  # the env's id, the `Call`, and the count of such calls to that env


class Request(IntEnum):
    """What a manager asks of a slice. The slice's method of the same name, in lower case, serves the request."""

    BUILD = 1
    ATTACH = 2
    RESET = 3
    STEP = 4
    CALL = 5
    CLOSE = 6


class Reply(NamedTuple):
    """A slice's answer to a request: what its method returned, and an error for each env that failed."""

    value: Any = None
    faults: tuple[EnvError, ...] = ()
    crashed: bool = False  # the worker is gone, and all of its envs with it


NOTHING = Reply()
"""The reply to a step with no ending, info or fault, whose results are all in the `StepArrays`."""


class Slice(Protocol):
    """`EnvSlice` for single envs, or `VectorSlice` for one batched env."""

    def serve(self, request: Request, arguments: tuple[Any, ...]) -> Reply: ...


@dataclass(frozen=True)
class SliceOptions:
    """The manager's settings that a slice needs."""

    auto_reset: bool
    keep_going: bool  # after one env's fault, go on to the next env
    info_keys: tuple[str, ...] | None  # the keys to deliver before an episode's last step; None for all
    mask_search: MaskSearch
    gives_hints: bool  # warn of what is legal but probably a mistake
    for_a_policy: bool  # a policy will act, so a mask that the manager does not store is a fault
    reads_bounds: bool  # False for a policy that was trained without the env's `action_bounds`
    cost_names: tuple[str, ...]  # the keys of an info that are costs, which are validated and always delivered
    batch: Literal["vector", "pool"] | None  # Gymnasium's or EnvPool's kind of batched env; None for single envs


@dataclass(frozen=True)
class Description:
    """The facts about a manager's envs, read from the first env once it is made and reset."""

    spec: EnvSpec
    name: str
    time_limit: int  # the most steps in an episode, or 0 if the env does not say
    frame_stack: int  # the frames in one observation; 1 if the env stacks none
    spaces: bytes  # the declared spaces, pickled, so that the manager imports Gymnasium only if asked for them
    is_batched: bool = False  # a slice's envs are one object, and step and reset all together
    resets_late: bool = False  # an ended env's `obs` is its last observation, and it resets in the following step
    wrappers: tuple[str, ...] = ()  # class names, outermost last, without passive ones such as TimeLimit
    names: Names = Names()  # noqa: RUF009
    refusal: str = ""  # why a policy's results in this env would be wrong, and the remedy
    reward_wrappers: tuple[str, ...] = ()  # those of `wrappers` that declare that they change rewards
    enforces_time_limit: bool = False  # episodes are known to be cut off at `time_limit`, rather than truly end


Arguments = tuple[Any, Any] | list[tuple[Any, ...]] | None
"""For a CALL: one call's (args, kwargs), several calls' args, or None to read an attribute."""

Ending = tuple[int, bool, bool, float | None, int, bytes | None]
"""An episode's end: env id, terminated, truncated, score, length, packed info.

A plain tuple, because that pickles fastest. The score is None for a discarded step.
"""

StepReport = tuple[list[Ending], bytes | None]
"""What a step gives beside the arrays: the endings, and the packed infos of the envs whose episodes go on."""


def discarded_step(env_id: int, packed_info: bytes | None = None) -> Ending:
    """The `Ending` for a step that is no transition, such as an abnormal one. The env starts a new episode."""
    return env_id, False, False, None, 0, packed_info


class StepArrays:
    """The arrays that envs write into, one row for each env, laid over one buffer."""

    def __init__(self, layout: ObsLayout, env_num: int, shared_memory: mmap.mmap | None = None) -> None:
        plan, size = self._plan(layout, env_num)
        buffer = np.zeros(size, np.uint8) if shared_memory is None else shared_memory
        arrays = [np.ndarray(shape, dtype, buffer, offset) for shape, dtype, offset in plan]
        self.reward, self.agent_reward, self.has_agent_reward, *observations = arrays
        self.obs: Arrays = dict(zip(layout.fields, observations))
        self.final_obs: Arrays = dict(zip(layout.fields, observations[len(layout.fields) :]))

    def for_reply(self, with_final_obs: bool) -> list[np.ndarray]:
        """The arrays whose rows a worker must send in its reply when no memory is shared."""
        arrays = [self.reward, self.agent_reward, self.has_agent_reward, *self.obs.values()]
        if with_final_obs:
            arrays += self.final_obs.values()
        return arrays

    @classmethod
    def size(cls, layout: ObsLayout, env_num: int) -> int:
        """The bytes that the arrays need."""
        return cls._plan(layout, env_num)[1]

    @staticmethod
    def _plan(layout: ObsLayout, env_num: int) -> tuple[list[tuple[tuple[int, ...], str, int]], int]:
        """Each array's shape, dtype and offset, aligned to a cache line; and the total size in bytes."""
        obs_rows = [(field.shape, field.dtype) for field in layout.fields.values()]
        reward_rows = [((), "float32"), ((layout.agents,), "float32"), ((), "bool")]
        plan = []
        offset = 0
        for shape, dtype in reward_rows + obs_rows + obs_rows:
            plan.append(((env_num, *shape), dtype, offset))
            offset += (env_num * math.prod(shape) * np.dtype(dtype).itemsize // 64 + 1) * 64
        return plan, offset
