"""Behaviour cloning: supervised learning of a dataset's actions."""

from typing import Literal

from torch import nn

from ding_lite.config.schema import LEARNING_RATES, Positive
from ding_lite.model.q_actor_critic import ActorNetwork, ActorSizes
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.data_plan import DataPlan
from ding_lite.policy.imitation import Imitation
from ding_lite.policy.settings import OfflineConfig, OfflineLearnConfig


class BCLearnConfig(OfflineLearnConfig):
    search_space = dict(learning_rate=LEARNING_RATES, batch_size=[64, 128, 256], weight_decay=[0.0, 0.01, 0.1])
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    ignore_done: Literal[False] = False


class BCConfig(OfflineConfig):
    loss_type: Literal["l1_loss", "mse_loss"] = "l1_loss"
    """The loss for continuous actions. Where the data has several actions for one observation, `l1_loss` learns their
    median and `mse_loss` their mean. Discrete actions always use the cross-entropy."""
    reward_norm: Literal[False] = False
    model: ActorSizes = ActorSizes()
    learn: BCLearnConfig = BCLearnConfig()

    def data_plan(self) -> DataPlan:
        return self._plan(self.collect.dataset(self.learn.train_epoch, needs_rewards=False), None)


class BCPolicy(Imitation):
    Config = BCConfig
    cfg: BCConfig

    def build(self, model: nn.Module | None) -> None:
        self.actor = self.placed(ActorNetwork(self.trunk, self.outputs.choices + self.outputs.controls, self.cfg.model))
        self.actor_optimiser = self.adam(self.actor.parameters(), self.cfg.learn.learning_rate)

    def update(self, batch: Batch) -> Metrics:
        power = 1 if self.cfg.loss_type == "l1_loss" else 2
        loss = self.imitation_loss(batch, power).mean()
        return self.actor_optimiser.step(loss, actor_loss=loss)
