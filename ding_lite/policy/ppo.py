"""PPO (Schulman et al. 2017) with generalised advantage estimation."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, Fraction, NonNegative, Positive
from ding_lite.data.rollout import Rollout, take
from ding_lite.envs.layout import Arrays
from ding_lite.model.actor_critic import ActorCritic, ActorCriticConfig
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics, Policy
from ding_lite.policy.settings import CollectConfig, LearnConfig, PolicyConfig
from ding_lite.rl_utils.losses import clipped_surrogate, clipped_value_error, standardised
from ding_lite.rl_utils.moments import RunningMoments
from ding_lite.rl_utils.returns import gae


class PPOLearnConfig(LearnConfig):
    epoch_per_collect: Count = 10
    """Passes over each rollout."""
    batch_size: Count = 128
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    clip_ratio: Positive = 0.2
    """How far the probability ratio may move from 1 and still earn."""
    value_clip: bool = False
    """Clip the value's change by `clip_ratio` too."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: NonNegative = 0.0
    """The weight of the entropy bonus."""
    adv_norm: bool = True
    """Standardise advantages in each minibatch."""
    value_norm: bool = True
    """The critic predicts returns divided by their running size."""
    ppo_param_init: bool = True
    """Orthogonal first weights, with a nearly uniform first policy."""
    grad_clip_value: Positive | None = 0.5


class PPOCollectConfig(CollectConfig):
    n_sample: Count = 1024
    discount_factor: Fraction = 0.99
    """γ."""
    gae_lambda: Fraction = 0.95
    """λ: 0 trusts the critic after one step, 1 never does."""
    unroll_len: Literal[1] = 1


class PPOConfig(PolicyConfig):
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """Not needed. If given, it is checked against the env."""
    recompute_adv: bool = False
    """Estimate advantages again before each epoch."""
    model: ActorCriticConfig = ActorCriticConfig()
    learn: PPOLearnConfig = PPOLearnConfig()
    collect: PPOCollectConfig = PPOCollectConfig()


@dataclass
class PPOBatch:
    obs: Tensors
    action: Tensors
    log_prob: Tensor
    value: Tensor
    advantage: Tensor
    value_target: Tensor


class PPOPolicy(Policy):
    Config = PPOConfig
    cfg: PPOConfig

    def build(self, model: nn.Module | None) -> None:
        cfg = self.cfg
        self.network = self.placed(ActorCritic(self.inputs, self.outputs, cfg.model, model, cfg.learn.ppo_param_init))
        self.optimiser = self.adam(self.network.parameters(), cfg.learn.learning_rate, eps=1e-5)
        self.returns = RunningMoments()

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        return self.outputs.distribution(self.network.act(obs), obs).mode()

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        with torch.inference_mode():
            prepared = self.prepared(obs)
            output = self.network.act(prepared)
            action = self.outputs.distribution(output, prepared).sample(self.rng)
        return action | {"output": output.cpu().numpy()}

    def minibatches(self, rollout: Rollout) -> Iterator[PPOBatch]:
        learn, obs, action = self.cfg.learn, self.prepared(rollout.obs), self.tensors(rollout.action)
        log_prob = self.outputs.distribution(action.pop("output"), obs).log_prob(action)
        for epoch in range(learn.epoch_per_collect):
            if epoch == 0 or self.cfg.recompute_adv:
                columns = [log_prob, *self._estimate(rollout, obs)]
            order = self.tensor(self.rng.permutation(len(rollout)))
            for rows in order.tensor_split(-(-len(rollout) // learn.batch_size)):
                own_obs, own_action = ({key: part[key][rows] for key in part} for part in (obs, action))
                yield PPOBatch(own_obs, own_action, *(column[rows] for column in columns))

    def _estimate(self, rollout: Rollout, obs: Tensors) -> list[Tensor]:
        ends = np.flatnonzero(rollout.successor < 0)
        scale = self.returns.root_mean_square
        with torch.no_grad():
            value = self.network(obs)[1].cpu().numpy() * scale
            next_value = value[rollout.successor]
            next_value[ends] = self.network(self.prepared(take(rollout.next_obs, ends)))[1].cpu().numpy() * scale
        discount = self.cfg.gamma * ~rollout.terminated
        reward = self.scaled(rollout.reward)
        advantage = gae(reward, value, next_value, discount, rollout.successor, self.cfg.collect.gae_lambda)
        if self.cfg.learn.value_norm:
            self.returns.update(value + advantage)
        scale = self.returns.root_mean_square
        return [self.tensor((x / scale).astype(np.float32)) for x in (value, advantage, value + advantage)]

    def update(self, batch: PPOBatch) -> Metrics:
        learn = self.cfg.learn
        output, value = self.network(batch.obs)
        distribution = self.outputs.distribution(output, batch.obs)
        ratio = (distribution.log_prob(batch.action) - batch.log_prob).exp()
        advantage = standardised(batch.advantage) if learn.adv_norm else batch.advantage
        policy_loss = clipped_surrogate(ratio, advantage, learn.clip_ratio).mean()
        value_clip = learn.clip_ratio if learn.value_clip else None
        value_loss = clipped_value_error(value, batch.value, batch.value_target, value_clip).mean()
        entropy = distribution.entropy().mean()
        total = policy_loss + learn.value_weight * value_loss - learn.entropy_weight * entropy
        return self.optimiser.step(total, policy_loss=policy_loss, value_loss=value_loss, entropy=entropy)
