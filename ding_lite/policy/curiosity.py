"""Exploration bonuses: RND (Burda et al. 2019), and NovelD (Zhang et al. 2021)."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.model.novelty import RandomDistillation
from ding_lite.policy.base import BasePolicy, Metrics, RolloutTransform
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import CuriosityConfig
from ding_lite.rl_utils.moments import RunningMoments

_ROWS = 128  # in one pass through the networks
_MEMORY = 10_000  # env steps that the running statistics of bonuses and costs remember
_MOST_VISITS = 10_000  # that an episode remembers
_PRIZE_SHARE = 0.05
_DENSE = 0.1  # the share of steps with a gain, from which the env's own reward keeps an agent moving


def noveld(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """NovelD's bonus, max(n(s′) − n(s)/2, 0), from the novelty n `before` and `after` each step."""
    return np.asarray(np.maximum(after - before / 2, 0))


class Visits:
    """Hashes of the observations that each env's current episode has visited.

    Checkpoints leave them out, since a resumed run begins new episodes.
    """

    def __init__(self) -> None:
        self._seen = defaultdict[int, set[int]](set)

    def are_first(self, rollout: Rollout) -> np.ndarray:
        """Whether each row leads to an observation that is new to its episode."""
        found, starts = np.empty(len(rollout), bool), iter(_hashes(take(rollout.obs, np.flatnonzero(rollout.first))))
        steps = zip(rollout.env_id.tolist(), rollout.first.tolist(), _hashes(rollout.next_obs))
        for row, (env_id, begins, key) in enumerate(steps):
            seen = self._seen[env_id]
            if begins or len(seen) >= _MOST_VISITS:
                seen = self._seen[env_id] = {next(starts)} if begins else set()
            found[row] = key not in seen
            seen.add(key)
        return found


def _hashes(obs: Arrays) -> list[int]:
    return [hash(tuple(field.tobytes() for field in row)) for row in zip(*obs.values())]


class BonusSize(nn.Module):
    """Tracks the env's rewards, and returns the standard deviation to give the exploration bonus, in their units.

    That is a share of the prize (the typical size of a nonzero reward) plus the spread of the costs (the negative
    rewards). The first term leaves the prize worth more than exploring. The second outweighs the costs that would stop
    an agent from moving before it has found the prize, and fades as positive rewards become common. The prize is
    √(E[r⁴] / E[r²]), which does not shrink with its rarity, and is 1 until there has been a reward.
    """

    def __init__(self) -> None:
        super().__init__()
        self.rewards, self.squares = RunningMoments(), RunningMoments()
        self.costs, self.spread = RunningMoments(memory=_MEMORY), RunningMoments(memory=_MEMORY)
        self.gains = RunningMoments(memory=_MEMORY)

    def forward(self, reward: np.ndarray) -> float:
        self.rewards.update(reward := reward.ravel().astype(np.float64))
        self.squares.update(reward * reward)
        self.costs.update(cost := np.minimum(reward, 0))
        self.spread.update(np.abs(cost - self.costs.mean))
        self.gains.update((reward > 0).astype(np.float64))
        prize = self.squares.root_mean_square / self.rewards.root_mean_square
        return _PRIZE_SHARE * prize + float(self.spread.mean) * max(0.0, 1 - float(self.gains.mean) / _DENSE)

    def correction(self, reward: np.ndarray) -> float:
        """The factor that corrects all the bonuses so far, if `reward` holds the first nonzero rewards; else 1."""
        if not self.squares.count or self.squares.mean or not reward.any():
            return 1.0
        squares = reward.ravel().astype(np.float64) ** 2
        return math.sqrt(squares.dot(squares) / squares.sum())


class Curiosity(RolloutTransform):
    """Adds a bonus for novelty to the rewards. Its mean is 0, so it pays neither to end nor to prolong episodes."""

    Config = CuriosityConfig
    changes_rewards = True

    def __init__(self, cfg: CuriosityConfig, policy: Policy) -> None:
        super().__init__()
        self._cfg = cfg
        self.network = policy.placed(RandomDistillation(policy.spec.obs, policy.cfg.model.float_images))
        self.optimiser = policy.adam(self.network.predictor.parameters(), cfg.learning_rate)
        self.bonuses = RunningMoments(memory=_MEMORY)
        self.size = BonusSize()
        self._compiler = policy.compiler.sibling()
        self._visits = Visits()
        self._metrics: dict[str, float] = {}

    def forward(self, rollout: Rollout, policy: BasePolicy) -> Rollout:
        if not len(rollout):
            return rollout
        self.network.inputs.observe(rollout.next_obs)
        bonus = novelty = self._novelty(rollout.next_obs, policy)
        if self._cfg.type == "noveld":
            before, first_rows = novelty[rollout.predecessor], np.flatnonzero(rollout.predecessor < 0)
            before[first_rows] = self._novelty(take(rollout.obs, first_rows), policy)
            bonus = noveld(before, novelty)
        # Paid at every visit, a bonus would teach the agent to stand still wherever its view is the most novel.
        bonus = bonus * self._visits.are_first(rollout)
        self._learn(rollout.next_obs, policy)
        self.bonuses.update(bonus)
        share_left = 1 - (policy.clock.progress or 0.0) if self._cfg.decay else 1
        size = self._cfg.weight * share_left * self.size(rollout.reward)
        bonus = (bonus - self.bonuses.mean) * (size / (math.sqrt(self.bonuses.variance) or 1.0))
        self._metrics.update(novelty=float(novelty.mean()), curiosity_bonus=float(np.abs(bonus).mean()))
        return rollout.with_reward((rollout.reward.T + bonus).T)

    def see_recorded(self, data: Rollout) -> None:
        self.size(data.reward)

    def past_reward_factor(self, rollout: Rollout) -> float:
        """The factor that corrects the earlier bonuses when the env's first nonzero reward comes, and otherwise 1.

        Until that reward, the size of the env's rewards is a guess.
        """
        return self.size.correction(rollout.reward)

    def metrics(self) -> dict[str, float]:
        return self._metrics

    def _novelty(self, obs: Arrays, policy: BasePolicy) -> np.ndarray:
        parts = []
        for start in range(0, rows_in(obs), _ROWS):
            part = {key: array[start : start + _ROWS] for key, array in obs.items()}
            compiled = self._compiler.act(self, _errors, None, part, policy.threads)
            with torch.no_grad():
                parts.append(compiled["error"] if compiled else self.network(policy.tensors(part)).cpu().numpy())
        return np.sqrt(np.concatenate(parts))

    def _learn(self, obs: Arrays, policy: BasePolicy) -> None:
        """Train the predictor for one shuffled pass over `obs`. The last batch is filled up from the first rows."""
        rows = rows_in(obs)
        for batch in np.resize(policy.rng.permutation(rows), (math.ceil(rows / _ROWS), _ROWS)):
            tensors = policy.tensors(take(obs, policy.shard.part(batch)))
            policy.run_update(self._compiler, self, self._update, tensors)

    def _update(self, obs: Tensors) -> Metrics:
        loss = self.network(obs).mean()
        return self.optimiser.step(loss, curiosity_loss=loss)


def _errors(curiosity: Curiosity, _: Any, obs: dict[str, Tensor]) -> Tensors:
    return {"error": curiosity.network(obs)}
