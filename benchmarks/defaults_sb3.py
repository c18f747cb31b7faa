"""One run of `defaults.py` on Stable-Baselines3's defaults: `defaults_sb3.py ALGORITHM ENV_ID STEPS EPISODES`."""

import json
import sys
import time

import gymnasium
import stable_baselines3
import suite_envs  # noqa: F401
import torch
from stable_baselines3.common.evaluation import evaluate_policy


def make(env_id: str) -> gymnasium.Env:
    """Stable-Baselines3 refuses MiniGrid's text field, so it gets only the grid and the agent's direction."""
    env = gymnasium.make(env_id)
    if "MiniGrid" in env_id:
        return gymnasium.wrappers.FlattenObservation(gymnasium.wrappers.FilterObservation(env, ["image", "direction"]))
    if isinstance(env.observation_space, gymnasium.spaces.Tuple):  # which it refuses too
        return gymnasium.wrappers.FlattenObservation(env)
    return env


if __name__ == "__main__":
    algorithm, env_id, steps, episodes = sys.argv[1:]
    torch.set_num_threads(1)
    model = getattr(stable_baselines3, algorithm.upper())("MlpPolicy", make(env_id), seed=0)
    started = time.process_time()
    model.learn(int(steps))
    seconds = time.process_time() - started
    fresh = make(env_id)
    fresh.reset(seed=1000)
    print(json.dumps(dict(score=float(evaluate_policy(model, fresh, int(episodes))[0]), seconds=seconds)))
