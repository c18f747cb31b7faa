"""The trunk factory: every network's layers from prepared observations to features, built-in or the user's."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.envs.contract.layout import MASK, PaddedSequence
from ding_lite.envs.contract.mask_parts import mask_part_keys
from ding_lite.model.board import BoardEncoder
from ding_lite.model.custom import CopiedNetwork, CustomModule, CustomNetwork
from ding_lite.model.inputs import Inputs, View
from ding_lite.model.layers import CNN, IMAGE_WIDTHS, MLP
from ding_lite.model.sets import PickingHead, SetEncoder, WithItems
from ding_lite.model.settings import ModelConfig
from ding_lite.utils.errors import ConfigError


class Encoder(nn.Module):
    """A CNN for each image, attention over each sequence, and one MLP over those results and all the other fields.

    `width` is the size of their joined features. Where the action picks an item, they come `WithItems`.
    """

    def __init__(self, inputs: View, cfg: ModelConfig, default_widths: Sequence[int]) -> None:
        super().__init__()
        self._images, self._sequences, widths = (
            list(inputs.images),
            inputs.layout.sequences,
            cfg.encoder_hidden_size_list,
        )
        masks = {MASK, *mask_part_keys(inputs.layout)}
        apart = {*self._images, *(key for each in self._sequences for key in (*each.items, each.present))}
        apart |= masks if inputs.layout.picked else set()  # whose entries are in the items' order
        self._vectors = [key for key in inputs.shapes if key not in apart]
        image_widths = widths if widths is not None and not (self._vectors or self._sequences) else IMAGE_WIDTHS
        self.cnns = nn.ModuleList(CNN(inputs.shapes[key], image_widths, cfg) for key in self._images)
        self._boards = [key for key in self._vectors if cfg.board and len(inputs.shapes[key]) == 3]
        if cfg.board and not self._boards:
            raise ConfigError(
                "policy.model.board needs an array of (rows, columns, planes) that is too small to be an image, but "
                f"the env has {inputs.layout}."
            )
        boards = [BoardEncoder(inputs.shapes[key], cfg.board, cfg) for key in self._boards if cfg.board]
        self._vectors, self.boards = [key for key in self._vectors if key not in self._boards], nn.ModuleList(boards)
        size = sum(math.prod(inputs.shapes[key]) for key in self._vectors) + sum(each.width for each in boards)
        item_sizes = [sum(inputs.shapes[key][1] for key in each.items) for each in self._sequences]
        self.sets = nn.ModuleList(sets := [SetEncoder(item_size, size, cfg) for item_size in item_sizes])
        size += sum(each.width for each in sets)
        vector_widths = [size, *(default_widths if widths is None else widths)] if size else [0]
        self.mlp = MLP(vector_widths, cfg, activate_last=True)
        self.width: int = self.mlp.width + sum(image_widths[-1] for _ in self._images)

    def forward(self, obs: Mapping[str, Tensor]) -> Any:
        features = [cnn(obs[key]) for key, cnn in zip(self._images, self.cnns)]
        vectors, pooled, picked = [obs[key].unsqueeze(-1).flatten(1) for key in self._vectors], list[Tensor](), None
        vectors += [board(obs[key]) for key, board in zip(self._boards, self.boards)]
        for sequence, encoder in zip(self._sequences, self.sets):
            whole, items = encoder(_joined([obs[key] for key in sequence.items]), obs[sequence.present], vectors)
            pooled, picked = [*pooled, whole], items if sequence.picked else picked
        if vectors or pooled:
            features.append(self.mlp(_joined([*vectors, *pooled])))
        return _joined(features) if picked is None else WithItems(_joined(features), picked)


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, parts[0].ndim - 1) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class Trunk:
    """Makes encoders. `default_widths` are an algorithm's, for the built-in one where the config gives none."""

    cfg: ModelConfig
    inputs: Inputs
    custom: CustomModule | None = None
    acting: list[nn.Module] = field(default_factory=list)  # what `for_actor` has made

    def head(self, widths: Sequence[int], cfg: ModelConfig, per_choice: int) -> MLP | PickingHead:
        """An MLP on an encoder's features, whose outputs begin with `per_choice` for each discrete choice."""
        return PickingHead(widths, cfg, self._picked.limit, per_choice) if self._picked else MLP(widths, cfg)

    def refuse_picking(self, what: str) -> None:
        if self._picked:
            raise ConfigError(
                f"An action that picks from {self._picked.label} does not work with {what}. "
                "It works with ppo, a2c, pg, impala, dqn, c51, qrdqn, discrete_sac, bc, cql and iql."
            )

    @property
    def _picked(self) -> PaddedSequence | None:
        return self.inputs.layout.picked if self.custom is None else None

    def for_actor(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """For the network that acts. The user's encoder is trained in place here."""
        view = self.inputs.for_actor
        encoder = Encoder(view, self.cfg, default_widths) if self.custom is None else CustomNetwork(self.custom, view)
        self.acting.append(encoder)
        return encoder

    def for_critic(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """A copy of the user's encoder, unless the critic is a team's, which reads more than the actors do."""
        if self.custom is None or self.inputs.agents:
            return Encoder(self.inputs.for_critic, self.cfg, default_widths)
        return CopiedNetwork(self.custom, self.inputs.for_critic)
