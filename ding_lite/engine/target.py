"""Target networks."""

import copy
from typing import Any, Self

import torch
from torch import nn


class Target(nn.Module):
    """A target network: a lagging copy of `network` that `follow` updates.

    It is always in eval mode, and its batch norms have the source's statistics.
    """

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._weights = list(zip(self.network.parameters(), network.parameters()))
        # By name, since a layer may replace a buffer rather than change it.
        self._statistics: list[tuple[nn.Module, nn.Module, str]] = []
        for layer, source_layer in zip(self.network.modules(), network.modules()):
            self._statistics += [(layer, source_layer, name) for name, _ in layer.named_buffers(recurse=False)]

    def forward(self, *arguments: Any) -> Any:
        return self.network(*arguments)

    @torch.no_grad()
    def follow(self, share: float = 1.0) -> None:
        """Move the weights this share of the way to the source's (Polyak averaging), and copy its buffers."""
        for weight, source in self._weights:
            if weight.is_floating_point():
                weight.lerp_(source, share)
            else:
                weight.copy_(source)
        for layer, source_layer, name in self._statistics:
            buffer, source = getattr(layer, name), getattr(source_layer, name)
            if buffer.shape == source.shape:
                buffer.copy_(source)
            else:
                setattr(layer, name, source.clone())

    def train(self, mode: bool = True) -> Self:
        return self
