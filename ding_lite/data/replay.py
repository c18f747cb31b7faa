"""The replay buffer: a preallocated ring in which every observation, and every frame of a stack, is stored once.

A slot holds an observation and, once the env has stepped from it, that step's action and reward. An episode's
slots form a chain; its last one starts no transition. Chains never cross episodes, and they do cross collections,
so n-step returns and sequences are simply read off them. Of k stacked frames a slot keeps only the newest, and the
chain begins with k − 1 slots that hold nothing but the first observation's older frames.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.layout import MASK, Arrays
from ding_lite.rl_utils.returns import nstep_return
from ding_lite.utils.errors import ConfigError, TrainingError, byte_size
from ding_lite.utils.resources import available_memory

_LINKS = ("earlier", "later", "successor")
_COLUMNS = ("reward", "terminated", "starts", *_LINKS)


@dataclass
class Transitions:
    """A sample. `reward` sums up to n steps, `next_obs` follows the last of them, and `discount` weighs its value."""

    obs: Arrays
    action: Arrays
    reward: np.ndarray
    discount: np.ndarray
    next_obs: Arrays

    def select(self, rows: np.ndarray) -> "Transitions":
        obs, action, next_obs = (take(arrays, rows) for arrays in (self.obs, self.action, self.next_obs))
        return Transitions(obs, action, self.reward[rows], self.discount[rows], next_obs)


class ReplayBuffer:
    def __init__(
        self,
        size: int,
        obs: Arrays,
        action: Arrays,
        frame_stack: int = 1,
        reward_shape: tuple[int, ...] = (),
        sample_steps: int = 1,
        kept: Rollout | None = None,
    ) -> None:
        """Room for `size` samples of `sample_steps` transitions each.

        `obs` and `action` are example batches. A uint8 field with `frame_stack` frames first is a stack.
        The transitions of `kept` get the slots `self.kept`, past the ring, where `draw` and `state` do not reach.
        """
        self.capacity = capacity = size * sample_steps
        self._stacked = [
            key
            for key, array in obs.items()
            if frame_stack > 1 and array.dtype == np.uint8 and array.ndim > 2 and array.shape[1] == frame_stack
        ]
        self._depth = frame_stack if self._stacked else 1
        obs = self._newest(obs)
        bytes_per_slot = sum(array[0].nbytes for array in (*obs.values(), *action.values())) + 30
        _refuse_if_too_large(size, sample_steps, bytes_per_slot * sample_steps)
        capacity += 0 if kept is None else len(kept) + self._depth * int(np.count_nonzero(kept.predecessor < 0))
        self.obs = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in obs.items()}
        self.action = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in action.items()}
        self.reward = np.zeros((capacity, *reward_shape), np.float32)
        self.terminated = np.zeros(capacity, bool)
        # The links are -1 where there is none; writes to -1 land in a spare last entry.
        self.starts = np.zeros(capacity + 1, bool)  # a transition starts here
        self.earlier, self.later = np.full(capacity + 1, -1), np.full(capacity + 1, -1)
        self.successor = np.full(capacity + 1, -1)  # `later`, where a transition starts there too
        self._written = 0  # slots ever used; a slot's serial number modulo the capacity is its place
        self._transitions = 0
        self._open = np.full(0, -1)  # for each env, the serial number of its latest observation's slot
        self.kept = np.full(0, -1) if kept is None else self._keep(kept, frame_stack)

    def __len__(self) -> int:
        return self._transitions

    @property
    def used(self) -> int:
        """The slots before this have been written to."""
        return min(self._written, self.capacity)

    @property
    def most_at_once(self) -> int:
        """The longest rollout that `add` takes."""
        return self.capacity // (self._depth + 1)

    def add(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Returns the slots at which transitions were lost, and those at which the new ones start."""
        env_id, previous, capacity, depth = rollout.env_id, rollout.predecessor, self.capacity, self._depth
        self._check_stacks(rollout)
        if (missing := env_id.max() + 1 - len(self._open)) > 0:
            self._open = np.append(self._open, np.full(missing, -1))
        opens, inherited = previous < 0, self._open[env_id]
        # A row needs slots for its own observation only if that is not stored as an earlier row's next one.
        needs_slots = opens & (
            rollout.first | (inherited < max(0, self._written + (depth + 1) * len(rollout) - capacity))
        )
        after = self._written - 1 + (needs_slots * depth + 1).cumsum()
        start = np.where(needs_slots, after - 1, np.where(opens, inherited, after[previous])) % capacity
        self._open[env_id] = after  # each env's last row wins
        lost = self._release(int(after[-1]) + 1)
        after %= capacity
        self.later[start], self.earlier[after] = after, start
        self.reward[start], self.terminated[start] = rollout.reward, rollout.terminated
        for key, array in self.action.items():
            array[start] = rollout.action[key]
        for key, values in self._newest(rollout.next_obs).items():
            self.obs[key][after] = values
        if len(rows := needs_slots.nonzero()[0]):
            self._begin_chains(start[rows], take(rollout.obs, rows))
        if depth > 1:
            start = start[(self._frames(start) >= 0).all(1)]
        self.starts[start], self.successor[self.earlier[start]] = True, start
        self.successor[-1] = -1
        self._transitions += len(start)
        return lost, start

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Slots that start a transition, uniformly and with replacement."""
        slots = rng.integers(self.used, size=count * self.used // self._transitions + 16)
        found = slots[self.starts[slots]]
        return found[:count] if len(found) >= count else np.concatenate([found, self.draw(rng, count - len(found))])

    def retire(self, slots: np.ndarray) -> None:
        """These distinct slots are drawn no more, though the steps before them still lead through them."""
        self._transitions -= int(np.count_nonzero(self.starts[slots]))
        self.starts[slots] = False

    def read(self, slots: np.ndarray, gamma: float, nstep: int) -> Transitions:
        """Copies of the transitions that start at `slots`."""
        reward, discount, last = nstep_return(slots, self.reward, self.terminated, self.successor, gamma, nstep)
        obs, next_obs = self.observations(slots), self.observations(self.later[last])
        return Transitions(obs, take(self.action, slots), reward, discount, next_obs)

    def observations(self, slots: np.ndarray) -> Arrays:
        frames = self._frames(slots) if self._stacked else slots
        return {key: array.take(frames if key in self._stacked else slots, axis=0) for key, array in self.obs.items()}

    def walk(self, slots: np.ndarray, steps: int, backwards: bool = False) -> np.ndarray:
        """(slots, up to steps + 1): each slot and the transitions after or before it, padded with -1."""
        columns = [slots]
        for _ in range(steps):
            reached = (self.earlier if backwards else self.successor)[columns[-1]]
            reached = np.where(self.starts[reached], reached, -1) if backwards else reached
            if reached.max(initial=-1) < 0:
                break
            columns.append(reached)
        return np.stack(columns, 1)

    def state(self) -> Arrays:
        """Views of the used part. Episodes in flight are not continued after `restore`."""
        return {"written": np.array(self._written)} | {
            name: array[: self.used] for name, array in self._columns().items()
        }

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._written = int(state["written"])
        for name, array in self._columns().items():
            is_new_mask = name == f"obs/{MASK}" and name not in state  # steps from before it allowed everything
            array[: self.used] = True if is_new_mask else state[name]
        self._transitions = int(np.count_nonzero(self.starts[: self.capacity]))

    def _keep(self, rollout: Rollout, frame_stack: int) -> np.ndarray:
        """Chain `rollout` in a buffer of its own, and copy that to the slots past the ring."""
        apart = ReplayBuffer(len(self.reward) - self.capacity, rollout.obs, rollout.action, frame_stack)
        slots, own = apart.add(rollout)[1], self._columns()
        for name, array in apart._columns().items():
            array = array[: apart.capacity]
            moved = np.where(array < 0, -1, array + self.capacity) if name in _LINKS else array
            own[name][self.capacity : self.capacity + apart.capacity] = moved
        return slots + self.capacity

    def _release(self, written: int) -> np.ndarray:
        """Free the oldest slots. The transitions whose stacks reach back into them go too."""
        reused = np.arange(max(self._written, self.capacity), written) % self.capacity
        self._written, lost = written, reused
        if len(reused):
            chain = following = self.later[reused]
            for _ in range(self._depth - 1):
                lost, chain = np.union1d(lost, chain[chain >= 0]), self.later[chain]
            self._transitions -= int(np.count_nonzero(self.starts[lost]))
            self.starts[lost] = False
            self.earlier[following] = self.earlier[reused] = self.later[reused] = self.successor[reused] = -1
        return lost

    def _begin_chains(self, slots: np.ndarray, obs: Arrays) -> None:
        for key, values in self._newest(obs).items():
            self.obs[key][slots] = values
        for age in range(1, self._depth):
            older = (slots - 1) % self.capacity
            for key in self._stacked:
                self.obs[key][older] = obs[key][:, -1 - age]
            self.later[older], self.earlier[slots], slots = slots, older, older

    def _frames(self, slots: np.ndarray) -> np.ndarray:
        """(slots, depth): where each stack's frames are, oldest first."""
        frames = [slots]
        for _ in range(self._depth - 1):
            frames.append(self.earlier[frames[-1]])
        return np.stack(frames[::-1], 1)

    def _newest(self, obs: Arrays) -> Arrays:
        return obs | {key: obs[key][:, -1] for key in self._stacked}

    def _check_stacks(self, rollout: Rollout) -> None:
        """What follows a true ending is never valued, and recorded data may not have it."""
        for key in self._stacked:
            moved = (rollout.obs[key][:, 1:] != rollout.next_obs[key][:, :-1]).reshape(len(rollout), -1).any(1)
            if (moved & ~rollout.terminated).any():
                raise TrainingError(
                    f"The env declares a stack of {self._depth} frames, but a step did not shift {key!r} by one frame, "
                    "with the newest last. Give the env the attribute frame_stack = 1 to store whole observations."
                )

    def _columns(self) -> Arrays:
        columns = {name: getattr(self, name) for name in _COLUMNS}
        columns |= {f"obs/{key}": array for key, array in self.obs.items()}
        return columns | {f"action/{key}": array for key, array in self.action.items()}


def _refuse_if_too_large(size: int, sample_steps: int, bytes_per_sample: int) -> None:
    """The pages are claimed only as they fill, so without this a run would be killed hours in."""
    available = available_memory()
    if size * bytes_per_sample > available:
        samples = "transitions" if sample_steps == 1 else f"sequences of {sample_steps} steps"
        raise ConfigError(
            f"A replay buffer of {size:,} {samples} needs {byte_size(size * bytes_per_sample)}, but "
            f"{byte_size(available)} of memory is available, enough for {int(0.8 * available / bytes_per_sample):,}. "
            "Lower policy.other.replay_buffer.replay_buffer_size."
        )
