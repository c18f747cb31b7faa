"""The batches that `update` gets: tensors on the policy's device, with one row for each player."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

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
from ding_lite.policy.stacks import Stack, Stackable
from ding_lite.rl_utils.losses import presence_weights
from ding_lite.rl_utils.returns import nstep_return


@dataclass
class Batch:
    """B transitions, ready for a loss. Observations are prepared, and `reward` sums up to `nstep` steps."""

    obs: Tensors
    action: Tensors
    reward: Tensor
    discount: Tensor  # of the value of `next_obs`: γⁿ, or 0 after a true ending
    next_obs: Tensors
    weight: Tensor | None = None  # each row's weight in a value loss: from priorities, and 0 for an absent agent
    live: Tensor | None = None  # in a team with absences: each row's weight in an actor's loss, 0 if absent
    next_live: Tensor | None = None  # and 1 for each agent that is present in `next_obs`, or else 0
    noise: Tensors = field(default_factory=dict)  # from the policy's `draw_noise`
    demo: Tensor | None = None  # weights that turn a mean over all rows into the mean over the demonstrations


class StoredBatch(Stackable):
    """A `Batch` whose `arrays` are still in NumPy, with the observations as they were stored.

    A compiled update prepares them itself, so that no torch code runs. Any other reader gets `prepared`'s fields.
    """

    def __init__(self, arrays: Batch, preparer: "Preparer") -> None:
        self.arrays = arrays
        self._preparer = preparer

    @cached_property
    def prepared(self) -> Batch:
        return self._preparer.prepared(self.arrays)

    @property
    def was_read(self) -> bool:
        """Whether the tensors have been handed out, and so may have been changed."""
        return "prepared" in vars(self)

    def __getattr__(self, name: str) -> Any:
        if name not in Batch.__dataclass_fields__:
            raise AttributeError(name)
        return getattr(self.prepared, name)


class BurnIn(NamedTuple):
    """The burn-in steps before each of B sequences, which are replayed to refresh its stored recurrent state."""

    obs: Tensors  # (B·steps, ...)
    state: Tensor  # (B, S), as stored at the first of those steps
    is_available: Tensor  # (B,); false where the episode or the buffer has too few earlier steps


@dataclass
class SequenceBatch:
    """A batch of B sequences, each padded to L steps and laid end to end, for a recurrent or multi-step loss.

    The step after each real one holds its next observation. S is the size of the recurrent state.
    """

    obs: Tensors  # (B·L·players, ...), as are `action` and `live`
    action: Tensors
    live: Tensor | None
    state: Tensor | None  # (B·players, S): the recurrent state stored at each sequence's first step
    real: Tensor  # (B, L), as are the next three; false for padding
    reward: Tensor
    discount: Tensor
    following: Tensor  # the index, out of B·L, of the step to bootstrap from
    weight: Tensor | None  # (B,)
    burn_in: BurnIn | None
    demo: Tensor | None = None  # (B,), as in `Batch`


@dataclass(frozen=True)
class Preparer:
    """Turns stored env steps into batches: splits teams into rows, scales rewards and prepares observations."""

    inputs: Inputs
    players: Players
    reward_scale: RewardScale | None
    device: torch.device

    def scaled(self, reward: np.ndarray) -> np.ndarray:
        return reward * self.reward_scale.factor if self.reward_scale else reward

    def transitions(
        self, read: Transitions, count: int = 1, weight: np.ndarray | None = None, demo: np.ndarray | None = None
    ) -> Iterator[StoredBatch]:
        """Yield the transitions `read` as `count` equal batches. Preparing several costs little more than one."""
        players = self.players
        obs, next_obs = players.split(read.obs), players.split(read.next_obs)
        action = players.rows(read.action)
        reward = self.scaled(read.reward).ravel()
        discount = read.discount.repeat(players.count)
        if weight is not None:
            weight = weight.repeat(players.count)
        live = next_live = None
        is_present = players.live(obs)
        if is_present is not None:
            live = presence_weights(is_present.reshape(count, -1)).ravel()
            next_live = np.asarray(players.live(next_obs), np.float32)
            if not players.absence_matters:  # then leaving is an ending, for critics too
                discount = discount * next_live
                weight = live if weight is None else weight * live
        size = len(reward) // count
        whole = Batch(obs, action, reward, discount, next_obs, weight, live, next_live, {}, demo)  # type: ignore[arg-type]
        for place in range(count):
            stack = Stack(whole, size, count, place)
            batch = StoredBatch(stack.next_batches(1), self)
            batch.stack = stack
            yield batch

    def prepared(self, stored: Batch) -> Batch:
        """The batch with its arrays as tensors on the device, and its observations prepared for the networks."""

        def placed(item: Any) -> Any:
            if isinstance(item, dict):
                return {key: placed(part) for key, part in item.items()}
            return self._tensor(item) if isinstance(item, np.ndarray) else item

        batch = Batch(**placed(vars(stored)))
        batch.obs, batch.next_obs = self.inputs.forward(batch.obs), self.inputs.forward(batch.next_obs)
        return batch

    def sequences(
        self, read: Sequences, gamma: float, nstep: int, weight: np.ndarray | None, demo: np.ndarray | None = None
    ) -> SequenceBatch:
        players = self.players
        obs = players.split(read.obs)
        action = players.rows(read.action)
        steps = np.arange(len(read.reward))
        reward, discount, last = nstep_return(
            steps, self.scaled(read.reward), read.terminated, read.successor, gamma, nstep, read.duration
        )
        state = burn_in = None
        if "state" in action:
            state = self._tensor(players.rows({"state": read.first_state})["state"])
        if read.lead_in is not None and read.lead_in_state is not None:
            burn_in = BurnIn(self._obs(read.lead_in), self._tensor(read.lead_in_state), self._tensor(read.has_lead_in))

        def by_sequence(column: np.ndarray) -> Tensor:
            return self._tensor(column).view(read.count, -1)

        return SequenceBatch(
            obs=self._obs(obs),
            action=self._tensors(action),
            live=self._optional(players.live(obs)),
            state=state,
            real=by_sequence(np.isin(steps, read.rows)),
            reward=by_sequence(reward),
            discount=by_sequence(discount),
            following=by_sequence(np.minimum(last + 1, len(steps) - 1)),
            weight=self._optional(weight),
            burn_in=burn_in,
            demo=self._optional(demo),
        )

    def _optional(self, array: np.ndarray | None) -> Tensor | None:
        return None if array is None else on_device(array, self.device)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return on_device(array, self.device)

    def _tensors(self, arrays: Arrays) -> Tensors:
        return {key: on_device(array, self.device) for key, array in arrays.items()}

    def _obs(self, obs: Arrays) -> Tensors:
        return self.inputs.forward(self._tensors(obs))
