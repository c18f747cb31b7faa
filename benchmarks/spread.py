"""The mean returns of a random team and a scripted team on simple_spread, as baselines for `scores`."""

from collections.abc import Callable
from itertools import permutations

import numpy as np

from dizoo.petting_zoo import PettingZooEnv

_EPISODES = 300
_PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def scripted(states: np.ndarray) -> np.ndarray:
    """Share out the landmarks by the least total distance. Each agent takes the push that would bring it to rest
    nearest its landmark: a push adds 0.5 to the speed, and friction stops a speed v within 0.4·v."""
    speed, offsets = states[:, :2], states[:, 4:10].reshape(3, 3, 2)
    best = min(permutations(range(3)), key=lambda order: np.linalg.norm(offsets[range(3), order], axis=1).sum())
    left = offsets[range(3), best][:, None] - 0.4 * (speed[:, None] + 0.5 * _PUSHES)
    return np.asarray(np.linalg.norm(left, axis=2).argmin(1))


def mean_return(choose: Callable[[np.ndarray], np.ndarray]) -> float:
    env = PettingZooEnv(dict(parallel_env="mpe2.simple_spread_v4"))
    total = 0.0
    env.seed(0)
    for _ in range(_EPISODES):
        obs = env.reset()
        done = False
        while not done:
            obs, reward, done, _ = env.step(choose(obs["agent_state"]))
            total += float(reward.sum())
    return total / _EPISODES


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    random_return = mean_return(lambda _: rng.integers(5, size=3))
    print(f"random {random_return:.1f}, scripted {mean_return(scripted):.1f}")
