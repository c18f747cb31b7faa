"""The network of the policy-gradient algorithms."""

from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np
import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_lite.config.schema import Depth, Width
from ding_lite.model.custom import CustomNetwork
from ding_lite.model.encoder import make_encoder, through
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import MLP, initialise_orthogonally
from ding_lite.model.memory import Memory, MemoryType
from ding_lite.model.outputs import Outputs
from ding_lite.model.settings import Activation, ModelConfig

_WIDTHS = (64, 64)


class ActorConfig(ModelConfig):
    activation: Activation = "tanh"
    actor_head_layer_num: Depth = 0
    """Hidden layers of the actor, after the encoder."""
    actor_head_hidden_size: Width = 64
    """Their width."""
    init_log_sigma: float = -0.5
    """The first log deviation of continuous actions, on the scale where the bounds are -1 and 1."""
    bound_type: Literal["tanh"] | None = None
    """`tanh` keeps the means of continuous actions within the bounds."""
    lstm_type: MemoryType | None = None
    """`gru` or `lstm` puts a recurrent layer after the encoder."""
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """Not needed. If given, it is checked against the env."""


class ActorCriticConfig(ActorConfig):
    share_encoder: bool | None = None
    """One encoder for actor and critic. By default only where there are images or a recurrent layer, and
    never in a team."""
    critic_head_layer_num: Depth = 0
    """Hidden layers of the critic, after the encoder."""
    critic_head_hidden_size: Width = 64
    """Their width."""

    @model_validator(mode="after")
    def _one_memory(self) -> Self:
        if self.lstm_type and self.share_encoder is False:
            raise ValueError("share_encoder cannot be False with a recurrent layer; leave it out")
        return self


class ActorCritic(nn.Module):
    """obs → the action distribution's parameters, (B, choices + 2·controls), the value, (B,), and the next state.

    `model`, the user's own network, returns the logits and means, (B, choices + controls), and then the value if
    there is a critic. Under a recurrent layer, or in a team, it returns features instead.
    """

    def __init__(
        self, inputs: Inputs, outputs: Outputs, cfg: ActorConfig, model: nn.Module | None, orthogonal: bool = True
    ) -> None:
        super().__init__()
        size, critic = outputs.choices + outputs.controls, cfg if isinstance(cfg, ActorCriticConfig) else None
        self.log_std = nn.Parameter(torch.full((outputs.controls,), cfg.init_log_sigma)) if outputs.controls else None
        self._bounded_from = outputs.choices if cfg.bound_type else None
        self.custom: Any = None
        self.encoder: Any = None
        self.actor: Any = None
        self.memory: Any = None
        self.critic_encoder: Any = None
        self.critic: Any = None
        if model is not None and not (cfg.lstm_type or inputs.agents):
            self.custom = CustomNetwork(
                model, inputs.for_actor, {"logits or means": (size,)} | ({"value": ()} if critic else {})
            )
            return
        self.encoder = make_encoder(inputs.for_actor, cfg, _WIDTHS, model)
        width = self.encoder.width
        self.actor = MLP([width, *[cfg.actor_head_hidden_size] * cfg.actor_head_layer_num, size], cfg.activation)
        if cfg.lstm_type:
            self.memory = Memory(width, cfg.lstm_type, skip=True)
        if critic:
            shared = bool(inputs.images or cfg.lstm_type) if critic.share_encoder is None else critic.share_encoder
            if inputs.agents or not shared:
                self.critic_encoder = make_encoder(inputs.for_critic, cfg, _WIDTHS)
                width = self.critic_encoder.width
            self.critic = MLP(
                [width, *[critic.critic_head_hidden_size] * critic.critic_head_layer_num, 1], cfg.activation
            )
        # A last gain of 0.01 makes the first policy nearly uniform.
        gains = [
            (None if model else self.encoder, None),
            (self.critic_encoder, None),
            (self.actor, 0.01),
            (self.critic, 1.0),
        ]
        for part, last_gain in gains if orthogonal else ():
            if part is not None:
                initialise_orthogonally(part, last_gain)

    def completed(self, output: np.ndarray) -> np.ndarray:
        """What `forward` makes of the actor's output, in NumPy."""
        if (log_std := self._parameters.get("log_std")) is None:
            return output
        if self._bounded_from is not None:
            np.tanh(output[:, self._bounded_from :], output[:, self._bounded_from :])
        return np.concatenate([output, log_std.detach().numpy()[None].repeat(len(output), 0)], 1)

    def forward(
        self, obs: Mapping[str, Tensor], state: Tensor | None, with_value: bool = True
    ) -> tuple[Tensor, Any, Any]:
        value = None
        if self.custom is not None:
            output = self.custom(obs)
            output, value = output if isinstance(output, list) else (output, None)
        elif state is None and (self.critic_encoder is not None or not with_value):
            output = through(self.encoder, self.actor, obs)
            if with_value:
                value = through(self.critic_encoder, self.critic, obs).squeeze(1)
        else:
            features = self.encoder.forward(obs)
            if state is not None:
                features, state = self.memory(features, state)
            output = self.actor.forward(features)
            if with_value and self.critic is not None:
                own = self.critic_encoder
                value = self.critic.forward(features if own is None else own.forward(obs)).squeeze(1)
        if self.log_std is not None:
            if (first := self._bounded_from) is not None:
                output = torch.cat([output[:, :first], output[:, first:].tanh()], 1)
            output = torch.cat([output, self.log_std.expand(output.shape[0], -1)], 1)
        return output, value, state
