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
_MOST_TERMS = 16  # loss terms that are kept, to name in an error
_LONGEST_DOT = 2**31 - 1  # BLAS counts elements in 32 bits


class _Group:
    """The parameters that began to learn at the same step, as views of the buffer `flat`, with Adam's state.

    `places` are their indices in the optimiser's `parameters`.
    """

    def __init__(self, places: list[int], parameters: list[nn.Parameter]) -> None:
        self.places = places
        self.weights = [parameters[place] for place in places]
        self.flat = torch.cat([weight.detach().reshape(-1) for weight in self.weights])
        self._views = self.parts_of(self.flat)
        for weight, view in zip(self.weights, self._views):
            weight.data = view
        self.gradient, self.mean, self.square, self.decays = (_zeros_like(self.flat) for _ in range(4))
        self.steps = self.flat.new_zeros((), dtype=torch.int64)

    def parts_of(self, buffer: Tensor) -> list[Tensor]:
        """A view of the flat `buffer` for each weight, in that weight's shape."""
        parts = buffer.split([weight.numel() for weight in self.weights])
        return [part.view_as(weight) for weight, part in zip(self.weights, parts)]

    def gather_moved(self) -> list[tuple[Tensor, Tensor]]:
        """Copy into `flat` each weight that has left it, and return those weights with their views of `flat`.

        A layer may give its weight other memory, as a max-norm constraint or cuDNN's LSTM does.
        """
        moved = []
        for weight, view in zip(self.weights, self._views):
            if weight.data_ptr() != view.data_ptr():
                view.copy_(weight.data)
                moved.append((weight.data, view))
        return moved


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
        count = sum(weight.numel() for weight in self.weights if weight.requires_grad)
        if not count:
            raise ConfigError("The model has no parameters to train.")
        if self.weights[0].is_cpu:
            require_memory(4 * 4 * count, f"Training {count:,} weights", "Use a smaller network.")
        self._first_rate = learning_rate
        self._max_norm = max_norm
        self._shard = shard or Shard()
        self._decay = weight_decay
        self._betas = betas
        self._eps = eps
        self._groups: list[_Group] = []
        self._unit_norm: set[Tensor] = set()
        self._regroup()
        self.learning_rate = learning_rate
        self.brake = 1.0  # a factor on the scheduled rate, for an algorithm that sizes its own steps
        # These are tensors, so that a compiled step reads and writes them.
        self._rate = self.flat.new_full((), learning_rate)
        self.healthy = self.flat.new_ones((), dtype=torch.bool)  # false from the first step that was not finite
        # The loss terms and then the gradient's norm, of the latest step or of the first that failed.
        self._terms = self.flat.new_zeros(_MOST_TERMS + 1)
        self._names: list[str] = []  # of those terms

    @property
    def flat(self) -> Tensor:
        """The weights that have learnt from the start, as one vector."""
        return self._groups[0].flat

    @property
    def gradient_norm(self) -> Tensor:
        """The norm of the latest step's gradient, before clipping."""
        return self._terms[-1]

    def add(self, network: Network) -> Network:
        """Train this module too. It is moved to the device of the others, and returned."""
        self.weights += network.to(self.flat.device).parameters()
        self._regroup()
        return network

    def schedule(self, share: float) -> None:
        """Set the learning rate to this share of the initial one, times `brake`."""
        rate = self._first_rate * share * self.brake
        if rate != self.learning_rate:
            self.learning_rate = rate
            self._rate.fill_(rate)

    def step(self, total: Tensor, **terms: Tensor) -> dict[str, Tensor]:
        """Take one gradient step on the loss `total`, in this optimiser's parameters only.

        `terms` are the loss's parts by name, for logs and errors. Their means are returned.
        """
        self.follow_freezing()
        learning = [weight for group in self._groups for weight in group.weights if weight.requires_grad]
        parts = iter(torch.autograd.grad(total, learning, materialize_grads=True) if learning else ())
        gradients = []
        for group in self._groups:
            padded = [next(parts) if weight.requires_grad else torch.zeros_like(weight) for weight in group.weights]
            gradients.append(torch.cat([part.ravel() for part in padded]))
        return self._descend(total, terms, gradients)

    def keep_unit_norm(self, module: nn.Module) -> None:
        """Keep each unit's incoming weights at length 1 in this module's linear layers, from this call on."""
        self._unit_norm.update(layer.weight for layer in module.modules() if isinstance(layer, nn.Linear))
        self._normalise_rows()

    def forget_gradients(self) -> None:
        """Reset Adam's means and step count, as is needed when the loss changes its scale."""
        for group in self._groups:
            for state in group.mean, group.square, group.steps:
                state.zero_()

    def follow_freezing(self) -> None:
        """Start or stop training the parameters whose `requires_grad` has changed."""
        if [weight.requires_grad for weight in self.weights] != self._learns:
            if self._shard.size > 1:
                raise TrainingError("Parameters were frozen or unfrozen, which needs parallel.learners=1.")
            self._regroup()

    def accumulate(self, loss: Tensor) -> None:
        """Add the gradient of `loss` to the one that `apply_accumulated` will apply. Do not mix these with `step`."""
        (group,) = self._groups
        if group.weights[0].grad is None:
            for weight, part in zip(group.weights, group.parts_of(group.gradient)):
                weight.grad = part
        loss.backward(inputs=group.weights)

    def apply_accumulated(self, **terms: Tensor) -> dict[str, Tensor]:
        """Take one step on the accumulated gradient, and clear it. `terms` are the losses, for logs and errors."""
        try:
            return self._descend(torch.stack(list(terms.values())).sum(), terms, [self._groups[0].gradient])
        finally:
            self._groups[0].gradient.zero_()

    def check(self) -> None:
        """Raise if a loss or a gradient was not finite. Neither that step nor any later one was applied."""
        if self.healthy:
            return
        values = dict(zip(self._names, self._terms[:-1].tolist()))
        steps = int(self._groups[0].steps)
        faults = [f"{name} is {value}" for name, value in values.items() if not math.isfinite(value)]
        if faults:
            what = " and ".join(faults)
        else:
            loss_name = " + ".join(values) or "the loss"
            what = f"the gradient of {loss_name} is not finite"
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
        """Bring the groups in line with which parameters are frozen.

        Newly unfrozen parameters get a group with its own step count, or Adam's first steps on them would be too long.
        """
        self._learns = [weight.requires_grad for weight in self.weights]
        known = {place for group in self._groups for place in group.places}
        new = [place for place, learns in enumerate(self._learns) if learns and place not in known]
        if new:
            self._groups.append(_Group(new, self.weights))
        for group in self._groups:
            for weight, mean, decay in zip(group.weights, group.parts_of(group.mean), group.parts_of(group.decays)):
                if not weight.requires_grad:
                    mean.zero_()  # or its momentum would carry it on
                if self._decay:  # biases, gains and other single numbers are spared
                    decay.fill_(self._decay if weight.requires_grad and weight.ndim > 1 else 0.0)

    @torch.no_grad()
    def _descend(self, total: Tensor, terms: Mapping[str, Tensor], gradients: list[Tensor]) -> dict[str, Tensor]:
        """Clip `gradients`, one flat tensor for each group, and apply them if they and `total` are finite."""
        terms = {
            name: torch.as_tensor(term, device=total.device).float().mean().detach() for name, term in terms.items()
        }
        self._names = list(terms)
        noted = [term.view(1) for term in terms.values()][:_MOST_TERMS]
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
        self._normalise_rows()
        return terms

    @torch.no_grad()
    def _normalise_rows(self) -> None:
        """Apply `keep_unit_norm`. One write for each group is much faster, compiled, than one for each layer."""
        if not self._unit_norm:
            return
        for group in self._groups:
            weights = [_unit_rows(weight) if weight in self._unit_norm else weight for weight in group.weights]
            group.flat.copy_(torch.cat([weight.ravel() for weight in weights]))

    def _adam(self, group: _Group, scratch: Tensor, applied: Tensor) -> None:
        """One AdamW step. `scratch` holds the gradient, and is overwritten. `applied` is 1, or 0 to change nothing."""
        first, second = self._betas
        rate = self._rate * applied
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

    def get_extra_state(self) -> dict[str, Any]:
        first, *later = (
            {"places": group.places, "steps": int(group.steps), "mean": group.mean, "square": group.square}
            for group in self._groups
        )
        return first | {"later": later, "brake": self.brake}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        """Restore Adam's state. A saved first group with no `places` stands for this optimiser's own first group."""
        first: dict[str, Any] = state | {"places": state["places"] or self._groups[0].places}
        saved = [first, *state["later"]]
        self.brake = state.get("brake", 1.0)  # a `state_dict` that a user saved is not migrated
        if [saved_group["places"] for saved_group in saved] != [group.places for group in self._groups]:
            self._groups = [_Group(saved_group["places"], self.weights) for saved_group in saved]
        for group, saved_group in zip(self._groups, saved):
            group.steps.fill_(saved_group["steps"])
            group.mean.copy_(saved_group["mean"])
            group.square.copy_(saved_group["square"])
        self._regroup()


def _unit_rows(weight: Tensor) -> Tensor:
    return weight * (weight.square().sum(1, keepdim=True) + 1e-12).rsqrt()


def _zeros_like(flat: Tensor) -> Tensor:
    """Zeros that, on the CPU, take no memory until they are written to. That spares a process that only acts."""
    return torch.from_numpy(np.zeros(len(flat), flat.numpy().dtype)) if flat.is_cpu else torch.zeros_like(flat)
