"""CPU seconds of training until an evaluation first solves the task: our tuned configs beside Stable-Baselines3.

Stable-Baselines3 has RL Baselines3 Zoo's settings. Both sides run in one process with one thread. They are evaluated on
20 episodes every tenth of their budget or 5,000 steps, off the clock. Two measurements run at a time, and
`goal_time.py LIBRARY CONFIG SEED` is one of them. The script can be stopped and started again: delete
runs/goal_time.json to measure afresh.
"""

import json
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

TASKS = {  # each task's env, and the return that solves it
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
    """The seconds of training until the task is solved, or None if it never is."""
    from ding_lite import serial_pipeline
    from ding_lite.config.nesting import merged
    from ding_lite.config.reading import load_config
    from ding_lite.experiment.metrics import read_metrics

    config = load_config(Path(__file__).parent.parent / "configs" / f"{name}.py")
    _, goal = TASKS[name.partition("_")[0]]
    overrides = dict(
        env=dict(stop_value=goal, manager=dict(type="base")), policy=dict(num_threads=1), log_level="error"
    )
    run_dir = serial_pipeline(merged(config, overrides), seed).run_dir
    assert run_dir is not None
    last = read_metrics(run_dir)[-1]
    if last["eval/return_mean"] < goal:
        return None
    return last["wall_seconds"] - last["time/evaluation"]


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
    env_id, goal = TASKS[name.partition("_")[0]]
    envs, budget, settings = ZOO[name]
    started = time.perf_counter()
    # By default `make_vec_env` asks for rendering, which makes LunarLander several times slower.
    make = partial(make_vec_env, env_id, env_kwargs=dict(render_mode=None))
    training, judging = make(envs, seed), make(10, seed + 1000)
    if name == "acrobot_ppo":
        training, judging = VecNormalize(training), VecNormalize(judging, training=False, norm_reward=False)
    if settings is _DETERMINISTIC:
        settings = dict(settings, action_noise=NormalActionNoise(np.zeros(1), np.full(1, 0.1)))
    model = getattr(stable_baselines3, name.partition("_")[2].upper())("MlpPolicy", training, seed=seed, **settings)
    evaluation_seconds = 0.0
    next_evaluation_step = 0
    updates_at_last_evaluation = None
    seconds_to_solve = None

    def goes_on(*_: Any) -> bool:
        nonlocal evaluation_seconds, next_evaluation_step, updates_at_last_evaluation, seconds_to_solve
        if model.num_timesteps < next_evaluation_step:
            return True
        next_evaluation_step += min(5000, budget // 10)
        if model._n_updates == updates_at_last_evaluation:  # the same weights are not evaluated twice
            return True
        updates_at_last_evaluation = model._n_updates
        paused = time.perf_counter()
        sync_envs_normalization(training, judging)
        judging.seed(seed + 1000)
        if evaluate_policy(model, judging, 20)[0] >= goal:
            seconds_to_solve = paused - started - evaluation_seconds
        evaluation_seconds += time.perf_counter() - paused
        return seconds_to_solve is None

    model.learn(budget, callback=goes_on)
    return seconds_to_solve


def main() -> None:
    from benchmarks.peers import ROOT, measure

    results_path = ROOT / "runs" / "goal_time.json"
    results_path.parent.mkdir(exist_ok=True)
    done = json.loads(results_path.read_text()) if results_path.exists() else {}
    names = sys.argv[1:] or list(ZOO)
    lock = threading.Lock()

    def take(library: str, name: str, seed: int) -> None:
        key = f"{library} {name} {seed}"
        if key not in done:
            taken = measure(library if library == "sb3" else None, "goal_time", library, name, seed)
            with lock:
                done[key] = taken
                results_path.write_text(json.dumps(done))

    with ThreadPoolExecutor(2) as pool:
        runs = [(library, name, seed) for name in names for seed in range(3) for library in ("ding_lite", "sb3")]
        list(pool.map(take, *zip(*runs)))
    for name in names:
        cells = [name]
        for library in ("ding_lite", "sb3"):
            times = [done[f"{library} {name} {seed}"] for seed in range(3)]
            text = ", ".join("never" if seconds is None else f"{seconds:.1f}" for seconds in times)
            cells.append(f"{library}: {text}")
        print(" | ".join(cells), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] in (["ding_lite"], ["sb3"]):
        time.perf_counter = time.process_time  # for both sides, so that other work on the machine does not count
        print(json.dumps({"ding_lite": ding_lite, "sb3": sb3}[sys.argv[1]](sys.argv[2], int(sys.argv[3]))))
    else:
        main()
