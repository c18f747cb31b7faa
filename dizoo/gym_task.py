"""What the envs that stand for one of Gymnasium's share."""

from collections.abc import Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np

from ding_lite.config import Schema
from ding_lite.envs import DingEnvWrapper


class GymTaskConfig(Schema):
    arguments: dict[str, Any] = {}  # noqa: RUF012
    """Keyword arguments for `gymnasium.make`."""
    rew_clip: bool = False
    """Learn from no reward below -10. Scores are the env's own."""


class GymTask(DingEnvWrapper):
    """A subclass gives the `env_id` that a config may leave out, and may change the env in `shaped`."""

    config_schema: ClassVar[Any] = GymTaskConfig
    env_id: ClassVar[str | None] = None

    def __init__(self, cfg: Mapping[str, Any] | None = None) -> None:
        given = {**self.default_config(), **(cfg or {})}
        own = self.config_schema.within(given)
        super().__init__(cfg=given | {"env_wrapper": [lambda env: self.shaped(env, own)]})

    @classmethod
    def default_config(cls) -> dict[str, Any]:
        return {"env_id": cls.env_id}

    @classmethod
    def check_config(cls, cfg: Any) -> None:
        DingEnvWrapper.check_config(cfg)

    @staticmethod
    def shaped(env: gymnasium.Env[Any, Any], cfg: Any) -> gymnasium.Env[Any, Any]:
        return env


def with_levels(env: Any, count: int) -> gymnasium.Env[Any, Any]:
    """Each element of a continuous action becomes a choice of `count` evenly spaced values, the bounds included."""
    levels = np.linspace(env.action_space.low, env.action_space.high, count)
    elements = np.arange(levels.shape[1])
    space = (
        gymnasium.spaces.MultiDiscrete([count] * len(elements))
        if len(elements) > 1
        else gymnasium.spaces.Discrete(count)
    )
    return gymnasium.wrappers.TransformAction(env, lambda choice: levels[choice, elements], space)
