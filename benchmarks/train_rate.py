"""One measurement for `train_speed`: `train_rate.py LIBRARY WORKLOAD THREADS SECONDS` prints env steps per second.

Every library gets 8 in-process envs (or 1,024 batched ones), the same networks, batch sizes and updates per step, and
no evaluation. The clock starts after the warm-up and the first updates, so compiling is not counted.
"""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from itertools import count
from typing import Any

import gymnasium
import numpy as np

ENVS = 8
BATCHED_ENVS = 1024
WARM_UP = 1000  # env steps before the first off-policy update
# The env steps in one round of collecting and learning, and those before the clock starts.
ROUNDS = {"ppo": 1024, "dqn": ENVS, "sac": ENVS, "sac64": ENVS, "batched": 32 * BATCHED_ENVS}
UNTIMED = {"ppo": 3072, "dqn": 1400, "sac": 1040, "sac64": 1040, "batched": 3 * ROUNDS["batched"]}
ENV_IDS = {name: "Pendulum-v1" if name.startswith("sac") else "CartPole-v1" for name in ROUNDS}
ALGORITHMS = {name: name for name in ROUNDS} | {"sac64": "sac", "batched": "ppo"}
FOREVER = 10**8
PLAIN: dict[str, dict[str, Any]] = {  # the peers' networks and losses, in place of our defaults
    "ppo": dict(model=dict(norm_type=None, activation="tanh"), learn=dict(kl_limit=None)),
    "dqn": dict(model=dict(norm_type=None)),
    "sac": dict(model=dict(norm_type=None)),
}


class Finished(Exception):
    """Leaves a library's training loop."""


class Stopwatch:
    """Times whole rounds for `seconds`. It then sets `rate`, in env steps per second, and raises `Finished`."""

    def __init__(self, workload: str, seconds: float) -> None:
        self._untimed_steps = UNTIMED[workload]
        self._round_steps = ROUNDS[workload]
        self._seconds = seconds
        self._start_time = 0.0
        self._start_steps: int | None = None
        self.rate = 0.0

    def __call__(self, steps: int) -> None:
        """Take the env steps made so far. Call this at the same point of every round, or at every step."""
        if steps < self._untimed_steps:
            return
        if self._start_steps is None:
            self._start_time = time.perf_counter()
            self._start_steps = steps
            return
        timed_steps = steps - self._start_steps
        if timed_steps % self._round_steps:
            return
        elapsed = time.perf_counter() - self._start_time
        if elapsed >= self._seconds:
            self.rate = timed_steps / elapsed
            raise Finished


def threads_for(workload: str) -> int:
    """The number of threads for every torch library. Only the wide SAC's networks gain from a second thread."""
    return 2 if workload == "sac" else 1


def config_for(workload: str, threads: int) -> dict[str, Any]:
    from ding_lite.config.nesting import merged

    wide = dict(actor_head_hidden_size=256, critic_head_hidden_size=256)
    narrow = dict(actor_head_hidden_size=64, critic_head_hidden_size=64)
    off_policy = dict(random_collect_size=WARM_UP, collect=dict(n_sample=ENVS), nstep=1)
    policies: dict[str, dict[str, Any]] = {
        "ppo": dict(learn=dict(epoch_per_collect=4, batch_size=256), collect=dict(n_sample=1024)),
        "dqn": dict(
            off_policy, model=dict(dueling=False), learn=dict(batch_size=64, update_per_collect=2, double_q=False)
        ),
        "sac": dict(off_policy, model=wide, learn=dict(batch_size=256, update_per_collect=8)),
        "sac64": dict(off_policy, model=narrow, learn=dict(batch_size=100, update_per_collect=8)),
        "batched": dict(learn=dict(epoch_per_collect=1, batch_size=2048), collect=dict(n_sample=ROUNDS["batched"])),
    }
    like_the_peers = dict(obs_norm=False, reward_norm=False, eval=dict(evaluator=dict(eval_freq=FOREVER)))
    policy = merged(PLAIN[ALGORITHMS[workload]], policies[workload])
    policy |= dict(type=ALGORITHMS[workload], num_threads=threads, **like_the_peers)
    env = dict(env_id=ENV_IDS[workload], collector_env_num=ENVS, manager=dict(type="base"))
    if workload == "batched":
        env |= dict(collector_env_num=BATCHED_ENVS, manager=dict(type="gym_vector"))
    return dict(env=env, policy=policy, log_level="error")


