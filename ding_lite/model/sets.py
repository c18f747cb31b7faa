"""Networks for a varying number of items, whose results depend neither on the items' order nor on padding."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ding_lite.model.layers import MLP, activation_for
from ding_lite.model.settings import ModelConfig

_ITEM_WIDTH = 64
_HEADS = 2  # of attention
_PADDING_SCORE = -1e9  # in attention, before the softmax


class WithItems(NamedTuple):
    """An encoder's result where the action picks an item: features of the `whole` observation, and of each item."""

    whole: Tensor  # (B, width)
    items: Tensor  # (B, limit, item width)


def item_width(cfg: ModelConfig) -> int:
    return (cfg.encoder_hidden_size_list or [_ITEM_WIDTH])[0]


def _for_items(cfg: ModelConfig) -> ModelConfig:
    """`cfg` with layer norm in place of batch norm, whose statistics would count the padding."""
    return cfg.model_copy(update={"norm_type": "LN"}) if cfg.norm_type == "BN" else cfg


class SetEncoder(nn.Module):
    """Embeds each item, and pools them by attention (Lee et al. 2019), with queries from the rest of the observation.

    Its cost grows with the number of items, not with its square.
    """

    def __init__(self, item_size: int, context_size: int, cfg: ModelConfig) -> None:
        super().__init__()
        self._item_width = width = item_width(cfg)
        self.embedding = MLP([item_size, width, width], _for_items(cfg), activate_last=True)
        self.queries = nn.Linear(context_size + 1, _HEADS * width)
        self.width = _HEADS * width + 1

    def forward(self, items: Tensor, present: Tensor, context: Sequence[Tensor]) -> WithItems:
        """Encode `items`, (B, limit, item size), of which `present`, (B, limit), marks the real ones.

        `context` holds the observation's other vectors, each (B, any). The pooled features end with log(1 + count).
        """
        width = self._item_width
        count = (present.sum(1, keepdim=True) + 1).log()
        embedded = self.embedding(items.flatten(0, 1)).view(-1, items.shape[1], width)
        queries = self.queries(torch.cat([*context, count], 1)).view(-1, _HEADS, width) / math.sqrt(width)
        is_there = present.unsqueeze(1)
        weights = (queries @ embedded.transpose(1, 2) + (1 - is_there) * _PADDING_SCORE).softmax(2) * is_there
        return WithItems(torch.cat([(weights @ embedded).flatten(1), count], 1), embedded)


class PickingHead(nn.Module):
    """An output head for an action that picks one of `limit` items. It takes the place of an MLP of `widths`.

    The outputs begin with `per_item` scores for each item, made from that item's features. An MLP gives the rest.
    """

    def __init__(self, widths: Sequence[int], cfg: ModelConfig, limit: int, per_item: int) -> None:
        super().__init__()
        self._item_outputs = limit * per_item
        others = widths[-1] - self._item_outputs
        width = item_width(cfg)
        self.rest = MLP([*widths[:-1], others], cfg) if others else None
        self.last_layers = [self.rest.layers[-1]] if self.rest else []
        if per_item:
            self.of_item = nn.Linear(width, width)
            self.of_whole = nn.Linear(widths[0], width, bias=False)
            self.activation = activation_for(_for_items(cfg), width)
            self.score = nn.Linear(width, per_item)
            self.last_layers.append(self.score)

    def forward(self, features: WithItems) -> Tensor:
        parts = [self.rest(features.whole)] if self.rest else []
        if self._item_outputs:
            hidden = self.of_item(features.items) + self.of_whole(features.whole).unsqueeze(1)
            parts.insert(0, self.score(self.activation(hidden)).flatten(1))
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]
