"""The base of an algorithm that learns from data which its env holds whole, such as a history of prices."""

from typing import Any, ClassVar, Literal

import numpy as np

from ding_lite.config.schema import Schema
from ding_lite.envs.contract.layout import Arrays
from ding_lite.policy.data_plan import DataPlan, EnvData
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import PolicyConfig


class EnvDataConfig(PolicyConfig):
    needs_env_data: ClassVar[bool] = True
    obs_norm: Literal[False] = False  # the normalisers learn from collected steps, and there are none
    reward_norm: Literal[False] = False
    collect: Schema = Schema()  # type: ignore[assignment]

    def data_plan(self) -> DataPlan:
        return self._plan(EnvData(), None)


class EnvDataPolicy(Policy):
    """An algorithm that collects nothing. A subclass defines `take_data` and `draw_batch` in place of `explore`."""

    Config: ClassVar[type[PolicyConfig]] = EnvDataConfig

    typical_observations: Arrays = {}
    """A batch that `take_data` may set. The report then shows which inputs drive the decisions in it."""

    def take_data(self, data: Any) -> None:
        """Keep what a training env's `training_data()` returned. It is called whenever a run starts or resumes."""
        raise NotImplementedError

    def draw_batch(self) -> Any:
        """The next batch for `update`, of `learn.batch_size` samples. Draw it with `self.rng`, which is resumed."""
        raise NotImplementedError

    def explore(self, obs: Arrays, state: np.ndarray | None) -> Arrays:
        return self.act(obs, state)
