"""SAC for discrete actions (Christodoulou 2019): expectations over the actions are exact sums."""

import numpy as np
from torch import Tensor, nn

from ding_lite.config.schema import Count
from ding_lite.envs.contract.layout import Arrays, rows_in
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import QActorCriticConfig
from ding_lite.policy.actor_critic import CriticConfig, OffPolicyActorCritic, SoftLearnConfig, Temperature
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig, epsilon_greedy
from ding_lite.policy.settings import OffPolicyCollectConfig, OffPolicyConfig, OffPolicyLearnConfig, TeamOption
from ding_lite.rl_utils.distributions import ILLEGAL, pick
from ding_lite.rl_utils.losses import weighted_mean

_ENTROPY_SHARE = 0.3  # the default target entropy, as a share of a uniform policy's


class DiscreteSACLearnConfig(SoftLearnConfig, OffPolicyLearnConfig):
    search_space = dict(update_per_collect=[4, 8, 16])
    update_per_collect: Count = 8


class DiscreteSACConfig(CriticConfig, OffPolicyConfig, TeamOption):
    model: QActorCriticConfig = QActorCriticConfig(actor_head_hidden_size=64, critic_head_hidden_size=128)
    learn: DiscreteSACLearnConfig = DiscreteSACLearnConfig(batch_size=128, target_theta=0.01)
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=32)
    other: EpsOtherConfig = EpsOtherConfig(eps=EpsConfig(start=0.2, end=0.02))


class DiscreteSACPolicy(OffPolicyActorCritic):
    """SAC with a categorical actor, and critics that give a Q-value for each discrete action.

    Each element of a MultiDiscrete action gets heads of its own, which learn as if it acted alone.
    """

    Config = DiscreteSACConfig
    cfg: DiscreteSACConfig
    action_kinds = ("discrete",)

    def build(self, model: nn.Module | None) -> None:
        learn = self.cfg.learn
        self.build_parts(self.outputs.choices, learn.learning_rate_q, learn.learning_rate_policy)
        self.temperature = Temperature(self, learn)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs.distribution(self.actor(obs), obs).mode()

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        action = self.infer(DiscreteSACPolicy._sampled, obs, self.outputs.sampling_noise(self.rng, rows_in(obs)))
        return epsilon_greedy(self, self.cfg.other.eps, action, obs)

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        probs = self.outputs.distribution(self.actor(obs), obs).parameters()["probs"]
        q = self.outputs.by_head(self.critic.network(obs).amin(0))
        return {"probs": probs, "q": q, "value": (probs * q).sum(2).mean(1)}

    def _sampled(self, obs: Tensors, noise: Tensor) -> Tensors:
        return self.outputs.sample(self.actor(obs), obs, noise)

    def exploration_metrics(self) -> dict[str, float]:
        return super().exploration_metrics() | {"epsilon": self.cfg.other.eps.at(self.clock.env_step)}

    def update(self, batch: Batch) -> Metrics:
        alpha = self.temperature.alpha
        with self.not_learning():
            next_value = self._next_value(batch, alpha)
        q = self.outputs.by_head(self.critic.network(batch.obs).permute(1, 2, 0))  # (B, K, N, critics)
        taken_q = pick(q, batch.action["choice"]).permute(2, 0, 1)  # (critics, B, K)
        metrics = self.critic.step(taken_q, next_value, batch)

        distribution = self.outputs.distribution(self.actor(batch.obs), batch.obs)
        entropy = weighted_mean(distribution.entropy(), batch.live)
        value = (distribution.log_probs.exp() * q.detach().amin(-1)).sum((1, 2))
        actor_loss = -weighted_mean(value, batch.live) - alpha * entropy
        metrics |= self.actor_optimiser.step(actor_loss, actor_loss=actor_loss)

        target_entropy: Tensor | float | None = self.cfg.learn.target_entropy
        if target_entropy is None:
            legal_counts = (distribution.log_probs > ILLEGAL / 2).sum(-1)
            target_entropy = _ENTROPY_SHARE * weighted_mean(legal_counts.log().sum(-1), batch.live)
        return metrics | self.temperature.step(entropy, target_entropy)

    def _next_value(self, batch: Batch, alpha: Tensor) -> Tensor:
        """The soft value of `batch.next_obs`, Σₐ π(a)·(Q_target(a) − α·log π(a)): (batch, action heads)."""
        log_probs = self.outputs.distribution(self.actor(batch.next_obs), batch.next_obs).log_probs
        # An absent agent makes no choice, so it earns no entropy bonus.
        live_log_probs = log_probs if batch.next_live is None else log_probs * batch.next_live[:, None, None]
        entropy_bonus = -alpha * live_log_probs
        next_q = self.outputs.by_head(self.critic.target(batch.next_obs).amin(0))
        return (log_probs.exp() * (next_q + entropy_bonus)).sum(-1)
