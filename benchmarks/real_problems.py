"""Simulators, steps of uneven length and limits, each scored against its known best.

Stop it at any time and start it again. To try other options, give `--set` with other `--seeds` and `--label`.
"""

import argparse
import shutil
import time
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from easydict import EasyDict

from benchmarks import real_problem_envs as envs
from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from benchmarks.scores import ON_ONE_CORE
from ding_lite import serial_pipeline
from ding_lite.config.assignments import with_assignment
from ding_lite.config.nesting import merged
from ding_lite.policy import TrainedPolicy
from examples import battery, call_centre

_FRESH_SEED = 10**6


class Problem(NamedTuple):
    config: dict[str, Any]
    judge: Callable[[TrainedPolicy], Result]


def shop(algorithm: str, minute: float) -> Problem:
    env = EasyDict(type=envs.Shop, minute=minute)
    config = dict(max_env_step=20_000, env=dict(env), policy=dict(type=algorithm))
    return Problem(config, lambda policy: dict(earned=envs.Shop(env).play(policy)["return"]))


def played(
    make_env: Callable[[], Any], choose: Callable[[list[Any], list[Any]], Any], cost: str, episodes: int
) -> Result:
    """The means of the return and the cost in fresh episodes of equal length. `choose` gets all their infos too."""
    copies = [make_env() for _ in range(episodes)]
    obs, infos = zip(*(env.reset(seed=_FRESH_SEED + episode) for episode, env in enumerate(copies)))
    total_reward, total_cost, is_over = 0.0, 0.0, False
    while not is_over:
        steps = [env.step(action) for env, action in zip(copies, choose(list(obs), list(infos)))]
        obs, rewards, terminated, truncated, infos = zip(*steps)
        total_reward += sum(rewards)
        total_cost += sum(info[cost] for info in infos)
        is_over = terminated[0] or truncated[0]
    return {"return": total_reward / episodes, cost: total_cost / episodes}


def battery_days(choose: Callable[..., Any]) -> Result:
    def within_bounds(obs: list[Any], infos: list[Any]) -> Any:
        low, high = np.array([info["action_bounds"] for info in infos]).T[..., None]
        return np.clip(choose(np.array(obs), action_bounds=(low, high)), low, high)

    return played(battery.Battery, within_bounds, "wear", 5000)


def home_battery(algorithm: str, steps: int, in_watt_hours: bool = False) -> Problem:
    config = merged(battery.main_config, dict(max_env_step=steps, policy=dict(type=algorithm)))
    if in_watt_hours:
        config = merged(
            config, dict(constraints=dict(wear=1000 * battery.WEAR_LIMIT), env=dict(wrappers=[envs.ScaledWear]))
        )
    return Problem(config, lambda policy: battery_days(policy.predict))


def judge_cheetah(policy: TrainedPolicy) -> Result:
    return played(
        lambda: envs.SpeedLimit(gymnasium.make("HalfCheetah-v5")),
        lambda obs, _: policy.predict(np.array(obs)),
        "speeding",
        50,
    )


def judge_call_centre(policy: Any) -> Result:
    np.random.seed(_FRESH_SEED)
    return dict(minutes=-float(np.mean([call_centre.CallCentre().play(policy)["return"] for _ in range(50)])))


PROBLEMS = {
    **{
        f"shop_{name}_{unit}": shop(name, minute)
        for name in ("ppo", "dqn")
        for unit, minute in dict(seconds=60, days=1 / 1440).items()
    },
    "criss_cross": Problem(
        dict(
            max_env_step=3_000_000,
            env=dict(type=envs.CrissCross),
            policy=dict(type="ppo", collect=dict(n_sample=8192, gae_lambda=0.8), learn=dict(batch_size=1024)),
        ),
        lambda policy: dict(jobs=envs.mean_jobs(policy.predict)),
    ),
    "call_centre": Problem(call_centre.main_config, judge_call_centre),
    "battery_ppo": home_battery("ppo", 400_000),
    "battery_ppo_wh": home_battery("ppo", 400_000, in_watt_hours=True),
    "battery_sac": home_battery("sac", 100_000),
    "cheetah": Problem(
        dict(
            max_env_step=1_000_000,
            constraints=dict(speeding=25),
            env=dict(env_id="HalfCheetah-v5", wrappers=[envs.SpeedLimit]),
            policy=dict(type="ppo"),
        ),
        judge_cheetah,
    ),
}


def yardsticks() -> dict[str, Any]:
    return {
        "criss-cross optimum": envs.mean_jobs(),
        "call centre's rule": judge_call_centre(call_centre.least_busy_team),
        "battery optimum": envs.best_battery_saving(),
        "battery's rule": battery_days(lambda obs, **_: [battery.solar_for_the_evening(row) for row in obs]),
    }


def run(problem: Problem, assignments: list[str], seed: int, run_dir: Path) -> Result:
    shutil.rmtree(run_dir, ignore_errors=True)
    config = reduce(with_assignment, assignments, merged(problem.config, ON_ONE_CORE))
    started = time.process_time()
    policy = serial_pipeline(config | dict(exp_name=run_dir), seed)
    seconds = time.process_time() - started
    feasible = (policy.result or {})["policy"].get("feasible")
    return problem.judge(policy) | dict(seconds=seconds) | ({} if feasible is None else dict(feasible=feasible))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["yardsticks", *PROBLEMS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--label", default="now")
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "real_problems")
    args = parser.parse_args()
    for name in args.problems:
        if name == "yardsticks":
            print(yardsticks())
            continue
        jobs = {f"{name}_{seed}": partial(run, PROBLEMS[name], args.set, seed) for seed in args.seeds}
        measure_missing(args.folder / args.label, jobs)
        runs = measured(args.folder / args.label, jobs)
        for figure in runs[0]:
            values = [each[figure] for each in runs]
            print(f"{name}, {figure}: {median(values):.5g} ({', '.join(f'{value:.5g}' for value in values)})")


if __name__ == "__main__":
    main()
