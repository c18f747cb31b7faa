"""IMPALA (Espeholt et al. 2018): actor-critic on recent sequences, with V-trace's off-policy correction."""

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
    """The discount γ of future rewards, for each step."""
    lambda_: Fraction = 0.95
    """V-trace's λ. A lower one shortens the trace, and so trusts the critic sooner."""
    rho_clip_ratio: Positive = 1.0
    """ρ̄, the largest importance ratio in a value target."""
    c_clip_ratio: Positive = 1.0
    """c̄, the largest importance ratio in the trace."""
    rho_pg_clip_ratio: Positive = 1.0
    """The largest importance ratio in the policy gradient."""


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
        learn = self.cfg.learn
        real = batch.real

        def real_mean(column: Tensor) -> Tensor:
            """The mean over the steps that are not padding."""
            return column.view_as(real).where(real, 0).sum() / real.sum()

        prediction = self.network(batch.obs, batch.state)
        distribution = self.outputs.distribution(prediction.output, batch.obs)
        value = prediction.value.view_as(real)
        log_prob = distribution.log_prob(batch.action).view_as(real).where(real, 0)
        with torch.no_grad():
            behaviour_log_prob = self.outputs.distribution(batch.action["output"], batch.obs).log_prob(batch.action)
            log_ratio = (log_prob - behaviour_log_prob.view_as(real)).where(real, 0)
            ratio = log_ratio.exp().where(real, 0)
            clips = learn.rho_clip_ratio, learn.c_clip_ratio, learn.rho_pg_clip_ratio
            next_value = prediction.value[batch.following]
            target, advantage = vtrace(batch.reward, value, next_value, batch.discount, ratio, learn.lambda_, clips)
            if learn.adv_norm:
                centred = advantage - real_mean(advantage)
                count = real.sum()
                deviation = (real_mean(centred.square()) * count / (count - 1)).sqrt()
                advantage = torch.where(count > 1, centred / (deviation + 1e-8), advantage)
        policy_loss = -real_mean(log_prob * advantage)
        value_loss = 0.5 * real_mean((value - target).square())
        entropy = real_mean(distribution.entropy())
        total = policy_loss + learn.value_weight * value_loss - learn.entropy_weight * entropy
        metrics = self.optimiser.step(total, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
        return metrics | {"values": value, "targets": target, "approx_kl": real_mean(approx_kl(log_ratio))}

    def finish_update(self, batch: SequenceBatch, metrics: Metrics) -> None:
        if "targets" in metrics:
            value, target = metrics.pop("values"), metrics.pop("targets")
            real = batch.real
            metrics["explained_variance"] = lambda: explained_variance(value[real], target[real])
