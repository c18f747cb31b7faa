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
    """Divide each advantage by the standard deviation of its group's scores. False, together with
    `loss_aggregation="seq-mean-token-sum-norm"`, gives Dr. GRPO."""


class GRPOConfig(GenerativeConfig):
    learn: GRPOLearnConfig = GRPOLearnConfig()


class DAPOConfig(GRPOConfig):
    learn: GRPOLearnConfig = GRPOLearnConfig(clip_ratio_high=0.28, loss_aggregation="token-mean")
    collect: SamplingConfig = SamplingConfig(max_refills=3, overlong_len=None)


class GRPOPolicy(Generative):
    """GRPO: a token's advantage is its completion's score, relative to the completions of the same prompt."""

    Config = GRPOConfig
    cfg: GRPOConfig

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        groups = score.reshape(-1, self.cfg.collect.group_size)
        return group_advantages(groups, self.cfg.learn.scale_rewards).repeat(sampled.lengths)


class DAPOPolicy(GRPOPolicy):
    """GRPO with other defaults: a higher upper clip, a loss per token, dynamic sampling and a length penalty."""

    Config = DAPOConfig


class KLRewardLearnConfig(GenerativeLearnConfig):
    kl_reward_weight: NonNegative = 0.05
    """The KL penalty: each token's reward falls by this times the log of its probability ratio to the pretrained
    model."""


class RLOOConfig(GenerativeConfig):
    learn: KLRewardLearnConfig = KLRewardLearnConfig(loss_aggregation="seq-mean-token-sum")
    collect: SamplingConfig = SamplingConfig(group_size=4)

    @property
    def needs_reference(self) -> bool:
        return bool(self.learn.kl_weight or self.learn.kl_reward_weight)


def _token_rewards(score: np.ndarray, sampled: Sampled, kl_weight: float) -> np.ndarray:
    """Each token's reward, of shape (tokens,): the KL penalty, plus the score at a completion's last token."""
    log_prob = sampled.columns["log_prob"]
    reward = kl_weight * (sampled.columns["reference"] - log_prob) if kl_weight else np.zeros(len(log_prob))
    last_tokens = sampled.lengths.cumsum() - 1
    reward[last_tokens] += score
    return reward


class RLOOPolicy(Generative):
    """RLOO: a token's advantage is its completion's return, less the mean return of the prompt's other completions."""

    Config = RLOOConfig
    cfg: RLOOConfig

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        lengths = sampled.lengths
        reward = _token_rewards(score, sampled, self.cfg.learn.kl_reward_weight)
        first_tokens = lengths.cumsum() - lengths
        returns = np.add.reduceat(reward, first_tokens)
        return leave_one_out(returns.reshape(-1, self.cfg.collect.group_size)).repeat(lengths)


class LMPPOLearnConfig(KLRewardLearnConfig):
    epoch_per_collect: Count = 2
    adv_norm: bool = True
    value_weight: NonNegative = 0.1
    """The weight of the value loss."""
    value_clip: Positive | None = 0.2
    """The value loss stops rewarding a prediction that has moved this far from its value at collection."""
    discount_factor: Fraction = 1.0
    """The discount γ from one token to the next."""
    gae_lambda: Fraction = 1.0
    """GAE's λ. Below 1, the score's effect shrinks by this factor per token, so early tokens learn little from it."""


class LMPPOConfig(RLOOConfig):
    has_critic: ClassVar[bool] = True
    learn: LMPPOLearnConfig = LMPPOLearnConfig(loss_aggregation="token-mean")
    collect: SamplingConfig = SamplingConfig(group_size=1)


class LMPPOPolicy(Generative):
    """PPO with each token as a step. A linear value head reads the hidden state that predicts the token."""

    Config = LMPPOConfig
    cfg: LMPPOConfig

    def further_layers(self) -> list[nn.Parameter]:
        self.value_head = self.placed(nn.Linear(self.pretrained.hidden_size, 1))
        weights = list(self.value_head.parameters())
        for weight in weights:
            nn.init.zeros_(weight)
        return weights

    def advantages(self, score: np.ndarray, sampled: Sampled) -> np.ndarray:
        """GAE along each completion. Also adds the columns `value` and `value_target` to `sampled`."""
        learn = self.cfg.learn
        lengths = sampled.lengths
        with torch.no_grad():
            values = [self.value_head(hidden)[:, 0] for _, hidden in self.score_micro_batches(sampled)]
        value = torch.cat(values).cpu().numpy()
        successor = np.arange(len(value)) + 1
        successor[lengths.cumsum() - 1] = -1  # a completion's last token has no successor
        reward = _token_rewards(np.nan_to_num(score), sampled, learn.kl_reward_weight)
        discount = np.where(successor >= 0, learn.discount_factor, 0.0)
        advantage = gae(reward, value, value[successor], discount, successor, learn.gae_lambda)
        advantage[np.isnan(score).repeat(lengths)] = 0
        sampled.columns["value"] = value
        sampled.columns["value_target"] = value + advantage
        return advantage

    def value_loss(self, hidden: Tensor, columns: dict[str, Tensor]) -> tuple[Tensor, float]:
        learn = self.cfg.learn
        value = self.value_head(hidden)[:, 0]
        mean_loss = clipped_value_error(value, columns["value"], columns["value_target"], learn.value_clip)
        return len(value) * mean_loss, learn.value_weight
