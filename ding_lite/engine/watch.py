"""Whether a policy may be recorded, and whether anything in it has changed since it was."""

from copy import copy
from inspect import ismodule, isroutine
from itertools import chain
from operator import attrgetter, is_
from typing import Any

from torch import Tensor, is_tensor, nn

from ding_lite.engine.modes import training_mode
from ding_lite.engine.optimiser import Optimiser
from ding_lite.engine.trust import untrusted_parts

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_GLOBAL_HOOKS = [vars(nn.modules.module)[f"_global{name}"] for name in _HOOKS]
_WITHOUT_OPTIONS = (nn.Linear, nn.ReLU, nn.Tanh, nn.ModuleList, nn.Sequential)
_MODULE_ATTRIBUTES = set(vars(nn.Module()))
_MOST_WEIGHTS = 5_000_000
_gradient_facts = attrgetter("requires_grad", "_backward_hooks")


def obstacle_in(policy: nn.Module, trusts_all_code: bool) -> str | None:
    """Why this policy is not to be recorded, if there is a reason that shows before it runs."""
    modules, weights = list(policy.modules()), list(policy.parameters())
    hooks = [*_GLOBAL_HOOKS, *(vars(module)[name] for module in modules for name in _HOOKS)]
    if any(hooks) or any(weight._backward_hooks for weight in weights):
        return "the network has hooks, which a replay would not call"
    if weights[0].is_cpu and any(isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) for module in modules):
        return "convolutions gain nothing from being replayed"
    if weights[0].is_cpu and sum(weight.numel() for weight in weights) > _MOST_WEIGHTS:
        return "the networks are too large to gain from being replayed"
    if not trusts_all_code and (name := next(untrusted_parts(modules), None)):
        return f"{name} may not do the same on each call. If it does, set policy.compile=True"
    return None


class Watch:
    """Sees what a recording would miss: a new hook, a swapped layer, a changed option, a frozen or a moved weight."""

    def __init__(self, policy: nn.Module) -> None:
        modules = list(policy.modules())
        with training_mode(policy):  # what the next update would settle
            for optimiser in (module for module in modules if isinstance(module, Optimiser)):
                optimiser.follow_freezing()
        attributes = [vars(module) for module in modules]
        parts = [each[name] for each in attributes for name in ("_modules", "_parameters", "_buffers")]
        self._unused = [*_GLOBAL_HOOKS, *(each[name] for each in attributes for name in _HOOKS)]
        self._unused += [part for part in parts if not part]
        self._attributes, self._parts = attributes, [part.values() for part in parts if part]
        layers = [vars(module) for module in modules if module is not policy and _has_options(module)]
        held = [item for layer in layers for name, item in layer.items() if name not in _MODULE_ATTRIBUTES]
        self._options = [vars(policy), *layers, *(each for each in map(_contents, held) if each is not None)]
        self._members, self._seen_options = list(chain(*self._parts)), [copy(each) for each in self._options]
        # A replay is bound to a tensor's memory, so another of equal value is a change too.
        self._tensor_attributes = [(layer, name) for layer in layers for name in layer if is_tensor(layer[name])]
        self._weights = list(policy.parameters())
        self._tensors = [*self._weights, *policy.buffers(), *filter(is_tensor, held)]
        self._seen = self._facts()

    def sees_a_change(self) -> bool:
        if any(self._unused) or self._facts() != self._seen or not all(map(is_, chain(*self._parts), self._members)):
            return True
        try:
            return self._options != self._seen_options
        except (RuntimeError, ValueError):  # an array was replaced
            return True

    def _facts(self) -> list[Any]:
        sizes = sum(map(len, self._attributes)), sum(map(len, self._parts))
        identities = [id(layer.get(name)) for layer, name in self._tensor_attributes]
        return [sizes, identities, *map(Tensor.data_ptr, self._tensors), *map(_gradient_facts, self._weights)]


def _contents(item: Any) -> Any:
    """What can change within a layer's attribute: its items, or an object's own attributes. None if nothing can."""
    if isinstance(item, list | dict | set):
        return item
    if isinstance(item, type | Tensor) or isroutine(item) or ismodule(item):
        return None
    return getattr(item, "__dict__", None)


def _has_options(module: nn.Module) -> bool:
    return type(module) not in _WITHOUT_OPTIONS and not type(module).__module__.startswith("ding_lite.")
