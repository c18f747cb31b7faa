"""The user's own network, tried once at the start so that a misfit is explained there."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ding_lite.model.inputs import View
from ding_lite.utils.errors import ConfigError, brief

TRIAL_ROWS = 3


class CustomNetwork(nn.Module):
    """Calls `model` with observations in the env's own structure. `returns` names each result and
    one row's shape; (-1,) stands for features of any width."""

    def __init__(self, model: nn.Module, inputs: View, returns: Mapping[str, tuple[int, ...]]) -> None:
        super().__init__()
        if not isinstance(model, nn.Module):
            raise ConfigError(f"model is {brief(model)}, but it must be an instance of torch.nn.Module.")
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
        return shaped if len(shaped) > 1 else shaped[0]


def _fits(result: Any, shape: tuple[int, ...]) -> bool:
    return isinstance(result, Tensor) and result.shape in ((TRIAL_ROWS, *shape), (TRIAL_ROWS, *shape, 1))


def shapes_in(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: shapes_in(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [shapes_in(item) for item in value]
    return tuple(value.shape) if isinstance(value, Tensor) else brief(value)
