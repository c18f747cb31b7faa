import os
import re
import shlex
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.envs import EnvError
from ding_lite.experiment.run_folder import RunFolder
from ding_lite.utils import CheckpointError, ConfigError, TrainingError
from tests.envs.managers import QUICKEST
from tests.running import (
    WINDOWS,
    checkpoint,
    config,
    metrics,
    result,
    same,
    short_config,
    wait_until,
)
from tests.toy_envs import Counter

BRAKED = dict(learn=dict(lr_scheduler=None, kl_limit=1e-6))
PRIORITISED = dict(priority=True, priority_IS_weight=True, learn=dict(lr_scheduler=dict(epoch_num=100)))


def assert_in_order(lines):
    for name in ("env_step", "train_iter", "wall_seconds"):
        values = [line[name] for line in lines]
        assert values == sorted(values), name
    assert len({line["env_step"] for line in lines}) == len(lines)


def buffer(run="run"):
    return dict(np.load(Path(run, "ckpt/replay_buffer.npz")))


def test_resuming_a_finished_run_restores_and_rewrites_exactly_the_same_state():
    serial_pipeline(short_config(steps=400, policy_keys=PRIORITISED), seed=3)
    before, arrays, lines = checkpoint(), buffer(), metrics()
    serial_pipeline(short_config(steps=400, policy_keys=PRIORITISED), resume=True)
    after = checkpoint()
    before["history"].pop("totals"), after["history"].pop("totals")
    assert same(before, after) and same(arrays, buffer()) and metrics() == lines
    assert len(np.unique(arrays["priority"])) > 100


class Tape(Counter):
    """Plays one fixed episode of 4 steps whatever its seed, so that a stop between episodes loses nothing."""

    def reset(self):
        self.length, self.obs = 4, np.zeros(3, np.float32)
        return self.obs


@pytest.mark.parametrize(
    ("policy", "keys", "steps"), [("dqn", PRIORITISED | dict(random_collect_size=96), 256), ("ppo", BRAKED, 256)]
)
def test_a_stopped_and_resumed_run_equals_one_that_never_stopped(policy, keys, steps, with_compiling):
    serial_pipeline(config(Tape, policy, 2 * steps, exp_name="whole", policy_keys=keys))
    serial_pipeline(config(Tape, policy, steps, policy_keys=keys))
    serial_pipeline(config(Tape, policy, 2 * steps, policy_keys=keys), resume=True)
    assert (
        same(checkpoint("whole")["policy"], checkpoint()["policy"])
        and checkpoint("whole")["clock"] == checkpoint()["clock"]
    )
    assert_in_order(metrics())


def test_the_best_checkpoint_is_not_replaced_by_a_worse_one_after_resuming():
    class Declining(Counter):
        def step(self, action):
            return super().step(action)._replace(reward=0 if Path("run/result.json").exists() or worse else 1)

    worse = False
    serial_pipeline(config(Declining, steps=120))
    best, worse = Path("run/ckpt/ckpt_best.pth.tar").read_bytes(), True
    serial_pipeline(config(Declining, steps=160), resume=True)
    assert Path("run/ckpt/ckpt_best.pth.tar").read_bytes() == best
    assert (result()["eval_value"], result()["best_eval_value"]) == (0, 5)


def test_resume_continues_the_newest_sibling_and_says_which(capsys):
    serial_pipeline(short_config())
    newest = serial_pipeline(short_config()).run_dir
    assert serial_pipeline(short_config(steps=160, log_level="info"), resume=True).run_dir == newest
    assert f"Resuming {newest} from 120" in capsys.readouterr().out and result()["env_step"] == 120


def test_a_config_that_no_longer_fits_is_refused_with_its_keys():
    with pytest.raises(CheckpointError, match="no run to resume"):
        serial_pipeline(short_config(), resume=True)
    serial_pipeline(short_config())
    with pytest.raises(CheckpointError) as caught:
        serial_pipeline(short_config(policy_keys=dict(nstep=9), env_keys=dict(stop_value=5)), seed=4, resume=True)
    assert re.findall(r"^  (\S+): (.*) in the checkpoint, (.*) now", str(caught.value), re.M) == [
        ("seed", "0", "4"),
        ("policy.nstep", "3", "9"),
    ]


