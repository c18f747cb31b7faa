import copy
import json
import re
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.config import ConfigError
from ding_lite.entry import serial_pipeline_onpolicy
from ding_lite.envs import EnvError
from ding_lite.experiment import ReportSection
from tests.envs.managers import QUICKEST
from tests.running import checkpoint, config, metrics, result, same, short_config
from tests.toy_envs import Aim, Counter, Guess

both = pytest.mark.parametrize("policy", ["dqn", "ppo"])


def timeless(lines):
    return [{key: value for key, value in line.items() if not re.match("time/|wall_", key)} for line in lines]


def test_a_run_writes_its_folder_and_leaves_the_config_alone(with_reports):
    cfg = short_config()
    before = copy.deepcopy(cfg)
    policy = serial_pipeline(cfg)
    assert cfg == before and policy.run_dir == Path("run").resolve() and serial_pipeline_onpolicy is serial_pipeline
    assert {"config.json", "metrics.jsonl", "result.json", "report.html", "log", "ckpt"} <= {
        p.name for p in Path("run").iterdir()
    }
    written = json.loads(Path("run/config.json").read_text())
    assert written["policy"]["learn"]["batch_size"] == 64 and written["versions"]["torch"] == version("torch")
    assert all({"env_step", "train_iter", "wall_seconds"} <= line.keys() for line in metrics())
    assert result()["eval_value"] == metrics()[-1]["eval/return_mean"] and result()["env_step"] == 120
    assert checkpoint(name="best")["format_version"] == 3 and len(set(checkpoint()["eval_seeds"])) == 4
    assert re.search(r"Time: envs \d+%, acting \d+%, learning \d+%, evaluation", Path("run/log/run.log").read_text())


def test_an_existing_folder_gets_a_sibling():
    folders = {serial_pipeline(short_config()).run_dir for _ in range(3)}
    assert len(folders) == 3 and all(folder.name.startswith("run") for folder in folders)


@both
def test_one_seed_fixes_a_run_bit_for_bit_under_any_manager(policy, with_compiling):
    for name, seed, manager in (("a", 0, "base"), ("b", 0, "subprocess"), ("c", 1, "base")):
        serial_pipeline(
            short_config(policy, 256, exp_name=name, env_keys=dict(manager=dict(type=manager, context=QUICKEST))), seed
        )
    assert same(checkpoint("a")["policy"], checkpoint("b")["policy"]) and timeless(metrics("a")) == timeless(
        metrics("b")
    )
    assert not same(checkpoint("a")["policy"], checkpoint("c")["policy"])


@both
def test_evaluating_more_often_does_not_change_training(policy):
    for name, every in (("a", 2), ("b", 10**6)):
        serial_pipeline(
            short_config(policy, 256, exp_name=name, policy_keys=dict(eval=dict(evaluator=dict(eval_freq=every))))
        )
    assert same(checkpoint("a")["policy"], checkpoint("b")["policy"]) and len(metrics("a")) > len(metrics("b"))


def test_training_and_evaluation_envs_of_two_seeds_all_get_different_seeds(with_the_full_choice):
    seen = []

    class Noting(Counter):
        def seed(self, seed):
            seen.append(seed)

    for seed in (0, 1):
        serial_pipeline(config(Noting, steps=120), seed)
    # Training envs, evaluation envs at launch, evaluation episodes, and the fresh episodes of the verdict.
    assert len(set(seen)) == 2 * (4 + 2 + 4 + 12)


@pytest.mark.parametrize(("truncate", "value"), [(True, 2.0), (False, 1.0)])
def test_values_bootstrap_through_a_time_limit_but_not_an_ending(truncate, value):
    class Constant(Counter):
        def reset(self):
            return [0.0]

        def step(self, action):
            return [1.0] if truncate else [0.0], 1.0, True, {"TimeLimit.truncated": truncate}

    class Table(nn.Module):
        """The last observation's value is fixed at 2, and only the first's is learnt."""

        def __init__(self):
            super().__init__()
            self.q = nn.Parameter(torch.zeros(5))

        def forward(self, obs):
            return torch.where(obs == 0, self.q, 2.0)

    keys = dict(
        discount_factor=0.5, obs_norm=False, reward_norm=False, learn=dict(learning_rate=0.05, update_per_collect=16)
    )
    serial_pipeline(config(Constant, policy_keys=keys), model=(model := Table()))
    assert model.q.tolist() == pytest.approx([value] * 5, abs=0.02)


