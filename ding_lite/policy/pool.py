"""A policy's past selves: a pool to train against, and a few fixed snapshots to be rated against."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import Rollout
from ding_lite.policy.base import BasePolicy
from ding_lite.policy.settings import SelfPlayConfig
from ding_lite.utils.resources import require_memory

RESULT = "result"
"""A game's rollouts note this beside each action. On the last row of a game against a past self it holds that self's
number and the player's return, and otherwise zeros."""
_FIXED, _FIXED_SPACING = 6, 3  # the fixed snapshots are the pool's 1st, 3rd, 9th, ... members
_REMEMBERED_GAMES = 200
_LEAST_WEIGHT = 0.01  # so that a beaten opponent is still tried now and then


class OpponentPool(nn.Module):
    """Each acting tensor has a buffer with a row for each slot. The fixed snapshots' slots come after the pool's."""

    number: Tensor  # of the snapshot in each slot, from 1; 0 while it is empty
    env_step: Tensor  # when it was taken
    mean_return: Tensor  # the policy's, in its latest games against that snapshot
    games: Tensor
    extremes: Tensor  # the lowest and highest return of any of those games

    def __init__(self, cfg: SelfPlayConfig, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self._cfg, self._names, slots = cfg, list(weights), cfg.pool_size + _FIXED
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
        """For each slot of the pool, (1 − p)² over the sum (Vinyals et al. 2019). All 0 while the pool is empty."""
        weights = np.maximum((1 - self._win_rates()) ** 2, _LEAST_WEIGHT) * self._is_filled()
        return np.asarray(weights / (weights.sum() or 1))

    def observe(self, policy: BasePolicy, rollout: Rollout) -> Rollout:
        """Tallies its results, takes a snapshot if one is due, and returns it without `RESULT`."""
        action = dict(rollout.action)
        if (results := action.pop(RESULT, None)) is not None and results[:, 0].any():
            self._tally(*results[results[:, 0] > 0].T)
        if policy.clock.train_iter and policy.clock.env_step >= int(self.env_step.max()) + self._cfg.snapshot_freq:
            self._admit(policy.acting_state(), policy.clock.env_step)
        return replace(rollout, action=action)

    def _is_filled(self) -> np.ndarray:
        return self.number[: self._cfg.pool_size].cpu().numpy() > 0

    def _win_rates(self) -> np.ndarray:
        """The mean return's place between the extremes. Where a game is won or lost, that is the share of wins."""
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
        """A full pool loses the member that is easiest to beat."""
        number, taken = int(self.number.max()) + 1, len(self.fixed())
        slots = [int(np.where(self._is_filled(), self._win_rates(), np.inf).argmax())]
        if taken < _FIXED and number == _FIXED_SPACING**taken:
            slots.append(self._cfg.pool_size + taken)
        for slot in slots:
            for name, stored in self.weights_in(slot).items():
                stored.copy_(weights[name])
            self.number[slot], self.env_step[slot], self.mean_return[slot], self.games[slot] = number, env_step, 0, 0
