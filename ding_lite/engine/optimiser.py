"""Adam over flat buffers, where a step is a few operations however many layers there are."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ding_lite.engine.shard import Shard
from ding_lite.utils.errors import ConfigError, DivergenceError, TrainingError
from ding_lite.utils.resources import require_memory

Network = TypeVar("Network", bound=nn.Module)
_MOST_TERMS = 16  # that an error can name
_LONGEST_DOT = 2**31 - 1  # BLAS counts elements in 32 bits


class _Group:
    """Parameters that began to learn at the same step, as views of one buffer. `places` are among the optimiser's."""

    def __init__(self, places: list[int], parameters: list[nn.Parameter]) -> None:
        self.places, self.weights = places, [parameters[place] for place in places]
        self.flat = torch.cat([weight.detach().reshape(-1) for weight in self.weights])
        self._views = self.parts_of(self.flat)
        for weight, view in zip(self.weights, self._views):
            weight.data = view
        self.gradient, self.mean, self.square, self.decays = (_zeros_like(self.flat) for _ in range(4))
        self.steps = self.flat.new_zeros((), dtype=torch.int64)

    def parts_of(self, buffer: Tensor) -> list[Tensor]:
        parts = buffer.split([weight.numel() for weight in self.weights])
        return [part.view_as(weight) for weight, part in zip(self.weights, parts)]

    def gather_moved(self) -> list[tuple[Tensor, Tensor]]:
        """A layer may have given its weight other memory, as a max-norm constraint or cuDNN's LSTM does."""
        pairs = zip(self.weights, self._views)
        return [(new.data, view.copy_(new.data)) for new, view in pairs if new.data_ptr() != view.data_ptr()]


