"""Held-out envs, baselines, and what evaluation tells of its episodes."""

import json
from pathlib import Path

import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import eval as evaluate
from ding_lite.entry import parallel_pipeline
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.worker.baselines import comparison
from ding_lite.worker.episodes import EpisodeOutcome
from tests.envs.managers import QUICKEST
from tests.own_problem.envs import Pay, always_one
from tests.running import config, metrics, result, short_config
from tests.toy_envs import BitFlip, Guess

HELD_OUT = dict(env=dict(rate=10.0, length=6), baselines={"one": always_one, "zero": lambda obs: 0})


@pytest.mark.parametrize(
    ("pipeline", "manager"),
    [
        (serial_pipeline, "base"),
        (serial_pipeline, "async_subprocess"),
        pytest.param(parallel_pipeline, "base", marks=pytest.mark.slow),
    ],
)
@pytest.mark.usefixtures("with_forked_roles")
def test_only_evaluation_gets_the_held_out_keys_and_the_baselines_play_there(pipeline, manager):
    pipeline(
        cfg := config(Pay, steps=120, env_keys=dict(manager=dict(type=manager, context=QUICKEST)), evaluation=HELD_OUT)
    )
    last = metrics()[-1]
    assert (last["eval/length_mean"], last["eval/baseline/one"], last["eval/baseline/zero"]) == (6, 60, 0)
    assert last["eval/lead/one"] == last["eval/return_mean"] - 60 and 0 < last["eval/baseline/random"] < 60
    assert {line["collect/length_mean"] for line in metrics() if "collect/length_mean" in line} == {4}
    assert evaluate(cfg, load_path="run/ckpt/ckpt_last.pth.tar") == last["eval/return_mean"]


def test_a_baseline_plays_the_policys_own_scenarios():
    class Lottery(Pay):
        def step(self, action):
            obs, _, *rest = super().step(action)
            return obs, 100 * float(obs[1]), *rest

    serial_pipeline(config(Lottery, steps=120, evaluation=dict(baselines=dict(one=always_one))))
    last = metrics()[-1]
    assert last["eval/return_std"] > 10
    assert [last[f"eval/{kind}/{name}"] for kind in ("lead", "lead_margin") for name in ("one", "random")] == [0] * 4


def test_the_interval_is_students_on_the_paired_differences():
    policy, rule = ({i: EpisodeOutcome(x, 1, {}) for i, x in enumerate(each)} for each in ([11, 22, 33], [10, 20, 30]))
    expected = {"eval/baseline/rule": 20, "eval/lead/rule": 2, "eval/lead_margin/rule": 4.3027 / np.sqrt(3)}
    assert comparison("rule", policy, rule) == pytest.approx(expected, rel=0.005)


def test_the_report_and_the_console_show_the_comparison_as_text(with_reports, capsys):
    serial_pipeline(config(Pay, steps=120, log_level="info", evaluation=dict(baselines={"<b>$x$": always_one})))
    page = Path("run/report.html").read_text()
    assert "Against the baselines" in page and "&lt;b&gt;$x$" in page and "<b>" not in page
    assert "95% interval" in capsys.readouterr().out


def test_success_and_episode_info_are_averaged_over_the_evaluation():
    serial_pipeline(config(Pay, "ppo", 512, policy_keys=dict(learn=dict(learning_rate=0.01))))
    assert (metrics()[-1]["eval/success_rate"], metrics()[-1]["eval/episode_info/paid"]) == (1, 4)
    serial_pipeline(
        config(
            Pay,
            "ppo",
            512,
            exp_name="fined",
            env_keys=dict(rate=-1.0),
            policy_keys=dict(learn=dict(learning_rate=0.01)),
        )
    )
    assert (metrics("fined")[-1]["eval/success_rate"], metrics("fined")[-1]["eval/episode_info/paid"]) == (0, 0)


