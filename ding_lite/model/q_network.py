"""Networks that give a value for each discrete action."""

from collections.abc import Mapping

from torch import Tensor, nn

from ding_lite.config.schema import Count, Natural
from ding_lite.model.encoder import Encoder
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import MLP
from ding_lite.model.settings import ModelConfig


class QModelConfig(ModelConfig):
    dueling: bool = True
    """Separate streams for the state's value and the actions' advantages (Wang et al. 2016)."""
    head_layer_num: Natural = 0
    """Hidden layers in each stream, after the encoder."""
    head_hidden_size: Count | None = None
    """Their width; by default the encoder's."""


class QNetwork(nn.Module):
    """obs → (B, choices)."""

    def __init__(self, inputs: Inputs, choices: int, cfg: QModelConfig) -> None:
        super().__init__()
        self.encoder = Encoder(inputs, cfg, default_widths=(128, 128))
        hidden = [self.encoder.width] + [cfg.head_hidden_size or self.encoder.width] * cfg.head_layer_num
        self.advantage = MLP([*hidden, choices], cfg.activation)
        self.value = MLP([*hidden, 1], cfg.activation) if cfg.dueling else None

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        features = self.encoder(obs)
        q = self.advantage(features)
        return q if self.value is None else q + (self.value(features) - q.mean(1, keepdim=True))
