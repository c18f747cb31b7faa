"""IMPALA (Espeholt et al. 2018): actor-critic on recent sequences, with V-trace correcting for their age."""

from typing import Any

import numpy as np

from ding_lite.config.schema import BatchSize, Count, Fraction, Natural, NonNegative, Positive, Schema, Steps
from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.actor_critic import ActorCriticConfig
from ding_lite.policy.base import Metrics
from ding_lite.policy.on_policy import GradientConfig, GradientLearnConfig, PolicyGradient
from ding_lite.policy.settings import CollectConfig, OffPolicyLearnConfig, ReplayConfig
from ding_lite.rl_utils.moments import standardised
from ding_lite.rl_utils.returns import vtrace


class IMPALALearnConfig(GradientLearnConfig, OffPolicyLearnConfig):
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

    @property
    def sample_steps(self) -> int:
        return self.unroll_len


class IMPALAPolicy(PolicyGradient):
    Config = IMPALAConfig
    learns_sequences = True

    def random(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        """V-trace needs the chance that each action had."""
        return self.explore(obs, state)

    def update(self, batch: Any) -> Metrics:
        (sequences, _), learn = batch, self.cfg.learn
        obs, action, rows = self.prepared(sequences.obs), self.tensors(sequences.action), self.tensor(sequences.rows)
        output, value, _ = self.network(obs, self.tensor(sequences.first_state) if self.state_size else None)
        own_obs, own_action = self.masks(obs, rows), {key: tensor[rows] for key, tensor in action.items()}
        distribution = self.outputs.distribution(output[rows], own_obs)
        log_prob = distribution.log_prob(own_action)
        behaviour = self.outputs.distribution(own_action["output"], own_obs).log_prob(own_action)
        ratio, values = np.zeros(len(value)), value.detach().cpu().numpy()
        ratio[sequences.rows] = (log_prob.detach() - behaviour).exp().cpu().numpy()
        reward, discount = self.scaled(sequences.reward), self.cfg.gamma * ~sequences.terminated
        clips = learn.rho_clip_ratio, learn.c_clip_ratio, learn.rho_pg_clip_ratio
        estimates = vtrace(
            reward, values, np.roll(values, -1), discount, sequences.successor, ratio, learn.lambda_, clips
        )
        target, advantage = (column[sequences.rows].astype(np.float32) for column in estimates)
        policy_loss = -(log_prob * self.tensor(standardised(advantage) if learn.adv_norm else advantage)).mean()
        return self.descend(distribution, policy_loss, 0.5 * (value[rows] - self.tensor(target)).square().mean())
