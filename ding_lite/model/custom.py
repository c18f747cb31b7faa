"""The user's own network: tried once at the start so that a misfit is explained there, and watched for NaN after."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn

from ding_lite.model.inputs import View
from ding_lite.utils.errors import ConfigError, DivergenceError, brief

TRIAL_ROWS = 3
_STAYS_IN_EVAL = "_ding_lite_stays_in_eval"  # on the module itself, so that copies and later runs have it too
_DIVERGED_WEIGHT = 1e4


class CustomNetwork(nn.Module):
    """Calls `model` with observations in the env's own structure. `returns` names each result and
    one row's shape; (-1,) stands for features of any width."""

    def __init__(self, model: nn.Module, inputs: View, returns: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        self.model, self._layout, self._shapes = model.cpu(), inputs.layout, list(returns.values())
        obs = inputs.layout.nest({key: torch.zeros(TRIAL_ROWS, *shape) for key, shape in inputs.shapes.items()})
        who = f"model ({type(model).__name__}), given float32 observations of shape {shapes_in(obs)},"
        try:
            with torch.no_grad():
                result = model.eval()(obs)
        except Exception as error:
            raise ConfigError(f"{who} raised {type(error).__name__}: {error}") from error
        results = list(result) if isinstance(result, tuple | list) else [result]
        self.is_encoder = self._shapes == [(-1,)]
        if self.is_encoder and getattr(result, "ndim", 0) == 2:
            self.width = result.shape[1]
            self._shapes = [(self.width,)]
        if len(results) != len(returns) or not all(map(_fits, results, self._shapes)):
            expected = " and ".join(f"{name} of shape {(TRIAL_ROWS, *shape)}" for name, shape in returns.items())
            raise ConfigError(f"{who} returned {shapes_in(result)}. It must return {expected.replace('-1', 'any')}.")

    def forward(self, obs: Mapping[str, Tensor]) -> Any:
        result = self.model(self._layout.nest(obs))
        results = result if isinstance(result, tuple | list) else [result]
        shaped = [tensor.reshape(-1, *shape) for tensor, shape in zip(results, self._shapes)]
        for tensor in shaped:
            refuse_nan(self.model, obs, tensor, is_features=self.is_encoder)
        return shaped if len(shaped) > 1 else shaped[0]


class CopiedNetwork(CustomNetwork):
    """A critic's own copy of the user's encoder. What the user freezes or unfreezes in theirs holds for it too."""

    def __init__(self, model: nn.Module, inputs: View) -> None:
        super().__init__(copy.deepcopy(model), inputs, {"features": (-1,)})
        self._original = lambda: model  # a function, which neither a state_dict nor a deep copy follows

    def train(self, mode: bool = True) -> Self:
        for own, theirs in zip(self.model.parameters(), self._original().parameters()) if mode else ():
            own.requires_grad_(theirs.requires_grad)
        for part, original in zip(self.model.modules(), self._original().modules()) if mode else ():
            vars(part)[_STAYS_IN_EVAL] = vars(original).get(_STAYS_IN_EVAL, False)
        return super().train(mode)


def take_over(model: Any) -> None:
    """Check the user's network, and note which of its parts must stay in eval mode while the rest learns.

    Those are the parts that are in eval mode now. If the whole is, as after loading, they are only the frozen parts.
    """
    if not isinstance(model, nn.Module):
        raise ConfigError(f"model is {brief(model)}, but it must be an instance of torch.nn.Module.")
    for name, weight in model.named_parameters():
        if weight.requires_grad and weight.dtype != torch.float32:
            raise ConfigError(f"model's {name} is {weight.dtype}, but networks learn in float32. Pass model.float().")
    if model.training:
        for part in model.modules():
            vars(part)[_STAYS_IN_EVAL] = not part.training
        return
    for part in model.modules():
        if (weights := list(part.parameters())) and not any(weight.requires_grad for weight in weights):
            for inner in part.modules():
                vars(inner)[_STAYS_IN_EVAL] = not inner.training


@contextmanager
def training_mode(policy: nn.Module) -> Iterator[None]:
    """Dropout and batch norm act only within this. A part found in training mode was put there by the user."""
    parts = list(policy.modules())
    for part in parts:
        if part.training:
            vars(part).pop(_STAYS_IN_EVAL, None)
    policy.train()
    for part in parts:
        if vars(part).get(_STAYS_IN_EVAL):
            part.training = False
    try:
        yield
    finally:
        policy.eval()


def refuse_nan(model: nn.Module, obs: Mapping[str, Tensor], result: Tensor, is_features: bool = False) -> None:
    """A score of -inf may be the network's own way to rule an action out."""
    if type(result) is not Tensor or torch.compiler.is_compiling() or result.detach().sum().isfinite():
        return
    wrong = ~result.isfinite() if is_features else result.isnan() | result.isposinf()
    if not wrong.any():
        return
    row = int(wrong.reshape(len(wrong), -1).any(1).nonzero()[0])
    what = f"model ({type(model).__name__}) returned {result[wrong][0].item()}"
    largest = max((float(own.detach().abs().max()) for own in model.parameters() if own.numel()), default=0.0)
    if not largest < _DIVERGED_WEIGHT:
        raise DivergenceError(f"{what}, and its weights have grown to {largest:.3g}. Try a lower learning rate.")
    seen = ", ".join(
        f"{key} {brief([float(f'{x:.4g}') for x in own[row].ravel()[:7].tolist()])}" for key, own in obs.items()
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