def ding_lite(workload: str, tick: Callable[[int], None]) -> None:
    import torch

    from ding_lite import Callback, serial_pipeline
    from ding_lite.worker import Run

    class Timer(Callback):
        def after_collect(self, run: Run, metrics: dict[str, float]) -> None:
            # A batched env's resets do not count as steps, so its rounds overshoot a little. The excess is ignored.
            tick(next(rounds) * ROUNDS[workload] if workload == "batched" else run.env_step)

    rounds = count(1)
    serial_pipeline(config_for(workload, torch.get_num_threads()), max_env_step=FOREVER, callbacks=[Timer()])


def batched_cartpoles() -> Any:
    """Gymnasium's batched CartPole as an SB3 VecEnv. Its reset steps count as steps, which favours the peer."""
    from stable_baselines3.common.vec_env import VecEnv

    envs = gymnasium.make_vec("CartPole-v1", BATCHED_ENVS)
    infos: list[dict[str, Any]] = [{}] * BATCHED_ENVS

    def step(self: Any, actions: np.ndarray) -> Any:
        obs, reward, terminated, truncated, _ = envs.step(actions)
        return obs, reward, terminated | truncated, infos

    # VecEnv has many abstract methods, of which training needs only `step` and `reset` to work.
    methods: dict[str, Any] = dict.fromkeys(VecEnv.__abstractmethods__, lambda *_, **__: [None] * BATCHED_ENVS)
    batched = type("Batched", (VecEnv,), methods | dict(step=step, reset=lambda self: envs.reset(seed=0)[0]))
    return batched(BATCHED_ENVS, envs.single_observation_space, envs.single_action_space)


