"""A Gymnasium env's class has the same optional hooks as a BaseEnv's."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from torch import nn

from ding_lite import serial_pipeline
from ding_lite.config import Schema, compile_config
from ding_lite.utils import CheckpointError, ConfigError
from tests.running import checkpoint, config, metrics, result
from tests.toy_envs import Counter, Guess


class Pays(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 1, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, pay=0.0):
        self.pay = pay

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), self.pay, True, False, {}


class Split(Pays):
    fingerprint = "first"

    @classmethod
    def default_config(cls):
        return dict(pay=1.0)

    @classmethod
    def create_collector_env_cfg(cls, cfg):
        return [dict(cfg, pay=cfg.pay + 1)] * cfg.collector_env_num

    @classmethod
    def create_evaluator_env_cfg(cls, cfg):
        return [dict(cfg, pay=10 * (index + 1)) for index in range(cfg.evaluator_env_num)]

    @staticmethod
    def check_config(cfg):
        if cfg.pay < 0:
            raise ConfigError("env.pay is negative")

    @classmethod
    def data_fingerprint(cls, cfg):
        return cls.fingerprint

    @classmethod
    def after_run(cls, cfg, policy, run_dir):
        Path(run_dir, "after").touch()


gymnasium.register("Split-v0", Split)


@pytest.mark.parametrize("env", [Split, "Split-v0"])
def test_a_gymnasium_envs_hooks_are_all_called(env, monkeypatch):
    serial_pipeline(config(env, steps=120))
    assert (result()["eval_value"], metrics()[-1]["collect/return_mean"]) == (15, 2) and Path("run/after").exists()
    with pytest.raises(ConfigError, match="negative"):
        compile_config(config(env, env_keys=dict(pay=-1)))
    monkeypatch.setattr(Split, "fingerprint", "second")
    with pytest.raises(CheckpointError, match="env data"):
        serial_pipeline(config(env, steps=160), resume=True)


def test_the_keys_of_a_gymnasium_envs_schema_reach_its_constructor():
    class Keys(Schema):
        pay: float = 3.0

    serial_pipeline(config(type("Typed", (Pays,), dict(config_schema=Keys)), steps=8, env_keys=dict(pay=7)))
    assert result()["eval_value"] == 7


def test_a_default_config_that_is_not_the_constructors_arguments_is_the_envs_own_affair():
    highway = type("Highway", (Pays,), dict(default_config=classmethod(lambda cls: dict(lanes=4))))
    assert "lanes" not in compile_config(config(highway)).env


@pytest.mark.parametrize(
    "parent, hook, words",
    [
        (Pays, classmethod(lambda cls, cfg: [dict(cfg, split="test")]), "env.split is not an argument of Own"),
        (Pays, lambda self, cfg: [cfg], "Put @classmethod on it"),
        (Counter, classmethod(lambda cls, cfg: dict(cfg)), "must return a list of dicts"),
    ],
)
def test_a_hook_that_cannot_be_obeyed_is_refused(parent, hook, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(config(type("Own", (parent,), dict(create_evaluator_env_cfg=hook))))


def test_a_fingerprint_that_would_not_be_called_is_refused():
    with pytest.raises(ConfigError, match="data_fingerprint is called without an env"):
        serial_pipeline(config(type("Own", (Pays,), dict(data_fingerprint=lambda self, cfg: "a"))))


class Scenarios(Pays):
    """Walks a list, or draws from it. With `hidden`, the scenario shows only in the reward."""

    def __init__(self, seeded, hidden):
        self.seeded, self.hidden, self.resets = seeded, hidden, 0

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.resets += 1
        self.pay = float(self.np_random.integers(10) if self.seeded else self.resets % 10)
        return np.float32([0 if self.hidden else self.pay / 10]), {}


@pytest.mark.parametrize("hidden", [False, True])
@pytest.mark.parametrize("seeded", [False, True])
def test_an_env_that_walks_a_list_of_scenarios_is_pointed_out(seeded, hidden, capsys):
    serial_pipeline(config(Scenarios, steps=8, env_keys=dict(seeded=seeded, hidden=hidden)))
    assert ("played other scenarios" in capsys.readouterr().err) != seeded


def test_further_runs_start_from_the_untrained_network_and_end_before_after_run():
    class Studied(Guess):
        @classmethod
        def further_runs(cls, cfg):
            return {"same": dict(log_level="error")} if cfg.log_level != "error" else {}

        @classmethod
        def after_run(cls, cfg, policy, run_dir):
            ended.append(run_dir.name)

    ended = []
    serial_pipeline(config(Studied, steps=120), encoder=nn.Linear(3, 4))
    first, second = (checkpoint(run)["policy"]["q.encoder.model.weight"] for run in ("run", "run/same"))
    assert ended == ["same", "run"] and (first == second).all() and result("run/same")["train_iter"] > 0
    Studied.further_runs = classmethod(lambda cls, cfg: {"again": {}})
    with pytest.raises(ConfigError, match="further_runs would never end"):
        serial_pipeline(config(Studied, steps=120))


class FixedSplit(Pays):
    @classmethod
    def create_evaluator_env_cfg(cls, cfg):
        return [dict(cfg, pay=2.0)] * cfg.evaluator_env_num


class DerivedSplit(Pays):
    @classmethod
    def create_evaluator_env_cfg(cls, cfg):
        return [dict(cfg, pay=cfg.pay * 2)] * cfg.evaluator_env_num


def test_a_held_out_key_is_refused_if_the_class_would_replace_it_and_kept_if_the_class_builds_on_it():
    sections = dict(steps=120, env_keys=dict(pay=1.0), evaluation=dict(env=dict(pay=3.0)))
    with pytest.raises(ConfigError, match=r"evaluation.env.pay would be ignored, .* sets pay to 2.0"):
        serial_pipeline(config(FixedSplit, **sections))
    assert serial_pipeline(config(DerivedSplit, **sections)).result["eval_value"] == 6


def test_a_time_limit_beside_a_class_is_refused_with_the_wrapper_that_sets_one():
    with pytest.raises(ConfigError, match="type='TimeLimit'"):
        compile_config(config(Pays, env_keys=dict(max_episode_steps=5)))
    compile_config(config(Pays, env_keys=dict(wrappers=[dict(type="TimeLimit", max_episode_steps=5)])))


def test_a_changed_config_is_not_sent_back_to_a_run_that_never_trained():
    with pytest.raises(ConfigError, match="best_by"):
        serial_pipeline(config(Pays, evaluation=dict(best_by="eval/lenght_mean")))
    with pytest.raises(CheckpointError, match="has not trained yet, so start it anew"):
        serial_pipeline(config(Pays, evaluation=dict(best_by="eval/length_mean")), resume=True)


def test_a_class_in_place_of_an_id_is_refused_with_where_it_goes():
    with pytest.raises(ConfigError, match=r"--set env\.type=tests\.toy_envs:Counter"):
        compile_config(config("tests.toy_envs:Counter"))
