"""One measurement for `parallel`: `parallel_rate.py LIBRARY WORKLOAD COLLECTORS SECONDS [HOST]` prints its figures.

0 collectors means the serial pipeline. Every workload is PPO with separate 64×64 networks and no evaluation.
"""

import json
import os
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

ENVS = 8
UNTIMED_ROUNDS = 4
WORKLOADS: dict[str, dict[str, int]] = {
    "balanced": dict(n_sample=1024, epochs=4, batch=256),
    "sleepy": dict(n_sample=256, epochs=2, batch=128),
    "images": dict(n_sample=512, epochs=0, batch=128),
    "messages": dict(n_sample=8, epochs=0, batch=8),
    "slow_learner": dict(n_sample=512, epochs=0, batch=128),
}


class Sleepy(gymnasium.Wrapper[Any, Any, Any, Any]):
    def __init__(self, _: Any = None) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.005)
        return self.env.step(action)


class Costly(gymnasium.Wrapper[Any, Any, Any, Any]):
    """A CartPole that computes for 1 ms of its own CPU time at each step."""

    def __init__(self, _: Any = None) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        end = time.thread_time() + 0.001
        while time.thread_time() < end:
            pass
        return self.env.step(action)


class Frames(gymnasium.Env[Any, Any]):
    action_space = gymnasium.spaces.Discrete(2)
    frame = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self.steps = 0
        return self.frame, {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.frame, 0.0, False, self.steps == 200, {}


class Finished(Exception):
    """Leaves a library's training loop."""


class Stopwatch:
    """Notes the time and the env steps at each round, and raises `Finished` after `seconds` of timed rounds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.marks: list[tuple[float, int]] = []

    def __call__(self, steps: int) -> None:
        self.marks.append((time.perf_counter(), steps))
        if len(self.marks) > UNTIMED_ROUNDS and self.marks[-1][0] - self.marks[UNTIMED_ROUNDS][0] >= self._seconds:
            raise Finished

    @property
    def rate(self) -> float:
        start_time, start_steps = self.marks[UNTIMED_ROUNDS]
        end_time, end_steps = self.marks[-1]
        return (end_steps - start_steps) / (end_time - start_time)


def ding_lite(workload: str, collectors: int, tick: Stopwatch, figures: dict[str, Any]) -> None:
    import psutil

    from ding_lite import Callback
    from ding_lite.entry import parallel_pipeline, serial_pipeline
    from ding_lite.experiment.metrics import read_metrics
    from ding_lite.policy import PPOPolicy
    from ding_lite.utils import POLICY_REGISTRY
    from ding_lite.worker import Run

    @POLICY_REGISTRY.register("carrier")
    class Carrier(PPOPolicy):
        """Acts at random and learns nothing, so that only collecting and sending rollouts are timed."""

        def explore(self, obs: Any, state: Any) -> Any:
            action = self.outputs.random(self.rng, obs)
            return action | {"output": np.zeros((len(action["choice"]), 2), np.float32)}

        def minibatches(self, rollout: Any) -> Any:
            return iter(())

    class Timer(Callback):
        def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
            if workload == "slow_learner":
                family = [psutil.Process(), *psutil.Process().children(recursive=True)]
                figures.setdefault("megabytes", []).append(sum(member.memory_info().rss for member in family) / 1e6)
                time.sleep(0.4)
            if workload == "messages" and len(tick.marks) >= UNTIMED_ROUNDS:
                first = figures.setdefault("first", time.process_time())
                figures["cpu_per_round"] = (time.process_time() - first) / max(len(tick.marks) - UNTIMED_ROUNDS, 1)
            try:
                tick(run.env_step)
            except Finished:
                run.stop()

    sizes = WORKLOADS[workload]
    env_class = Sleepy if workload == "sleepy" else Frames
    env: dict[str, Any] = dict(env_id="CartPole-v1") if workload in ("balanced", "messages") else dict(type=env_class)
    env |= dict(collector_env_num=ENVS, n_evaluator_episode=1, evaluator_env_num=1, manager=dict(type="base"))
    widths = None if "env_id" in env or sizes["epochs"] else [1, 1, 1, 1]
    policy = dict(
        type="ppo" if sizes["epochs"] else "carrier",
        obs_norm=False,
        num_threads=1,
        model=dict(encoder_hidden_size_list=widths, activation="tanh", norm_type=None),
        learn=dict(epoch_per_collect=sizes["epochs"] or 1, batch_size=sizes["batch"], kl_limit=None),
        collect=dict(n_sample=sizes["n_sample"]),
        eval=dict(evaluator=dict(eval_freq=10**8, max_episode_steps=1)),
    )
    host = sys.argv[5] if len(sys.argv) > 5 else None
    parallel = dict(collectors=collectors or None, host=host)
    cfg = dict(env=env, policy=policy, parallel=parallel, log_level="error", max_env_step=10**9)
    pipeline: Any = parallel_pipeline if collectors else serial_pipeline
    last = read_metrics(pipeline(cfg, callbacks=[Timer()]).run_dir)[-1]
    figures |= {name: last[f"time/{name}"] for name in ("envs", "acting", "learning")}


def rllib(workload: str, collectors: int, tick: Stopwatch, figures: dict[str, Any]) -> None:
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", OMP_NUM_THREADS="1")
    # Without this file in its home, Ray's head asks the clouds' metadata addresses, even with its usage reports off.
    home = tempfile.TemporaryDirectory()
    Path(home.name, "ray_bootstrap_config.yaml").write_text("max_workers: 0")
    os.environ["HOME"] = home.name
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig

    sizes = WORKLOADS[workload]
    ray.init(num_cpus=collectors + 1, include_dashboard=False, _node_ip_address="127.0.0.1")
    config = PPOConfig().environment(Sleepy if workload == "sleepy" else "CartPole-v1")
    config.env_runners(num_env_runners=collectors, num_envs_per_env_runner=ENVS // (collectors or 1))
    config.training(
        train_batch_size_per_learner=sizes["n_sample"], num_epochs=sizes["epochs"], minibatch_size=sizes["batch"]
    )
    config.rl_module(model_config=dict(fcnet_hiddens=[64, 64], vf_share_layers=False))
    algorithm = config.build_algo()
    try:
        while True:
            tick(int(algorithm.train()["env_runners"]["num_env_steps_sampled_lifetime"]))
    finally:
        ray.shutdown()
        home.cleanup()


if __name__ == "__main__":
    library, workload, collectors, seconds = sys.argv[1:5]
    run_library = {"ding_lite": ding_lite, "RLlib": rllib}[library]
    stopwatch = Stopwatch(float(seconds))
    results: dict[str, Any] = {}
    with suppress(Finished):
        run_library(workload, int(collectors), stopwatch, results)
    print("\n" + json.dumps(results | {"rate": stopwatch.rate}))
