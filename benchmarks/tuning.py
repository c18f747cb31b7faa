"""Whether tuning mends a badly set config in time (`lander`), and claims no gain where there is none (`noise`)."""

import argparse
import tempfile
import time
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from benchmarks.scores import score_of
from ding_lite import serial_pipeline
from ding_lite.entry import tune

_STUDIES = 20
_BADLY_SET = dict(
    type="ppo",
    learn=dict(learning_rate=2e-5, epoch_per_collect=2, batch_size=512),
    collect=dict(discount_factor=0.8, gae_lambda=0.5),
)


class Noise(gymnasium.Env):
    """The reward is a draw that depends on the action, so that different policies have different luck."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._steps = 0
        return self.np_random.random(4, np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._steps += 1
        reward = self.np_random.normal(size=2)[action]
        return self.np_random.random(4, np.float32), reward, self._steps == 10, False, {}


def lander(folder: str) -> None:
    env = dict(env_id="LunarLander-v3", stop_value=240, evaluator_env_num=10)
    config = dict(exp_name=folder, max_env_step=200_000, env=env, policy=_BADLY_SET)
    started = time.perf_counter()
    tuning = tune(config, seconds=840)
    minutes = (time.perf_counter() - started) / 60
    seed = 100
    run_dir = serial_pipeline(tuning.config | {"log_level": "warning"}, seed).run_dir
    assert run_dir is not None
    score = score_of(tuning.config | {"log_level": "warning"}, seed, run_dir)
    print(
        f"{len(tuning.result['trials'])} trials in {minutes:.1f} minutes. "
        f"Trained once more, the best scores {score:.0f}."
    )


def noise(folder: str) -> None:
    policy = dict(type="ppo", compile=False, collect=dict(n_sample=128))
    space = {"policy.collect.n_sample": None, "policy.learn.epoch_per_collect": [2, 4]}
    config = dict(max_env_step=640, log_level="error", env=dict(type=Noise), policy=policy, tune=dict(space=space))
    results = [tune(config | dict(exp_name=f"{folder}/{n}", seed=100 * n), trials=15).result for n in range(_STUDIES)]
    seem_better = 0
    for result in results:
        scores = [trial["search_score"] for trial in result["trials"]]  # the original's comes first
        if max(score for score in scores if score is not None) > scores[0]:
            seem_better += 1
    print(f"Of {_STUDIES} studies, {sum(result['helped'] for result in results)} claim a gain.")
    print(f"In {seem_better}, some trial had beaten the original during the search.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["lander", "noise"])
    with tempfile.TemporaryDirectory() as scratch:
        {"lander": lander, "noise": noise}[parser.parse_args().part](scratch)
