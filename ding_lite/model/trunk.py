"""The trunk factory: every network's layers from prepared observations to features, built-in or the user's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ding_lite.model.custom import CopiedNetwork, CustomModule, CustomNetwork
from ding_lite.model.inputs import Inputs, View
from ding_lite.model.layers import CNN, IMAGE_WIDTHS, MLP
from ding_lite.model.settings import ModelConfig


class Encoder(nn.Module):
    """A CNN for each image, and one MLP over all the other fields. `width` is the size of their joined features."""

    def __init__(self, inputs: View, cfg: ModelConfig, default_widths: Sequence[int]) -> None:
        super().__init__()
        self._images, widths = list(inputs.images), cfg.encoder_hidden_size_list
        self._vectors = [key for key in inputs.shapes if key not in inputs.images]
        image_widths = widths if widths is not None and not self._vectors else IMAGE_WIDTHS
        self.cnns = nn.ModuleList(CNN(inputs.shapes[key], image_widths, cfg) for key in self._images)
        size = sum(math.prod(inputs.shapes[key]) for key in self._vectors)
        vector_widths = [size, *(default_widths if widths is None else widths)] if self._vectors else [0]
        self.mlp = MLP(vector_widths, cfg, activate_last=True)
        self.width: int = self.mlp.width + sum(image_widths[-1] for _ in self._images)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor:
        features = [cnn(obs[key]) for key, cnn in zip(self._images, self.cnns)]
        if self._vectors:
            features.append(self.mlp(_joined([obs[key].unsqueeze(-1).flatten(1) for key in self._vectors])))
        return _joined(features)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class Trunk:
    """Makes encoders. `default_widths` are an algorithm's, for the built-in one where the config gives none."""

    cfg: ModelConfig
    inputs: Inputs
    custom: CustomModule | None = None

    def for_actor(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """For the network that acts. The user's encoder is trained in place here."""
        if self.custom is None:
            return Encoder(self.inputs.for_actor, self.cfg, default_widths)
        return CustomNetwork(self.custom, self.inputs.for_actor)

    def for_critic(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """A copy of the user's encoder, unless the critic is a team's, which reads more than the actors do."""
        if self.custom is None or self.inputs.agents:
            return Encoder(self.inputs.for_critic, self.cfg, default_widths)
        return CopiedNetwork(self.custom, self.inputs.for_critic)
