"""REINFORCE (Williams 1992): a policy gradient weighted by the discounted returns of whole episodes.

There is no critic to bootstrap from, so a time limit counts as a true ending.
"""

from collections.abc import Iterator
from typing import Literal

import numpy as np
from torch import Tensor, nn

from ding_lite.config.schema import DISCOUNT_FACTORS, BatchSize, Count, Fraction, Positive, Schema
from ding_lite.data.rollout import Rollout
from ding_lite.model.inputs import Tensors
from ding_lite.policy.data_plan import Collection, DataPlan, Rollouts
from ding_lite.policy.on_policy import Evaluated, GradientConfig, Minibatch, OnPolicyLearnConfig, PolicyGradient
from ding_lite.rl_utils.returns import discounted_sum, step_discounts


class PGLearnConfig(OnPolicyLearnConfig):
    batch_size: BatchSize = 1024
    learning_rate: Positive = 3e-3
    ignore_done: Literal[False] = False


class PGCollectConfig(Schema):
    search_space = dict(discount_factor=DISCOUNT_FACTORS)
    n_episode: Count = 8
    """Episodes finished in one collection."""
    discount_factor: Fraction = 0.99
    """The discount γ of future rewards, for each step."""


class PGConfig(GradientConfig):
    learn: PGLearnConfig = PGLearnConfig()
    collect: PGCollectConfig = PGCollectConfig()  # type: ignore[assignment]

    def data_plan(self) -> DataPlan:
        return self._plan(Rollouts(), Collection(self.collect.n_episode, key="n_episode"))


class PGPolicy(PolicyGradient):
    Config = PGConfig
    cfg: PGConfig

    def build(self, model: nn.Module | None) -> None:
        super().build(model)
        self._unfinished: list[Rollout] = []

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        """One pass over the finished episodes. The rows of episodes that are still running wait for a later call."""
        rollout = Rollout.joined([*self._unfinished, rollout])
        # Summing a flag backwards along each episode spreads it from the last row to all the rows.
        is_finished = discounted_sum(rollout.done, 1.0, rollout.successor) > 0
        is_running = discounted_sum(rollout.is_latest & ~rollout.done, 1.0, rollout.successor) > 0
        # In place, since the compiler takes a new value of an attribute for a change to the policy.
        self._unfinished[:] = [rollout.select(np.flatnonzero(is_running))]
        episodes = rollout.select(np.flatnonzero(is_finished))
        if episodes:
            discounts = step_discounts(self.plan.gamma, episodes.duration)
            returns = discounted_sum(self.prepare.scaled(episodes.reward), discounts, episodes.successor)
            estimates = [returns, np.zeros_like(returns), returns]  # advantages, values and value targets
            yield from self.one_pass(episodes, self.log_probs(episodes), estimates, self.cfg.learn.sequence_len)

    def loss(self, batch: Minibatch, now: Evaluated) -> tuple[Tensor, Tensors]:
        policy_loss = -(now.log_prob * batch.advantage).mean()
        total = policy_loss - self.cfg.learn.entropy_weight * now.entropy
        return total, dict(policy_loss=policy_loss, entropy=now.entropy)
