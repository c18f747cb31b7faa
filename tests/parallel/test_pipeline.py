import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
import torch
from torch import nn

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config.nesting import merged
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.envs import EnvError
from ding_lite.utils import TrainingError
from tests.parallel.envs import Marked, pids
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import CONTINUOUS_ONLY, quick
from tests.running import CLI, ENVIRON, KILLED, ROOT, checkpoint, config, is_running, metrics, result, wait_until
from tests.teams.games import Seats
from tests.toy_envs import Aim, Guess

slow = pytest.mark.slow
SHORT = dict(policy=dict(collect=dict(n_sample=8)))


@pytest.fixture(autouse=True)
def with_forked_roles(monkeypatch):
    fork_roles(monkeypatch)


def marked(name="dqn", steps=3000, parallel=None, **keys):
    env_keys = dict(folder=os.getcwd(), **keys)
    return config(Marked, name, steps, env_keys=env_keys, parallel=dict(collectors=2) | (parallel or {}))


@pytest.mark.slow
def test_it_learns_keeps_the_serial_update_ratio_and_the_best_checkpoint_earned_its_score():
    class Witness(Callback):
        def after_evaluation(self, run, line):
            assert run.policy._policy.optimiser.get_extra_state()["steps"] == line["eval/train_iter"]

    cfg = merged(marked(), dict(policy=dict(eval=dict(evaluator=dict(eval_freq=2)))))
    parallel_pipeline(cfg, callbacks=[Witness()])
    draws = [path.name.split()[2] for path in Path().glob("drew *")]
    assert len(set(draws)) == len(draws) >= 4  # each collector has a stream of Python's `random` to itself
    assert result()["eval_value"] == 5 and abs(result()["train_iter"] - (result()["env_step"] - 100) * 2 / 16) < 16
    scored = [line for line in metrics() if "eval/return_mean" in line]
    assert any(line["eval/env_step"] < line["env_step"] for line in scored)  # learning went on meanwhile
    best = checkpoint(name="best")
    assert best["clock"]["env_step"] == [s for s in scored if s["eval/return_mean"] == 5][-1]["eval/env_step"]
    names = {name for line in metrics() for name in line}
    waits = {f"parallel/{role}_wait" for role in ("learner", "collector", "evaluator")}
    assert waits | {"parallel/policy_lag", "parallel/queue_depth", "collect/return_mean"} <= names
    assert len(pids()) == 3 and not any(map(is_running, pids()))
    serial_pipeline(cfg, max_env_step=3200, resume=True)
    assert result()["env_step"] >= 3200


@slow
def test_a_run_that_reaches_its_stop_value_ends_with_the_weights_that_did():
    cfg = config("CartPole-v1", "ppo", 100_000, env_keys=dict(stop_value=100), parallel=dict(collectors=1))
    parallel_pipeline(merged(cfg, dict(policy=dict(eval=dict(evaluator=dict(eval_freq=1))))))
    assert result()["stop"] and metrics()[-1]["eval/env_step"] < result()["env_step"]
    assert eval(load_path="run/ckpt/ckpt_last.pth.tar") == result()["eval_value"] >= 100
    assert eval(load_path="run") == result()["policy"]["score"]


@slow
@pytest.mark.parametrize("name", ["pg", "impala", "r2d2", "sac", "qmix"])
def test_each_way_of_collecting_learns_in_parallel(name):
    """Whole episodes, sequences, recurrent states, continuous actions and teams. Other tests run dqn and ppo."""
    env, goal = (Seats, 4) if name == "qmix" else (Aim, 4.3) if name in CONTINUOUS_ONLY else (Guess, 5)
    keys = merged(quick(name), dict(eval=dict(evaluator=dict(eval_freq=10))))
    cfg = config(env, name, 30_000, env_keys=dict(stop_value=goal), policy_keys=keys, parallel=dict(collectors=1))
    parallel_pipeline(cfg)
    assert result()["stop"] and metrics()[-1]["parallel/dropped"] == 0


@slow
@pytest.mark.parametrize(("fate", "words"), [("die", KILLED), ("hang", "no progress for 3 s")])
def test_a_lost_collector_is_replaced_and_training_goes_on(fate, words, capsys):
    class UntilReplaced(Callback):
        def after_collect(self, run, _):
            if len(pids()) == 4:
                run.stop()

    parallel_pipeline(marked("ppo", 10**7, dict(timeout=3), fate=fate), callbacks=[UntilReplaced()])
    assert metrics()[-1]["parallel/restarts"] == 1 and result()["eval_value"] == 5
    assert words in capsys.readouterr().err and not any(map(is_running, pids()))


@slow
def test_a_lost_evaluator_is_replaced_and_asked_again():
    parallel_pipeline(merged(marked("ppo", 8, dict(collectors=1), fate="die", at=15), SHORT))
    assert metrics()[-1]["parallel/restarts"] == 1 and result()["eval_value"] is not None


@slow
@pytest.mark.parametrize(
    ("keys", "error", "words"),
    [
        (dict(fate="no start"), EnvError, r"(?s)could not start: env 0.*no licence.*Traceback"),
        (dict(fate="raise"), EnvError, r"(?s)collector \d: env \d \(Marked\), step\(\) call 300.*raise ValueError"),
        (dict(fate="die", always=True), TrainingError, rf"After 1 replacements .*collector \d .*{KILLED}"),
    ],
)
def test_a_role_that_cannot_go_on_ends_the_job_with_its_name(keys, error, words):
    with pytest.raises(error, match=words):
        parallel_pipeline(marked("ppo", 10**7, dict(max_restarts=1), **keys))
    assert not any(map(is_running, pids())) and Path("run").exists() == (keys["fate"] != "no start")


