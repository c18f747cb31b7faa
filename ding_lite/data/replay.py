"""The replay buffer: a preallocated ring in which every observation is stored once.

A slot holds an observation and, once the env has stepped from it, that step's action and reward and a link to
the slot of the next observation. An episode's last observation takes a slot that starts no transition. Links
never cross episodes, and they do cross collections, so n-step returns are simply read off them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.layout import Arrays
from ding_lite.rl_utils.returns import nstep_return
from ding_lite.utils.errors import ConfigError, byte_size


@dataclass
class Transitions:
    """A sample. `reward` sums up to n steps, `next_obs` follows the last of them, and `discount` weighs its value."""

    obs: Arrays
    action: Arrays
    reward: np.ndarray
    discount: np.ndarray
    next_obs: Arrays


class ReplayBuffer:
    def __init__(self, capacity: int, obs: Arrays, action: Arrays) -> None:
        """`obs` and `action` are example batches, which give the shapes and dtypes."""
        self.capacity = capacity
        _refuse_if_too_large(capacity, sum(array[0].nbytes for array in (*obs.values(), *action.values())) + 21)
        self.obs = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in obs.items()}
        self.action = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in action.items()}
        self.reward = np.zeros(capacity, np.float32)
        self.terminated = np.zeros(capacity, bool)
        self.next_slot = np.full(capacity, -1)  # of the next observation; -1 where no transition starts
        self.successor = np.full(capacity, -1)  # the same, but -1 unless a transition starts there too
        self._written = 0  # slots ever used; a slot's serial number modulo the capacity is its place
        self._transitions = 0
        self._open = np.full(0, -1)  # for each env, the serial number of its latest observation's slot
        self._before_open = np.full(0, -1)  # and of the slot before that

    def __len__(self) -> int:
        return self._transitions

    def add(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Store at most half the capacity at once. Returns the slots overwritten, and those of the new transitions."""
        env_id, previous, capacity = rollout.env_id, rollout.predecessor, self.capacity
        if (missing := env_id.max() + 1 - len(self._open)) > 0:
            self._open, self._before_open = (
                np.append(a, np.full(missing, -1)) for a in (self._open, self._before_open)
            )
        oldest_kept = max(0, self._written + 2 * len(rollout) - capacity)
        # A row needs a slot for its own observation only if that is not stored yet as an earlier row's next one.
        own = (previous < 0) & (rollout.first | (self._open[env_id] < oldest_kept))
        after = self._written - 1 + (own + 1).cumsum()
        start = np.where(own, after - 1, np.where(previous < 0, self._open[env_id], after[previous]))
        before = np.where(previous < 0, self._before_open[env_id], start[previous])
        self._open[env_id], self._before_open[env_id] = after, start  # each env's last row wins
        fresh = np.arange(self._written, after[-1] + 1) % capacity
        self._written += len(fresh)
        self._transitions += len(rollout) - int(np.count_nonzero(self.next_slot[fresh] >= 0))
        self.next_slot[fresh] = self.successor[fresh] = -1
        linked = ~own & (before >= max(0, self._written - capacity))
        start, after = start % capacity, after % capacity
        self.successor[before[linked] % capacity] = start[linked]
        self.next_slot[start], self.reward[start], self.terminated[start] = after, rollout.reward, rollout.terminated
        for key, array in self.action.items():
            array[start] = rollout.action[key]
        for key, array in self.obs.items():
            array[start[own]] = rollout.obs[key][own]
            array[after] = rollout.next_obs[key]
        return fresh, start

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Slots that start a transition, uniformly and with replacement."""
        used, found = min(self._written, self.capacity), np.empty(0, np.int64)
        while len(found) < count:
            slots = rng.integers(used, size=count * used // self._transitions + 16)
            found = np.concatenate([found, slots[self.next_slot[slots] >= 0]])
        return found[:count]

    def read(self, slots: np.ndarray, gamma: float, nstep: int) -> Transitions:
        """Copies of the transitions that start at `slots`."""
        reward, discount, last = nstep_return(slots, self.reward, self.terminated, self.successor, gamma, nstep)
        obs, next_obs = take(self.obs, slots), take(self.obs, self.next_slot[last])
        return Transitions(obs, take(self.action, slots), reward, discount, next_obs)

    def state(self) -> Arrays:
        """Views of the used part. Episodes in flight are not continued after `restore`."""
        used = min(self._written, self.capacity)
        return {"written": np.array(self._written)} | {name: array[:used] for name, array in self._columns().items()}

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._written = int(state["written"])
        for name, array in self._columns().items():
            array[: min(self._written, self.capacity)] = state[name]
        self._transitions = int(np.count_nonzero(self.next_slot >= 0))

    def _columns(self) -> Arrays:
        columns = {name: getattr(self, name) for name in ("reward", "terminated", "next_slot", "successor")}
        columns |= {f"obs/{key}": array for key, array in self.obs.items()}
        return columns | {f"action/{key}": array for key, array in self.action.items()}


def _refuse_if_too_large(capacity: int, bytes_per_slot: int) -> None:
    """The pages are claimed only as they fill, so without this a run would be killed hours in."""
    available = psutil.virtual_memory().available
    for name in ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"):  # a container's limit
        try:
            available = min(available, int(Path(name).read_text()))
        except (OSError, ValueError):
            continue
    if capacity * bytes_per_slot > available:
        raise ConfigError(
            f"A replay buffer of {capacity:,} transitions needs {byte_size(capacity * bytes_per_slot)}, but "
            f"{byte_size(available)} of memory is available. Set policy.other.replay_buffer.replay_buffer_size to "
            f"{int(0.8 * available / bytes_per_slot):,} or less."
        )
