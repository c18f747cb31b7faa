"""PPO (Schulman et al. 2017) with generalised advantage estimation. For a team it is MAPPO (Yu et al. 2022)."""

from collections.abc import Iterator
from typing import Any, Self

from pydantic import model_validator
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Positive
from ding_lite.data.rollout import Rollout
from ding_lite.model.actor_critic import ActorCritic, ActorCriticConfig
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.on_policy import (
    AdvantageCollectConfig,
    AdvantageLearnConfig,
    Evaluated,
    GradientConfig,
    Minibatch,
    PolicyGradient,
)
from ding_lite.policy.settings import TeamOption
from ding_lite.rl_utils.losses import weighted_mean
from ding_lite.rl_utils.policy_gradient import approx_kl, clipped_surrogate, clipped_value_error
from ding_lite.utils.errors import ConfigError


class PPOLearnConfig(AdvantageLearnConfig):
    search_space = dict(epoch_per_collect=[3, 5, 10, 20], batch_size=[64, 128, 256, 512], clip_ratio=[0.1, 0.2, 0.3])
    epoch_per_collect: Count = 10
    """Passes over each rollout."""
    batch_size: BatchSize = 128
    clip_ratio: Positive = 0.2
    """PPO's ε: the objective clips the probability ratio of the new policy to the old at 1 ± ε."""
    target_kl: Positive | None = None
    """Stop learning from a rollout once a batch's `approx_kl` is above 1.5 times this, as Stable-Baselines3 does."""
    value_clip: bool = False
    """Clip the value's change by `clip_ratio` too."""
    ppo_param_init: bool = True
    """Initialise the weights orthogonally, so that the first policy is nearly uniform."""


class PPOConfig(GradientConfig, TeamOption):
    recompute_adv: bool = False
    """Estimate advantages again before each epoch."""
    model: ActorCriticConfig = ActorCriticConfig()
    learn: PPOLearnConfig = PPOLearnConfig()
    collect: AdvantageCollectConfig = AdvantageCollectConfig(n_sample=1024)

    @model_validator(mode="after")
    def _a_team_shares_no_encoder(self) -> Self:
        if self.multi_agent and self.model.share_encoder:
            raise ValueError("a team's critic reads more than its actors, so model.share_encoder cannot be True")
        return self

    def defaults_for(self, env_steps: int) -> dict[str, Any]:
        """Defaults for long runs: larger batches and a decaying learning rate.

        At a constant rate, a long run unlearns what it has learnt.
        """
        defaults: dict[str, Any] = {}
        if env_steps >= 100_000:
            defaults |= {"learn.lr_scheduler": dict(type="linear"), "learn.batch_size": 256}
        if env_steps >= 500_000:
            defaults |= {"learn.learning_rate": 5e-4, "collect.n_sample": 2048}
        return defaults


class PPOPolicy(PolicyGradient):
    Config = PPOConfig
    cfg: PPOConfig

    def build(self, model: nn.Module | None) -> None:
        super().build(model)
        # In a list, since the compiler takes a new value of an attribute for a change to the policy.
        self._latest_metrics: list[Metrics] = [{}]

    def make_network(self, model: nn.Module | None) -> ActorCritic:
        return ActorCritic(self.trunk, self.outputs, self.cfg.model, model, self.cfg.learn.ppo_param_init)

    def minibatches(self, rollout: Rollout) -> Iterator[Minibatch]:
        learn = self.cfg.learn
        log_probs = self.log_probs(rollout)
        for epoch in range(learn.epoch_per_collect):
            if epoch == 0 or self.cfg.recompute_adv:
                estimates = self.advantages(rollout, self.cfg.collect.gae_lambda, learn.value_norm)
            for batch in self.one_pass(rollout, log_probs, estimates, learn.sequence_len):
                yield batch
                if learn.target_kl and self._has_moved_too_far(learn.target_kl):
                    return

    def update(self, batch: Minibatch) -> Metrics:
        now = self.evaluate_actions(batch)
        log_ratio = now.log_prob.detach() - batch.log_prob
        is_clipped = log_ratio.expm1().abs() > self.cfg.learn.clip_ratio
        return self._descend(batch, now) | {
            "clip_fraction": weighted_mean(is_clipped.float(), batch.live),
            "approx_kl": weighted_mean(approx_kl(log_ratio), batch.live),
        }

    def finish_update(self, batch: Minibatch, metrics: Metrics) -> None:
        super().finish_update(batch, metrics)
        self._latest_metrics[0] = metrics

    def _has_moved_too_far(self, target_kl: float) -> bool:
        """Whether the latest batch's `approx_kl` is above 1.5 times `target_kl`."""
        if "approx_kl" not in self._latest_metrics[0]:
            raise ConfigError(f"policy.learn.target_kl needs PPOPolicy.update, which {type(self).__name__} replaces.")
        kl = self._latest_metrics[0]["approx_kl"].clone()
        self.shard.average_(kl)  # so that parallel learners stop at the same batch
        return float(kl) > 1.5 * target_kl

    def loss(self, batch: Minibatch, now: Evaluated) -> tuple[Tensor, Tensors]:
        learn = self.cfg.learn
        ratio = (now.log_prob - batch.log_prob).exp()
        policy_loss = clipped_surrogate(ratio, batch.advantage, learn.clip_ratio).mean()
        value_clip = learn.clip_ratio if learn.value_clip else None
        value_loss = clipped_value_error(now.value, batch.value, batch.value_target, value_clip)
        total = policy_loss + learn.value_weight * value_loss
        if learn.entropy_weight:  # a weight of 0 would still cost the entropy's backward pass
            total = total - learn.entropy_weight * now.entropy
        return total, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=now.entropy)
