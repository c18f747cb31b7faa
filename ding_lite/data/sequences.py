"""Stretches of episodes from a replay buffer, for recurrent networks and multi-step corrections."""

from dataclasses import dataclass

import numpy as np

from ding_lite.data.replay import ReplayBuffer
from ding_lite.data.rollout import take
from ding_lite.envs.layout import Arrays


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


def read_sequences(buffer: ReplayBuffer, slots: np.ndarray, length: int, burn_in: int) -> Sequences:
    """Up to `length` steps from each slot. One that lies within `burn_in` steps of its episode's start is moved to
    that start, where the state is exact, so that an episode's first steps are learnt too."""
    past = buffer.walk(slots, burn_in, backwards=True)
    depth = (past >= 0).sum(1) - 1
    earliest, has_lead_in = past[np.arange(len(slots)), depth], (depth == burn_in) & (burn_in > 0)
    lead_in = lead_in_state = None
    if has_lead_in.any():
        lead_in, lead_in_state = buffer.observations(past[:, :0:-1].clip(0).ravel()), buffer.action["state"][earliest]
    steps = buffer.walk(np.where(has_lead_in, slots, earliest), length - 1)
    steps = np.pad(steps, ((0, 0), (0, 1)), constant_values=-1)
    real = steps >= 0
    last = steps[np.arange(len(slots)), real.sum(1) - 1]
    flat, real = np.where(real, steps, buffer.later[last][:, None]).ravel(), real.ravel()
    successor = np.where(real & np.roll(real, -1), np.arange(len(flat)) + 1, -1)
    columns = buffer.observations(flat), take(buffer.action, flat), buffer.reward[flat], buffer.terminated[flat]
    return Sequences(*columns, successor, real.nonzero()[0], len(slots), lead_in, lead_in_state, has_lead_in)