@both
def test_limits_are_exact_and_an_argument_wins(policy):
    serial_pipeline(short_config(policy=policy, steps=10**6, max_train_iter=50), max_train_iter=7)
    assert (result()["train_iter"], result()["reason"], result()["stop"]) == (7, "max_train_iter", False)


def test_n_sample_need_not_divide_by_the_envs_and_the_update_ratio_holds():
    serial_pipeline(
        short_config(steps=300, policy_keys=dict(collect=dict(n_sample=5), learn=dict(update_per_collect=1)))
    )
    assert (result()["env_step"], result()["train_iter"]) == (300, 40)


def test_stop_value_ends_a_run_only_once_it_has_trained():
    serial_pipeline(
        short_config(steps=None, env_keys=dict(stop_value=0), policy_keys=dict(eval=dict(evaluator=dict(eval_freq=1))))
    )
    assert result()["stop"] and result()["train_iter"] == 2


def test_with_no_limit_a_run_stops_by_itself_and_says_so(capsys, monkeypatch):
    monkeypatch.setattr("ding_lite.entry.resolve.DEFAULT_ENV_STEPS", 200)
    serial_pipeline(short_config(steps=None, log_level="info"))
    assert result()["env_step"] == 200 and "stops at 200 env steps" in capsys.readouterr().out


def test_a_run_too_short_to_learn_says_so(capsys):
    serial_pipeline(short_config(steps=40))
    assert "no gradient step" in capsys.readouterr().err


@both
@pytest.mark.parametrize("manager", ["async_subprocess", "gym_vector"])
def test_the_other_managers_train(policy, manager):
    serial_pipeline(short_config(policy, 256, env_keys=dict(manager=dict(type=manager, context=QUICKEST))))
    assert result()["env_step"] >= 256 and result()["train_iter"] > 0


@pytest.mark.slow
def test_a_real_gym_env_trains_in_workers():
    from gym.envs.classic_control import CartPoleEnv

    serial_pipeline(config(CartPoleEnv, "ppo", 6000, env_keys=dict(manager=dict(type="subprocess", num_workers=1))))
    assert result()["eval_value"] > max(60, metrics()[0]["eval/return_mean"])


def test_env_setting_gives_each_env_its_own_config():
    cfg = config(Counter, steps=120)
    del cfg["env"]["type"]
    serial_pipeline(cfg, env_setting=(Counter, [dict(length=2)] * 3, [dict(length=9)]))
    assert (metrics()[-1]["collect/length_mean"], metrics()[-1]["eval/length_mean"]) == (2, 9)


def test_callbacks_see_each_stage_and_can_stop_the_run():
    seen = []

    class Watcher(Callback):
        def after_collect(self, run, metrics):
            seen.append(("collect", metrics["collect/steps"]))

        def after_update(self, run, metrics):
            seen.append(("update", metrics["train/q_loss"] > 0))
            run.stop()

        def after_evaluation(self, run, metrics):
            seen.append(
                ("evaluation", metrics["env_step"] == run.env_step and run.policy.predict(np.zeros(4)) in (0, 1))
            )

    serial_pipeline(short_config(steps=400), callbacks=[Watcher()])
    assert seen == [("evaluation", True), ("collect", 100), ("collect", 16), ("update", True), ("evaluation", True)]
    assert result()["reason"] == "callback"


def test_a_callback_that_would_never_be_called_is_refused():
    class Misspelt(Callback):
        def after_eval(self, run, metrics):
            pass

    with pytest.raises(ConfigError, match="Did you mean after_evaluation"):
        serial_pipeline(config(), callbacks=[Misspelt()])
    with pytest.raises(ConfigError, match="must be an object with one of"):
        serial_pipeline(config(), callbacks=[print])


