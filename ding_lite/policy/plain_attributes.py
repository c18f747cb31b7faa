"""Keeps the numbers, arrays and tensors that a user's algorithm holds outside any module, so that they are resumed."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch

_KINDS = (int, float, np.number, np.ndarray, torch.Tensor)


class PlainAttributes:
    """The attributes of `owner` that are of those kinds, except the `internal` ones.

    Only those that have changed are saved, so one that merely copies an option follows a new run's config.
    """

    def __init__(self, owner: object, internal: Collection[str]) -> None:
        self._first_values = {
            name: _as_json(value)
            for name, value in vars(owner).items()
            if name not in internal and isinstance(value, _KINDS)
        }

    def changed_in(self, owner: object) -> dict[str, Any]:
        present = {name: getattr(owner, name, None) for name in self._first_values}
        values = {name: _as_json(value) for name, value in present.items() if isinstance(value, _KINDS)}
        return {name: value for name, value in values.items() if value != self._first_values[name]}

    def restore(self, owner: object, saved: Mapping[str, Any]) -> None:
        for name in self._first_values.keys() & saved.keys():
            present, value = getattr(owner, name), saved[name]
            if isinstance(present, torch.Tensor):
                value = present.new_tensor(value)
            elif isinstance(present, np.ndarray):
                value = np.array(value, present.dtype)
            if isinstance(present, torch.Tensor) and value.shape == present.shape:
                present.detach().copy_(value)  # compiled code and optimisers may hold this very tensor
            else:
                setattr(owner, name, value)


def _as_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
