"""ε-greedy exploration."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from ding_lite.config.schema import Count, Fraction, Schema
from ding_lite.envs.layout import Arrays
from ding_lite.policy.settings import OtherConfig
from ding_lite.rl_utils.schedules import annealed


class EpsConfig(Schema):
    type: Literal["linear", "exp"] = "linear"
    """The shape of ε's decay."""
    start: Fraction = 1.0
    """The first chance of a random action."""
    end: Fraction = 0.05
    """The last."""
    decay: Count = 10_000
    """Env steps: the length of a linear decay, or the time constant of an exponential one."""

    def at(self, env_step: int) -> float:
        return annealed(self.type, self.start, self.end, env_step / self.decay)


class EpsOtherConfig(OtherConfig):
    eps: EpsConfig = EpsConfig()


def epsilon_greedy(action: Arrays, epsilon: float, rng: np.random.Generator, random: Callable[[], Arrays]) -> Arrays:
    """Each env, and each head of its action, tosses its own coin."""
    explores = rng.random(action["choice"].shape) < epsilon
    if explores.any():
        action["choice"] = np.where(explores, random()["choice"], action["choice"])
    return action
