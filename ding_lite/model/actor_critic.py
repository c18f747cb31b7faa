"""The network of the policy-gradient algorithms."""

from collections.abc import Mapping
from typing import Literal

import torch
from torch import Tensor, nn

from ding_lite.config.schema import Count, Natural
from ding_lite.model.custom import CustomNetwork
from ding_lite.model.encoder import Encoder
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import MLP, initialise_orthogonally
from ding_lite.model.outputs import Outputs
from ding_lite.model.settings import Activation, ModelConfig


class ActorCriticConfig(ModelConfig):
    activation: Activation = "tanh"
    share_encoder: bool | None = None
    """One encoder for actor and critic. By default only where there are images."""
    actor_head_layer_num: Natural = 0
    """Hidden layers of the actor, after the encoder."""
    actor_head_hidden_size: Count = 64
    """Their width."""
    critic_head_layer_num: Natural = 0
    """Hidden layers of the critic, after the encoder."""
    critic_head_hidden_size: Count = 64
    """Their width."""
    init_log_sigma: float = -0.5
    """The first log deviation of continuous actions, on the scale where the bounds are -1 and 1."""
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """Not needed. If given, it is checked against the env."""


class ActorCritic(nn.Module):
    """obs → the action distribution's parameters, (B, choices + 2·controls), and the value, (B,).

    `model`, the user's own network, returns the logits and means, (B, choices + controls), and the value.
    """

    def __init__(
        self, inputs: Inputs, outputs: Outputs, cfg: ActorCriticConfig, model: nn.Module | None, orthogonal: bool
    ) -> None:
        super().__init__()
        size = outputs.choices + outputs.controls
        self.log_std = nn.Parameter(torch.full((outputs.controls,), cfg.init_log_sigma)) if outputs.controls else None
        self.custom = None if model is None else CustomNetwork(model, inputs, {"logits or means": (size,), "value": ()})
        if model is not None:
            return
        self.encoder = Encoder(inputs, cfg, default_widths=(64, 64))
        shared = bool(inputs.images) if cfg.share_encoder is None else cfg.share_encoder
        self.critic_encoder = None if shared else Encoder(inputs, cfg, default_widths=(64, 64))
        width = self.encoder.width
        self.actor = MLP([width, *[cfg.actor_head_hidden_size] * cfg.actor_head_layer_num, size], cfg.activation)
        self.critic = MLP([width, *[cfg.critic_head_hidden_size] * cfg.critic_head_layer_num, 1], cfg.activation)
        if orthogonal:
            initialise_orthogonally(self)
            initialise_orthogonally(self.actor, last_gain=0.01)  # so that the first policy is nearly uniform
            initialise_orthogonally(self.critic, last_gain=1.0)

    def forward(self, obs: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        if self.custom:
            output, value = self.custom(obs)
            return self._with_log_std(output), value
        features = self.encoder(obs)
        value = self.critic(self.critic_encoder(obs) if self.critic_encoder else features)
        return self._with_log_std(self.actor(features)), value.squeeze(1)

    def act(self, obs: Mapping[str, Tensor]) -> Tensor:
        """The distribution's parameters alone."""
        return self._with_log_std(self.custom(obs)[0] if self.custom else self.actor(self.encoder(obs)))

    def _with_log_std(self, output: Tensor) -> Tensor:
        return output if self.log_std is None else torch.cat([output, self.log_std.expand(output.shape[0], -1)], 1)
