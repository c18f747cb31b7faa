"""Adam over flat buffers, where a step is a few operations however many layers there are; and target networks."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.shard import Shard
from ding_lite.utils.errors import ConfigError, DivergenceError, TrainingError
from ding_lite.utils.resources import require_memory


class _Group:
    """Parameters that began to learn at the same step, as views of one buffer. `places` are among the optimiser's."""

    def __init__(self, places: list[int], parameters: list[nn.Parameter]) -> None:
        self.places, self.weights = places, [parameters[place] for place in places]
        self._sizes = [weight.numel() for weight in self.weights]
        self.flat = torch.cat([weight.detach().reshape(-1) for weight in self.weights])
        self._views = self.parts_of(self.flat)
        for weight, view in zip(self.weights, self._views):
            weight.data = view
        self._addresses = [*map(Tensor.data_ptr, self.weights)]
        self.gradient, self.mean, self.square = (_zeros_like(self.flat) for _ in range(3))
        self.steps, self._count = 0, self.flat.new_zeros(())

    def parts_of(self, buffer: Tensor) -> list[Tensor]:
        return [part.view_as(weight) for weight, part in zip(self.weights, buffer.split(self._sizes))]

    def step(self, rate: float, options: Mapping[str, Any]) -> None:
        """A layer may have given its weight other memory, as a max-norm constraint or cuDNN's LSTM does."""
        moved = []
        if (addresses := [*map(Tensor.data_ptr, self.weights)]) != self._addresses:
            each = zip(self.weights, self._views, addresses, self._addresses)
            moved = [(weight.data, view.copy_(weight.data)) for weight, view, now, then in each if now != then]
        self.steps += 1
        tensors: Any = [self.flat], [self.gradient], [self.mean], [self.square], [], [self._count.fill_(self.steps)]
        torch._fused_adam_(*tensors, lr=rate, **options)
        for own, view in moved:
            own.copy_(view)

    def state(self) -> dict[str, Any]:
        return {"places": self.places, "steps": self.steps, "mean": self.mean, "square": self.square}


