"""Several updates in one native call give exactly what they give one at a time."""

import numpy as np
import pytest
import torch

from ding_lite import Callback, serial_pipeline
from ding_lite.engine.graph import input_from
from ding_lite.engine.native.executable import Executable, Repeated
from ding_lite.engine.program import Program
from tests.running import same


class WatchesEachUpdate(Callback):
    def __init__(self):
        self.updates = []

    def after_update(self, run, metrics):
        self.updates.append(run.train_iter)


OFF_POLICY = dict(random_collect_size=64, collect=dict(n_sample=64))


@pytest.mark.parametrize(
    "env_id, keys, limits",
    [
        (
            "CartPole-v1",
            dict(type="ppo", collect=dict(n_sample=256), learn=dict(batch_size=64)),
            dict(max_env_step=1024),
        ),
        (
            "CartPole-v1",
            dict(type="dqn", **OFF_POLICY, learn=dict(update_per_collect=40, target_update_freq=7, lr_scheduler=None)),
            dict(max_train_iter=101),
        ),
        (
            "Pendulum-v1",
            dict(type="sac", **OFF_POLICY, learn=dict(update_per_collect=40, batch_size=16, lr_scheduler=None)),
            dict(max_env_step=320),
        ),
    ],
    ids=["ppo", "dqn", "sac"],
)
def test_a_run_is_the_same_with_and_without_a_callback_after_each_update(env_id, keys, limits, monkeypatch):
    counts, run = [], Repeated.run
    monkeypatch.setattr(Repeated, "run", lambda self, count: counts.append(count) or run(self, count))
    env = dict(env_id=env_id, n_evaluator_episode=1, manager=dict(type="base"))
    cfg, watcher = dict(exp_name="run", env=env, policy=keys | dict(num_threads=1)), WatchesEachUpdate()
    singly = serial_pipeline(cfg, callbacks=[watcher], **limits)
    assert not counts
    in_rounds = serial_pipeline(cfg, **limits)
    assert sum(counts) > len(watcher.updates) / 3
    assert watcher.updates == list(range(1, len(watcher.updates) + 1))
    last = [torch.load(policy.run_dir / "ckpt/ckpt_last.pth.tar") for policy in (singly, in_rounds)]
    assert last[0]["clock"] == last[1]["clock"] and same(last[0]["policy"], last[1]["policy"])


def test_a_failed_guard_ends_the_round_and_keeps_the_runs_before_it():
    step, total = np.zeros(1, np.float32), np.zeros(1, np.float32)
    new_total = input_from(total) + input_from(step)
    program = Program({"total": new_total}, [(total, new_total)], [(input_from(step) > 0).reshape(())])
    repeated = Executable(program).repeated([step], 5)
    repeated.arguments[0][:, 0] = [1, 2, -1, 4, 5]
    assert repeated.run(5) == 2
    assert (total[0], repeated.outputs["total"][:2, 0].tolist()) == (3, [1, 3])
    assert repeated.run(1) == 1 and total[0] == 4
