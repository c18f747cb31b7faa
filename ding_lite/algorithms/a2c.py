"""A2C, the synchronous form of Mnih et al. 2016: one pass of actor-critic steps over each short rollout."""

from collections.abc import Iterator

from torch import Tensor

from ding_lite.data.rollout import Rollout
from ding_lite.model.actor_critic import ActorCriticConfig
from ding_lite.model.inputs import Tensors
from ding_lite.policy.on_policy import (
    AdvantageCollectConfig,
    AdvantageLearnConfig,
    Evaluated,
    GradientConfig,
    Minibatch,
    PolicyGradient,
)
from ding_lite.rl_utils.policy_gradient import clipped_value_error


class A2CConfig(GradientConfig):
    model: ActorCriticConfig = ActorCriticConfig()
    learn: AdvantageLearnConfig = AdvantageLearnConfig(batch_size=256, entropy_weight=0.001)
    collect: AdvantageCollectConfig = AdvantageCollectConfig(n_sample=128)


class A2CPolicy(PolicyGradient):
    Config = A2CConfig
    cfg: A2CConfig

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        learn = self.cfg.learn
        estimates = self.advantages(rollout, self.cfg.collect.gae_lambda, learn.value_norm)
        return self.one_pass(rollout, self.log_probs(rollout), estimates, learn.sequence_len)

    def loss(self, batch: Minibatch, now: Evaluated) -> tuple[Tensor, Tensors]:
        learn = self.cfg.learn
        policy_loss = -(now.log_prob * batch.advantage).mean()
        value_loss = clipped_value_error(now.value, batch.value, batch.value_target, clip=None)
        total = policy_loss + learn.value_weight * value_loss - learn.entropy_weight * now.entropy
        return total, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=now.entropy)
