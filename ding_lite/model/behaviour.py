"""A model of the actions in some logs, and the limits that it sets to a policy which learns from those logs."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from ding_lite.envs.contract.layout import MASK
from ding_lite.model.inputs import Inputs, Tensors
from ding_lite.model.outputs import Outputs
from ding_lite.rl_utils.distributions import ILLEGAL

WIDTH = 64
_GAUSSIANS = 3
_LEAST_DEVIATION = 0.02  # where the bounds are -1 and 1. Actions that pile up at one value would otherwise reach 0


def hidden_layers(inputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.SiLU())


def input_width(inputs: Inputs) -> int:
    return sum(map(math.prod, inputs.for_actor.shapes.values()))


class Behaviour(nn.Module):
    """The logs' probability of each choice of one discrete action, and a mixture of Gaussians for their controls."""

    threshold: Tensor  # the least probability of a supported choice or Gaussian, as a share of the likeliest's

    def __init__(self, inputs: Inputs, outputs: Outputs) -> None:
        super().__init__()
        self._keys, self._choices, self._controls = list(inputs.for_actor.shapes), outputs.choices, outputs.controls
        self.hidden = hidden_layers(input_width(inputs))
        self.head = nn.Linear(WIDTH, self._choices + (_GAUSSIANS * (1 + 2 * self._controls) if self._controls else 0))
        self.register_buffer("threshold", torch.tensor(0.02))

    def forward(self, obs: Mapping[str, Tensor]) -> Tensors:
        """From prepared observations: "log_probs" (B, choices); "log_weights" (B, G); "mean" and "std" (B, G, D)."""
        output = self.head(self.hidden(torch.cat([obs[key] for key in self._keys], 1)))
        found = {"log_probs": output[:, : self._choices].log_softmax(1)} if self._choices else {}
        if self._controls:
            gaussians = output[:, self._choices :].reshape(-1, _GAUSSIANS, 1 + 2 * self._controls)
            weight, mean, spread = gaussians.split([1, self._controls, self._controls], 2)
            found |= {"log_weights": weight[..., 0].log_softmax(1), "mean": mean}
            found["std"] = _LEAST_DEVIATION + spread.sigmoid()
        return found

    def log_prob(self, obs: Mapping[str, Tensor], action: Mapping[str, Tensor]) -> Tensor:
        """(B,), but for a constant."""
        found, parts = self(obs), []
        if self._choices:
            parts.append(found["log_probs"].gather(1, action["choice"])[:, 0])
        if self._controls:
            distance = (action["control"][:, None] - found["mean"]) / found["std"]
            parts.append((found["log_weights"] - (distance.square() / 2 + found["std"].log()).sum(2)).logsumexp(1))
        return sum(parts[1:], parts[0])

    def masked(self, obs: Tensors) -> Tensors:
        """`obs` with a mask of the supported choices, among those that its own mask allows."""
        if not self._choices:
            return obs
        log_probs = self(obs)["log_probs"]
        if MASK in obs:
            log_probs = log_probs.masked_fill(obs[MASK] == 0, ILLEGAL)
        return obs | {MASK: self._is_supported(log_probs)}

    def nearest_supported(self, obs: Mapping[str, Tensor], control: Tensor) -> Tensor:
        """`control`, (B, D), pulled towards the nearest Gaussian that has enough weight.

        It ends where that one's density is at least √`threshold` of its peak: within 2 deviations, at 0.02.
        """
        found = self(obs)
        offset = control[:, None] - found["mean"]
        distance = (offset / found["std"]).square().sum(2).sqrt()
        furthest = (-self.threshold.log()).sqrt() + 1e-6
        pulled = found["mean"] + offset * (furthest / distance.maximum(furthest))[..., None]
        moved = (pulled - control[:, None]).square().sum(2)
        nearest = (-moved).masked_fill(~self._is_supported(found["log_weights"]), ILLEGAL).argmax(1)
        return pulled.gather(1, nearest[:, None, None].expand(-1, 1, self._controls))[:, 0]

    def _is_supported(self, log_probs: Tensor) -> Tensor:
        return (log_probs - log_probs.amax(1, keepdim=True)).exp() >= self.threshold