@pytest.mark.posix
def test_after_run_gets_the_best_policy_and_its_text_stays_text(with_reports):
    class Reporting(Counter):
        @classmethod
        def after_run(cls, cfg, policy, run_dir):
            obs = np.random.default_rng(0).normal(size=(50, 3))
            assert (policy.predict(obs) == load_policy(run_dir / "ckpt/ckpt_best.pth.tar").predict(obs)).all()
            return [ReportSection("<b>title", cfg.env.note, [["<i>"], ["<u>"]])]

    serial_pipeline(config(Reporting, steps=120, exp_name="<em>$x^$", env_keys=dict(note="<script>alert(1)</script>")))
    page = Path("<em>$x^$/report.html").read_text()
    assert not re.search("<(b|i|u|em|script)>", page) and "&lt;script&gt;alert(1)" in page
    assert page.count("data:image/svg+xml") == 3 and "http" not in page


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 4))

    def forward(self, obs):
        out = self.body(obs["a"]["b"])
        return out[:, :3], out[:, 3]


def test_a_users_network_learns_and_must_be_given_again_to_load(with_compiling):
    policy = serial_pipeline(config(Guess, "ppo", 6000, env_keys=dict(view="dict")), model=TwoHeads())
    assert result()["eval_value"] == 5
    with pytest.raises(ConfigError, match=r"your own network, TwoHeads.*model=TwoHeads"):
        load_policy("run")
    obs = [Guess("dict").reset(seed=seed)[0] for seed in range(20)]
    assert (load_policy("run/ckpt/ckpt_last.pth.tar", TwoHeads()).predict(obs) == policy.predict(obs)).all()


@pytest.mark.parametrize(
    ("cfg", "model", "words"),
    [
        (config(Aim), None, "dqn needs discrete actions.*would work:.* ppo"),
        (config(policy_keys=dict(model=dict(obs_shape=5))), None, "obs_shape is 5, but the env's is 4"),
        (config(), nn.Linear(4, 3), r"returned \(3, 3\). It must return Q-values of shape \(3, 2\)"),
        (config(), nn.Linear(5, 2), r"observations of shape \(3, 4\), raised RuntimeError"),
        (config(policy_keys=dict(other=dict(replay_buffer=dict(replay_buffer_size=1e12)))), None, "needs .* TB"),
        (config(policy_keys=dict(other=dict(replay_buffer=dict(replay_buffer_size=50)))), None, "at least 128"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(cfg, model, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(cfg, model=model)
    assert not Path("run").exists()


def test_evaluation_envs_must_match_the_training_envs():
    class Wide(Counter):
        def reset(self):
            return np.zeros(self.length)

        def step(self, action):
            return np.zeros(self.length), 0.0, False, {}

    with pytest.raises(
        EnvError, match=r"training envs have obs float32 \(2,\).*evaluation envs have obs float32 \(3,\)"
    ):
        serial_pipeline(config(Wide), env_setting=(Wide, [dict(length=2)], [dict(length=3)]))


@pytest.mark.parametrize(
    ("episodes", "stop_value", "gap"), [(1, None, 5120), (4, None, 6144), (20, None, 8192), (20, 0, 5120)]
)
def test_long_evaluations_come_less_often_unless_they_may_end_the_run(episodes, stop_value, gap, with_compiling):
    """A round is 1,024 steps and 40 updates, and an episode is 200 steps. A tenth of the run is 8 rounds."""

    class Stop(Callback):
        def after_evaluation(self, run, metrics):
            if run.env_step:
                run.stop()

    learn = dict(batch_size=256, epoch_per_collect=10)
    keys = dict(collect=dict(n_sample=1024), learn=learn, eval=dict(evaluator=dict(eval_freq=None)))
    keys["model"] = dict(encoder_hidden_size_list=[2])
    env = dict(length=200, stop_value=stop_value, collector_env_num=64)
    env |= dict(n_evaluator_episode=episodes, evaluator_env_num=episodes)
    serial_pipeline(config(Counter, "ppo", 80_000, env_keys=env, policy_keys=keys), callbacks=[Stop()])
    assert [line["env_step"] for line in metrics() if "eval/return_mean" in line] == [0, gap]
