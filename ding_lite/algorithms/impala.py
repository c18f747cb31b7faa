"""IMPALA (Espeholt et al. 2018): actor-critic on recent sequences, with V-trace correcting for their age."""

import torch
from torch import Tensor

from ding_lite.config.schema import (
    DISCOUNT_FACTORS,
    BatchSize,
    Count,
    Fraction,
    Natural,
    NonNegative,
    Positive,
    Schema,
    Steps,
)
from ding_lite.model.actor_critic import ActorCriticConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import SequenceBatch
from ding_lite.policy.data_plan import Collection, DataPlan, Replay
from ding_lite.policy.on_policy import GradientConfig, GradientLearnConfig, PolicyGradient
from ding_lite.policy.settings import CollectConfig, OffPolicyLearnConfig, ReplayConfig
from ding_lite.rl_utils.moments import explained_variance
from ding_lite.rl_utils.policy_gradient import approx_kl, vtrace


class IMPALALearnConfig(GradientLearnConfig, OffPolicyLearnConfig):
    search_space = dict(discount_factor=DISCOUNT_FACTORS)
    batch_size: BatchSize = 16
    update_per_collect: Count = 2
    entropy_weight: NonNegative = 0.01
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    discount_factor: Fraction = 0.99
    """γ."""
    lambda_: Fraction = 0.95
    """λ, which shortens the trace."""
    rho_clip_ratio: Positive = 1.0
    """ρ̄, the largest importance ratio in a value target."""
    c_clip_ratio: Positive = 1.0
    """c̄, the largest in the trace."""
    rho_pg_clip_ratio: Positive = 1.0
    """The largest in the policy gradient."""


class IMPALAOtherConfig(Schema):
    replay_buffer: ReplayConfig = ReplayConfig(replay_buffer_size=64)


class IMPALAConfig(GradientConfig):
    unroll_len: Steps = 16
    """Steps in a sequence, which is one sample."""
    random_collect_size: Natural = 0
    """Env steps with the untrained policy before learning starts."""
    reward_norm: bool = True
    model: ActorCriticConfig = ActorCriticConfig()
    learn: IMPALALearnConfig = IMPALALearnConfig()
    collect: CollectConfig = CollectConfig(n_sample=8)
    other: IMPALAOtherConfig = IMPALAOtherConfig()

    def data_plan(self) -> DataPlan:
        buffer = self.other.replay_buffer
        replay = Replay(buffer.replay_buffer_size, self.learn.update_per_collect, buffer.max_use, sequences=True)
        return self._plan(replay, Collection(self.collect.n_sample, self.unroll_len, self.random_collect_size))


class IMPALAPolicy(PolicyGradient):
    Config = IMPALAConfig
    cfg: IMPALAConfig

    def update(self, batch: SequenceBatch) -> Metrics:
        learn, real, now = self.cfg.learn, batch.real, self.network(batch.obs, batch.state)

        def mean(column: Tensor) -> Tensor:
            return column.view_as(real).where(real, 0).sum() / real.sum()

        distribution, value = self.outputs.distribution(now.output, batch.obs), now.value.view_as(real)
        log_prob = distribution.log_prob(batch.action).view_as(real).where(real, 0)
        with torch.no_grad():
            acted = self.outputs.distribution(batch.action["output"], batch.obs).log_prob(batch.action)
            log_ratio = (log_prob - acted.view_as(real)).where(real, 0)
            ratio = log_ratio.exp().where(real, 0)
            clips = learn.rho_clip_ratio, learn.c_clip_ratio, learn.rho_pg_clip_ratio
            next_value = now.value[batch.following]
            target, advantage = vtrace(batch.reward, value, next_value, batch.discount, ratio, learn.lambda_, clips)
            if learn.adv_norm:
                centred, count = advantage - mean(advantage), real.sum()
                deviation = (mean(centred.square()) * count / (count - 1)).sqrt()
                advantage = torch.where(count > 1, centred / (deviation + 1e-8), advantage)
        policy_loss, value_loss = -mean(log_prob * advantage), 0.5 * mean((value - target).square())
        entropy = mean(distribution.entropy())
        total = policy_loss + learn.value_weight * value_loss - learn.entropy_weight * entropy
        metrics = self.optimiser.step(total, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        return metrics | {"values": value, "targets": target, "approx_kl": mean(approx_kl(log_ratio))}

    def finish_update(self, batch: SequenceBatch, metrics: Metrics) -> None:
        if "targets" in metrics:
            value, target, real = metrics.pop("values"), metrics.pop("targets"), batch.real
            metrics["explained_variance"] = lambda: explained_variance(value[real], target[real])
