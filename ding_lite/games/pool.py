"""Snapshots of a policy's earlier weights: a pool of opponents to train against, and a few fixed ones for ratings."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_lite.data.rollout import Rollout
from ding_lite.games.settings import SelfPlayConfig
from ding_lite.policy.base import BasePolicy, RolloutTransform
from ding_lite.policy.env_policy import Policy
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils.resources import require_memory

RESULT = "result"
"""The key, among a rollout's action arrays, of each game's result against a snapshot.

On the last row of such a game it holds the snapshot's number and the player's return, and otherwise zeros.
"""
_FIXED, _FIXED_SPACING = 6, 3  # the fixed snapshots are the pool's 1st, 3rd, 9th, ... members
_REMEMBERED_GAMES = 200
_LEAST_WEIGHT = 0.01  # so that a beaten opponent is still tried now and then


class OpponentPool(RolloutTransform):
    """Keeps snapshots of the policy's weights, and how well the policy does against each.

    Each tensor that acting reads has a buffer with a row for each slot. The fixed snapshots have the last slots.
    """

    Config = SelfPlayConfig
    is_needed_for_acting = True
    carries_over = False

    number: Tensor  # of the snapshot in each slot, from 1; 0 while it is empty
    env_step: Tensor  # when it was taken
    mean_return: Tensor  # the policy's, in its latest games against that snapshot
    games: Tensor
    extremes: Tensor  # the lowest and highest return of any of those games

    def __init__(self, cfg: SelfPlayConfig, policy: BasePolicy) -> None:
        super().__init__()
        weights, slots = policy.acting_state(), cfg.pool_size + _FIXED
        self._cfg = cfg
        self._names = list(weights)
        size = slots * sum(tensor.nbytes for tensor in weights.values())
        require_memory(size, f"A pool of {cfg.pool_size:,} past selves", "Lower policy.self_play.pool_size.")
        for index, tensor in enumerate(weights.values()):
            self.register_buffer(f"weights{index}", tensor.new_zeros(slots, *tensor.shape))
        for name, dtype in dict(number=torch.int64, env_step=torch.int64, mean_return=None, games=None).items():
            self.register_buffer(name, torch.zeros(slots, dtype=dtype))
        self.register_buffer("extremes", torch.zeros(2))

    def weights_in(self, slot: int) -> dict[str, Tensor]:
        return {name: getattr(self, f"weights{index}")[slot] for index, name in enumerate(self._names)}

    def fixed(self) -> dict[int, int]:
        """The env step of each fixed snapshot that has been taken, by its slot."""
        slots = enumerate(zip(self.number.tolist(), self.env_step.tolist()))
        return {slot: step for slot, (number, step) in slots if number and slot >= self._cfg.pool_size}

    def chances(self) -> np.ndarray:
        """The chance of playing each slot of the pool. All are 0 while the pool is empty.

        It is in proportion to (1 − p)², where p is the policy's rate of wins against it (Vinyals et al. 2019).
        """
        weights = np.maximum((1 - self._win_rates()) ** 2, _LEAST_WEIGHT) * self._is_filled()
        return np.asarray(weights / (weights.sum() or 1))

    def forward(self, rollout: Rollout, policy: BasePolicy) -> Rollout:
        """Tally the rollout's results, take a snapshot if one is due, and return the rollout without `RESULT`."""
        action = dict(rollout.action)
        results = action.pop(RESULT)
        if results[:, 0].any():
            self._tally(*results[results[:, 0] > 0].T)
        if policy.clock.train_iter and policy.clock.env_step >= int(self.env_step.max()) + self._cfg.snapshot_freq:
            self._admit(policy.acting_state(), policy.clock.env_step)
        return replace(rollout, action=action)

    def _is_filled(self) -> np.ndarray:
        return self.number[: self._cfg.pool_size].cpu().numpy() > 0

    def _win_rates(self) -> np.ndarray:
        """The policy's win rate against each slot of the pool, smoothed towards ½.

        For returns other than a win or a loss, it is the mean return's place between the lowest and the highest seen.
        """
        (low, high), size = self.extremes.tolist(), self._cfg.pool_size
        mean, games = (each[:size].cpu().numpy().astype(float) for each in (self.mean_return, self.games))
        rates = (mean - low) / (high - low) if high > low else 0.5
        return np.asarray((rates * games + 0.5) / (games + 1))

    def _tally(self, numbers: np.ndarray, returns: np.ndarray) -> None:
        known = self.extremes.tolist() if self.games.any() else []
        self.extremes.copy_(torch.tensor([min(*known, returns.min(), np.inf), max(*known, returns.max(), -np.inf)]))
        for slot, number in enumerate(self.number[: self._cfg.pool_size].tolist()):
            if len(new := returns[numbers == number]):
                self.games[slot] = self.games[slot].clamp(max=_REMEMBERED_GAMES) + len(new)
                self.mean_return[slot] += (float(new.mean()) - self.mean_return[slot]) * len(new) / self.games[slot]

    def _admit(self, weights: dict[str, Tensor], env_step: int) -> None:
        """Add a snapshot. A full pool loses the member that is easiest to beat."""
        number, taken = int(self.number.max()) + 1, len(self.fixed())
        slots = [int(np.where(self._is_filled(), self._win_rates(), np.inf).argmax())]
        if taken < _FIXED and number == _FIXED_SPACING**taken:
            slots.append(self._cfg.pool_size + taken)
        for slot in slots:
            for name, stored in self.weights_in(slot).items():
                stored.copy_(weights[name])
            self.number[slot], self.env_step[slot], self.mean_return[slot], self.games[slot] = number, env_step, 0, 0


def pool_of(policy: BasePolicy) -> OpponentPool:
    pool = policy.rollout_transforms["self_play"]
    assert isinstance(pool, OpponentPool)
    return pool


class SnapshotPolicy:
    """One copy of the policy, which loads each snapshot's weights in turn, so that acting is compiled only once.

    It explores as at the end of a run, so a snapshot plays alike whenever it is asked.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self._source = policy
        self._pool = pool_of(policy)
        # By id, what the copy gets in place of a copy.
        stand_ins: dict[int, Any] = {id(part): None for part in (policy.reward_module, *policy.optimisers)}
        stand_ins[id(policy.rollout_transforms)] = torch.nn.ModuleDict()
        stand_ins[id(policy.rng)] = rng
        stand_ins[id(policy.clock)] = Clock(env_step=2**62)
        stand_ins[id(policy.threads)] = policy.threads
        self.policy = copy.deepcopy(policy, stand_ins)
        self.policy.compiler.skips_watching = policy.compiler.skips_watching
        self._weights = self.policy.state_dict(keep_vars=True)

    @torch.no_grad()
    def become(self, slot: int | None) -> Policy:
        """Load the weights of the snapshot in `slot`, or for None the policy's current ones, and return the copy."""
        weights = self._source.acting_state() if slot is None else self._pool.weights_in(slot)
        for name, value in weights.items():
            if name in self._weights:
                self._weights[name].copy_(value)
        return self.policy