def stable_baselines(workload: str, tick: Callable[[int], None], library: str = "stable_baselines3") -> None:
    from stable_baselines3.common.env_util import make_vec_env

    settings: dict[str, dict[str, Any]] = {
        "ppo": dict(n_steps=1024 // ENVS, n_epochs=4, batch_size=256, policy_kwargs=dict(net_arch=[64, 64])),
        "dqn": dict(
            batch_size=64, gradient_steps=2, policy_kwargs=dict(net_arch=[128, 128]), exploration_fraction=1e-4
        ),
        "sac": dict(batch_size=256, gradient_steps=8, policy_kwargs=dict(net_arch=[256, 256])),
        "sac64": dict(batch_size=100, gradient_steps=8, policy_kwargs=dict(net_arch=[64, 64])),
        "batched": dict(n_steps=32, n_epochs=1, batch_size=2048, policy_kwargs=dict(net_arch=[64, 64])),
    }
    algorithm = ALGORITHMS[workload]
    options = settings[workload]
    if algorithm != "ppo":
        options |= dict(learning_starts=WARM_UP, train_freq=1)
    envs = batched_cartpoles() if workload == "batched" else make_vec_env(ENV_IDS[workload], ENVS)
    model = getattr(import_module(library), algorithm.upper())("MlpPolicy", envs, **options)

    def on_step(*_: Any) -> bool:
        tick(model.num_timesteps)
        return True

    model.learn(FOREVER, callback=on_step)


def rltools(workload: str, tick: Callable[[int], None]) -> None:
    """RLtools' defaults are the small SAC's sizes, with one update for each step of one env. It compiles C++ first."""
    from rltools import SAC

    def make() -> Any:
        return gymnasium.wrappers.RescaleAction(gymnasium.make(ENV_IDS[workload]), np.float32(-1), np.float32(1))

    state = SAC(make, enable_evaluation=False, N_WARMUP_STEPS=WARM_UP, STEP_LIMIT=100_000).State(0)
    for steps in count(1):
        state.step()
        tick(steps)


def tianshou(workload: str, tick: Callable[[int], None]) -> None:
    import torch
    from tianshou import algorithm as algorithms
    from tianshou.algorithm.modelfree import dqn, reinforce, sac
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, VectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.utils.net import continuous, discrete
    from tianshou.utils.net.common import Net
    from tianshou.utils.torch_utils import policy_within_training_step

    space = gymnasium.make(ENV_IDS[workload]).action_space
    adam = AdamOptimizerFactory(lr=3e-4)
    if workload == "ppo":
        actor_net, critic_net = (Net(state_shape=4, hidden_sizes=[64, 64], activation=torch.nn.Tanh) for _ in range(2))
        policy = reinforce.DiscreteActorPolicy(
            actor=discrete.DiscreteActor(preprocess_net=actor_net, action_shape=2, softmax_output=False),
            action_space=space,
        )
        learner = algorithms.PPO(policy=policy, critic=discrete.DiscreteCritic(preprocess_net=critic_net), optim=adam)
    elif workload == "dqn":
        network = Net(state_shape=4, action_shape=2, hidden_sizes=[128, 128])
        policy = dqn.DiscreteQLearningPolicy(model=network, action_space=space, eps_training=0.05)
        learner = algorithms.DQN(policy=policy, optim=adam, target_update_freq=100, is_double=False)
    else:
        body = Net(state_shape=3, hidden_sizes=[256, 256])
        actor = continuous.ContinuousActorProbabilistic(
            preprocess_net=body, action_shape=1, unbounded=True, conditioned_sigma=True
        )
        bodies = (Net(state_shape=3, action_shape=1, hidden_sizes=[256, 256], concat=True) for _ in range(2))
        first, second = (continuous.ContinuousCritic(preprocess_net=body) for body in bodies)
        policy = sac.SACPolicy(actor=actor, action_space=space)
        alpha = sac.AutoAlpha(-1, 0.0, adam)
        learner = algorithms.SAC(
            policy=policy, policy_optim=adam, critic=first, critic_optim=adam, critic2=second, alpha=alpha
        )
    buffer = VectorReplayBuffer(1024 if workload == "ppo" else 100_000, ENVS)
    collector = Collector(learner, DummyVectorEnv([lambda: gymnasium.make(ENV_IDS[workload])] * ENVS), buffer)
    collector.reset()
    with policy_within_training_step(policy):
        while True:
            collector.collect(n_step=1024 if workload == "ppo" else ENVS)
            tick(collector.collect_step)
            if workload == "ppo":
                learner.update(buffer, batch_size=256, repeat=4)
                collector.reset_buffer(keep_statistics=True)
            elif collector.collect_step > WARM_UP:
                updates, batch_size = (2, 64) if workload == "dqn" else (8, 256)
                for _ in range(updates):
                    learner.update(buffer, sample_size=batch_size)


def di_engine(workload: str, tick: Callable[[int], None]) -> None:
    """DI-engine runs its own CartPole-v0 and Pendulum envs, with the built-in models that are nearest in size."""
    from ding import entry
    from ding.worker import SampleSerialCollector
    from easydict import EasyDict

    collect = SampleSerialCollector.collect

    def timed(self: Any, *arguments: Any, **options: Any) -> Any:
        tick(self.envstep)
        return collect(self, *arguments, **options)

    SampleSerialCollector.collect = timed
    pole = dict(obs_shape=4, action_shape=2)
    off_policy = dict(random_collect_size=WARM_UP, collect=dict(n_sample=ENVS))
    heads = dict(actor_head_layer_num=0, critic_head_layer_num=0, share_encoder=False)
    wide = dict(obs_shape=3, action_shape=1, actor_head_hidden_size=256, critic_head_hidden_size=256)
    policies: dict[str, dict[str, Any]] = {
        "ppo": dict(
            model=dict(pole, encoder_hidden_size_list=[64, 64], **heads),
            recompute_adv=False,
            collect=dict(n_sample=1024),
            learn=dict(epoch_per_collect=4, batch_size=256),
        ),
        "dqn": dict(
            off_policy,
            model=dict(pole, encoder_hidden_size_list=[128], dueling=False),
            learn=dict(batch_size=64, update_per_collect=2),
        ),
        "sac": dict(off_policy, model=wide, learn=dict(batch_size=256, update_per_collect=8)),
    }
    name = "pendulum" if workload == "sac" else "cartpole"
    env = dict(collector_env_num=ENVS, evaluator_env_num=1, n_evaluator_episode=1, stop_value=1e9, act_scale=True)
    main = dict(env=env, policy=dict(policies[workload], eval=dict(evaluator=dict(eval_freq=FOREVER))))
    env_type = dict(type=name, import_names=[f"dizoo.classic_control.{name}.envs.{name}_env"])
    create = dict(env=env_type, env_manager=dict(type="base"), policy=dict(type=workload))
    pipeline = entry.serial_pipeline_onpolicy if workload == "ppo" else entry.serial_pipeline
    pipeline((EasyDict(main), EasyDict(create)))


LIBRARIES: dict[str, Callable[[str, Callable[[int], None]], None]] = {
    "ding_lite": ding_lite,
    "RLtools": rltools,
    "Stable-Baselines3": stable_baselines,
    "SBX": lambda workload, tick: stable_baselines(workload, tick, "sbx"),
    "Tianshou": tianshou,
    "DI-engine": di_engine,
}

if __name__ == "__main__":
    library, workload, threads, seconds = sys.argv[1:]
    if library != "RLtools":  # RLtools' MKL clashes with torch's
        import torch

        torch.set_num_threads(int(threads))
    stopwatch = Stopwatch(workload, float(seconds))
    with suppress(Finished):
        LIBRARIES[library](workload, stopwatch)
    print(f"\n{stopwatch.rate}")
