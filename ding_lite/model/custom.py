"""The user's own network: tried once at the start so that a misfit is explained there, and watched for NaN after."""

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
    """The user's module, and the argument that it was given as."""

    module: nn.Module
    argument: Literal["model", "encoder"] = "model"

    def __str__(self) -> str:
        return f"{self.argument} ({type(self.module).__name__})"


def custom_module(model: Any, encoder: Any = None) -> CustomModule | None:
    """The public calls' `model=` and `encoder=`, checked."""
    if model is not None and encoder is not None:
        raise ConfigError("Give model= or encoder=, not both. An encoder can be a part of your model.")
    if model is None and encoder is None:
        return None
    module, name = custom = CustomModule(model) if encoder is None else CustomModule(encoder, "encoder")
    if not isinstance(module, nn.Module):
        raise ConfigError(f"{name} is {brief(module)}, but it must be an instance of torch.nn.Module.")
    for key, weight in module.named_parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            raise ConfigError(f"{name}'s {key} is {weight.dtype}, but networks learn in float32. Pass {name}.float().")
    note_parts_in_eval(module)
    return custom


class CustomNetwork(nn.Module):
    """Calls the user's module with observations in the env's own structure.

    `returns` names each result and one row's shape. Without it the module is an encoder, of any `width`.
    """

    def __init__(
        self, custom: CustomModule, inputs: View, returns: Mapping[str, tuple[int, ...]] | None = None
    ) -> None:
        super().__init__()
        self.model, self._name, self._layout = custom.module.cpu(), str(custom), inputs.layout
        obs = inputs.layout.nest({key: torch.zeros(TRIAL_ROWS, *shape) for key, shape in inputs.shapes.items()})
        who = f"{custom}, given float32 observations of shape {shapes_in(obs)},"
        try:
            with torch.no_grad():
                result = self.model.eval()(obs)
        except Exception as error:
            raise ConfigError(f"{who} raised {type(error).__name__}: {error}") from error
        results = list(result) if isinstance(result, tuple | list) else [result]
        self.is_encoder = returns is None
        self.width: int = result.shape[1] if isinstance(result, Tensor) and result.ndim == 2 else -1
        returns = returns or {"features": (self.width,)}
        self._shapes = list(returns.values())
        if len(results) != len(returns) or not all(map(_fits, results, self._shapes)):
            expected = " and ".join(f"{name} of shape {(TRIAL_ROWS, *shape)}" for name, shape in returns.items())
            raise ConfigError(f"{who} returned {shapes_in(result)}. It must return {expected.replace('-1', 'any')}.")

    def forward(self, obs: Mapping[str, Tensor]) -> Any:
        result = self.model(self._layout.nest(obs))
        results = result if isinstance(result, tuple | list) else [result]
        shaped = [tensor.reshape(-1, *shape) for tensor, shape in zip(results, self._shapes)]
        for tensor in shaped:
            refuse_nan(self._name, self.model, obs, tensor, is_features=self.is_encoder)
        return shaped if len(shaped) > 1 else shaped[0]


class CopiedNetwork(CustomNetwork):
    """A critic's own copy of the user's encoder. What the user freezes or unfreezes in theirs holds for it too."""

    def __init__(self, custom: CustomModule, inputs: View) -> None:
        CustomNetwork(custom, inputs)  # its trial also replaces any weights that were computed with a gradient
        try:
            copied = copy.deepcopy(custom)
        except Exception as error:
            raise ConfigError(f"{custom} cannot be copied for the critic: {type(error).__name__}: {error}") from error
        super().__init__(copied, inputs)
        self._original = lambda: custom.module  # a function, which neither a state_dict nor a deep copy follows

    def train(self, mode: bool = True) -> Self:
        for weight, original in zip(self.model.parameters(), self._original().parameters()) if mode else ():
            weight.requires_grad_(original.requires_grad)
        for part, source in zip(self.model.modules(), self._original().modules()) if mode else ():
            vars(part)[STAYS_IN_EVAL] = vars(source).get(STAYS_IN_EVAL, False)
        return super().train(mode)


def refuse_nan(
    name: str, model: nn.Module, obs: Mapping[str, Tensor], result: Tensor, is_features: bool = False
) -> None:
    """A score of -inf may be the network's own way to rule an action out."""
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
    seen = ", ".join(
        f"{key} {brief([float(f'{x:.4g}') for x in field[row].ravel()[:7].tolist()])}" for key, field in obs.items()
    )
    raise DivergenceError(
        f"{what} for this observation: {seen}. Its weights are sound, so look in its forward() for a log, a root or a "
        "division. Observations reach it standardised, and so may be 0 or negative, unless policy.obs_norm=False."
    )


def _fits(result: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(result, Tensor) and result.shape in ((TRIAL_ROWS, *shape), (TRIAL_ROWS, *shape, 1))


def shapes_in(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: shapes_in(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [shapes_in(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)
