"""Networks that give a value, or a distribution of values, for each discrete action."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.config.schema import Depth, Width
from ding_lite.model.encoder import make_encoder, through
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import MLP, Noise, NoisyMLP
from ding_lite.model.memory import Memory, MemoryType
from ding_lite.model.settings import ModelConfig

_WIDTHS = (128, 128)


class QModelConfig(ModelConfig):
    dueling: bool = True
    """Separate streams for the state's value and the actions' advantages (Wang et al. 2016)."""
    head_layer_num: Depth = 0
    """Hidden layers in each stream, after the encoder."""
    head_hidden_size: Width | None = None
    """Their width; by default the encoder's."""


class QHead(nn.Module):
    """Features (B, width) → (B, choices), or (B, choices, atoms)."""

    def __init__(self, width: int, choices: int, cfg: QModelConfig, atoms: int = 0, noisy: bool = False) -> None:
        super().__init__()
        hidden, layers = [width] + [cfg.head_hidden_size or width] * cfg.head_layer_num, NoisyMLP if noisy else MLP
        self.advantage = layers([*hidden, choices * (atoms or 1)], cfg.activation)
        self.value = layers([*hidden, atoms or 1], cfg.activation) if cfg.dueling else None
        self._atoms = atoms

    def forward(self, features: Tensor, noise: Noise | None = None) -> Tensor:
        arguments = (features,) if noise is None else (features, noise)
        q, stream = self.advantage.forward(*arguments), self.value
        q = q.unflatten(1, (-1, self._atoms)) if self._atoms else q
        if stream is None:
            return q
        value = stream.forward(*arguments)
        return q + ((value.unsqueeze(1) if self._atoms else value) - q.mean(1, keepdim=True))


class QNetwork(nn.Module):
    """obs → (B, choices), or (B, choices, atoms). A noisy one draws from `noise` if that is given."""

    def __init__(self, inputs: Inputs, choices: int, cfg: QModelConfig, atoms: int, noisy: bool) -> None:
        super().__init__()
        self.encoder = make_encoder(inputs.for_actor, cfg, _WIDTHS)
        self.head = QHead(self.encoder.width, choices, cfg, atoms, noisy)
        self._one_stream: Any = None if cfg.dueling or atoms or noisy else (self.encoder, self.head.advantage)

    def forward(self, obs: Mapping[str, Tensor], noise: Noise | None = None) -> Tensor:
        if self._one_stream:
            return through(*self._one_stream, obs)  # type: ignore[call-arg]
        return self.head.forward(self.encoder.forward(obs), noise)


class ImplicitQuantileNetwork(nn.Module):
    """obs and fractions τ, (B, N) or (1, N) → the returns' quantiles, (B, choices, N). Dabney et al. 2018, eq. 4."""

    frequencies: Tensor

    def __init__(self, inputs: Inputs, choices: int, cfg: QModelConfig, cosines: int, model: nn.Module | None) -> None:
        super().__init__()
        self.encoder = make_encoder(inputs.for_actor, cfg, _WIDTHS, model)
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
    """Sequences of observations, laid end to end, and their first state → (rows, choices) and their last state."""

    def __init__(self, inputs: Inputs, choices: int, cfg: RecurrentQConfig, model: nn.Module | None) -> None:
        super().__init__()
        self.encoder = make_encoder(inputs.for_actor, cfg, (64, 64), model)
        self.memory = Memory(self.encoder.width, cfg.lstm_type, cfg.res_link, inputs.agents or 1)
        self.head = QHead(self.encoder.width, choices, cfg)

    def forward(self, obs: Mapping[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        features, state = self.memory(self.encoder(obs), state)
        return self.head(features), state

    def mixed(self, chosen: Tensor, obs: Mapping[str, Tensor]) -> Tensor:
        """What is learnt of the chosen actions' values, (rows, heads). A team's network makes one value of them."""
        return chosen
