"""The network of the policy-gradient algorithms."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from ding_lite.config.schema import Depth, Width
from ding_lite.model.custom import CustomModule, CustomNetwork
from ding_lite.model.layers import initialise_orthogonally
from ding_lite.model.memory import Memory, MemoryType
from ding_lite.model.outputs import Outputs
from ding_lite.model.sets import WithItems
from ding_lite.model.settings import Activation, ModelConfig
from ding_lite.model.trunk import Trunk
from ding_lite.utils.errors import ConfigError

_WIDTHS = (64, 64)


class ActorConfig(ModelConfig):
    activation: Activation = "tanh"
    actor_head_layer_num: Depth = 0
    """Hidden layers of the actor, after the encoder."""
    actor_head_hidden_size: Width = 64
    """The width of the actor's hidden layers."""
    init_log_sigma: float = -0.5
    """The first log deviation of continuous actions, on the scale where the bounds are -1 and 1."""
    bound_type: Literal["tanh"] | None = None
    """`tanh` keeps the means of continuous actions within the bounds."""
    lstm_type: MemoryType | None = None
    """`gru` or `lstm` puts a recurrent layer after the encoder."""
    action_space: Literal["discrete", "continuous", "hybrid"] | None = None
    """The kind of action. It is read from the env; a stated one is only checked."""


class ActorCriticConfig(ActorConfig):
    share_encoder: bool | None = None
    """One encoder for actor and critic. By default only where there are images or a recurrent layer, and
    never in a team."""
    critic_head_layer_num: Depth = 0
    """Hidden layers of the critic, after the encoder."""
    critic_head_hidden_size: Width = 64
    """The width of the critic's hidden layers."""

    @model_validator(mode="after")
    def _one_memory(self) -> Self:
        if self.lstm_type and self.share_encoder is False:
            raise ValueError("share_encoder cannot be False with a recurrent layer; leave it out")
        return self


class Prediction(NamedTuple):
    """What `ActorCritic` returns. A part that the network lacks, or was not asked for, is an empty tensor."""

    output: Tensor  # the action distribution's parameters, (B, choices + 2·controls)
    value: Tensor = torch.empty(0)  # (B,)
    features: Tensor = torch.empty(0)  # what the actor's head reads, (B, width)
    next_state: Tensor | None = None


class ActorCritic(nn.Module):
    """obs → `Prediction`: an encoder, any recurrent layer, and the heads of the actor and of any critic.

    `model`, the user's own network, takes the place of them all. It returns the logits and means,
    (B, choices + controls), and then the value if there is a critic.
    """

    def __init__(
        self, trunk: Trunk, outputs: Outputs, cfg: ActorConfig, model: nn.Module | None, orthogonal: bool = True
    ) -> None:
        super().__init__()
        inputs = trunk.inputs
        output_size = outputs.choices + outputs.controls
        critic_cfg = cfg if isinstance(cfg, ActorCriticConfig) else None
        self.log_std = nn.Parameter(torch.full((outputs.controls,), cfg.init_log_sigma)) if outputs.controls else None
        self._bounded_from = outputs.choices if cfg.bound_type else None  # the first output that goes through tanh
        self.custom: CustomNetwork | None = None
        if model is not None:
            returns: dict[str, tuple[int, ...]] = {"logits or means": (output_size,)}
            if critic_cfg:
                returns["value"] = ()
            self.custom = CustomNetwork(CustomModule(model), inputs.for_actor, returns)
            return
        self.encoder = trunk.for_actor(_WIDTHS)
        hidden = [cfg.actor_head_hidden_size] * cfg.actor_head_layer_num
        self.actor = trunk.head([self.width, *hidden, output_size], cfg, per_choice=1)
        if cfg.lstm_type:
            trunk.refuse_picking("policy.model.lstm_type")
        self.memory = Memory(self.width, cfg.lstm_type, skip=True) if cfg.lstm_type else None
        self.critic_encoder = self.critic = None
        if critic_cfg:
            shares_encoder = critic_cfg.share_encoder
            if shares_encoder is None:
                shares_encoder = bool(inputs.images or cfg.lstm_type)
            if inputs.agents or not shares_encoder:
                self.critic_encoder = trunk.for_critic(_WIDTHS)
            hidden = [critic_cfg.critic_head_hidden_size] * critic_cfg.critic_head_layer_num
            self.critic = trunk.head([(self.critic_encoder or self.encoder).width, *hidden, 1], cfg, per_choice=0)
        if orthogonal:
            # A last gain of 0.01 makes the first policy nearly uniform.
            # Normalised features are large, so there the critic needs it too, or its noise drowns a rare reward.
            critic_gain = 0.01 if cfg.norm_type == "LN" else 1.0
            gains = (self.encoder, None), (self.critic_encoder, None), (self.actor, 0.01), (self.critic, critic_gain)
            for part, last_gain in gains:
                if part is not None and not isinstance(part, CustomNetwork):
                    initialise_orthogonally(part, last_gain, is_normed=cfg.norm_type == "LN")

    @property
    def width(self) -> int:
        """The width of `Prediction.features`."""
        if self.custom is not None:
            raise ConfigError("This algorithm reads the network's features, which model= hides. Use encoder= instead.")
        return self.encoder.width

    def forward(self, obs: Mapping[str, Tensor], state: Tensor | None, with_value: bool = True) -> Prediction:
        if self.custom is not None:
            result = self.custom(obs)
            return self._with_deviation(Prediction(*result) if isinstance(result, list) else Prediction(result))
        features = self.encoder(obs)
        if self.memory is not None:
            features, state = self.memory(features, state)
        whole = features.whole if isinstance(features, WithItems) else features
        prediction = Prediction(self.actor(features), features=whole, next_state=state)
        if with_value and self.critic is not None:
            value = self.critic(features if self.critic_encoder is None else self.critic_encoder(obs))
            prediction = prediction._replace(value=value.squeeze(1))
        return self._with_deviation(prediction)

    def _with_deviation(self, prediction: Prediction) -> Prediction:
        """Append the controls' log deviations to the output, and bound their means if `bound_type` says so."""
        if self.log_std is None:
            return prediction
        output = prediction.output
        first = self._bounded_from
        parts = [output] if first is None else [output[:, :first], output[:, first:].tanh()]
        return prediction._replace(output=torch.cat([*parts, self.log_std.expand(output.shape[0], -1)], 1))
