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
from ding_lite.rl_utils.returns import UNTIMED, nstep_return
from ding_lite.utils.errors import ConfigError, TrainingError, byte_size
from ding_lite.utils.resources import available_memory

_LINKS = ("earlier", "later", "successor")
_COLUMN_BYTES = 30  # of a slot's reward, two flags and three links


@dataclass
class Transitions:
    """A batch of n-step transitions. `reward` sums up to n steps, and `next_obs` follows the last of them.

    `discount` multiplies the value of `next_obs`: γⁿ, or 0 after a true ending.
    """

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
        """Make room for `size` samples of `sample_steps` transitions each.

        `obs` and `action` are example batches. A uint8 field whose first axis has length `frame_stack` is a stack of
        frames. `kept` holds transitions that are never overwritten, such as demonstrations. They get the slots
        `self.kept`, past the ring, where `draw` and `state` do not reach.
        """
        self.capacity = capacity = size * sample_steps
        self._stacked = [
            key
            for key, array in obs.items()
            if frame_stack > 1 and array.dtype == np.uint8 and array.ndim > 2 and array.shape[1] == frame_stack
        ]
        self._depth = frame_stack if self._stacked else 1
        obs = self._newest_frames(obs)
        bytes_per_slot = sum(array[0].nbytes for array in (*obs.values(), *action.values())) + _COLUMN_BYTES
        _refuse_if_too_large(size, sample_steps, bytes_per_slot * sample_steps)
        if kept is not None:
            kept_chains = int(np.count_nonzero(kept.predecessor < 0))
            capacity += len(kept) + self._depth * kept_chains
        self.obs = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in obs.items()}
        self.action = {key: np.zeros((capacity, *array.shape[1:]), array.dtype) for key, array in action.items()}
        self.reward = np.zeros((capacity, *reward_shape), np.float32)
        self.terminated = np.zeros(capacity, bool)
        # These two are made when the first such rollout comes.
        self.duration: np.ndarray | None = None
        self.cost: np.ndarray | None = None
        self._cost_prices: np.ndarray | float = 0.0  # at which the costs have been taken off `reward`
        # The links are -1 where there is none; writes to -1 land in a spare last entry.
        self.starts = np.zeros(capacity + 1, bool)  # a transition starts here
        self.earlier = np.full(capacity + 1, -1)  # the slot before this one in its chain
        self.later = np.full(capacity + 1, -1)  # the slot after it
        self.successor = np.full(capacity + 1, -1)  # `later`, where a transition starts there too
        self._written = 0  # slots ever used; a slot's serial number modulo the capacity is its place
        self._transitions = 0
        self._latest_serial = np.full(0, -1)  # for each env, the serial number of its latest observation's slot
        self.kept = np.full(0, -1) if kept is None else self._keep(kept, frame_stack)

    def __len__(self) -> int:
        return self._transitions

    @property
    def used(self) -> int:
        """The number of the ring's slots that have been written to."""
        return min(self._written, self.capacity)

    @property
    def most_at_once(self) -> int:
        """The most rows that one call of `add` takes."""
        return self.capacity // (self._depth + 1)

    def add(self, rollout: Rollout) -> tuple[np.ndarray, np.ndarray]:
        """Store a rollout. Returns the slots of the transitions that it overwrote, and the slots of its own."""
        self._check_stacks(rollout)
        capacity = self.capacity
        depth = self._depth
        env_id = rollout.env_id
        previous = rollout.predecessor
        new_envs = env_id.max() + 1 - len(self._latest_serial)
        if new_envs > 0:
            self._latest_serial = np.append(self._latest_serial, np.full(new_envs, -1))
        # A row's observation is already stored as an earlier row's next one, unless the row begins an episode, or
        # continues one whose latest slot this call may overwrite.
        has_no_previous = previous < 0
        inherited = self._latest_serial[env_id]
        oldest_safe = max(0, self._written + (depth + 1) * len(rollout) - capacity)
        needs_slots = has_no_previous & (rollout.first | (inherited < oldest_safe))
        # `start` is the slot of each row's observation, and `after` that of its next observation.
        after = self._written - 1 + (needs_slots * depth + 1).cumsum()
        stored_at = np.where(has_no_previous, inherited, after[previous])
        start = np.where(needs_slots, after - 1, stored_at) % capacity
        self._latest_serial[env_id] = after  # each env's last row wins
        lost = self._release(int(after[-1]) + 1)
        after %= capacity
        self.later[start], self.earlier[after] = after, start
        self.reward[start] = rollout.reward
        self.terminated[start] = rollout.terminated
        self._make_room_for(rollout.duration, rollout.cost)
        if self.duration is not None:
            self.duration[start] = UNTIMED if rollout.duration is None else rollout.duration
        if self.cost is not None:
            self.cost[start] = rollout.cost
        for key, array in self.action.items():
            array[start] = rollout.action[key]
        for key, values in self._newest_frames(rollout.next_obs).items():
            self.obs[key][after] = values
        rows = needs_slots.nonzero()[0]
        if len(rows):
            self._begin_chains(start[rows], take(rollout.obs, rows))
        if depth > 1:  # a stack whose older frames were just overwritten cannot be read
            start = start[(self._frames(start) >= 0).all(1)]
        self.starts[start] = True
        self.successor[self.earlier[start]] = start
        self.successor[-1] = -1
        self._transitions += len(start)
        return lost, start

    def reprice(self, prices: np.ndarray) -> None:
        """Make each stored reward the env's, less its costs at these prices. `add` takes rewards at the same prices."""
        change = prices - self._cost_prices
        if self.cost is not None and change.any():
            self.reward[: self.used] -= self.cost[: self.used] @ change.astype(np.float32)
        self._cost_prices = prices

    def draw(self, rng: np.random.Generator, count: int) -> np.ndarray:
        """Draw `count` slots that start a transition, uniformly and with replacement."""
        slots = rng.integers(self.used, size=count * self.used // self._transitions + 16)
        found = slots[self.starts[slots]]
        return found[:count] if len(found) >= count else np.concatenate([found, self.draw(rng, count - len(found))])

    def retire(self, slots: np.ndarray) -> None:
        """Stop drawing these distinct slots. The n-step returns of earlier slots still pass through them."""
        self._transitions -= int(np.count_nonzero(self.starts[slots]))
        self.starts[slots] = False

    def read(self, slots: np.ndarray, gamma: float, nstep: int) -> Transitions:
        """Copies of the transitions that start at `slots`."""
        columns = self.reward, self.terminated, self.successor
        reward, discount, last = nstep_return(slots, *columns, gamma, nstep, self.duration)
        obs, next_obs = self.observations(slots), self.observations(self.later[last])
        return Transitions(obs, take(self.action, slots), reward, discount, next_obs)

    def observations(self, slots: np.ndarray) -> Arrays:
        frames = self._frames(slots) if self._stacked else slots
        return {key: array.take(frames if key in self._stacked else slots, axis=0) for key, array in self.obs.items()}

    def walk(self, slots: np.ndarray, steps: int, backwards: bool = False) -> np.ndarray:
        """Follow each slot's episode for up to `steps` transitions, forwards or `backwards`, and return their slots.

        The result is (slots, up to steps + 1). Each row begins with the slot itself, and is padded with -1.
        """
        columns = [slots]
        for _ in range(steps):
            if backwards:
                earlier = self.earlier[columns[-1]]
                reached = np.where(self.starts[earlier], earlier, -1)
            else:
                reached = self.successor[columns[-1]]
            if reached.max(initial=-1) < 0:
                break
            columns.append(reached)
        return np.stack(columns, 1)

    def state(self) -> Arrays:
        """The arrays to save, as views of the used slots. Running episodes are not continued after `restore`."""
        columns = {name: array[: self.used] for name, array in self._columns().items()}
        prices = {} if self.cost is None else {"cost_prices": np.array(self._cost_prices)}
        return {"written": np.array(self._written)} | columns | prices

    def restore(self, state: Mapping[str, np.ndarray]) -> None:
        self._written = int(state["written"])
        self._make_room_for(state.get("duration"), state.get("cost"))
        self._cost_prices = state.get("cost_prices", 0.0)
        for name, array in self._columns().items():
            is_new_mask = name == f"obs/{MASK}" and name not in state  # steps saved with no mask allowed all
            array[: self.used] = True if is_new_mask else state[name]
        self._transitions = int(np.count_nonzero(self.starts[: self.capacity]))

    def _keep(self, rollout: Rollout, frame_stack: int) -> np.ndarray:
        """Store `rollout` in the slots past the ring, which are never overwritten, and return its transitions' slots.

        It is linked in a buffer of its own first, and copied from there.
        """
        apart = ReplayBuffer(len(self.reward) - self.capacity, rollout.obs, rollout.action, frame_stack)
        _, slots = apart.add(rollout)
        self._make_room_for(rollout.duration, rollout.cost)
        columns = self._columns()
        for name, array in apart._columns().items():
            array = array[: apart.capacity]
            if name in _LINKS:
                array = np.where(array < 0, -1, array + self.capacity)
            columns[name][self.capacity : self.capacity + apart.capacity] = array
        return slots + self.capacity

    def _make_room_for(self, duration: np.ndarray | None, cost: np.ndarray | None) -> None:
        if duration is not None and self.duration is None:
            self.duration = np.full(len(self.reward), UNTIMED, np.float32)
        if cost is not None and self.cost is None:
            self.cost = np.zeros((len(self.reward), cost.shape[1]), np.float32)

    def _release(self, written: int) -> np.ndarray:
        """Free old slots until `written` have been handed out. Returns the slots whose transitions are lost.

        Those are the freed slots, and the later ones whose stacks of frames reach back into them.
        """
        reused = np.arange(max(self._written, self.capacity), written) % self.capacity
        self._written = written
        lost = reused
        if len(reused):
            chain = following = self.later[reused]
            for _ in range(self._depth - 1):
                lost = np.union1d(lost, chain[chain >= 0])
                chain = self.later[chain]
            self._transitions -= int(np.count_nonzero(self.starts[lost]))
            self.starts[lost] = False
            self.earlier[following] = self.earlier[reused] = self.later[reused] = self.successor[reused] = -1
        return lost

    def _begin_chains(self, slots: np.ndarray, obs: Arrays) -> None:
        """Store the first observation of each new chain at `slots`, and its older frames in the slots before."""
        for key, values in self._newest_frames(obs).items():
            self.obs[key][slots] = values
        for age in range(1, self._depth):
            older = (slots - 1) % self.capacity
            for key in self._stacked:
                self.obs[key][older] = obs[key][:, -1 - age]
            self.later[older], self.earlier[slots] = slots, older
            slots = older

    def _frames(self, slots: np.ndarray) -> np.ndarray:
        """The slots that hold each observation's stacked frames, oldest first: (slots, frames in a stack)."""
        frames = [slots]
        for _ in range(self._depth - 1):
            frames.append(self.earlier[frames[-1]])
        return np.stack(frames[::-1], 1)

    def _newest_frames(self, obs: Arrays) -> Arrays:
        return obs | {key: obs[key][:, -1] for key in self._stacked}

    def _check_stacks(self, rollout: Rollout) -> None:
        """Raise unless each step shifts its stacks by one frame. After a true ending `next_obs` may be anything."""
        for key in self._stacked:
            is_unshifted = (rollout.obs[key][:, 1:] != rollout.next_obs[key][:, :-1]).reshape(len(rollout), -1).any(1)
            if (is_unshifted & ~rollout.terminated).any():
                raise TrainingError(
                    f"The env declares a stack of {self._depth} frames, but a step did not shift {key!r} by one frame, "
                    "with the newest last. Give the env the attribute frame_stack = 1 to store whole observations."
                )

    def _columns(self) -> Arrays:
        columns: Arrays = {
            "reward": self.reward,
            "terminated": self.terminated,
            "starts": self.starts,
            "earlier": self.earlier,
            "later": self.later,
            "successor": self.successor,
        }
        optional = {"duration": self.duration, "cost": self.cost}
        columns |= {name: array for name, array in optional.items() if array is not None}
        columns |= {f"obs/{key}": array for key, array in self.obs.items()}
        return columns | {f"action/{key}": array for key, array in self.action.items()}


def _refuse_if_too_large(size: int, sample_steps: int, bytes_per_sample: int) -> None:
    """Raise if the full buffer would not fit in memory. Pages are claimed as they fill, so it would fail hours in."""
    available = available_memory()
    if size * bytes_per_sample > available:
        samples = "transitions" if sample_steps == 1 else f"sequences of {sample_steps} steps"
        raise ConfigError(
            f"A replay buffer of {size:,} {samples} needs {byte_size(size * bytes_per_sample)}, but "
            f"{byte_size(available)} of memory is available, enough for {int(0.8 * available / bytes_per_sample):,}. "
            "Lower policy.other.replay_buffer.replay_buffer_size."
        )