def test_two_runs_cannot_write_to_one_folder():
    serial_pipeline(short_config())
    with RunFolder(Path("run")), pytest.raises(ConfigError, match="Another run is writing"):
        serial_pipeline(short_config(), resume=True)


def test_a_failing_env_leaves_its_last_good_state_and_the_way_to_resume(capsys):
    class Failing(Counter):
        steps = 0

        @classmethod
        def create_evaluator_env_cfg(cls, cfg):
            return [dict(cfg, is_tireless=True)] * cfg.evaluator_env_num

        def __init__(self, cfg):
            super().__init__(cfg)
            self.is_tireless = cfg.get("is_tireless")

        def step(self, action):
            self.steps += 1
            assert self.is_tireless or self.steps < 70, "tired"
            return super().step(action)

    with pytest.raises(EnvError, match="tired"):
        serial_pipeline(config(Failing))
    assert (
        checkpoint()["clock"]["env_step"] == 276 and f"resume={str(Path('run').resolve())!r}" in capsys.readouterr().err
    )
    serial_pipeline(config(Failing), resume=True)
    assert result()["env_step"] == 400
    assert_in_order(metrics())


def test_restarts_are_counted_in_the_metrics():
    class Fragile(Counter):
        steps = 0

        def step(self, action):
            self.steps += 1
            return super().step(action)._replace(reward=np.nan if self.steps == 60 else 1)

    serial_pipeline(config(Fragile, env_keys=dict(manager=dict(on_error="restart"))))
    assert metrics()[-1]["env/restarts"] == 4 and np.isin(buffer()["reward"], [0, 1]).all()


def test_a_non_finite_loss_stops_the_run_before_it_reaches_a_checkpoint():
    class Huge(Counter):
        def step(self, action):
            return super().step(action)._replace(reward=1e30)

    with pytest.raises(TrainingError, match="q_loss is inf"):
        serial_pipeline(config(Huge, policy_keys=dict(reward_norm=False)))
    assert checkpoint()["clock"]["train_iter"] == 0


def test_a_signal_in_mid_update_waits_for_the_update():
    class Signalling(torch.nn.Linear):
        def forward(self, obs):
            if self.training:
                signal.raise_signal(signal.SIGINT)
            return super().forward(obs)

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        serial_pipeline(short_config(), model=Signalling(4, 2))
    assert checkpoint()["clock"]["train_iter"] == checkpoint()["policy"]["optimiser._extra_state"]["steps"] == 1
    assert signal.getsignal(signal.SIGINT) is handler


def start_cli(python, cfg, *arguments):
    """A run that saves and evaluates often."""
    Path("my config.py").write_text(f"main_config = {cfg}")
    saving = ["--set", "policy.learn.learner.hook.save_ckpt_after_seconds=0.02"]
    evaluating = ["--set", "policy.eval.evaluator.eval_freq=20"]
    return python("-m", "ding_lite.entry", "-c", "my config.py", *saving, *evaluating, *arguments)


def logged_steps():
    steps = (
        re.findall(r'"env_step": (\d+),', Path("run/metrics.jsonl").read_text())
        if Path("run/metrics.jsonl").exists()
        else []
    )
    return int(steps[-1]) if steps else -1


@pytest.mark.posix
@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_leaves_a_checkpoint_and_prints_a_command_that_resumes(name, warm_python):
    manager = dict(type="subprocess", num_workers=1, context=QUICKEST)
    run = start_cli(warm_python, short_config(steps=10**6, env_keys=dict(manager=manager)), "-s", "5")
    wait_until(lambda: logged_steps() > 0)
    os.killpg(run.pid, getattr(signal, name))
    assert run.wait(timeout=60) == 130
    errors = Path("stderr.txt").read_text()
    assert "Traceback" not in errors
    stopped_at = checkpoint()["clock"]["env_step"]
    assert stopped_at == metrics()[-1]["env_step"]
    assert main([*shlex.split(errors.splitlines()[-1])[3:], "--env-step", str(stopped_at + 160)]) == 0
    assert (result()["env_step"], result()["train_iter"]) == (
        stopped_at + 160,
        pytest.approx((stopped_at + 60) / 8, abs=2),
    )
    assert_in_order(metrics())


