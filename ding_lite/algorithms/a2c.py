"""A2C, the synchronous form of Mnih et al. 2016: one pass of actor-critic steps over each short rollout."""

from collections.abc import Iterator

from ding_lite.data.rollout import Rollout
from ding_lite.model.actor_critic import ActorCriticConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.on_policy import (
    AdvantageCollectConfig,
    AdvantageLearnConfig,
    GradientConfig,
    Minibatch,
    PolicyGradient,
)
from ding_lite.rl_utils.losses import clipped_value_error


class A2CConfig(GradientConfig):
    model: ActorCriticConfig = ActorCriticConfig()
    learn: AdvantageLearnConfig = AdvantageLearnConfig(batch_size=256, entropy_weight=0.001)
    collect: AdvantageCollectConfig = AdvantageCollectConfig(n_sample=128)


class A2CPolicy(PolicyGradient):
    Config = A2CConfig

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        return self.one_pass(rollout, self.log_probs(rollout), self.advantages(rollout))

    def update(self, batch: Minibatch) -> Metrics:
        distribution, value = self.judge(batch.obs, batch.state, batch.real)
        policy_loss = -(distribution.log_prob(batch.action) * batch.advantage).mean()
        value_loss = clipped_value_error(value, batch.value, batch.value_target, clip=None)
        return self.descend(distribution, policy_loss, value_loss)
