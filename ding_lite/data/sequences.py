"""Stretches of episodes from a replay buffer, for recurrent networks and multi-step corrections."""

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
    count: int
    lead_in: Arrays | None  # (B · burn_in) observations from before the sequences
    lead_in_state: np.ndarray | None  # (B, S), as it was when the lead-in began
    has_lead_in: np.ndarray  # (B,); the others start from their own first row's stored state

    @property
    def first_state(self) -> np.ndarray:
        """(B, S), as it was when each sequence was collected."""
        return self.action["state"][:: len(self.reward) // self.count].copy()


class SequenceIndex:
    """Cuts a buffer's episodes into sequences of up to `length` steps, each known by its first slot, its head.

    Every step is in exactly one, so drawing heads evenly learns from all steps evenly, and each head has a priority of
    its own. In half of the episodes the first sequence is cut short at random, so that no two steps are always apart.
    """

    def __init__(self, buffer: ReplayBuffer, length: int, burn_in: int) -> None:
        self._buffer, self._length, self._burn_in = buffer, length, burn_in
        self.place = np.zeros(len(buffer.starts), np.int32)  # a head is followed by `length` − 1 − its place steps

    def add(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Take in new transitions. Returns the heads of the sequences that they begin or lengthen."""
        buffer, slots = self._buffer, np.sort(slots)
        earlier = buffer.earlier[slots]
        row = slots.searchsorted(earlier).clip(max=len(slots) - 1)
        is_new, goes_on = slots[row] == earlier, buffer.starts[earlier]
        cut = rng.integers(self._length - max(self._burn_in, 1) + 1, size=len(slots)) * rng.integers(2, size=len(slots))
        first = np.where(goes_on, self.place[earlier] + 1, cut)
        self.place[slots] = discounted_sum(np.where(is_new, 1, first), 1.0, np.where(is_new, row, -1)) % self._length
        before = buffer.walk(slots[goes_on & ~is_new], self._length - 1, backwards=True)
        lengthened = before[np.arange(len(before)), self.is_head(before).argmax(1)]
        return np.union1d(slots[self.is_head(slots)], lengthened)

    def is_head(self, slots: np.ndarray) -> np.ndarray:
        buffer = self._buffer
        return np.asarray(buffer.starts[slots] & ((self.place[slots] == 0) | ~buffer.starts[buffer.earlier[slots]]))

    def steps(self, heads: np.ndarray) -> np.ndarray:
        """(heads, up to length): each sequence's slots, padded with -1."""
        steps = self._buffer.walk(heads, self._length - 1)
        steps = np.where(np.arange(steps.shape[1]) < self._length - self.place[heads, None], steps, -1)
        return steps[:, (steps >= 0).any(0)]

    def read(self, heads: np.ndarray) -> Sequences:
        buffer, burn_in = self._buffer, self._burn_in
        past = buffer.walk(heads, burn_in, backwards=True)
        has_lead_in = ((past >= 0).sum(1) > burn_in) & (burn_in > 0)
        lead_in = lead_in_state = None
        if has_lead_in.any():
            lead_in = buffer.observations(past[:, :0:-1].clip(0).ravel())
            lead_in_state = buffer.action["state"][past[:, -1]]
        steps = np.pad(self.steps(heads), ((0, 0), (0, 1)), constant_values=-1)
        real = steps >= 0
        last = steps[np.arange(len(heads)), real.sum(1) - 1]
        flat, real = np.where(real, steps, buffer.later[last][:, None]).ravel(), real.ravel()
        successor = np.where(real & np.roll(real, -1), np.arange(len(flat)) + 1, -1)
        columns = buffer.observations(flat), take(buffer.action, flat), buffer.reward[flat], buffer.terminated[flat]
        return Sequences(*columns, successor, real.nonzero()[0], len(heads), lead_in, lead_in_state, has_lead_in)
