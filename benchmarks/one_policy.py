"""How good a run's chosen policy is beside its last weights and its best, and whether its verdict's interval holds.

Default DQN on CartPole sometimes loses what it has learnt. Each of the three plays 200 episodes that the run never saw.
"""

from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.peers import ROOT
from benchmarks.resumable import Result, measure_missing, measured
from ding_lite import serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.entry import eval

SEEDS = range(20)
CONFIG = dict(
    log_level="error",
    max_env_step=30_000,
    env=dict(env_id="CartPole-v1", manager=dict(type="base")),
    policy=dict(type="dqn", num_threads=1),
)


def measure(seed: int, run_dir: Path) -> Result:
    result = serial_pipeline(CONFIG | dict(exp_name=run_dir), seed, resume=run_dir.exists()).result or {}
    fresh = merged(CONFIG, dict(env=dict(n_evaluator_episode=200, evaluator_env_num=50)))
    scores = {
        name: eval(fresh, 1000 + seed, load_path=run_dir / "ckpt" / f"ckpt_{name}.pth.tar") for name in ("last", "best")
    }
    verdict = result["policy"]
    chosen = scores["best" if "best" in verdict["checkpoint"] else "last"]
    holds = None if verdict["margin"] is None else abs(verdict["score"] - chosen) <= verdict["margin"]
    return scores | dict(chosen=chosen, holds=holds)


if __name__ == "__main__":
    folder = ROOT / "runs" / "one_policy"
    jobs = {f"seed{seed}": partial(measure, seed) for seed in SEEDS}
    measure_missing(folder, jobs)
    results = measured(folder, jobs)
    for name in "last", "best", "chosen":
        scores = [result[name] for result in results]
        print(f"{name}: mean {fmean(scores):.0f}, lowest {min(scores):.0f}")
    held = [result["holds"] for result in results if result["holds"] is not None]
    print(f"The verdict gives an interval in {len(held)} of {len(results)} runs, and {sum(held)} of those hold.")
