"""Learning Pendulum from recorded data, on a scale from random play (0) to the teacher (100).

The teacher is `configs/pendulum_sac.py`. The expert data is 20,000 of its steps; the mixed data is 5,000 of them and
15,000 random ones. Every algorithm runs with its defaults, and its final weights play 100 fresh episodes, so no
evaluation chooses anything. It can be stopped and started again, and several copies may run at once.
"""

import argparse
import json
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from benchmarks.peers import ROOT
from ding_lite.config.nesting import merged
from ding_lite.config.reading import load_config
from ding_lite.entry import collect_demo_data, eval, serial_pipeline, serial_pipeline_offline

RUNS = [("bc", "expert"), ("bc", "mixed"), ("cql", "mixed"), ("td3_bc", "mixed"), ("iql", "mixed")]
COMMON: dict[str, Any] = dict(
    log_level="warning", env=dict(env_id="Pendulum-v1", manager=dict(type="base")), policy=dict(num_threads=1)
)


def score(config: dict[str, Any], run_dir: Path) -> float:
    overrides = dict(env=dict(n_evaluator_episode=100, evaluator_env_num=20))
    return eval(merged(config, overrides), 1000, load_path=run_dir / "ckpt" / "ckpt_last.pth.tar")


def prepare(folder: Path) -> dict[str, float]:
    """Train the teacher and record the datasets, once. Returns the mean returns of random play and the teacher."""
    scale = folder / "scale.json"
    if not scale.exists():
        teacher = folder / "teacher"
        config = merged(load_config(ROOT / "configs" / "pendulum_sac.py"), COMMON | dict(exp_name=teacher))
        serial_pipeline(config, 0, resume=teacher.exists())
        parts = {"expert": (20_000, 0.0), "good": (5000, 0.0), "random": (15_000, 1.0)}
        for seed, (name, (count, epsilon)) in enumerate(parts.items()):
            path = folder / f"{name}.npz"
            path.unlink(missing_ok=True)
            last = teacher / "ckpt" / "ckpt_last.pth.tar"
            collect_demo_data(config, seed, count, path, state_dict_path=last, epsilon=epsilon)
        good, poor = np.load(folder / "good.npz"), np.load(folder / "random.npz")
        mixed = {key: np.concatenate([good[key], poor[key]]) for key in good if key != "format_version"}
        np.savez(folder / "mixed.npz", allow_pickle=False, **mixed)
        scale.write_text(json.dumps({"random": 200 * float(poor["reward"].mean()), "teacher": score(config, teacher)}))
    return dict(json.loads(scale.read_text()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, default=ROOT / "runs" / "offline")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "scale.lock"):
        scale = prepare(folder)
    print(scale)
    for name, data in RUNS:
        paths = [folder / f"{name}_{data}_{seed}.json" for seed in range(3)]
        for seed, path in enumerate(paths):
            run_dir = path.with_suffix("")
            policy = dict(type=name, collect=dict(data_path=folder / f"{data}.npz"))
            config = merged(COMMON, dict(exp_name=run_dir, policy=policy))
            try:
                with FileLock(path.with_suffix(".lock"), timeout=0):
                    if not path.exists():
                        serial_pipeline_offline(config, seed, max_train_iter=10_000, resume=run_dir.exists())
                        path.write_text(json.dumps(score(config, run_dir)))
            except Timeout:
                continue
        returns = [json.loads(path.read_text()) for path in paths if path.exists()]
        shares = [100 * (value - scale["random"]) / (scale["teacher"] - scale["random"]) for value in returns]
        by_seed = ", ".join(f"{share:.0f}" for share in shares)
        print(f"| `{name}` | {data} | {median(shares or [np.nan]):.0f} | {by_seed} |", flush=True)


if __name__ == "__main__":
    main()
