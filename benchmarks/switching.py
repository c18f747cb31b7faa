"""DI-engine's own config files, read from an installed copy with `ding` renamed to `ding_lite` in their imports.

`listed` takes each of `di_engine_configs.txt` through 3 updates and its evaluations, with buffers, warm-up and
evaluation episodes cut short. `others` does so for the rest of its configs for the envs and algorithms that exist here,
where they are meant for `serial_pipeline`. `timed` runs three of them unchanged, on both sides, to their `stop_value`.
"""

import json
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

TIMED = ("cartpole/config/cartpole_dqn", "cartpole/config/cartpole_ppo", "pendulum/config/pendulum_sac")
MOST_ENV_STEPS = 300_000
# The limits of a shortened run.
_UPDATES = 3
_BUFFER = 2000
_WARM_UP = 400
_EPISODE = 100


def renamed(path: str) -> Path:
    """Copy a config file into the current folder, with `ding` renamed to `ding_lite` in its imports."""
    copy = Path(Path(path).name)
    copy.write_text(re.sub(r"\b(from|import) ding\b", r"\1 ding_lite", Path(path).read_text()))
    return copy


def briefly(path: str) -> str:
    """Run a shortened form of the config. Returns "ran", or else "refused" or "failed" with the reason."""
    from ding_lite.config import ConfigError, compile_config, read_config
    from ding_lite.entry import serial_pipeline

    try:
        main, create = read_config(renamed(path))
        policy = compile_config((main, create)).policy
        main.policy.setdefault("eval", {}).setdefault("evaluator", {})["max_episode_steps"] = _EPISODE
        buffer = policy.get("other", {}).get("replay_buffer")
        if buffer:
            size = min(buffer.replay_buffer_size, _BUFFER)
            main.policy.setdefault("other", {}).setdefault("replay_buffer", {})["replay_buffer_size"] = size
        if policy.get("random_collect_size"):
            main.policy.random_collect_size = _WARM_UP
        main.policy.num_threads = 1  # two run at a time
        run_dir = serial_pipeline((main, create), max_train_iter=_UPDATES).run_dir
    except ConfigError as error:
        return f"refused: {error}"
    result = json.loads(Path(str(run_dir), "result.json").read_text())
    return "ran" if result["train_iter"] == _UPDATES and result["eval_value"] is not None else f"failed: {result}"


def to_stop_value(library: str, path: str, seed: int) -> dict[str, Any]:
    """Time a run to the config's `stop_value`. Evaluations are included, but not the imports before the run."""
    import pickle
    from importlib import import_module

    import torch

    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its one-off imports
    main, create = import_module(f"{library}.config").read_config(str(renamed(path)) if library != "ding" else path)
    name = "serial_pipeline_onpolicy" if create.policy.type == "ppo" else "serial_pipeline"
    pipeline = getattr(import_module(f"{library}.entry"), name)
    folder = Path(main.exp_name)
    started = time.perf_counter()
    pipeline((main, create), seed=seed, max_env_step=MOST_ENV_STEPS)
    seconds = time.perf_counter() - started
    if library == "ding":
        result = pickle.loads((folder / "result.pkl").read_bytes())
    else:
        result = json.loads((folder / "result.json").read_text())
    return {"seconds": seconds, "stop": bool(result["stop"]), "env_step": int(result["env_step"])}


def others(packages: Path, listed: list[str]) -> Iterator[str]:
    """DI-engine's configs that are not in `listed`, are for `serial_pipeline`, and name an env and policy of ours."""
    from ding_lite.utils import ENV_REGISTRY, POLICY_REGISTRY

    for path in sorted(packages.glob("dizoo/**/*config*.py")):
        text = path.read_text()
        name = path.relative_to(packages).as_posix()
        entries = set(re.findall(r"from ding\.entry\S* import (\w+)", text))
        env = re.search(r"env=dict\(\s*(?:import_names=\[[^]]*\],\s*)?type='([\w-]+)'", text)
        policy = re.search(r"policy=dict\(\s*type='(\w+)'", text)
        if not (env and policy and name not in listed and env[1] in ENV_REGISTRY and policy[1] in POLICY_REGISTRY):
            continue
        if entries and entries <= {"serial_pipeline", "serial_pipeline_onpolicy"}:
            yield name


def main() -> None:
    from benchmarks.peers import ROOT, install, measure

    install("ding")
    (packages,) = (ROOT / ".peers" / "ding").glob("lib/*/site-packages")
    listed = Path(__file__).with_name("di_engine_configs.txt").read_text().split()
    parts = sys.argv[1:] or ["listed", "others", "timed"]

    def outcome(name: str) -> str:
        try:
            return str(measure(None, "switching", "briefly", packages / name))
        except RuntimeError as error:
            return f"failed: {str(error).splitlines()[-1]}"

    for part, names in {"listed": listed, "others": list(others(packages, listed))}.items():
        if part in parts:
            with ThreadPoolExecutor(2) as pool:
                outcomes = []
                for name, result in zip(names, pool.map(outcome, names)):
                    outcomes.append(result)
                    print(Path(name).name, result, flush=True)
            print(f"{part}: {outcomes.count('ran')} of {len(names)} ran.")
    if "timed" not in parts:
        return
    for name in TIMED:
        path = packages / f"dizoo/classic_control/{name}_config.py"
        cells: dict[str, list[str]] = {"ding_lite": [], "ding": []}
        for seed in range(3):
            for library in cells:
                run = measure("ding" if library == "ding" else None, "switching", library, path, seed)
                note = "" if run["stop"] else ", never"
                cells[library].append(f"{run['seconds']:.1f} s ({run['env_step']:,} steps{note})")
        columns = [f"{library}: {', '.join(by_seed)}" for library, by_seed in cells.items()]
        print(path.name, *columns, sep=" | ", flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["briefly"]:
        print(json.dumps(briefly(sys.argv[2])))
    elif sys.argv[1:2] in (["ding"], ["ding_lite"]):
        print(json.dumps(to_stop_value(sys.argv[1], sys.argv[2], int(sys.argv[3]))))
    else:
        main()
