"""Wraps the user's own network: a trial call at the start explains wrong shapes, and later calls check for NaN."""

import copy
from collections.abc import Mapping
from functools import partial
from math import inf
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from ding_lite.engine.checks import check
from ding_lite.engine.modes import STAYS_IN_EVAL, note_parts_in_eval
from ding_lite.model.inputs import View
from ding_lite.utils.errors import ConfigError, DivergenceError, brief

TRIAL_ROWS = 3
_DIVERGED_WEIGHT = 1e4


class CustomModule(NamedTuple):
    """The user's network, and whether it was given as `model=` or as `encoder=`."""

    module: nn.Module
    argument: Literal["model", "encoder"] = "model"

    def __str__(self) -> str:
        return f"{self.argument} ({type(self.module).__name__})"


def custom_module(model: Any, encoder: Any = None) -> CustomModule | None:
    """Check the `model=` and `encoder=` of a public call, and return whichever was given."""
    if model is not None and encoder is not None:
        raise ConfigError("Give model= or encoder=, not both. An encoder can be a part of your model.")
    if model is None and encoder is None:
        return None
    custom = CustomModule(model) if encoder is None else CustomModule(encoder, "encoder")
    module, name = custom
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{name} is {brief(module)}, but it must be an instance of torch.nn.Module.")
    for key, weight in module.named_parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            raise ConfigError(f"{name}'s {key} is {weight.dtype}, but networks learn in float32. Pass {name}.float().")
    note_parts_in_eval(module)
    return custom


class CustomNetwork(nn.Module):
    """Calls the user's module with observations in the env's own structure.

    `returns` gives the name of each result that the module must return, and the shape of one row of it. Without
    `returns` the module is an encoder, whose features may have any `width`.
    """

    def __init__(
        self, custom: CustomModule, inputs: View, returns: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        super().__init__()
        self.model = custom.module.cpu()
        self._name = str(custom)
        self._layout = inputs.layout
        obs = inputs.layout.nest({key: torch.zeros(TRIAL_ROWS, *shape) for key, shape in inputs.shapes.items()})
        trial = f"{custom}, given float32 observations of shape {shapes_in(obs)},"
        try:
            with torch.no_grad():
                result = self.model.eval()(obs)
        except Exception as error:
            raise ConfigError(f"{trial} raised {type(error).__name__}: {error}") from error
        results = list(result) if isinstance(result, tuple | list) else [result]
        self.is_encoder = returns is None
        self.width: int = result.shape[1] if isinstance(result, Tensor) and result.ndim == 2 else -1
        returns = returns or {"features": (self.width,)}
        self._shapes = list(returns.values())
        if len(results) != len(returns) or not all(map(_fits, results, self._shapes)):
            expected = " and ".join(f"{name} of shape {(TRIAL_ROWS, *shape)}" for name, shape in returns.items())
            raise ConfigError(f"{trial} returned {shapes_in(result)}. It must return {expected.replace('-1', 'any')}.")

    def forward(self, obs: Mapping[str, Tensor]) -> Any:
        result = self.model(self._layout.nest(obs))
        results = result if isinstance(result, tuple | list) else [result]
        shaped = [tensor.reshape(-1, *shape) for tensor, shape in zip(results, self._shapes)]
        for tensor in shaped:
            refuse_nan(self._name, self.model, obs, tensor, is_features=self.is_encoder)
        return shaped if len(shaped) > 1 else shaped[0]


class CopiedNetwork(CustomNetwork):
    """A critic's copy of the user's encoder. Freezing or unfreezing a part of the original does so in the copy too."""

    def __init__(self, custom: CustomModule, inputs: View) -> None:
        CustomNetwork(custom, inputs)  # its trial also replaces any weights that were computed with a gradient
        try:
            copied = copy.deepcopy(custom)
        except Exception as error:
            raise ConfigError(f"{custom} cannot be copied for the critic: {type(error).__name__}: {error}") from error
        super().__init__(copied, inputs)
        self._original = lambda: custom.module  # a function, which neither a state_dict nor a deep copy follows

    def train(self, mode: bool = True) -> Self:
        if mode:
            original = self._original()
            for weight, original_weight in zip(self.model.parameters(), original.parameters()):
                weight.requires_grad_(original_weight.requires_grad)
            for part, original_part in zip(self.model.modules(), original.modules()):
                vars(part)[STAYS_IN_EVAL] = vars(original_part).get(STAYS_IN_EVAL, False)
        return super().train(mode)


def refuse_nan(
    name: str, model: nn.Module, obs: Mapping[str, Tensor], result: Tensor, is_features: bool = False
) -> None:
    """Raise if the user's `model` returned NaN or infinity as `result` for `obs`.

    -inf is allowed unless `is_features`, since a network may rule an action out with it.
    """
    if type(result) is not Tensor or torch.compiler.is_compiling():
        return
    result = result.detach()
    total = result.sum().abs() if is_features else result.sum()
    check(total < inf, partial(_raise_for_nan, name, model, obs, result, is_features))


def _raise_for_nan(name: str, model: nn.Module, obs: Mapping[str, Tensor], result: Tensor, is_features: bool) -> None:
    wrong = ~result.isfinite() if is_features else result.isnan() | result.isposinf()
    if not wrong.any():  # only their sum overflowed
        return
    row = int(wrong.reshape(len(wrong), -1).any(1).nonzero()[0])
    what = f"{name} returned {result[wrong][0].item()}"
    largest = max((float(weight.detach().abs().max()) for weight in model.parameters() if weight.numel()), default=0.0)
    if not largest < _DIVERGED_WEIGHT:
        raise DivergenceError(f"{what}, and its weights have grown to {largest:.3g}. Try a lower learning rate.")
    seen = ", ".join(f"{key} {_first_numbers(field[row])}" for key, field in obs.items())
    raise DivergenceError(
        f"{what} for this observation: {seen}. Its weights are sound, so look in its forward() for a log, a root or a "
        "division. Observations reach it standardised, and so may be 0 or negative, unless policy.obs_norm=False."
    )


def _first_numbers(values: Tensor) -> str:
    rounded = [float(f"{number:.4g}") for number in values.ravel()[:7].tolist()]
    return brief(rounded)


def _fits(result: Any, shape: tuple[int, ...]) -> bool:
    """Whether `result` is a trial batch of rows of `shape`, perhaps with a last axis of size 1."""
    return isinstance(result, Tensor) and result.shape in ((TRIAL_ROWS, *shape), (TRIAL_ROWS, *shape, 1))


def shapes_in(value: Any) -> Any:
    """`value` with each tensor replaced by its shape, for an error message."""
    if isinstance(value, Mapping):
        return {key: shapes_in(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [shapes_in(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)
