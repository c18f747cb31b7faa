"""Adam and target networks over one flat buffer, where a step is a few operations however many layers there are."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.policy.shard import Shard
from ding_lite.utils.errors import ConfigError, DivergenceError


def flatten_(parameters: list[nn.Parameter]) -> Tensor:
    """One buffer of which the parameters become views."""
    flat = torch.cat([parameter.detach().reshape(-1) for parameter in parameters])
    for parameter, part in zip(parameters, flat.split([parameter.numel() for parameter in parameters])):
        parameter.data = part.view_as(parameter)
    return flat


def trainable(parameters: Iterable[nn.Parameter]) -> list[nn.Parameter]:
    return [parameter for parameter in parameters if parameter.requires_grad]


class Optimiser(nn.Module):
    """Adam (Kingma and Ba 2015) with gradient clipping, and a guard that keeps NaN out of the weights.

    `torch.optim` is not used: importing it takes two seconds and 70 MB. This calls the kernel of its `fused=True`.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: Callable[[], float],
        max_norm: float | None,
        shard: Shard | None = None,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__()
        self._weights = trainable(parameters)
        if not self._weights:
            raise ConfigError("The model has no parameters to train.")
        self.flat = flatten_(self._weights)
        self._learning_rate, self._max_norm, self._count = learning_rate, max_norm, self.flat.new_zeros(())
        self._shard = shard or Shard()
        self._options: dict[str, Any] = dict(
            beta1=betas[0], beta2=betas[1], eps=eps, weight_decay=0.0, amsgrad=False, maximize=False
        )
        self._gradient, self._mean, self._square = (_zeros_like(self.flat) for _ in range(3))
        self._steps = [0]  # in a list, since setting a module's attribute is slow

    def step(self, total: Tensor, **terms: Tensor) -> dict[str, Any]:
        """Descend on `total`, only in this optimiser's parameters. `terms` name its parts, for logs and errors."""
        parts = torch.autograd.grad(total, self._weights, allow_unused=True)
        flat = [
            weight.new_zeros(weight.numel()) if part is None else part.ravel()
            for part, weight in zip(parts, self._weights)
        ]
        return self._descend(torch.cat(flat, out=self._gradient), total, terms)

    def accumulate(self, loss: Tensor) -> None:
        """Add to the gradient that `apply_accumulated` will use. An optimiser uses either these two, or `step`."""
        if self._weights[0].grad is None:
            for weight, part in zip(self._weights, self._gradient.split([own.numel() for own in self._weights])):
                weight.grad = part.view_as(weight)
        loss.backward(inputs=self._weights)

    def apply_accumulated(self, **terms: Tensor) -> dict[str, Any]:
        try:
            return self._descend(self._gradient, torch.stack(list(terms.values())).sum(), terms)
        finally:
            self._gradient.zero_()

    def _descend(self, gradient: Tensor, total: Tensor, terms: Mapping[str, Tensor]) -> dict[str, Any]:
        self._shard.average_(gradient)
        norm = math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm + total.item()):
            raise _diverged(terms, self._steps[0])
        if self._max_norm and norm > self._max_norm:
            gradient.mul_(self._max_norm / norm)
        self._steps[0] += 1
        tensors: Any = [self.flat], [gradient], [self._mean], [self._square], [], [self._count.fill_(self._steps[0])]
        torch._fused_adam_(*tensors, lr=self._learning_rate(), **self._options)
        return {name: term.detach() for name, term in terms.items()}

    def get_extra_state(self) -> Any:
        return {"steps": self._steps[0], "mean": self._mean, "square": self._square}

    def set_extra_state(self, state: Any) -> None:
        self._steps[0] = state["steps"]
        self._mean.copy_(state["mean"])
        self._square.copy_(state["square"])


def _zeros_like(flat: Tensor) -> Tensor:
    """NumPy's zeros take no memory until they are written to, which spares a process that only acts."""
    return torch.from_numpy(np.zeros(len(flat), flat.numpy().dtype)) if flat.is_cpu else torch.zeros_like(flat)


def _diverged(terms: Mapping[str, Tensor], steps: int) -> DivergenceError:
    values = {name: term.item() for name, term in terms.items()}
    faults = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
    what = " and ".join(faults) or f"the gradient of {' + '.join(values)} is not finite"
    return DivergenceError(
        f"At gradient step {steps + 1:,}, {what}. The step was not applied. "
        "Try a new run at a lower learning rate; --load-path starts it from the best weights. "
        "If rewards or observations are very large, set policy.reward_norm and policy.obs_norm."
    )


class Target(nn.Module):
    """A lagging copy of a network whose parameters are exactly those of `optimiser`."""

    def __init__(self, network: nn.Module, optimiser: Optimiser) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval()
        self._flat, self._source = flatten_(trainable(self.network.parameters())), optimiser.flat
        self._statistics = list(zip(self.network.buffers(), network.buffers()))
        self.network.requires_grad_(False)

    def forward(self, *arguments: Any) -> Any:
        return self.network.forward(*arguments)

    def follow(self, share: float = 1.0) -> None:
        """Move this share of the way to the source."""
        self._flat.lerp_(self._source, share)
        for own, source in self._statistics:
            own.copy_(source)

    def train(self, mode: bool = True) -> "Target":
        return self
