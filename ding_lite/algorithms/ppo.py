"""PPO (Schulman et al. 2017) with generalised advantage estimation. For a team it is MAPPO (Yu et al. 2022)."""

import math
from collections.abc import Iterator
from typing import Self

import numpy as np
from pydantic import model_validator
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Positive
from ding_lite.data.rollout import Rollout
from ding_lite.model.actor_critic import ActorCritic, ActorCriticConfig
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.lr_scheduler import AUTO_SCHEDULE, LrSchedulerConfig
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
from ding_lite.rl_utils.policy_gradient import adapted_brake, approx_kl, clipped_surrogate, clipped_value_error
from ding_lite.rl_utils.schedules import LONGEST_PLANNED_RUN
from ding_lite.utils.errors import ConfigError

_STEPS_OF_A_SHORT_RUN = 100_000


class PPOLearnConfig(AdvantageLearnConfig):
    search_space = dict(epoch_per_collect=[3, 5, 10, 20], batch_size=[64, 128, 256, 512], clip_ratio=[0.1, 0.2, 0.3])
    epoch_per_collect: Count = 10
    """Passes over each rollout."""
    batch_size: BatchSize = 128
    lr_scheduler: LrSchedulerConfig | None = AUTO_SCHEDULE
    kl_limit: Positive | None = 0.03
    """How far a rollout's updates may move the policy, as a KL in nats. An observation's KL above it is penalised, and
    the learning rate is [lowered](algorithms.md#defaults) to keep the mean KL within it. `None` turns both off."""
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
    model: ActorCriticConfig = ActorCriticConfig(activation="relu", norm_type="LN")
    learn: PPOLearnConfig = PPOLearnConfig()
    collect: AdvantageCollectConfig = AdvantageCollectConfig(n_sample=1024, discount_factor=0.995)

    @model_validator(mode="after")
    def _a_team_shares_no_encoder(self) -> Self:
        if self.multi_agent and self.model.share_encoder:
            raise ValueError("a team's critic reads more than its actors, so model.share_encoder cannot be True")
        return self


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
        # Not the outputs that acted, since the normalisers have learnt from the rollout, which is no step of PPO's.
        before = self.actor_outputs(rollout) if learn.kl_limit else None
        yield from self._epochs(rollout, before)
        if learn.kl_limit and before is not None:
            kl = self._mean_kl(rollout, before)
            self.optimiser.brake = adapted_brake(self.optimiser.brake, kl, learn.kl_limit * self._share_of_kl_limit())

    def _share_of_kl_limit(self) -> float:
        """The mean KL's limit falls with the schedule, and as 1/√steps with the run's length.

        Part of each step is noise. Over many large steps, that settles the policy on the first habit that pays.
        """
        clock = self.clock
        steps = max(min(clock.max_env_step or 0, LONGEST_PLANNED_RUN), clock.env_step, _STEPS_OF_A_SHORT_RUN)
        cooling = 1.0 if clock.progress is None else self.scheduled_share()
        return cooling * math.sqrt(_STEPS_OF_A_SHORT_RUN / steps)

    def _epochs(self, rollout: Rollout, before: np.ndarray | None) -> Iterator[Minibatch]:
        learn = self.cfg.learn
        log_probs = self.log_probs(rollout, before)
        estimations = learn.epoch_per_collect if self.cfg.recompute_adv else 1
        epochs_for_each = learn.epoch_per_collect // estimations
        for _ in range(estimations):
            estimates = self.advantages(rollout, self.cfg.collect.gae_lambda, learn.value_norm)
            for batch in self.one_pass(rollout, log_probs, estimates, learn.sequence_len, before, epochs_for_each):
                yield batch
                if learn.target_kl and self._has_moved_too_far(learn.target_kl):
                    return

    def _mean_kl(self, rollout: Rollout, before: np.ndarray) -> float:
        """The mean KL of the present policy from the one whose outputs were `before`, over the rollout's live rows."""
        now = self.distribution_of(rollout, self.actor_outputs(rollout))
        kl = now.kl_from(self.distribution_of(rollout, before)).cpu().numpy()
        live = self.players.live(rollout.obs)
        return float(kl.mean() if live is None else kl[live].sum() / max(1, live.sum()))

    def update(self, batch: Minibatch) -> Metrics:
        now = self.evaluate_actions(batch)
        log_ratio = now.log_prob.detach() - batch.log_prob
        is_clipped = log_ratio.expm1().abs() > self.cfg.learn.clip_ratio
        return self._descend(batch, now) | {
            "clip_fraction": weighted_mean(is_clipped.float(), batch.live),
            "approx_kl": weighted_mean(approx_kl(log_ratio), batch.live),
        }

    def updates_in_a_row(self) -> int:
        return 1 if self.cfg.learn.target_kl else super().updates_in_a_row()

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
        if learn.kl_limit and now.kl is not None:
            # The clip sees only the action that was taken, and lets a sure choice lose a fifth of its probability.
            total = total + weighted_mean((now.kl - learn.kl_limit).clamp(min=0), batch.live)
        if learn.entropy_weight:  # a weight of 0 would still cost the entropy's backward pass
            total = total - learn.entropy_weight * now.entropy
        return total, dict(policy_loss=policy_loss, value_loss=value_loss, entropy=now.entropy)
