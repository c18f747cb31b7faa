"""Behaviour cloning: do what the recorded policy did."""

from typing import Any, Literal

from torch import Tensor, nn

from ding_lite.config.schema import Positive
from ding_lite.model.inputs import Tensors
from ding_lite.model.q_actor_critic import Actor, ActorSizes
from ding_lite.policy.base import Batch, Metrics, Policy
from ding_lite.policy.settings import OfflineConfig, OfflineLearnConfig
from ding_lite.rl_utils.distributions import pick


class BCLearnConfig(OfflineLearnConfig):
    learning_rate: Positive = 1e-3
    """Adam's step size."""
    ignore_done: Literal[False] = False


class BCConfig(OfflineConfig):
    loss_type: Literal["l1_loss", "mse_loss"] = "l1_loss"
    """For continuous actions. Where the data disagrees with itself, the first learns its median and the second its
    mean. Choices always use the cross-entropy."""
    reward_norm: Literal[False] = False
    model: ActorSizes = ActorSizes()
    learn: BCLearnConfig = BCLearnConfig()


class Imitation(Policy):
    """An actor whose output is logits and then controls."""

    cfg: Any

    def build_actor(self, model: nn.Module | None, learning_rate: float) -> None:
        size = self.outputs.choices + self.outputs.controls
        self.actor = self.placed(Actor(self.inputs, size, self.cfg.model, model))
        self.actor_optimiser = self.adam(self.actor.parameters(), learning_rate)

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        outputs, output = self.outputs, self.actor(obs)
        action = {"control": output[:, outputs.choices :]} if outputs.controls else {}
        return action | ({"choice": self._logits(output, obs).argmax(2)} if outputs.choices else {})

    def mismatch(self, batch: Batch, power: int) -> Tensor:
        """For each row: the cross-entropy of its choices, plus Σ|error|^power of its controls."""
        outputs, output, parts = self.outputs, self.actor(batch.obs), []
        if outputs.choices:
            parts.append(-pick(self._logits(output, batch.obs).log_softmax(2), batch.action["choice"]).sum(1))
        if outputs.controls:
            parts.append((output[:, outputs.choices :] - batch.action["control"]).abs().pow(power).sum(1))
        return sum(parts[1:], parts[0])

    def _logits(self, output: Tensor, obs: Tensors) -> Tensor:
        return self.outputs.legal(self.outputs.by_head(output[:, : self.outputs.choices]), obs)


class BCPolicy(Imitation):
    Config = BCConfig

    def build(self, model: nn.Module | None) -> None:
        self.build_actor(model, self.cfg.learn.learning_rate)

    def update(self, batch: Batch) -> Metrics:
        loss = self.mismatch(batch, 1 if self.cfg.loss_type == "l1_loss" else 2).mean()
        return self.actor_optimiser.step(loss, actor_loss=loss)
