"""XQC (Palenicek et al. 2025): SAC with categorical critics, batch norm, and weights of unit norm."""

import json
from typing import Annotated, Any, Literal, cast

import torch
from pydantic import Field
from torch import Tensor, nn

from ding_lite.algorithms.sac import SACLearnConfig, SACPolicy, SoftConfig
from ding_lite.config.schema import Count, Depth, Natural, Width
from ding_lite.engine.modes import batch_statistics
from ding_lite.model.layers import BatchNorm
from ding_lite.model.q_actor_critic import ActorNetwork, CategoricalCritics, CategoricalCriticsConfig, Critics
from ding_lite.policy.atoms import AtomsOption, projected, warn_of_clipped_returns, widen_support
from ding_lite.policy.base import Metrics
from ding_lite.policy.batches import Batch
from ding_lite.policy.settings import OffPolicyCollectConfig, OffPolicyConfig
from ding_lite.rl_utils.losses import least_by_mean, td_target, weighted_mean

_BATCH_NORM_MOMENTUM = 0.01
_BATCH_NORM_EPS = 1e-3


class XQCModelConfig(CategoricalCriticsConfig):
    norm_type: Literal["BN"] = "BN"
    actor_head_hidden_size: Width = 128
    actor_head_layer_num: Depth = 2
    critic_head_layer_num: Depth = 2


class XQCLearnConfig(SACLearnConfig):
    target_theta: Annotated[float, Field(gt=0, le=1)] = 0.02
    actor_update_freq: Count = 2
    """Critic steps for each step of the actor."""
    weight_decay: Literal[0] = 0


class XQCConfig(SoftConfig, OffPolicyConfig, AtomsOption):
    random_collect_size: Natural = 2000
    model: XQCModelConfig = XQCModelConfig()
    learn: XQCLearnConfig = XQCLearnConfig()
    collect: OffPolicyCollectConfig = OffPolicyCollectConfig(n_sample=16)

    def defaults_for(self, env_steps: int) -> dict[str, Any]:
        """Default to a linearly decaying learning rate, for a run of any length.

        In other algorithms growing weights shrink the effective rate, but XQC's weights keep a fixed norm.
        """
        return {"learn.lr_scheduler": dict(type="linear", min_lr_lambda=0.1)}


class XQCPolicy(SACPolicy):
    Config = XQCConfig
    cfg: XQCConfig

    def build(self, model: nn.Module | None) -> None:
        super().build(model)
        self.critic.optimiser.keep_unit_norm(self.critic.network.members)
        self.actor_optimiser.keep_unit_norm(self.actor.mlp)
        self.critic.target.follow()  # the target was copied before the weights were normalised

    def make_networks(self, actor_outputs: int, model: nn.Module | None) -> tuple[Critics, ActorNetwork]:
        critics = CategoricalCritics(self.trunk, self.outputs.controls, self.cfg.model)
        actor = ActorNetwork(self.trunk, actor_outputs, self.cfg.model)
        for layer in (*critics.modules(), *actor.modules()):
            if isinstance(layer, BatchNorm):
                layer.momentum, layer.eps = _BATCH_NORM_MOMENTUM, _BATCH_NORM_EPS
        return critics, actor

    def update(self, batch: Batch) -> Metrics:
        critic = self.critic
        support = self._support
        rows = len(batch.reward)
        with self.not_learning(), batch_statistics(critic.target):
            next_control, log_prob = self.sample(batch.next_obs, batch.noise["next"])
            # Both halves pass through the critics and their targets as one batch, so batch norm treats them alike.
            obs = {key: torch.cat([field, batch.next_obs[key]]) for key, field in batch.obs.items()}
            control = torch.cat([batch.action["control"], next_control])
            next_probs = least_by_mean(critic.target(obs, control)[:, rows:].softmax(-1), support)
            soft_values = support - self.temperature.alpha * log_prob[:, None]
            target_atoms = td_target(batch.reward[:, None], batch.discount[:, None], soft_values)
            target_q = (next_probs * target_atoms).sum(-1)
            if not self.cfg.clip_returns:
                widen_support(support, target_q, self.shard)
            target = projected(next_probs, target_atoms, support)
        log_probs = critic.network(obs, control)[:, :rows].log_softmax(-1)
        cross_entropy = -(target * log_probs).sum((0, 2))
        critic_loss = weighted_mean(cross_entropy, batch.weight)
        metrics = critic.optimiser.step(critic_loss, critic_loss=critic_loss)
        critic.target.follow(self.cfg.learn.target_theta)
        if self.phase():
            metrics |= self.improve_actor(batch)
        return metrics | {"target_q": target_q, "priority": cross_entropy}

    def updates_in_a_row(self) -> int:
        return super().updates_in_a_row() if self.cfg.learn.actor_update_freq == 1 else 1

    def phase(self) -> bool:
        """Whether this update trains the actor too, as one in every `actor_update_freq` does."""
        return self.clock.train_iter % self.cfg.learn.actor_update_freq == 0

    def finish_update(self, batch: Batch, metrics: Metrics) -> None:
        if self.cfg.clip_returns:
            warn_of_clipped_returns(self._support, metrics)

    def get_extra_state(self) -> str:
        """The state to checkpoint, with the atoms' values added, since `widen_support` may have changed them."""
        state = json.loads(super().get_extra_state())
        state["support"] = self._support.tolist()
        return json.dumps(state)

    def set_extra_state(self, state: str) -> None:
        super().set_extra_state(state)
        support = json.loads(state).get("support")
        if support:
            self._support.copy_(torch.tensor(support))

    @property
    def _support(self) -> Tensor:
        return cast(CategoricalCritics, self.critic.network).support
