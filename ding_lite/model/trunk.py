"""Encoders, which turn prepared observations into features, and `Trunk`, which makes built-in or custom ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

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

    `width` is the size of the joined features. Where the action picks an item, the result is a `WithItems`.
    """

    def __init__(self, inputs: View, cfg: ModelConfig, default_widths: Sequence[int]) -> None:
        super().__init__()
        widths = cfg.encoder_hidden_size_list
        self._images = list(inputs.images)
        self._sequences = inputs.layout.sequences
        self._vectors = _vector_keys(inputs)

        is_only_images = not (self._vectors or self._sequences)
        image_widths = widths if widths is not None and is_only_images else IMAGE_WIDTHS
        self.cnns = nn.ModuleList(CNN(inputs.shapes[key], image_widths, cfg) for key in self._images)

        self._boards: list[str] = []
        boards = []
        if cfg.board:
            self._boards = [key for key in self._vectors if len(inputs.shapes[key]) == 3]
            if not self._boards:
                raise ConfigError(
                    f"policy.model.board needs an array of (rows, columns, planes), but the env has {inputs.layout}."
                )
            self._vectors = [key for key in self._vectors if key not in self._boards]
            boards = [BoardEncoder(inputs.shapes[key], cfg.board, cfg) for key in self._boards]
        self.boards = nn.ModuleList(boards)

        context_size = sum(math.prod(inputs.shapes[key]) for key in self._vectors)
        context_size += sum(board.width for board in boards)
        sets = []
        for sequence in self._sequences:
            item_size = sum(inputs.shapes[key][1] for key in sequence.items)
            sets.append(SetEncoder(item_size, context_size, cfg))
        self.sets = nn.ModuleList(sets)

        size = context_size + sum(encoder.width for encoder in sets)
        hidden = default_widths if widths is None else widths
        vector_widths = [size, *hidden] if size else [0]
        self.mlp = MLP(vector_widths, cfg, activate_last=True)
        self.width: int = self.mlp.width + sum(image_widths[-1] for _ in self._images)

    def forward(self, obs: Mapping[str, Tensor]) -> Tensor | WithItems:
        features = [cnn(obs[key]) for key, cnn in zip(self._images, self.cnns)]
        vectors = [obs[key].unsqueeze(-1).flatten(1) for key in self._vectors]
        vectors += [board(obs[key]) for key, board in zip(self._boards, self.boards)]
        pooled = []
        picked = None  # the features of the items that the action picks from
        for sequence, encoder in zip(self._sequences, self.sets):
            whole, items = encoder(_joined([obs[key] for key in sequence.items]), obs[sequence.present], vectors)
            pooled.append(whole)
            if sequence.picked:
                picked = items
        if vectors or pooled:
            features.append(self.mlp(_joined([*vectors, *pooled])))
        return _joined(features) if picked is None else WithItems(_joined(features), picked)


def _vector_keys(inputs: View) -> list[str]:
    """The fields that are neither images nor parts of a sequence."""
    excluded = set(inputs.images)
    for sequence in inputs.layout.sequences:
        excluded |= {*sequence.items, sequence.present}
    if inputs.layout.picked:  # then a mask's entries are in the items' order, which must not matter
        excluded |= {MASK, *mask_part_keys(inputs.layout)}
    return [key for key in inputs.shapes if key not in excluded]


def _joined(parts: list[Tensor]) -> Tensor:
    return torch.cat(parts, parts[0].ndim - 1) if len(parts) > 1 else parts[0]


@dataclass(frozen=True)
class Trunk:
    """Makes a policy's encoders and heads.

    `default_widths` are the algorithm's layer widths for a built-in encoder, used where the config gives none.
    """

    cfg: ModelConfig
    inputs: Inputs
    custom: CustomModule | None = None
    acting: list[nn.Module] = field(default_factory=list)  # the encoders that `for_actor` has made

    def head(self, widths: Sequence[int], cfg: ModelConfig, per_choice: int) -> MLP | PickingHead:
        """Make an output head: an MLP of `widths`, or a `PickingHead` if the action picks an item of a sequence.

        Its outputs begin with `per_choice` numbers for each discrete choice.
        """
        return PickingHead(widths, cfg, self._picked.limit, per_choice) if self._picked else MLP(widths, cfg)

    def refuse_picking(self, what: str) -> None:
        """Raise if the action picks an item of a sequence, which the algorithm or option `what` cannot do."""
        if self._picked:
            raise ConfigError(
                f"An action that picks from {self._picked.label} does not work with {what}. "
                "It works with ppo, a2c, pg, impala, dqn, c51, qrdqn, discrete_sac, bc, cql and iql."
            )

    @property
    def _picked(self) -> PaddedSequence | None:
        return self.inputs.layout.picked if self.custom is None else None

    def for_actor(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """Make the encoder of the network that acts. A user's encoder is used itself, and so is trained in place."""
        view = self.inputs.for_actor
        encoder = Encoder(view, self.cfg, default_widths) if self.custom is None else CustomNetwork(self.custom, view)
        self.acting.append(encoder)
        return encoder

    def for_critic(self, default_widths: Sequence[int]) -> Encoder | CustomNetwork:
        """Make a critic's encoder. A user's encoder is copied, except in a team, whose critics read more fields."""
        if self.custom is None or self.inputs.agents:
            return Encoder(self.inputs.for_critic, self.cfg, default_widths)
        return CopiedNetwork(self.custom, self.inputs.for_critic)
