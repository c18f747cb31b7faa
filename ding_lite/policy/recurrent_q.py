"""Q-learning on replayed sequences, with stored state: what R2D2 and QMIX share."""

import torch
from torch import Tensor, nn

from ding_lite.config.schema import BatchSize, Count, Positive
from ding_lite.model.inputs import Tensors
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import SequenceBatch
from ding_lite.policy.q_learning import QLearnConfig, QLearning, ValueConfig
from ding_lite.rl_utils.distributions import pick
from ding_lite.rl_utils.losses import large_margin_loss, squashed_value, td_target, unsquashed_value, weighted_mean

_WORST_STEP_SHARE = 0.9  # of a sequence's priority; the rest is its mean error


class SequenceLearnConfig(QLearnConfig):
    batch_size: BatchSize = 32
    update_per_collect: Count = 4
    learning_rate: Positive = 1e-3
    target_update_freq: Count = 50
    value_rescale: bool = True
    """Learn values on a square-root scale."""


class SequenceConfig(ValueConfig):
    learn: SequenceLearnConfig = SequenceLearnConfig()


class RecurrentQLearning(QLearning):
    cfg: SequenceConfig

    def takes_whole_model(self) -> bool:
        return False

    def build(self, model: nn.Module | None) -> None:
        super().build(model)
        self.state_size = self.q.memory.state_size

    def learnt_value(self, network: nn.Module, chosen: Tensor, batch: SequenceBatch) -> Tensor:
        """What is learnt of the chosen actions' values, (rows, heads): one row for each env step."""
        return chosen

    def greedy(self, obs: Tensors, state: Tensor | None) -> Tensors:
        q, next_state = self.q(obs, state)
        return {"choice": self.best(self.outputs.by_head(q), obs), "next_state": next_state}

    def inspect(self, obs: Tensors, state: Tensor | None) -> Tensors:
        if self.cfg.pools_rewards:  # an agent's own numbers only rank its actions, and have no unit
            return {}
        q = self.outputs.by_head(self.q(obs, state)[0])
        return self.outputs.greedy_values(unsquashed_value(q) if self.cfg.learn.value_rescale else q, obs)

    def update(self, batch: SequenceBatch) -> Metrics:
        learn, q = self.cfg.learn, self._unrolled(self.q, batch)
        with torch.no_grad():
            target_q = self._unrolled(self.target, batch)
            best = self.best(q if learn.double_q else target_q, batch.obs)
            following = self.learnt_value(self.target.network, pick(target_q, best), batch)[batch.following]
            following = unsquashed_value(following) if learn.value_rescale else following
            target = td_target(batch.reward[..., None], batch.discount[..., None], following)
        taken = self.learnt_value(self.q, pick(q, batch.action["choice"]), batch).view_as(target)
        error = (taken - (squashed_value(target) if learn.value_rescale else target)).where(batch.real[..., None], 0)
        sizes = error.detach().abs().mean(2)
        priority = (sizes.sum(1) / batch.real.sum(1)).lerp(sizes.amax(1), _WORST_STEP_SHARE)
        return self.descend(error.square() / batch.real.float().mean(), batch.weight, priority, self._margin(q, batch))

    def _margin(self, q: Tensor, batch: SequenceBatch) -> Tensor | None:
        if batch.demo is None or not (margin := self.cfg.margin):
            return None
        losses = large_margin_loss(self.outputs.legal(q, batch.obs), batch.action["choice"], margin).mean(1)
        return weighted_mean(losses.view_as(batch.real) * batch.real / batch.real.float().mean(), batch.demo)

    def _unrolled(self, network: nn.Module, batch: SequenceBatch) -> Tensor:
        state = batch.state
        if batch.burn_in is not None and state is not None:
            obs, earlier_state, has_any = batch.burn_in
            with self.not_learning():
                state = torch.where(has_any[:, None], network(obs, earlier_state)[1], state)
        return self.outputs.by_head(network(batch.obs, state)[0])
