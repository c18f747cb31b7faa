"""IQN (Dabney et al. 2018): learn the return's whole quantile function, at randomly drawn fractions."""

import torch
from torch import Tensor, nn

from ding_lite.algorithms.qrdqn import QuantileLearnConfig, QuantileModelConfig, midpoints
from ding_lite.config.schema import Width
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import ImplicitQuantileNetwork
from ding_lite.policy.base import Batch, Metrics
from ding_lite.policy.q_learning import QConfig, QLearning
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import quantile_huber, td_target


class IQNModelConfig(QuantileModelConfig):
    num_quantiles: Width = 8
    quantile_embedding_size: Width = 32
    """Cosines that encode a fraction."""


class IQNConfig(QConfig):
    model: IQNModelConfig = IQNModelConfig()
    learn: QuantileLearnConfig = QuantileLearnConfig()


class IQNPolicy(QLearning):
    """Actions are chosen at evenly spaced fractions, so that a saved policy is deterministic."""

    Config = IQNConfig

    def make_network(self, model: nn.Module | None) -> nn.Module:
        own = self.cfg.model
        self._midpoints = midpoints(own.num_quantiles, self.device)[None]
        return ImplicitQuantileNetwork(self.inputs, self.outputs.choices, own, own.quantile_embedding_size, model)

    def table(self, network: nn.Module, obs: Tensors, noisy: bool = True) -> Tensor:
        return self.outputs.by_head(network(obs, self._midpoints))

    def expected(self, table: Tensor) -> Tensor:
        return table.mean(-1)

    def update(self, batch: Batch) -> Metrics:
        learn, by_head, shape = self.cfg.learn, self.outputs.by_head, (len(batch.reward), self.cfg.model.num_quantiles)
        fractions, next_fractions = (self.tensor(self.drawn(self.rng.random, shape)) for _ in range(2))
        with torch.no_grad():
            choice = self.best(self.table(self.q if learn.double_q else self.target, batch.next_obs), batch.next_obs)
            following = pick(by_head(self.target(batch.next_obs, next_fractions)), choice)
            targets = td_target(batch.reward[:, None, None], batch.discount[:, None, None], following)
        quantiles = pick(by_head(self.q(batch.obs, fractions)), batch.action["choice"])
        losses = quantile_huber(quantiles, targets, fractions[:, None], learn.kappa)
        return self.descend(losses, batch.weight, priority=losses)
