"""GRPO (Shao et al. 2024), DAPO (Yu et al. 2025), RLOO (Ahmadian et al. 2024) and PPO (Ziegler et al. 2019)."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, Fraction, NonNegative, Positive
from ding_lite.lm.generative import Generative, GenerativeConfig, GenerativeLearnConfig, Sampled, SamplingConfig
from ding_lite.rl_utils.policy_gradient import clipped_value_error, gae
from ding_lite.rl_utils.returns import group_advantages, leave_one_out


class GRPOLearnConfig(GenerativeLearnConfig):
    scale_rewards: bool = True
    """Divide by the group's deviation. Without it, and with `seq-mean-token-sum-norm`, this is Dr. GRPO."""


class GRPOConfig(GenerativeConfig):
    learn: GRPOLearnConfig = GRPOLearnConfig()


class DAPOConfig(GRPOConfig):
    learn: GRPOLearnConfig = GRPOLearnConfig(clip_ratio_high=0.28, loss_aggregation="token-mean")
    collect: SamplingConfig = SamplingConfig(max_refills=3, overlong_len=None)


class GRPOPolicy(Generative):
    Config = GRPOConfig
    cfg: GRPOConfig

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        groups = score.reshape(-1, self.cfg.collect.group_size)
        return group_advantages(groups, self.cfg.learn.scale_rewards).repeat(sampled.lengths)


class DAPOPolicy(GRPOPolicy):
    Config = DAPOConfig


class KLRewardConfig(GenerativeLearnConfig):
    kl_reward_weight: NonNegative = 0.05
    """Each token is charged this much of its log-probability ratio to the pretrained model."""


class RLOOConfig(GenerativeConfig):
    learn: KLRewardConfig = KLRewardConfig(loss_aggregation="seq-mean-token-sum")
    collect: SamplingConfig = SamplingConfig(group_size=4)

    @property
    def needs_reference(self) -> bool:
        return bool(self.learn.kl_weight or self.learn.kl_reward_weight)


def _token_rewards(score: np.ndarray, sampled: Sampled, weight: float) -> np.ndarray:
    """The charge for leaving the reference at every token, and the score at each completion's last."""
    columns = sampled.columns
    reward = weight * (columns["reference"] - columns["log_prob"]) if weight else np.zeros(len(columns["log_prob"]))
    reward[sampled.lengths.cumsum() - 1] += score
    return reward


class RLOOPolicy(Generative):
    Config = RLOOConfig
    cfg: RLOOConfig

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        lengths, reward = sampled.lengths, _token_rewards(score, sampled, self.cfg.learn.kl_reward_weight)
        totals = np.add.reduceat(reward, lengths.cumsum() - lengths)
        return leave_one_out(totals.reshape(-1, self.cfg.collect.group_size)).repeat(lengths)


class PPOLearnConfig(KLRewardConfig):
    epoch_per_collect: Count = 2
    adv_norm: bool = True
    value_weight: NonNegative = 0.1
    """The weight of the value loss."""
    value_clip: Positive | None = 0.2
    """How far a value may move from its old one and still earn."""
    discount_factor: Fraction = 1.0
    """γ, for each token."""
    gae_lambda: Fraction = 1.0
    """λ. Below 1, the score fades by this factor for each token before the last, and soon misses the first ones."""


class LMPPOConfig(RLOOConfig):
    has_critic: ClassVar[bool] = True
    learn: PPOLearnConfig = PPOLearnConfig(loss_aggregation="token-mean")
    collect: SamplingConfig = SamplingConfig(group_size=1)


class LMPPOPolicy(Generative):
    """A token's value is read from the hidden state that gives its logits."""

    Config = LMPPOConfig
    cfg: LMPPOConfig

    def further_layers(self) -> list[nn.Parameter]:
        self.value_head = self.placed(nn.Linear(self.pretrained.width, 1))
        return [nn.init.zeros_(weight) for weight in self.value_head.parameters()]  # type: ignore[misc]

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        learn, last = self.cfg.learn, sampled.lengths.cumsum() - 1
        with torch.no_grad():
            value = torch.cat([self.value_head(hidden)[:, 0] for _, hidden in self.passes(sampled)]).cpu().numpy()
        successor = np.arange(len(value)) + 1
        successor[last] = -1
        reward, discount = (
            _token_rewards(np.nan_to_num(score), sampled, learn.kl_reward_weight),
            learn.discount_factor * (successor >= 0),
        )
        advantage = gae(reward, value, value[successor], discount, successor, learn.gae_lambda)
        advantage *= ~np.isnan(score).repeat(sampled.lengths)
        sampled.columns |= {"value": value, "value_target": value + advantage}
        return advantage

    def value_loss(self, hidden: Tensor, columns: dict[str, Tensor]) -> tuple[Tensor, float]:
        value, clip = self.value_head(hidden)[:, 0], self.cfg.learn.value_clip
        return len(value) * clipped_value_error(
            value, columns["value"], columns["value_target"], clip
        ), self.cfg.learn.value_weight
