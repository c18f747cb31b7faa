"""REINFORCE (Williams 1992): follow the returns of whole episodes. With no critic, a time limit is an ending."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from ding_lite.config.schema import BatchSize, Count, Fraction, Positive, Schema
from ding_lite.data.rollout import Rollout
from ding_lite.model.actor_critic import ActorConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.on_policy import GradientConfig, Minibatch, OnPolicyLearnConfig, PolicyGradient
from ding_lite.rl_utils.returns import discounted_sum


class PGLearnConfig(OnPolicyLearnConfig):
    batch_size: BatchSize = 1024
    learning_rate: Positive = 3e-3
    ignore_done: Literal[False] = False


class PGCollectConfig(Schema):
    n_episode: Count = 8
    """Episodes finished in one collection."""
    discount_factor: Fraction = 0.99
    """γ."""


class PGConfig(GradientConfig):
    model: ActorConfig = ActorConfig()
    learn: PGLearnConfig = PGLearnConfig()
    collect: PGCollectConfig = PGCollectConfig()  # type: ignore[assignment]


class PGPolicy(PolicyGradient):
    Config = PGConfig
    _unfinished: Rollout | None = None

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        """The rows of episodes that are still running wait for a later call."""
        rollout = Rollout.joined([self._unfinished, rollout]) if self._unfinished else rollout
        finished = discounted_sum(rollout.done, 1.0, rollout.successor) > 0
        running = discounted_sum(rollout.is_latest & ~rollout.done, 1.0, rollout.successor) > 0
        self._unfinished, rollout = rollout.select(np.flatnonzero(running)), rollout.select(np.flatnonzero(finished))
        if rollout:
            returns = discounted_sum(self.scaled(rollout.reward), self.cfg.gamma, rollout.successor)
            yield from self.one_pass(rollout, self.log_probs(rollout), [returns])

    def update(self, batch: Minibatch) -> Metrics:
        distribution, _ = self.judge(batch.obs, batch.state, batch.real)
        return self.descend(distribution, -(distribution.log_prob(batch.action) * batch.advantage).mean(), None)