class Optimiser(nn.Module):
    """Adam (Kingma and Ba 2015) with gradient clipping, and a guard that keeps NaN out of the weights.

    A parameter learns whenever its `requires_grad` is set, which may change during a run.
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
        self._all = list(parameters)
        self._learns = [weight.requires_grad for weight in self._all]
        self._weights = [weight for weight in self._all if weight.requires_grad]
        if not self._weights:
            raise ConfigError("The model has no parameters to train.")
        count = sum(weight.numel() for weight in self._weights)
        if self._weights[0].is_cpu:
            require_memory(4 * 4 * count, f"Training {count:,} weights", "Use a smaller network.")
        self._groups = [_Group([place for place, learns in enumerate(self._learns) if learns], self._all)]
        self._learning_rate, self._max_norm = learning_rate, max_norm
        self._shard = shard or Shard()
        self._options: dict[str, Any] = dict(
            beta1=betas[0], beta2=betas[1], eps=eps, weight_decay=0.0, amsgrad=False, maximize=False
        )

    @property
    def flat(self) -> Tensor:
        """The weights that have learnt from the start."""
        return self._groups[0].flat

    def step(self, total: Tensor, **terms: Tensor) -> dict[str, Any]:
        """Descend on `total`, only in this optimiser's parameters. `terms` name its parts, for logs and errors."""
        if [weight.requires_grad for weight in self._all] != self._learns:
            self._follow_the_freezing()
        parts = iter(torch.autograd.grad(total, self._weights, allow_unused=True) if self._weights else ())
        for group in self._groups:
            flat = [
                part.ravel()
                if weight.requires_grad and (part := next(parts)) is not None
                else weight.new_zeros(weight.numel())
                for weight in group.weights
            ]
            torch.cat(flat, out=group.gradient)
        return self._descend(total, terms)

    def accumulate(self, loss: Tensor) -> None:
        """Add to the gradient that `apply_accumulated` will use. An optimiser uses either these two, or `step`."""
        (group,) = self._groups
        if group.weights[0].grad is None:
            for weight, part in zip(group.weights, group.parts_of(group.gradient)):
                weight.grad = part
        loss.backward(inputs=group.weights)

    def apply_accumulated(self, **terms: Tensor) -> dict[str, Any]:
        try:
            return self._descend(torch.stack(list(terms.values())).sum(), terms)
        finally:
            self._groups[0].gradient.zero_()

    def _follow_the_freezing(self) -> None:
        """Newly unfrozen parameters get a step count of their own, or Adam's first steps on them would be too long."""
        if self._shard.size > 1:
            raise TrainingError("Parameters were frozen or unfrozen, which needs parallel.learners=1.")
        self._learns = [weight.requires_grad for weight in self._all]
        known = {place for group in self._groups for place in group.places}
        if new := [place for place, learns in enumerate(self._learns) if learns and place not in known]:
            self._groups.append(_Group(new, self._all))
        self._settle()

    def _settle(self) -> None:
        self._weights = [weight for group in self._groups for weight in group.weights if weight.requires_grad]
        for group in self._groups:
            for weight, mean in zip(group.weights, group.parts_of(group.mean)):
                if not weight.requires_grad:
                    mean.zero_()  # or its momentum would carry it on

    def _descend(self, total: Tensor, terms: Mapping[str, Tensor]) -> dict[str, Any]:
        squared = 0.0
        for group in self._groups:
            self._shard.average_(group.gradient)
            squared += group.gradient.dot(group.gradient).item()
        norm = math.sqrt(squared)
        if not math.isfinite(norm + total.item()):
            raise _diverged(terms, self._groups)
        for group in self._groups:
            if self._max_norm and norm > self._max_norm:
                group.gradient.mul_(self._max_norm / norm)
            group.step(self._learning_rate(), self._options)
        return {name: term.detach() for name, term in terms.items()}

    def get_extra_state(self) -> Any:
        first, *later = (group.state() for group in self._groups)
        return first | {"later": later}

    def set_extra_state(self, state: Any) -> None:
        """Format 1 has one group, of the parameters that learn now."""
        saved = [{"places": self._groups[0].places} | state, *state.get("later", ())]
        if [own["places"] for own in saved] != [group.places for group in self._groups]:
            self._groups[:] = [_Group(own["places"], self._all) for own in saved]
            self._follow_the_freezing()
        for group, own in zip(self._groups, saved):
            group.steps = own["steps"]
            group.mean.copy_(own["mean"])
            group.square.copy_(own["square"])
        self._settle()


def _zeros_like(flat: Tensor) -> Tensor:
    """NumPy's zeros take no memory until they are written to, which spares a process that only acts."""
    return torch.from_numpy(np.zeros(len(flat), flat.numpy().dtype)) if flat.is_cpu else torch.zeros_like(flat)


def _diverged(terms: Mapping[str, Tensor], groups: list[_Group]) -> DivergenceError:
    values, steps = {name: term.item() for name, term in terms.items()}, groups[0].steps
    faults = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
    what = " and ".join(faults) or f"the gradient of {' + '.join(values)} is not finite"
    advice = "If rewards or observations are very large, set policy.reward_norm and policy.obs_norm."
    if all(abs(value) < 1e6 for value in values.values()):
        advice = (
            "The loss itself is sound, so the network has a step with no finite slope at this input, such as a root, "
            "a norm or a deviation of 0. Add a small number under the root."
        )
    elif steps:
        advice = f"Try a new run at a lower learning rate; --load-path starts it from the best weights. {advice}"
    return DivergenceError(f"At gradient step {steps + 1:,}, {what}. The step was not applied. {advice}")


class Target(nn.Module):
    """A lagging copy of a network."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self._own, self._source = list(self.network.parameters()), list(network.parameters())
        # By name, since a layer may replace a buffer rather than change it.
        pairs = zip(self.network.modules(), network.modules())
        self._statistics = [
            (own, source, name) for own, source in pairs for name, _ in own.named_buffers(recurse=False)
        ]

    def forward(self, *arguments: Any) -> Any:
        return self.network.forward(*arguments)

    @torch.no_grad()
    def follow(self, share: float = 1.0) -> None:
        """Move this share of the way to the source."""
        for own, source in zip(self._own, self._source):
            own.lerp_(source, share) if own.is_floating_point() else own.copy_(source)
        for part, original, name in self._statistics:
            setattr(part, name, getattr(original, name).clone())

    def train(self, mode: bool = True) -> "Target":
        return self
