"""Whether a policy may be compiled, and whether anything in it has changed since it was."""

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
    """The reason not to compile this policy, as text for the user, or None if none shows before it runs."""
    modules = list(policy.modules())
    weights = list(policy.parameters())
    if any(_hook_dicts(modules)) or any(weight._backward_hooks for weight in weights):
        return "the network has hooks, which compiled code would not call"
    if weights[0].is_cpu and sum(weight.numel() for weight in weights) > _MOST_WEIGHTS:
        return "the networks are too large to gain from being compiled"
    untrusted = None if trusts_all_code else next(untrusted_parts(modules), None)
    if untrusted:
        return f"{untrusted} may not do the same on each call. If it does, set policy.compile=True"
    return None


def _hook_dicts(modules: list[nn.Module]) -> list[dict[int, Any]]:
    """The dicts in which torch keeps the global hooks, and these modules' hooks."""
    dicts = list(_GLOBAL_HOOKS)
    for module in modules:
        dicts += [vars(module)[name] for name in _HOOKS]
    return dicts


class Watch:
    """Detects changes that compiled code would miss: a new hook, layer or option, or a frozen or moved weight.

    `sees_a_change` runs before every update, so the containers that it compares are gathered here, once.
    """

    def __init__(self, policy: nn.Module) -> None:
        modules = list(policy.modules())
        with training_mode(policy):  # what the next update would settle
            for module in modules:
                if isinstance(module, Optimiser):
                    module.follow_freezing()

        # Each module's children, parameters and buffers must stay the same objects, and no hook may be added.
        self._attributes = [vars(module) for module in modules]
        registries = []
        for attributes in self._attributes:
            registries += [attributes["_modules"], attributes["_parameters"], attributes["_buffers"]]
        self._must_stay_empty = _hook_dicts(modules) + [registry for registry in registries if not registry]
        self._registered = [registry.values() for registry in registries if registry]
        self._seen_registered = list(chain(*self._registered))

        # The attributes of the policy and of the layers that have options must stay equal, as must their contents.
        layers = [vars(module) for module in modules if module is not policy and _has_options(module)]
        options = []
        self._tensor_attributes = []
        for layer in layers:
            options += [item for name, item in layer.items() if name not in _MODULE_ATTRIBUTES]
            self._tensor_attributes += [(layer, name) for name, item in layer.items() if is_tensor(item)]
        containers = [contents for contents in map(_contents, options) if contents is not None]
        self._options = [vars(policy), *layers, *containers]
        self._seen_options = [copy(container) for container in self._options]

        # Compiled code is bound to a tensor's memory, so another tensor of equal value is a change too.
        self._weights = list(policy.parameters())
        self._tensors = [*self._weights, *policy.buffers(), *filter(is_tensor, options)]
        self._seen_facts = self._facts()

    def sees_a_change(self) -> bool:
        if any(self._must_stay_empty) or self._facts() != self._seen_facts:
            return True
        if not all(map(is_, chain(*self._registered), self._seen_registered)):
            return True
        try:
            return self._options != self._seen_options
        except (RuntimeError, ValueError):  # an array was replaced, and comparing arrays gives no single bool
            return True

    def _facts(self) -> list[Any]:
        """What must not change: the counts of attributes, tensors' identities and addresses, and `requires_grad`."""
        sizes = sum(map(len, self._attributes)), sum(map(len, self._registered))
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
