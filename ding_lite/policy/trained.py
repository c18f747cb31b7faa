"""A trained policy as users hold it: raw observations in, the env's actions out."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from ding_lite.envs.errors import Breach
from ding_lite.envs.layout import Arrays, nest
from ding_lite.envs.validator import non_finite_rows, numeric_array, obs_writer
from ding_lite.policy.base import Policy
from ding_lite.policy.export import to_onnx


class TrainedPolicy:
    """What `load_policy` and the pipelines return. `run_dir` is the folder of the run that trained it."""

    def __init__(self, policy: Policy, run_dir: Path | None = None) -> None:
        self._policy, self.run_dir = policy, run_dir
        self._state: np.ndarray | None = None

    @property
    def train_iter(self) -> int:
        """The gradient steps behind these weights."""
        return self._policy.clock.train_iter

    @property
    def has_custom_model(self) -> bool:
        """Whether it was trained with `model=`."""
        return self._policy.has_custom_model

    def predict(self, obs: Any) -> Any:
        """The best legal action for one observation, as `env.step` takes it.

        For a batch (arrays with one more leading axis, or a list of observations) it returns a batch.
        """
        policy = self._policy
        try:
            arrays, single = self._read(obs)
        except Breach as breach:
            raise ValueError(f"predict: {breach}".replace("earlier observations", "those in training")) from None
        rows = len(next(iter(arrays.values())))
        if policy.state_size and self._state is None:
            self._state = np.zeros((rows, policy.env_state_size), np.float32)
        if self._state is not None and len(self._state) != rows:
            raise ValueError(f"predict: the memory is for {len(self._state)} envs, not {rows}. Call reset() first.")
        action = policy.for_envs(policy.act)(arrays, self._state)
        self._state = action.get("next_state")
        layout = policy.spec.action
        columns = {key: array.astype(layout.fields[key].dtype) for key, array in policy.env_side.decode(action).items()}
        return layout.per_env(columns)[0] if single else nest(layout.tree, columns.__getitem__)

    def reset(self, rows: Any = None) -> None:
        """Forget the episode so far: in these rows of a batch, or altogether. Only recurrent policies remember."""
        if rows is None:
            self._state = None
        elif self._state is not None:
            self._state = self._state.copy()
            self._state[rows] = 0

    def export(self, path: str | os.PathLike[str]) -> str:
        """Write `predict` as an ONNX model that onnxruntime agrees with, and describe its inputs and outputs."""
        model, signature = to_onnx(self._policy)
        Path(path).write_bytes(model)
        return signature

    def _read(self, obs: Any) -> tuple[Arrays, bool]:
        layout = self._policy.spec.obs
        is_list = type(obs) is list and type(layout.tree) is not str and bool(obs) and type(obs[0]) is type(layout.tree)
        rows = len(obs) if is_list else self._batch_size(obs)
        arrays = layout.zeros(1 if rows is None else rows)
        if is_list or rows is None:
            write = obs_writer(layout, arrays)
            for row, one in enumerate(obs if is_list else [obs]):
                write(one, row)
        else:
            obs_writer(layout, arrays, rows=(rows,))(obs, slice(None))
        for _, breach in non_finite_rows(layout, arrays):
            raise breach
        if self._policy.outputs.masked and self._policy.env_side.has_no_choice(arrays).any():
            raise Breach("obs['action_mask'] allows no action.")
        return arrays, rows is None

    def _batch_size(self, obs: Any) -> int | None:
        """None for a single observation, and for whatever the validator is about to refuse."""
        layout = self._policy.spec.obs
        key, field = next(iter(layout.fields.items()))
        try:
            shape = numeric_array(layout.flatten(obs)[key], field.label).shape
        except (KeyError, IndexError, TypeError):
            return None
        return shape[0] if len(shape) == len(field.shape) + 1 else None


def trained(policy: Policy, run_dir: Path | None) -> TrainedPolicy:
    return (policy.Trained or TrainedPolicy)(policy, run_dir)
