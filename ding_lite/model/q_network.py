"""Networks that give a value, or a distribution of values, for each discrete action."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ding_lite.config.schema import Depth, Width
from ding_lite.model.layers import MLP, NoisyMLP
from ding_lite.model.memory import Memory, MemoryType
from ding_lite.model.settings import ModelConfig
from ding_lite.model.trunk import Trunk

_WIDTHS = (128, 128)


class QModelConfig(ModelConfig):
    dueling: bool = True
    """Separate streams for the state's value and the actions' advantages (Wang et al. 2016)."""
    head_layer_num: Depth = 0
    """Hidden layers in each stream, after the encoder."""
    head_hidden_size: Width | None = None
    """The width of each stream's hidden layers; by default the encoder's."""


class QHead(nn.Module):
    """The head of a Q-network, optionally dueling or noisy: features → (batch, choices), or (batch, choices, atoms)."""

    def __init__(
        self,
        width: int,
        choices: int,
        cfg: QModelConfig,
        atoms: int = 0,
        noisy: bool = False,
        trunk: Trunk | None = None,
    ) -> None:
        super().__init__()
        hidden = [width] + [cfg.head_hidden_size or width] * cfg.head_layer_num

        def stream(outputs: int, per_choice: int) -> nn.Module:
            widths = [*hidden, outputs]
            if noisy:
                return NoisyMLP(widths, cfg)
            return MLP(widths, cfg) if trunk is None else trunk.head(widths, cfg, per_choice)

        self.advantage = stream(choices * (atoms or 1), atoms or 1)
        self.value = stream(atoms or 1, 0) if cfg.dueling else None
        self._atoms = atoms
        streams = [self.advantage, self.value]
        self.noise_sizes = [stream.noise_sizes for stream in streams if isinstance(stream, NoisyMLP)]

    def forward(self, features: Tensor, noise: Tensor | None = None) -> Tensor:
        """The Q-values, or their atoms, for `features`. A noisy head without `noise` uses its mean weights.

        `noise` has the columns of each stream's `noise_sizes`, one stream after the other.
        """
        if noise is None:
            q = self.advantage(features)
            value = None if self.value is None else self.value(features)
        else:
            stream_noise = noise.split([sum(sizes) for sizes in self.noise_sizes], 1)
            q = self.advantage(features, stream_noise[0])
            value = None if self.value is None else self.value(features, stream_noise[1])
        if self._atoms:
            q = q.unflatten(1, (-1, self._atoms))
        if value is None:
            return q
        if self._atoms:
            value = value.unsqueeze(1)
        return q + (value - q.mean(1, keepdim=True))


class QNetwork(nn.Module):
    """An encoder and a `QHead`: observations → Q-values, (batch, choices), or (batch, choices, atoms).

    Without `noise`, a noisy network uses its mean weights.
    """

    def __init__(self, trunk: Trunk, choices: int, cfg: QModelConfig, atoms: int, noisy: bool) -> None:
        super().__init__()
        self.encoder = trunk.for_actor(_WIDTHS)
        if noisy:
            trunk.refuse_picking("policy.noisy_net")
        self.head = QHead(self.encoder.width, choices, cfg, atoms, noisy, trunk)

    def forward(self, obs: Mapping[str, Tensor], noise: Tensor | None = None) -> Tensor:
        return self.head(self.encoder(obs), noise)


class ImplicitQuantileNetwork(nn.Module):
    """IQN's network: observations and N fractions τ → the returns' quantiles, (batch, choices, N).

    The fractions are (batch, N), or (1, N) for all rows alike. Dabney et al. 2018, eq. 4.
    """

    frequencies: Tensor

    def __init__(self, trunk: Trunk, choices: int, cfg: QModelConfig, cosines: int) -> None:
        super().__init__()
        self.encoder = trunk.for_actor(_WIDTHS)
        trunk.refuse_picking("iqn")
        self.embedding = nn.Linear(cosines, self.encoder.width)
        self.head = QHead(self.encoder.width, choices, cfg)
        self.register_buffer("frequencies", math.pi * torch.arange(cosines), persistent=False)

    def forward(self, obs: Mapping[str, Tensor], fractions: Tensor) -> Tensor:
        embedded = self.embedding((fractions.unsqueeze(-1) * self.frequencies).cos()).relu()
        q = self.head((self.encoder(obs).unsqueeze(1) * embedded).flatten(0, 1))
        return q.unflatten(0, (-1, fractions.shape[1])).transpose(1, 2)


class RecurrentQConfig(QModelConfig):
    lstm_type: MemoryType = "lstm"
    """The recurrent layer, which is as wide as the encoder's output."""
    res_link: bool = True
    """Add the encoder's features to the recurrent layer's output."""


class RecurrentQNetwork(nn.Module):
    """A Q-network with a recurrent layer. Returns the Q-values, (rows, choices), and each sequence's last state.

    It takes sequences of observations, laid end to end as rows, and the state at each sequence's start.
    """

    def __init__(self, trunk: Trunk, choices: int, cfg: RecurrentQConfig) -> None:
        super().__init__()
        self.encoder = trunk.for_actor((64, 64))
        trunk.refuse_picking("r2d2")
        self.memory = Memory(self.encoder.width, cfg.lstm_type, cfg.res_link, trunk.inputs.agents or 1)
        self.head = QHead(self.encoder.width, choices, cfg)

    def forward(self, obs: Mapping[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.memory(self.encoder(obs), state)
        return self.head(features), state
