"""CPU seconds of training until an evaluation first reaches the goal: our tuned configs beside Stable-Baselines3's.

Its settings are RL Baselines3 Zoo's. Both sides are evaluated on 20 episodes every tenth of their budget or 5,000
steps, off the clock, in one process with one thread. `goal_time.py LIBRARY CONFIG SEED` is one measurement.
Two run at a time. It can be stopped and started again: delete runs/goal_time.json to measure afresh.
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

GOALS = {
    "cartpole": ("CartPole-v1", 475),
    "acrobot": ("Acrobot-v1", -100),
    "pendulum": ("Pendulum-v1", -200),
    "lunarlander": ("LunarLander-v3", 200),
}
_WIDE = dict(policy_kwargs=dict(net_arch=[256, 256]))
_DETERMINISTIC = dict(learning_rate=1e-3, gamma=0.98, buffer_size=200_000, learning_starts=10_000)
ZOO: dict[str, tuple[int, int, dict[str, Any]]] = {  # envs, budget, settings
    "cartpole_ppo": (
        8,
        100_000,
        dict(
            n_steps=32,
            batch_size=256,
            n_epochs=20,
            gamma=0.98,
            gae_lambda=0.8,
            learning_rate=lambda left: 1e-3 * left,
            clip_range=lambda left: 0.2 * left,
        ),
    ),
    "cartpole_dqn": (
        1,
        50_000,
        dict(
            _WIDE,
            learning_rate=2.3e-3,
            batch_size=64,
            buffer_size=100_000,
            learning_starts=1000,
            target_update_interval=10,
            train_freq=256,
            gradient_steps=128,
            exploration_fraction=0.16,
            exploration_final_eps=0.04,
        ),
    ),
    "acrobot_ppo": (16, 1_000_000, dict(n_steps=256, batch_size=64, n_epochs=4, gae_lambda=0.94)),
    "cartpole_a2c": (8, 500_000, {}),
    "acrobot_dqn": (
        1,
        100_000,
        dict(
            _WIDE,
            learning_rate=6.3e-4,
            batch_size=128,
            buffer_size=50_000,
            learning_starts=0,
            target_update_interval=250,
            train_freq=4,
            gradient_steps=-1,
            exploration_fraction=0.12,
            exploration_final_eps=0.1,
        ),
    ),
    "pendulum_sac": (1, 20_000, dict(learning_rate=1e-3)),
    "pendulum_td3": (1, 20_000, _DETERMINISTIC),
    "pendulum_ddpg": (1, 20_000, _DETERMINISTIC),
    "pendulum_ppo": (4, 100_000, dict(n_steps=1024, learning_rate=1e-3, gamma=0.9, use_sde=True, sde_sample_freq=4)),
    "lunarlander_ppo": (16, 1_000_000, dict(n_steps=1024, n_epochs=4, gamma=0.999, gae_lambda=0.98, ent_coef=0.01)),
}


def ding_lite(name: str, seed: int) -> float | None:
    from ding_lite import serial_pipeline
    from ding_lite.config.nesting import merged
    from ding_lite.config.reading import load_config
    from ding_lite.experiment.metrics import read_metrics

    config = load_config(Path(__file__).parent.parent / "configs" / f"{name}.py")
    own: dict[str, Any] = dict(
        env=dict(stop_value=GOALS[name.partition("_")[0]][1], manager=dict(type="base")),
        policy=dict(num_threads=1),
        log_level="error",
    )
    last = read_metrics(serial_pipeline(merged(config, own), seed).run_dir or Path())[-1]
    return (
        last["wall_seconds"] - last["time/evaluation"] if last["eval/return_mean"] >= own["env"]["stop_value"] else None
    )


def sb3(name: str, seed: int) -> float | None:
    import numpy as np
    import stable_baselines3
    import torch
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.noise import NormalActionNoise
    from stable_baselines3.common.vec_env import VecNormalize, sync_envs_normalization

    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its one-off imports stay off the clock, as ours do
    (env_id, goal), (envs, budget, settings) = GOALS[name.partition("_")[0]], ZOO[name]
    started, evaluating, due, seconds = time.perf_counter(), 0.0, 0, None
    # By default it asks for rendering, under which LunarLander simulates its exhaust and is several times slower.
    make = partial(make_vec_env, env_id, env_kwargs=dict(render_mode=None))
    training, judging = make(envs, seed), make(10, seed + 1000)
    if name == "acrobot_ppo":
        training, judging = VecNormalize(training), VecNormalize(judging, training=False, norm_reward=False)
    if settings is _DETERMINISTIC:
        settings = dict(settings, action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)))
    model = getattr(stable_baselines3, name.partition("_")[2].upper())("MlpPolicy", training, seed=seed, **settings)

    judged = None  # the same weights are not evaluated twice

    def goes_on(*_: Any) -> bool:
        nonlocal evaluating, due, seconds, judged
        if model.num_timesteps >= due and (due := due + min(5000, budget // 10)) and model._n_updates != judged:
            paused, judged = time.perf_counter(), model._n_updates
            sync_envs_normalization(training, judging)
            judging.seed(seed + 1000)
            if evaluate_policy(model, judging, 20)[0] >= goal:
                seconds = paused - started - evaluating
            evaluating += time.perf_counter() - paused
        return seconds is None

    model.learn(budget, callback=goes_on)
    return seconds


def main() -> None:
    from benchmarks.peers import ROOT, measure

    kept = ROOT / "runs" / "goal_time.json"
    kept.parent.mkdir(exist_ok=True)
    done = json.loads(kept.read_text()) if kept.exists() else {}
    names, lock = sys.argv[1:] or list(ZOO), threading.Lock()

    def take(library: str, name: str, seed: int) -> None:
        if (key := f"{library} {name} {seed}") not in done:
            taken = measure(library if library == "sb3" else None, "goal_time", library, name, seed)
            with lock:
                done[key] = taken
                kept.write_text(json.dumps(done))

    with ThreadPoolExecutor(2) as pool:
        runs = [(library, name, seed) for name in names for seed in range(3) for library in ("ding_lite", "sb3")]
        list(pool.map(take, *zip(*runs)))
    for name in names:
        seconds: dict[str, list[str]] = {"ding_lite": [], "sb3": []}
        for seed in range(3):
            for library, own in seconds.items():
                taken = done[f"{library} {name} {seed}"]
                own.append("never" if taken is None else f"{taken:.1f}")
        print(name, *(f"{library}: {', '.join(own)}" for library, own in seconds.items()), sep=" | ", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in (["ding_lite"], ["sb3"]):
        time.perf_counter = time.process_time  # for both sides, so that other work on the machine does not count
        print(json.dumps({"ding_lite": ding_lite, "sb3": sb3}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))))
    else:
        main()