class Recorded(nn.Linear):
    """Fails in a learner other than the first, on request."""

    def __init__(self, fate=None):
        super().__init__(3, 3)
        self.fate, self.first = fate, os.getpid()
        self.register_buffer("mask", torch.tensor(-torch.inf))

    def forward(self, obs):
        if self.fate and self.training and os.getpid() != self.first:
            os._exit(3) if self.fate == "die" else [][0]
        return super().forward(obs)


@slow
@pytest.mark.parametrize(
    ("fate", "words"), [("die", "learner 1 exited with code 3"), ("raise", r"learner 1: IndexError")]
)
def test_a_learner_that_dies_ends_the_job_within_seconds(fate, words):
    class Timer(Callback):
        def after_collect(self, run, _):
            self.at = time.monotonic()

    with pytest.raises(TrainingError, match=words) as failure:
        parallel_pipeline(
            marked(parallel=dict(collectors=1, learners=2)), model=Recorded(fate), callbacks=[timer := Timer()]
        )
    assert time.monotonic() - timer.at < 10 and not any(map(is_running, pids()))
    assert fate == "die" or "in forward" in str(failure.value)


@slow
@pytest.mark.parametrize(
    ("name", "env", "keys"),
    [("ppo", Guess, {}), ("sac", Aim, dict(priority=True, priority_IS_weight=True)), ("r2d2", Guess, {})],
)
def test_two_learners_make_one_learners_updates_on_the_same_data(name, env, keys, monkeypatch):
    from ding_lite.parallel.proxies import RemoteCollectors
    from ding_lite.worker.collector import Collector

    rollouts, collect = [], RemoteCollectors.collect
    monkeypatch.setattr(RemoteCollectors, "collect", lambda *given: rollouts.append(collect(*given)) or rollouts[-1])
    if name == "r2d2":  # a batch's loss is a mean over its steps, so the halves must have as many
        keys = dict(burnin_step=0, learn_unroll_len=1, collect=dict(n_sample=32))
    cfg = config(env, name, None, max_train_iter=12, policy_keys=merged(quick(name), keys))
    callbacks = []
    if name == "ppo":  # its rate follows the time, which only the first learner reads

        class Stopping(Callback):
            def after_collect(self, run, metrics):
                if run.train_iter >= 12:
                    run.stop()

        monkeypatch.setattr("ding_lite.worker.run_logger.RunLogger.time_fraction", lambda _: 0.5)
        cfg = merged(cfg, dict(max_train_iter=None, max_seconds=600, policy=dict(learn=dict(lr_scheduler={}))))
        callbacks = [Stopping()]
    host = "127.0.0.1" if name == "sac" else None  # they meet over TCP, or through a file
    two = parallel_pipeline(cfg | dict(parallel=dict(collectors=1, learners=2, host=host)), callbacks=callbacks)._policy
    monkeypatch.setattr(Collector, "collect", lambda *_: rollouts.pop(0))
    one = serial_pipeline(cfg, callbacks=callbacks)._policy
    assert not rollouts and all(torch.allclose(a, b, atol=2e-5) for a, b in zip(one.parameters(), two.parameters()))


@slow
@pytest.mark.posix
@pytest.mark.parametrize("number", [signal.SIGINT, 9])
def test_a_stopped_run_leaves_nothing_running_and_resumes(number):
    cfg = marked(steps=10**7, parallel=dict(collectors=1)) | dict(log_level="info")
    cfg["env"] |= dict(type=None, manager=dict(type="subprocess", num_workers=1))
    cfg["policy"]["eval"]["evaluator"]["eval_freq"] = 50
    Path("config.py").write_text(
        f"from tests.parallel.envs import Marked\nmain_config = {cfg!r}\nmain_config['env']['type'] = Marked"
    )
    flags = ["-m", "parallel", "-c", "config.py"]
    run = subprocess.Popen([*CLI, *flags], env=ENVIRON, stderr=subprocess.PIPE, text=True, start_new_session=True)
    wait_until(lambda: Path("run/ckpt/ckpt_last.pth.tar").exists() and checkpoint()["clock"]["train_iter"] > 0)
    family = [child.pid for child in psutil.Process(run.pid).children(recursive=True)]
    os.killpg(run.pid, number)
    errors = run.communicate(timeout=30)[1]
    wait_until(lambda: not any(map(is_running, family)), 15)
    if number == signal.SIGINT:
        assert run.returncode == 130 and "-m parallel" in errors and "Traceback" not in errors
    steps = checkpoint()["clock"]["env_step"] + 500
    assert main([*flags, "--resume", "--env-step", str(steps), "--set", "parallel.learners=2"]) == 0
    assert steps <= result()["env_step"] < steps + 50 and load_policy("run").train_iter > 0


@slow
def test_the_trading_config_runs_in_parallel():
    flags = ["--env-step", "2400", "--exp-name", "run", "--set", "parallel.collectors=2"]
    assert main(["-m", "parallel", "-c", str(ROOT / "dizoo/trading/dqn_config.py"), *flags]) == 0
    assert Path("run/backtest.json").exists()


@slow
def test_a_long_last_evaluation_does_not_time_out_the_other_learners():
    class Stop(Callback):
        def after_update(self, run, _):
            Path("stopped").touch()
            run.stop()

    cfg = marked("ppo", parallel=dict(collectors=1, learners=2, timeout=3), fate="slow evaluation")
    parallel_pipeline(merged(cfg, dict(env=dict(n_evaluator_episode=2, collector_env_num=1))), callbacks=[Stop()])
    assert result()["train_iter"] == 1
