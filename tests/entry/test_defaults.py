"""Defaults that adapt to a run: to its length, to its time, and to how far its policy moves."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_lite import Callback, serial_pipeline
from ding_lite.algorithms.dqn import DQNConfig, DQNPolicy
from ding_lite.config import compile_config
from ding_lite.config.nesting import flattened
from ding_lite.entry.resolve import resolve
from ding_lite.policy.exploration import EpsConfig, EpsOtherConfig
from ding_lite.policy.lr_scheduler import AUTO_SCHEDULE
from ding_lite.rl_utils.distributions import ILLEGAL, ActionDistribution
from ding_lite.rl_utils.policy_gradient import adapted_brake
from ding_lite.rl_utils.schedules import Clock
from ding_lite.utils import POLICY_REGISTRY
from ding_lite.utils.errors import CheckpointError
from tests.running import checkpoint, metrics
from tests.toy_envs import Aim, BitFlip, Guess

LONG = 1_000_000


class AtOnce(Callback):
    def after_update(self, run, metrics):
        run.stop()


def cfg(steps=None, name="ppo", **policy):
    env = dict(type=Guess, manager=dict(type="base"), n_evaluator_episode=2)
    return dict(exp_name="run", max_env_step=steps, env=env, policy=dict(type=name, compile=False, **policy))


def saved(run="run"):
    return flattened(json.loads(Path(run, "config.json").read_text())["policy"])


def rates():
    return [line["train/learning_rate"] for line in metrics() if "train/learning_rate" in line]


@pytest.mark.parametrize(
    ("clock", "share"),
    [
        (Clock(500, 2000, max_env_step=1000), 1.0),
        (Clock(750, 2000, max_env_step=1000), 0.5),
        (Clock(1000, 2000, max_env_step=1000), 0.0),
        (Clock(1000, 200, max_env_step=1000), 0.9),
        (Clock(10, 2000, time_fraction=0.9), 0.2),
        (Clock(10, 2000, max_env_step=1000, time_fraction=0.9), 1.0),
        (Clock(100_000), 1.0),
        (Clock(400_000), 0.5),
    ],
)
def test_the_auto_schedule_follows_the_steps_or_else_the_time_or_else_needs_no_end(clock, share):
    assert AUTO_SCHEDULE.share_at(clock) == pytest.approx(share)


@pytest.mark.parametrize("name", ["ppo", "dqn"])
def test_a_run_that_only_max_seconds_ends_lowers_its_rate_with_the_time(name, monkeypatch):
    monkeypatch.setattr("ding_lite.policy.lr_scheduler._UPDATES_FOR_A_FULL_DECAY", 1)
    times = iter(np.linspace(0, 1, 6))
    monkeypatch.setattr("ding_lite.worker.run_logger.RunLogger.time_fraction", lambda _: next(times, 1.0))
    seen = []

    class Watching(Callback):
        def after_update(self, run, metrics):
            seen.append(metrics["train/learning_rate"])
            if not seen[-1]:
                run.stop()

    quick = dict(learn=dict(kl_limit=None)) if name == "ppo" else dict(random_collect_size=0, learn=dict(batch_size=8))
    serial_pipeline(cfg(None, name, collect=dict(n_sample=32), **quick) | dict(max_seconds=600), callbacks=[Watching()])
    assert [rate / seen[0] for rate in dict.fromkeys(seen)] == pytest.approx([1, 0.8, 0.4, 0])


def test_the_time_that_a_resumed_run_has_used_counts_towards_its_schedule():
    seen = []

    class Watching(AtOnce):
        def after_collect(self, run, metrics):
            seen.append(run._clock.time_fraction)

    serial_pipeline(cfg() | dict(max_seconds=1000), callbacks=[Watching()])
    stored = checkpoint()
    stored["history"]["totals"]["wall_seconds"] = 3000.0
    torch.save(stored, "run/ckpt/ckpt_last.pth.tar")
    serial_pipeline(cfg() | dict(max_seconds=1000), callbacks=[Watching()], resume=True)
    assert seen == pytest.approx([0, 0.75], abs=0.05)


def test_a_schedule_that_the_config_gives_is_linear_unless_it_says_otherwise():
    def schedule(**learn):
        return compile_config(cfg(LONG, learn=learn)).policy.learn.lr_scheduler

    assert (schedule().type, schedule(lr_scheduler=dict(epoch_num=5)).type) == ("auto", "linear")
    assert schedule(lr_scheduler=None) is None


@pytest.mark.parametrize(
    ("brake", "kl", "expected"),
    [(1, 0.01, 1), (1, 0.0625, 0.8), (1, 9, 2 / 3), (0.5, 0, 0.6), (0.5, 0.04, 0.5), (0.01, 9, 0.01)],
)
def test_the_brake_follows_the_root_of_the_kl_within_its_bounds(brake, kl, expected):
    assert adapted_brake(brake, kl, 0.04) == pytest.approx(expected)


def test_the_kl_of_a_hybrid_action_is_the_sum_of_its_parts():
    """(½, ½) from (¼, ¾) is ½·ln(4/3). N(1, 1) from N(0, 2²) is ln 2 − ¼."""

    def distribution(probs, mean, std):
        logits = torch.tensor([[[*np.log(probs), ILLEGAL]]])
        return ActionDistribution(logits, (torch.tensor([[mean]]), torch.tensor([[std]]).log()))

    kl = distribution([0.5, 0.5], 1.0, 1.0).kl_from(distribution([0.25, 0.75], 0.0, 2.0))
    assert kl.item() == pytest.approx(0.5 * np.log(4 / 3) + np.log(2) - 0.25)


def test_ppo_lowers_a_rate_that_is_far_too_high_and_resumes_with_what_it_found():
    config = cfg(2048, learn=dict(learning_rate=0.1, lr_scheduler=None, kl_limit=0.001), collect=dict(n_sample=256))
    config["env"]["type"] = Aim
    serial_pipeline(config)
    brake = checkpoint()["policy"]["optimiser._extra_state"]["brake"]
    assert brake < 0.2
    serial_pipeline(config | dict(max_env_step=2304), resume=True)
    assert rates()[-1] == pytest.approx(0.1 * brake)


@pytest.mark.parametrize("name", ["ppo", "a2c"])
def test_a_new_run_from_a_ppo_runs_weights_begins_at_its_own_rate(name):
    serial_pipeline(cfg(512, learn=dict(kl_limit=1e-9), collect=dict(n_sample=128)) | dict(exp_name="old"))
    assert checkpoint("old")["policy"]["optimiser._extra_state"]["brake"] < 0.5
    learn = dict(learning_rate=0.002, learner=dict(hook=dict(load_ckpt_before_run="old")))
    serial_pipeline(cfg(LONG, name, learn=learn), callbacks=[AtOnce()])
    assert rates()[-1] == 0.002


def test_the_normalisers_drift_is_not_counted_as_a_step_of_ppos():
    """With no learning to speak of, all change in the policy comes from observations whose scale keeps growing."""

    class Growing(Aim):
        steps = 0

        def step(self, action):
            obs, *rest = super().step(action)
            self.steps += 1
            return obs * self.steps, *rest

    config = cfg(1024, learn=dict(learning_rate=1e-12, ppo_param_init=False), collect=dict(n_sample=128))
    config["env"]["type"] = Growing
    serial_pipeline(config)
    assert max(line.get("train/approx_kl", 0) for line in metrics()) < 1e-8


@pytest.mark.parametrize(("steps", "decay"), [(None, 10_000), (30_000, 10_000), (600_000, 100_000)])
def test_dqn_explores_for_longer_in_a_longer_run(steps, decay):
    assert compile_config(cfg(steps, "dqn")).policy.other.eps.decay == decay


def test_hindsight_makes_single_steps_the_default():
    config = dict(env=dict(type=BitFlip), policy=dict(type="dqn", other=dict(replay_buffer=dict(her={}))))
    assert compile_config(config).policy.nstep == 1


@pytest.mark.parametrize("name", ["ppo", "dqn", "sac"])
def test_di_engines_defaults_have_none_of_this(name):
    short, long = (compile_config(cfg(steps, name) | dict(defaults="di-engine")).policy for steps in (1000, LONG))
    assert short == long and long.learn.lr_scheduler is None and long.model.norm_type is None
    assert long.learn.get("kl_limit") is None and long.get("nstep", 1) == 1
    assert long.learn.get("entropy_per_control", -1) == -1


def test_a_subclass_follows_the_budget_except_where_it_has_a_default_of_its_own(monkeypatch):
    class Careful(DQNPolicy):
        class Config(DQNConfig):
            other: EpsOtherConfig = EpsOtherConfig(eps=EpsConfig(decay=7))

    monkeypatch.setitem(POLICY_REGISTRY._entries, "careful_dqn", Careful)
    assert compile_config(cfg(LONG, "careful_dqn")).policy.other.eps.decay == 7


@pytest.mark.parametrize(("first", "then"), [(5000, LONG), (LONG, 5000), (LONG, None)])
def test_a_resumed_run_keeps_the_defaults_that_it_began_with(first, then, capsys):
    serial_pipeline(cfg(first, "dqn"), callbacks=[AtOnce()])
    began = saved()
    serial_pipeline(cfg(then, "dqn"), callbacks=[AtOnce()], resume=True)
    assert saved() == began and ("The run keeps what it began with" in capsys.readouterr().out) == bool(then)
    with pytest.raises(CheckpointError, match=r"learn.batch_size: \d+ in the checkpoint, 7 now"):
        serial_pipeline(cfg(then, "dqn", learn=dict(batch_size=7)), resume=True)


def test_a_run_that_starts_from_weights_takes_their_network_where_the_config_is_silent():
    network = dict(norm_type=None, activation="tanh", encoder_hidden_size_list=[5])
    serial_pipeline(cfg(LONG, model=network) | dict(exp_name="old"), callbacks=[AtOnce()])
    serial_pipeline(cfg(LONG, learn=dict(learner=dict(hook=dict(load_ckpt_before_run="old")))), callbacks=[AtOnce()])
    assert {key: saved()[f"model.{key}"] for key in network} == network


def test_a_limit_far_above_a_million_steps_is_planned_for_as_a_million():
    decays = [compile_config(cfg(steps, "dqn")).policy.other.eps.decay for steps in (LONG, 10**10)]
    assert decays == [LONG // 6] * 2
    long, capped = (serial_pipeline(cfg(steps), callbacks=[AtOnce()])._policy for steps in (LONG, 10**10))
    assert long._share_of_kl_limit() == capped._share_of_kl_limit() == pytest.approx(0.1**0.5)


def test_sac_searches_what_its_stored_studies_did():
    assert POLICY_REGISTRY.get("sac").Config(type="sac").learn.search_space["update_per_collect"] == [4, 8, 16]


def test_cql_starts_from_sacs_weights_with_sacs_kind_of_layer():
    sac = dict(type="sac", random_collect_size=16, learn=dict(batch_size=8))
    env = dict(env_id="Pendulum-v1", max_episode_steps=5, manager=dict(type="base"))
    serial_pipeline(dict(exp_name="sac", env=env, policy=sac), max_env_step=32)
    start = dict(learner=dict(hook=dict(load_ckpt_before_run="sac")))
    cql = dict(type="cql", collect=dict(data_path="unread.npz"), learn=start)
    assert resolve(dict(env=env, policy=cql)).policy.model.norm_type == "LN"
