"""ε-greedy exploration."""

from typing import Literal

import numpy as np

from ding_lite.config.schema import Count, Fraction, Schema
from ding_lite.envs.contract.layout import Arrays
from ding_lite.policy.env_policy import Policy
from ding_lite.policy.settings import OtherConfig
from ding_lite.rl_utils.schedules import annealed


class EpsConfig(Schema):
    search_space = dict(decay=(2000, 200_000), end=[0.01, 0.02, 0.05, 0.1])
    type: Literal["linear", "exp"] = "linear"
    """The shape of ε's decay."""
    start: Fraction = 1.0
    """ε at the start: the chance of a random action."""
    end: Fraction = 0.05
    """ε after its decay."""
    decay: Count = 10_000
    """Env steps: the length of a linear decay, or the time constant of an exponential one."""

    def at(self, env_step: int) -> float:
        return annealed(self.type, self.start, self.end, env_step / self.decay)


class EpsOtherConfig(OtherConfig):
    eps: EpsConfig = EpsConfig()


def epsilon_greedy(policy: Policy, eps: EpsConfig, action: Arrays, obs: Arrays) -> Arrays:
    """Replace each choice in `action` by a random legal one with chance ε, independently for each row and head."""
    explores = policy.rng.random(action["choice"].shape) < eps.at(policy.clock.env_step)
    if np.count_nonzero(explores):
        action["choice"] = np.where(explores, policy.outputs.random(policy.rng, obs)["choice"], action["choice"])
    return action
