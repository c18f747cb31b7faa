"""IQN (Dabney et al. 2018): learn the return's whole quantile function, at randomly drawn fractions."""

from torch import Tensor, nn

from ding_lite.algorithms.qrdqn import QuantileLearnConfig, QuantileModelConfig, midpoints
from ding_lite.config.schema import Width
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_network import ImplicitQuantileNetwork
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.q_learning import QConfig, QLearning
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import quantile_huber, td_target


class IQNModelConfig(QuantileModelConfig):
    num_quantiles: Width = 8
    quantile_embedding_size: Width = 32
    """The number of cosine features that encode a quantile fraction."""


class IQNConfig(QConfig):
    model: IQNModelConfig = IQNModelConfig()
    learn: QuantileLearnConfig = QuantileLearnConfig()


class IQNPolicy(QLearning):
    """Q-learning of return quantiles at fractions τ that are drawn anew for each update.

    Actions are chosen at evenly spaced fractions, so that a saved policy is deterministic.
    """

    Config = IQNConfig
    cfg: IQNConfig

    def takes_whole_model(self) -> bool:
        return False

    def make_network(self, model: nn.Module | None) -> nn.Module:
        sizes = self.cfg.model
        self._midpoints = midpoints(sizes.num_quantiles, self.device)[None]
        return ImplicitQuantileNetwork(self.trunk, self.outputs.choices, sizes, sizes.quantile_embedding_size)

    def table(self, network: nn.Module, obs: Tensors, noisy: bool | Tensor | None = True) -> Tensor:
        """The return's quantiles for each action: (batch, action heads, choices, fractions).

        If `noisy` is a tensor, it holds the quantile fractions. Otherwise they are evenly spaced.
        """
        fractions = noisy if isinstance(noisy, Tensor) else self._midpoints
        return self.outputs.by_head(network(obs, fractions))

    def expected(self, table: Tensor) -> Tensor:
        return table.mean(-1)

    def draw_noise(self, rows: int) -> Tensors:
        return {name: self.noise((rows, self.cfg.model.num_quantiles), uniform=True) for name in ("now", "target")}

    def update(self, batch: Batch) -> Metrics:
        learn = self.cfg.learn
        with self.not_learning():
            chooser = self.q if learn.double_q else self.target
            choice = self.best(self.table(chooser, batch.next_obs), batch.next_obs)
            next_quantiles = pick(self.table(self.target, batch.next_obs, batch.noise["target"]), choice)
        targets = td_target(batch.reward[:, None, None], batch.discount[:, None, None], next_quantiles)
        losses = quantile_huber(self.taken(batch), targets, batch.noise["now"][:, None], learn.kappa)
        return self.descend(losses, batch.weight, losses, self.margin_loss(batch))