class Optimiser(nn.Module):
    """AdamW (Loshchilov and Hutter 2019) with gradient clipping, and a guard that keeps NaN out of the weights.

    A step reads nothing back from its tensors, so call `check` to learn whether the guard has stopped it.
    A parameter learns whenever its `requires_grad` is set, which may change during a run.
    `torch.optim` is not used: importing it takes two seconds and 70 MB.
    """

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        learning_rate: float,
        max_norm: float | None,
        shard: Shard | None = None,
        weight_decay: float = 0.0,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
    ) -> None:
        super().__init__()
        self.weights = list(parameters)
        if not (count := sum(weight.numel() for weight in self.weights if weight.requires_grad)):
            raise ConfigError("The model has no parameters to train.")
        if self.weights[0].is_cpu:
            require_memory(4 * 4 * count, f"Training {count:,} weights", "Use a smaller network.")
        self._first_rate, self._max_norm, self._shard = learning_rate, max_norm, shard or Shard()
        self._decay, self._betas, self._eps = weight_decay, betas, eps
        self._groups: list[_Group] = []
        self._unit_norm: set[Tensor] = set()
        self._regroup()
        self._rate, self.healthy = self.flat.new_full((), learning_rate), self.flat.new_ones((), dtype=torch.bool)
        self.learning_rate = learning_rate
        self._names: list[str] = []
        self._terms = self.flat.new_zeros(_MOST_TERMS + 1)  # of the latest step, or the first that failed; and its norm

    @property
    def flat(self) -> Tensor:
        """The weights that have learnt from the start."""
        return self._groups[0].flat

    @property
    def gradient_norm(self) -> Tensor:
        """Of the latest step, before clipping."""
        return self._terms[-1]

    def add(self, network: Network) -> Network:
        """Train this module too. It is moved to the device of the others, and returned."""
        self.weights += network.to(self.flat.device).parameters()
        self._regroup()
        return network

    def schedule(self, share: float) -> None:
        """From now on, learn at this share of the first rate."""
        self.learning_rate = self._first_rate * share
        self._rate.fill_(self.learning_rate)

    def step(self, total: Tensor, **terms: Tensor) -> dict[str, Tensor]:
        """Descend on `total`, only in this optimiser's parameters. `terms` name its parts, for logs and errors."""
        self.follow_freezing()
        learning = [weight for group in self._groups for weight in group.weights if weight.requires_grad]
        parts = iter(torch.autograd.grad(total, learning, materialize_grads=True) if learning else ())
        gradients = [
            torch.cat(
                [(next(parts) if each.requires_grad else torch.zeros_like(each)).ravel() for each in group.weights]
            )
            for group in self._groups
        ]
        return self._descend(total, terms, gradients)

    def keep_unit_norm(self, module: nn.Module) -> None:
        """Now and after each step, rescale each unit's incoming weights to length 1 in this module's linear layers."""
        self._unit_norm.update(layer.weight for layer in module.modules() if isinstance(layer, nn.Linear))
        self._project()

    def forget_gradients(self) -> None:
        """Start Adam's means anew, for a loss of another size."""
        for group in self._groups:
            for state in group.mean, group.square, group.steps:
                state.zero_()

    def follow_freezing(self) -> None:
        if [weight.requires_grad for weight in self.weights] != self._learns:
            if self._shard.size > 1:
                raise TrainingError("Parameters were frozen or unfrozen, which needs parallel.learners=1.")
            self._regroup()

    def accumulate(self, loss: Tensor) -> None:
        """Add to the gradient that `apply_accumulated` will use. An optimiser uses either these two, or `step`."""
        (group,) = self._groups
        if group.weights[0].grad is None:
            for weight, part in zip(group.weights, group.parts_of(group.gradient)):
                weight.grad = part
        loss.backward(inputs=group.weights)

    def apply_accumulated(self, **terms: Tensor) -> dict[str, Tensor]:
        try:
            return self._descend(torch.stack(list(terms.values())).sum(), terms, [self._groups[0].gradient])
        finally:
            self._groups[0].gradient.zero_()

    def check(self) -> None:
        """Raise if a loss or a gradient was not finite. Neither that step nor any later one was applied."""
        if self.healthy:
            return
        values, steps = dict(zip(self._names, self._terms[:-1].tolist())), int(self._groups[0].steps)
        faults = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
        what = " and ".join(faults) or f"the gradient of {' + '.join(values) or 'the loss'} is not finite"
        advice = "If rewards or observations are very large, set policy.reward_norm and policy.obs_norm."
        if all(abs(value) < 1e6 for value in values.values()):
            advice = (
                "The loss itself is sound, so the network has a step with no finite slope at this input, such as a "
                "root, a norm or a deviation of 0. Add a small number under the root."
            )
        elif steps:
            advice = f"Try a new run at a lower learning rate; --load-path starts it from the best weights. {advice}"
        raise DivergenceError(f"At gradient step {steps + 1:,}, {what}. The step was not applied. {advice}")

    def _regroup(self) -> None:
        """Newly unfrozen parameters get a step count of their own, or Adam's first steps on them would be too long."""
        self._learns = [weight.requires_grad for weight in self.weights]
        known = {place for group in self._groups for place in group.places}
        if new := [place for place, learns in enumerate(self._learns) if learns and place not in known]:
            self._groups.append(_Group(new, self.weights))
        for group in self._groups:
            for weight, mean, decay in zip(group.weights, group.parts_of(group.mean), group.parts_of(group.decays)):
                if not weight.requires_grad:
                    mean.zero_()  # or its momentum would carry it on
                if self._decay:  # biases, gains and other single numbers are spared
                    decay.fill_(self._decay * (weight.requires_grad and weight.ndim > 1))

    @torch.no_grad()
    def _descend(self, total: Tensor, terms: Mapping[str, Tensor], gradients: list[Tensor]) -> dict[str, Tensor]:
        terms = {
            name: torch.as_tensor(term, device=total.device).float().mean().detach() for name, term in terms.items()
        }
        self._names, noted = list(terms), [term.view(1) for term in terms.values()][:_MOST_TERMS]
        for gradient in gradients:
            self._shard.average_(gradient)
        squares = [part.dot(part) for gradient in gradients for part in gradient.split(_LONGEST_DOT)]
        norm = sum(squares[1:], squares[0]).sqrt()
        latest = torch.cat([*noted, self._terms.new_zeros(_MOST_TERMS - len(noted)), norm.float().view(1)])
        self._terms.copy_(latest.where(self.healthy, self._terms))
        self.healthy &= ((norm + total).abs() < math.inf).all()
        for group, gradient in zip(self._groups, gradients):
            moved = group.gather_moved()
            if self._max_norm:
                gradient *= (self._max_norm / norm).clamp(max=1)
            self._adam(group, gradient.masked_fill_(~self.healthy, 0), self.healthy.float())
            for weight, view in moved:
                weight.copy_(view)
        self._project()
        return terms

    @torch.no_grad()
    def _project(self) -> None:
        """In one write, which a replay makes much faster than one for each layer."""
        for group in self._groups if self._unit_norm else ():
            group.flat.copy_(torch.cat([(_unit_rows(x) if x in self._unit_norm else x).ravel() for x in group.weights]))

    def _adam(self, group: _Group, scratch: Tensor, applied: Tensor) -> None:
        """`scratch` holds the gradient at first. `applied` is 1, or 0 to change nothing."""
        (first, second), rate = self._betas, self._rate * applied
        group.steps += self.healthy
        count = group.steps.clamp(min=1).float()
        first_bias, second_bias = 1 - first**count, 1 - second**count
        group.mean.lerp_(scratch, applied * (1 - first))
        group.square.lerp_(scratch.square_(), applied * (1 - second))
        if self._decay:
            group.flat.addcmul_(torch.mul(group.flat, group.decays, out=scratch), rate, value=-1)
        root = second_bias.sqrt()  # applied to ε and the rate, which spares a pass over the weights
        deviation = torch.sqrt(group.square, out=scratch).add_(self._eps * root)
        group.flat.addcmul_(torch.div(group.mean, deviation, out=scratch), rate * root / first_bias, value=-1)

    def get_extra_state(self) -> Any:
        first, *later = (
            {"places": group.places, "steps": int(group.steps), "mean": group.mean, "square": group.square}
            for group in self._groups
        )
        return first | {"later": later}

    def set_extra_state(self, state: Any) -> None:
        """Format 1 has one group, of the parameters that learn now."""
        saved = [{"places": self._groups[0].places} | state, *state.get("later", ())]
        if [each["places"] for each in saved] != [group.places for group in self._groups]:
            self._groups = [_Group(each["places"], self.weights) for each in saved]
        for group, each in zip(self._groups, saved):
            group.steps.fill_(each["steps"])
            group.mean.copy_(each["mean"])
            group.square.copy_(each["square"])
        self._regroup()


def _unit_rows(weight: Tensor) -> Tensor:
    return weight * (weight.square().sum(1, keepdim=True) + 1e-12).rsqrt()


def _zeros_like(flat: Tensor) -> Tensor:
    """NumPy's zeros take no memory until they are written to, which spares a process that only acts."""
    return torch.from_numpy(np.zeros(len(flat), flat.numpy().dtype)) if flat.is_cpu else torch.zeros_like(flat)
