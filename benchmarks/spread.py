"""The random and the scripted team on simple_spread, between which the goal of `scores` lies halfway."""

from collections.abc import Callable
from functools import cache
from itertools import permutations

import numpy as np

from dizoo.petting_zoo import PettingZooEnv

_EPISODES = 300
_PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def scripted(states: np.ndarray) -> np.ndarray:
    """Share out the landmarks by the least total distance. Each agent takes the push that would bring it to rest
    nearest its own: a push adds 0.5 to the speed, and friction stops a speed v within 0.4·v."""
    speed, offsets = states[:, :2], states[:, 4:10].reshape(3, 3, 2)
    best = min(permutations(range(3)), key=lambda order: np.linalg.norm(offsets[range(3), order], axis=1).sum())
    left = offsets[range(3), best][:, None] - 0.4 * (speed[:, None] + 0.5 * _PUSHES)
    return np.asarray(np.linalg.norm(left, axis=2).argmin(1))


def mean_return(choose: Callable[[np.ndarray], np.ndarray]) -> float:
    env, total = PettingZooEnv(dict(parallel_env="mpe2.simple_spread_v4")), 0.0
    env.seed(0)
    for _ in range(_EPISODES):
        obs, done = env.reset(), False
        while not done:
            obs, reward, done, _ = env.step(choose(obs["agent_state"]))
            total += float(reward.sum())
    return total / _EPISODES


@cache
def baselines() -> tuple[float, float]:
    rng = np.random.default_rng(0)
    return mean_return(lambda _: rng.integers(5, size=3)), mean_return(scripted)


if __name__ == "__main__":
    print("random {:.1f}, scripted {:.1f}".format(*baselines()))
