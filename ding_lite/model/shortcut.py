"""Acting without torch, for the commonest network: an MLP on one vector, on the CPU."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ding_lite.envs.contract.layout import Arrays
from ding_lite.model.encoder import Encoder
from ding_lite.model.inputs import Inputs
from ding_lite.model.layers import MLP


class Shortcut:
    """Raw observations → `head(encoder(inputs(obs)))`. On a few rows it takes a fifth of torch's time."""

    def __init__(self, key: str, prepare: Callable[[np.ndarray], np.ndarray], encoder: MLP, head: MLP) -> None:
        self._key, self._prepare, self._encoder, self._head = key, prepare, encoder, head

    def __call__(self, obs: Arrays) -> np.ndarray:
        return self._head.in_numpy(self._prepare(obs[self._key]), self._encoder)


def shortcut(inputs: Inputs, encoder: Any, head: Any) -> Shortcut | None:
    """None unless the network is of that kind. Call it once the network is on its device."""
    if not (type(encoder) is Encoder and (key := encoder.only_key) and type(head) is MLP and head.runs_in_numpy):
        return None
    prepare = inputs.in_numpy(key)
    return Shortcut(key, prepare, encoder.mlp, head) if prepare else None
