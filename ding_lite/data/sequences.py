"""Reads sequences of consecutive steps from a replay buffer, for recurrent networks and multi-step corrections."""

from dataclasses import dataclass

import numpy as np

from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import take
from ding_lite.envs.contract.layout import Arrays
from ding_lite.rl_utils.returns import discounted_sum


@dataclass
class Sequences:
    """B sequences, padded to one length and laid end to end as flat rows.

    `rows` lists the rows that are transitions. The row after each holds its next observation.
    """

    obs: Arrays
    action: Arrays
    reward: np.ndarray
    terminated: np.ndarray
    successor: np.ndarray
    rows: np.ndarray
    count: int  # B
    lead_in: Arrays | None  # the B·burn_in observations before the sequences, which refresh the recurrent state
    lead_in_state: np.ndarray | None  # (B, S): the recurrent state stored at the lead-in's first step
    has_lead_in: np.ndarray  # (B,); a sequence without one starts from `first_state`
    duration: np.ndarray | None = None  # of each row, in typical steps

    @property
    def first_state(self) -> np.ndarray:
        """The recurrent state stored at each sequence's first step, (B, S)."""
        return self.action["state"][:: len(self.reward) // self.count].copy()


class SequenceIndex:
    """Cuts a buffer's episodes into sequences of up to `length` steps, each known by its first slot, its head.

    Every step is in exactly one, so drawing heads evenly learns from all steps evenly, and each head has a priority of
    its own. In half of the episodes the first sequence is cut short at random, so that no two steps are always apart.
    """

    def __init__(self, buffer: ReplayBuffer, length: int, burn_in: int) -> None:
        self._buffer = buffer
        self._length = length
        self._burn_in = burn_in
        # Each slot's position in its sequence. A sequence that is cut short begins at a position above 0.
        self.place = np.zeros(len(buffer.starts), np.int32)

    def add(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Take in new transitions. Returns the heads of the sequences that they begin or lengthen."""
        buffer = self._buffer
        slots = np.sort(slots)
        earlier = buffer.earlier[slots]
        earlier_row = slots.searchsorted(earlier).clip(max=len(slots) - 1)
        follows_new = slots[earlier_row] == earlier  # the step before is among `slots` too
        follows_any = buffer.starts[earlier]
        # An episode's first step gets a random position half of the time, and otherwise 0.
        cut = rng.integers(self._length - max(self._burn_in, 1) + 1, size=len(slots))
        cut *= rng.integers(2, size=len(slots))
        first_place = np.where(follows_any, self.place[earlier] + 1, cut)
        # Count on from there along each run of new steps.
        increments = np.where(follows_new, 1, first_place)
        self.place[slots] = discounted_sum(increments, 1.0, np.where(follows_new, earlier_row, -1)) % self._length
        before = buffer.walk(slots[follows_any & ~follows_new], self._length - 1, backwards=True)
        lengthened = before[np.arange(len(before)), self.is_head(before).argmax(1)]
        return np.union1d(slots[self.is_head(slots)], lengthened)

    def is_head(self, slots: np.ndarray) -> np.ndarray:
        buffer = self._buffer
        return np.asarray(buffer.starts[slots] & ((self.place[slots] == 0) | ~buffer.starts[buffer.earlier[slots]]))

    def steps(self, heads: np.ndarray) -> np.ndarray:
        """The slots of the sequences that begin at `heads`: (heads, up to length), padded with -1."""
        steps = self._buffer.walk(heads, self._length - 1)
        steps = np.where(np.arange(steps.shape[1]) < self._length - self.place[heads, None], steps, -1)
        return steps[:, (steps >= 0).any(0)]

    def read(self, heads: np.ndarray) -> Sequences:
        buffer = self._buffer
        burn_in = self._burn_in
        past = buffer.walk(heads, burn_in, backwards=True)
        has_lead_in = ((past >= 0).sum(1) > burn_in) & (burn_in > 0)
        lead_in = lead_in_state = None
        if has_lead_in.any():
            lead_in = buffer.observations(past[:, :0:-1].clip(0).ravel())
            lead_in_state = buffer.action["state"][past[:, -1]]
        steps = np.pad(self.steps(heads), ((0, 0), (0, 1)), constant_values=-1)
        is_real = steps >= 0
        last = steps[np.arange(len(heads)), is_real.sum(1) - 1]
        # Padding repeats the slot of the observation that follows the sequence's last step.
        slots = np.where(is_real, steps, buffer.later[last][:, None]).ravel()
        is_real = is_real.ravel()
        return Sequences(
            obs=buffer.observations(slots),
            action=take(buffer.action, slots),
            reward=buffer.reward[slots],
            terminated=buffer.terminated[slots],
            successor=np.where(is_real & np.roll(is_real, -1), np.arange(len(slots)) + 1, -1),
            rows=is_real.nonzero()[0],
            count=len(heads),
            lead_in=lead_in,
            lead_in_state=lead_in_state,
            has_lead_in=has_lead_in,
            duration=None if buffer.duration is None else buffer.duration[slots],
        )