@pytest.mark.parametrize(
    ("evaluation", "words"),
    [
        (dict(env=dict(rat=1)), "evaluation.env.*Did you mean env.rate"),
        (dict(env=dict(evaluator_env_num=0)), "needs envs of its own"),
        (dict(env=dict(collector_env_num=2)), "means nothing"),
        (dict(baseline={}), "Did you mean evaluation.baselines"),
        (dict(baselines=dict(rule=3)), "must be a function"),
        (dict(baselines=dict(rule=lambda: 3)), "takes no argument"),
        (dict(baselines=dict(rule=lambda obs: 7)), r"baselines\['rule'\].*7"),
        (dict(baselines=dict(rule=lambda obs: obs["price"])), r"baselines\['rule'\].*IndexError"),
    ],
)
def test_a_wrong_evaluation_section_is_explained(evaluation, words):
    with pytest.raises(ConfigError, match=words):
        serial_pipeline(config(Pay, evaluation=evaluation))


def test_a_baseline_may_not_break_the_mask():
    with pytest.raises(ConfigError, match="not legal"):
        serial_pipeline(config(Guess, env_keys=dict(masked=True), evaluation=dict(baselines=dict(rule=always_one))))


def test_a_run_resumes_with_other_baselines_but_not_with_another_held_out_env():
    serial_pipeline(config(Pay, steps=120, evaluation=dict(env=dict(rate=2.0))))
    serial_pipeline(
        config(Pay, steps=160, evaluation=dict(env=dict(rate=2.0), baselines=dict(one=always_one))), resume=True
    )
    assert metrics()[-1]["eval/baseline/one"] == 8
    for evaluation in {}, dict(env=dict(rate=3.0)):
        with pytest.raises(CheckpointError, match=r"evaluation\.env\.rate"):
            serial_pipeline(config(Pay, steps=600, evaluation=evaluation), resume=True)


def test_a_checkpoint_alone_is_scored_on_its_held_out_env():
    serial_pipeline(short_config(evaluation=dict(env=dict(max_episode_steps=3), baselines=dict(one=always_one))))
    assert evaluate(load_path="run") == 3


def test_hindsight_relabels_with_the_training_envs_reward():
    class Goals(BitFlip):
        def __init__(self, held_out=False):
            super().__init__(3)
            self.held_out = held_out

        def compute_reward(self, achieved, desired, info):
            assert not (self.held_out and np.ndim(achieved) > 1)
            return super().compute_reward(achieved, desired, info)

    her = dict(other=dict(replay_buffer=dict(her={})), nstep=1)
    serial_pipeline(config(Goals, steps=200, evaluation=dict(env=dict(held_out=True)), policy_keys=her))
    assert result()["train_iter"]


def test_a_rule_with_a_memory_starts_each_episode_afresh():
    class Once:
        used = False

        def __call__(self, obs):
            was_used, self.used = self.used, True
            return int(not was_used)

    serial_pipeline(config(Pay, steps=120, evaluation=dict(baselines=dict(once=Once()))))
    assert metrics()[-1]["eval/baseline/once"] == 1


def test_the_command_line_minds_the_held_out_env(capsys):
    cfg = config(Pay, steps=120, evaluation=dict(env=dict(rate=2.0))) | dict(
        env=dict(type="tests.own_problem.envs:Pay")
    )
    Path("c.json").write_text(json.dumps(cfg))
    assert main(["-c", "c.json"]) == main(["-m", "check_env", "-c", "c.json"]) == 0
    assert main(["-m", "eval", "-c", "c.json", "--load-path", "run", "--set", "env.rate=5"]) == 2
    assert "evaluation.env.rate lies over it" in capsys.readouterr().err
    assert main(["-m", "check_env", "-c", "c.json", "--set", "evaluation.env.offset=inf"]) == 1


@pytest.mark.parametrize("kind", ["rebinds", "fills_a_dict", "has_a_default", "only_reads"])
def test_a_function_whose_memory_all_episodes_would_share_is_pointed_out(kind, capsys):
    used, notes = False, {}

    def rebinds(obs):
        nonlocal used
        used = True
        return 0

    rules = dict(
        rebinds=rebinds,
        fills_a_dict=lambda obs: notes.setdefault("first", 0),
        has_a_default=lambda obs, seen={}: seen.setdefault("first", 0),
        only_reads=lambda obs: len(notes),
    )
    serial_pipeline(config(Pay, steps=120, evaluation=dict(baselines=dict(mine=rules[kind]))))
    assert ("which all its episodes share" in capsys.readouterr().err) == (kind != "only_reads")
