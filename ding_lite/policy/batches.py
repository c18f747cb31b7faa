"""What an update gets: tensors on the policy's device, with one row for each player."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from ding_lite.data.replay import Transitions
from ding_lite.data.sequences import Sequences
from ding_lite.engine.devices import on_device
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.policy.players import Players
from ding_lite.policy.reward_scale import RewardScale
from ding_lite.rl_utils.losses import presence_weights
from ding_lite.rl_utils.returns import nstep_return


@dataclass
class Batch:
    """Transitions, ready for a loss. Observations are prepared, and `reward` sums up to `nstep` steps."""

    obs: Tensors
    action: Tensors
    reward: Tensor
    discount: Tensor  # of the value of `next_obs`: γⁿ, or 0 after a true ending
    next_obs: Tensors
    weight: Tensor | None = None
    # Where players come and go: each row's weight in an actor's loss, and who is there in `next_obs`.
    live: Tensor | None = None
    next_live: Tensor | None = None
    noise: Tensors = field(default_factory=dict)  # from the policy's `draw_noise`
    demo: Tensor | None = None  # with demonstrations: the weights that make a mean over all rows a mean over them


@dataclass
class SequenceBatch:
    """B sequences padded to L steps, end to end. The step after each real one holds its next observation."""

    obs: Tensors  # (B·L·players, ...), as are `action` and `live`
    action: Tensors
    live: Tensor | None
    state: Tensor | None  # (B·players, S), as it was when each sequence was collected
    real: Tensor  # (B, L), as are the next three
    reward: Tensor
    discount: Tensor
    following: Tensor  # the step, out of B·L, whose value `discount` weighs
    weight: Tensor | None  # (B,)
    burn_in: tuple[Tensors, Tensor, Tensor] | None  # observations before the sequences, their state, and who has any
    demo: Tensor | None = None  # (B,), as in `Batch`


@dataclass(frozen=True)
class Preparer:
    """From stored env steps to batches."""

    inputs: Inputs
    players: Players
    reward_scale: RewardScale | None
    device: torch.device

    def scaled(self, reward: np.ndarray) -> np.ndarray:
        return reward * self.reward_scale.factor if self.reward_scale else reward

    def transitions(
        self, read: Transitions, count: int = 1, weight: np.ndarray | None = None, demo: np.ndarray | None = None
    ) -> Iterator[Batch]:
        """`count` equal batches. Reading several small ones together costs little more than one."""
        players = self.players
        obs, next_obs = players.split(read.obs), players.split(read.next_obs)
        reward, discount = self.scaled(read.reward).ravel(), read.discount.repeat(players.count)
        weight = None if weight is None else weight.repeat(players.count)
        live = next_live = None
        if (now := players.live(obs)) is not None:
            live = presence_weights(now.reshape(count, -1)).ravel()
            next_live = np.asarray(players.live(next_obs), np.float32)
            if not players.absence_matters:  # then leaving is an ending, for critics too
                discount, weight = discount * next_live, live if weight is None else weight * live
        action, size = players.rows(read.action), len(reward) // count
        for rows in (slice(start, start + size) for start in range(0, len(reward), size)):
            outcome = self._tensor(reward[rows]), self._tensor(discount[rows]), self._obs(next_obs, rows)
            optional = (x if x is None else self._tensor(x[rows]) for x in (weight, live, next_live, demo))
            weights, here, still_here, shown = optional
            seen, taken = self._obs(obs, rows), self._tensors(action, rows)
            yield Batch(seen, taken, *outcome, weights, here, still_here, demo=shown)

    def sequences(
        self, read: Sequences, gamma: float, nstep: int, weight: np.ndarray | None, demo: np.ndarray | None = None
    ) -> SequenceBatch:
        players, steps = self.players, np.arange(len(read.reward))
        obs, action = players.split(read.obs), players.rows(read.action)
        reward, discount, last = nstep_return(
            steps, self.scaled(read.reward), read.terminated, read.successor, gamma, nstep
        )
        columns = np.isin(steps, read.rows), reward, discount, np.minimum(last + 1, len(steps) - 1)
        live, state, burn_in = players.live(obs), None, None
        if "state" in action:
            state = self._tensor(players.rows({"state": read.first_state})["state"])
        if read.lead_in is not None and read.lead_in_state is not None:
            burn_in = self._obs(read.lead_in), self._tensor(read.lead_in_state), self._tensor(read.has_lead_in)
        real, rewards, discounts, following = (self._tensor(column).view(read.count, -1) for column in columns)
        rows = self._obs(obs), self._tensors(action), None if live is None else self._tensor(live)
        weights, shown = (x if x is None else self._tensor(x) for x in (weight, demo))
        return SequenceBatch(*rows, state, real, rewards, discounts, following, weights, burn_in, shown)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, self.device)

    def _tensors(self, arrays: Arrays, rows: slice = slice(None)) -> Tensors:
        return {key: on_device(array[rows], self.device) for key, array in arrays.items()}

    def _obs(self, obs: Arrays, rows: slice = slice(None)) -> Tensors:
        return self.inputs.forward(self._tensors(obs, rows))