@pytest.mark.slow
def test_a_run_killed_at_20_random_moments_resumes_from_a_whole_checkpoint_each_time(warm_python):
    rng, last, reached, best = np.random.default_rng(0), Path("run/ckpt/ckpt_last.pth.tar"), 0, -np.inf
    for kill in range(20):
        written = last.stat().st_mtime_ns if kill else 0
        flags = ["--resume"] if kill else []
        run = start_cli(warm_python, config(steps=10**6, env_keys=dict(max_episode_steps=50)), *flags)
        wait_until(lambda: run.poll() is not None or (last.exists() and last.stat().st_mtime_ns > written))  # noqa: B023
        time.sleep(rng.uniform(0, 0.5))
        run.kill()
        assert run.wait() == (1 if WINDOWS else -signal.SIGKILL) and Path("stderr.txt").read_text() == ""
        saved, loaded = checkpoint(), load_policy(last)
        assert loaded.train_iter == saved["policy"]["optimiser._extra_state"]["steps"], "the parts are of one moment"
        for name, weight in loaded._policy.named_parameters():
            assert weight.isfinite().all() and torch.equal(weight, saved["policy"][name]), name
        has_a_best = best > -np.inf or Path("run/ckpt/ckpt_best.pth.tar").exists()  # only trained weights are one
        score = checkpoint(name="best")["history"]["eval_value"] if has_a_best else -np.inf
        assert saved["clock"]["env_step"] >= reached and score >= best
        reached, best = saved["clock"]["env_step"], score
    assert main(["-c", "my config.py", "--resume", "--env-step", str(reached + 500)]) == 0
    assert reached > 2000 and result()["best_eval_value"] >= best
    assert_in_order(metrics())


@pytest.mark.slow
@pytest.mark.posix
def test_a_full_disk_leaves_the_previous_checkpoint_whole(warm_python):
    serial_pipeline(short_config())
    before = {path.name: path.read_bytes() for path in Path("run/ckpt").glob("ckpt_*")}
    Path("program.py").write_text(f"""
import resource
from ding_lite import serial_pipeline
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # writes fail part of the way in, as on a full disk
serial_pipeline({short_config(steps=160)}, resume=True)
""")
    assert warm_python("program.py").wait(timeout=60) == 1
    assert "The previous version is whole" in Path("stderr.txt").read_text().splitlines()[-1]
    assert {path.name: path.read_bytes() for path in Path("run/ckpt").glob("*ckpt_*")} == before


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("code ran"),)


def test_a_bad_checkpoint_is_explained_and_never_runs_code():
    serial_pipeline(short_config())
    good, bad = Path("run/ckpt/ckpt_last.pth.tar").read_bytes(), Path("bad.pth.tar")
    middle = len(good) // 2
    for make, words in [
        (lambda: None, "There is no checkpoint"),
        (lambda: bad.write_bytes(good[:middle]), "truncated or damaged"),
        (lambda: bad.write_bytes(good[:middle] + b"\xff" * 200 + good[middle + 200 :]), "truncated or damaged"),
        (lambda: torch.save({"model": torch.zeros(1)}, bad), "another program wrote it"),
        (lambda: torch.save(checkpoint() | {"config": Payload()}, bad), "never loaded"),
        (lambda: torch.save(checkpoint() | {"format_version": 4}, bad), "format version 4.*Upgrade"),
    ]:
        make()
        with pytest.raises(CheckpointError, match=words):
            load_policy(bad)
    assert not Path("code ran").exists()
    Path("run/ckpt/replay_buffer.npz").write_bytes(b"PK")
    with pytest.raises(CheckpointError, match=r"replay_buffer\.npz is damaged"):
        serial_pipeline(short_config(), resume=True)


def test_load_path_starts_a_new_run_from_the_weights():
    class Stop(Callback):
        def after_evaluation(self, run, metrics):
            run.stop()

    serial_pipeline(config(steps=120))
    keys = dict(learn=dict(learner=dict(hook=dict(load_ckpt_before_run="run/ckpt/ckpt_last.pth.tar"))))
    serial_pipeline(config(exp_name="next", policy_keys=keys), callbacks=[Stop()])
    assert (result("next")["env_step"], result("next")["eval_value"]) == (0, result()["eval_value"])
