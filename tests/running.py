"""Shorthands for tests that train."""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import psutil

from ding_lite.config.nesting import merged

ROOT = Path(__file__).parent.parent
ENVIRON = {**os.environ, "PYTHONPATH": str(ROOT)}
CLI = [sys.executable, "-m", "ding_lite.entry"]
WINDOWS = os.name == "nt"
KILLED = "exited with code 9" if WINDOWS else "killed by SIGKILL"  # after os.kill(pid, 9)
_SMALL = {
    "dqn": dict(random_collect_size=100, collect=dict(n_sample=16), learn=dict(update_per_collect=2)),
    "ppo": dict(collect=dict(n_sample=128), learn=dict(batch_size=64, epoch_per_collect=2)),
}


def config(env="CartPole-v1", policy="dqn", steps=400, **sections):
    """A small, quiet run in ./run. `sections` are laid on top; `env_keys` and `policy_keys` go under those two."""
    base = dict(
        exp_name="run",
        max_env_step=steps,
        log_level="warning",
        env={"env_id" if isinstance(env, str) else "type": env}
        | dict(collector_env_num=4, evaluator_env_num=2, n_evaluator_episode=4, manager=dict(type="base")),
        policy=dict(type=policy, eval=dict(evaluator=dict(eval_freq=10**6)), **_SMALL.get(policy, {})),
    )
    keys = dict(env=sections.pop("env_keys", {}), policy=sections.pop("policy_keys", {}))
    return merged(base, keys | sections)


def short_config(policy="dqn", steps=120, **sections):
    """A few updates on a CartPole whose episodes last at most 12 steps, for tests in which the score plays no part."""
    env_keys = dict(max_episode_steps=12, evaluator_env_num=4) | sections.pop("env_keys", {})
    return config("CartPole-v1", policy, steps, env_keys=env_keys, **sections)


def opened_task(cfg, stack=None, clock=None):
    """The config's task, open for training, and a new policy for it."""
    from ding_lite.entry.policies import policy_class_for
    from ding_lite.entry.resolve import resolve
    from ding_lite.policy.building import new_policy
    from ding_lite.rl_utils.schedules import Clock
    from ding_lite.worker.task import OpenRequest, Share

    experiment, clock = resolve(cfg, is_for_training=False), clock or Clock()
    task = experiment.task.open(OpenRequest(0, clock, Share()), stack)
    policy_class = policy_class_for(experiment.policy, task.spec, None, None)
    return task, new_policy(policy_class, experiment.policy, task.spec, None, 0, clock)


def result(run="run"):
    return json.loads(Path(run, "result.json").read_text())


def metrics(run="run"):
    return [json.loads(line) for line in Path(run, "metrics.jsonl").read_text().splitlines()]


def checkpoint(run="run", name="last"):
    import torch

    return torch.load(Path(run, "ckpt", f"ckpt_{name}.pth.tar"), weights_only=True)


def same(first, second):
    """Deep equality of nested dicts of tensors and plain values."""
    if isinstance(first, dict):
        return first.keys() == second.keys() and all(same(first[key], second[key]) for key in first)
    if isinstance(first, list):
        return len(first) == len(second) and all(map(same, first, second))
    return bool((first == second).all()) if hasattr(first, "shape") else first == second


def script(source, **options):
    Path("script.py").write_text(source)
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, env=ENVIRON)
    return subprocess.Popen([sys.executable, "script.py"], **pipes | options)


def words_of(command):
    """Of a command that the product printed."""
    if not WINDOWS:
        return shlex.split(command)
    words = re.findall(r"'((?:[^']|'')*)'|(\S+)", command.strip().removeprefix("& "))
    return [plain or quoted.replace("''", "'") for quoted, plain in words]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)


def is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
