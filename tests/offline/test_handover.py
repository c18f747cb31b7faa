"""`--load-path` from one algorithm to another."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from ding_lite import load_policy, serial_pipeline
from ding_lite.cli.main import main
from ding_lite.config.nesting import merged
from ding_lite.entry import parallel_pipeline
from ding_lite.rl_utils.losses import smoothed_cross_entropy
from ding_lite.utils.errors import CheckpointError, ConfigError
from ding_lite.worker.handover import has_lost_the_skill
from tests.envs.managers import QUICKEST
from tests.offline.test_demonstrations import openings
from tests.offline.test_offline import offline, play
from tests.policy.algorithms import quick
from tests.running import checkpoint, config, metrics, result, same
from tests.teams.games import Seats
from tests.toy_envs import Aim, Guess, Lock

slow = pytest.mark.slow


def teacher(env, name="bc", steps=300, **arguments):
    np.savez("data.npz", **openings() if env is Lock else play(Aim(), lambda obs: obs.astype(np.float32), 500))
    return serial_pipeline(offline(env, name, steps) | dict(exp_name="teacher"), **arguments)


@pytest.fixture
def lock_teacher(tmp_path_factory):
    """Puts in ./teacher a run of `bc` that opens the lock. It is trained only for the first test that asks."""
    kept = tmp_path_factory.getbasetemp() / "lock_teacher"
    if kept.exists():
        shutil.copytree(kept, "teacher")
    else:
        teacher(Lock)
        shutil.copytree("teacher", kept)


@pytest.fixture
def few_updates(monkeypatch):
    """For tests in which it does not matter what a handover teaches."""
    monkeypatch.setattr("ding_lite.worker.handover._REPLAYED_UPDATES", 3)
    monkeypatch.setattr("ding_lite.worker.handover._FEWEST_LESSONS", 1)


def student(env, name, steps, handover=None, **keys):
    hook = dict(load_ckpt_before_run="teacher", handover_steps=handover)
    own = dict(learn=dict(learner=dict(hook=hook)), eval=dict(evaluator=dict(eval_freq=20)))
    return config(env, name, steps, policy_keys=merged(merged(quick(name), own), keys))


def scores(run="run"):
    return [line["eval/return_mean"] for line in metrics(run) if "eval/return_mean" in line]


def test_the_smoothed_cross_entropy_spreads_a_share_over_the_legal_choices():
    """The labels are ¾, ¼, 0, which cost 1 and 2 bits."""
    probs, even = torch.tensor([[0.5, 0.25, 0.25]]), torch.tensor([[0.5, 0.5, 0.0]])
    assert smoothed_cross_entropy(probs, torch.tensor([0]), even, 0.5).item() / np.log(2) == pytest.approx(1.25)


@pytest.mark.parametrize(
    ("source", "name"),
    [("bc", "ppo"), ("bc", "dqn")]
    + [pytest.param("bc", name, marks=slow) for name in ("pg", "impala", "rainbow")]
    + [pytest.param(*pair, marks=slow) for pair in [("cql", "dqn"), ("iql", "discrete_sac")]],
)
@pytest.mark.usefixtures("with_compiling")
def test_a_skill_that_chance_would_never_find_is_there_from_the_first_evaluation_to_the_last(
    source, name, capsys, request
):
    if source == "bc":
        request.getfixturevalue("lock_teacher")
    else:
        teacher(Lock, source, 1000)
    narrow = dict(model=dict(encoder_hidden_size_list=[32])) if name == "rainbow" else {}
    serial_pipeline(student(Lock, name, 2000, **narrow) | dict(log_level="info"))
    assert set(scores()) == {1} and len(scores()) > 1 and not result()["findings"]
    assert (metrics()[0]["env_step"], metrics()[0]["train_iter"]) == (400, 0)
    said = capsys.readouterr().out
    assert f"Starting from the {source} policy in" in said and f"{name} makes 100% of the same choices" in said


@pytest.mark.parametrize(
    ("teachers", "students", "is_lost"),
    [([1, 1], [0, 0, 1], True), ([1, 1], [1, 1, 0], False), ([-40, 160], [-20], False), ([], [0], False)],
)
def test_a_student_has_lost_the_skill_if_it_earns_far_less_than_the_teacher(teachers, students, is_lost):
    assert has_lost_the_skill(np.array(teachers, float), np.array(students, float)) == is_lost


class LongLock(Lock):
    CODE = (*Lock.CODE, *Lock.CODE[::-1], 1, 2, 3, 0, 0, 1)
    observation_space = spaces.Discrete(31)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=slow), pytest.param(2, marks=slow)])
def test_ppo_keeps_a_clones_skill_where_one_slip_spoils_a_long_episode(seed, with_compiling):
    np.savez("data.npz", **play(LongLock(), lambda obs: LongLock.CODE[int(obs)], 60))
    serial_pipeline(offline(LongLock, "bc", 300) | dict(exp_name="teacher"))
    learn = dict(learner=dict(hook=dict(load_ckpt_before_run="teacher")))
    env = dict(type=LongLock, n_evaluator_episode=1)
    serial_pipeline(dict(exp_name="run", env=env, policy=dict(type="ppo", learn=learn), max_env_step=20_000), seed)
    assert set(scores()) == {1} and len(scores()) > 5
    assert min(line["collect/return_mean"] for line in metrics() if "collect/return_mean" in line) > 0.4


@pytest.mark.parametrize(
    ("source", "name"),
    [("bc", "sac")]
    + [pytest.param(*pair, marks=slow) for pair in [("bc", "ppo"), ("bc", "xqc"), ("iql", "sac"), ("td3_bc", "ddpg")]],
)
def test_continuous_actions_carry_over_though_the_networks_squash_them_differently(source, name, with_compiling):
    teacher(Aim, source, 500)
    serial_pipeline(student(Aim, name, 800, 400))
    taught, above_chance = result("teacher")["best_eval_value"], 2.37  # random play's exact mean is 2.09
    assert min(scores()) > 0.8 * taught + 0.2 * above_chance > 3 and len(scores()) > 1


def test_the_critic_is_fitted_while_the_actor_stays_as_it_was_taught(with_compiling):
    """The run ends with its handover. A policy that aims well has about 4.4 ahead of it after the first step."""
    teacher(Aim)
    serial_pipeline(student(Aim, "ppo", 1000, 1000, model=dict(init_log_sigma=-3.0), collect=dict(discount_factor=0.5)))
    policy = load_policy("run")
    found = policy.inspect(np.array([20.0]))
    assert found["mean"] == pytest.approx(20, abs=0.3) and found["std"] == pytest.approx(10 * np.exp(-3))
    assert found["value"] == pytest.approx(0.96 * np.mean([1, 1.5, 1.75, 1.875, 1.9375]), abs=0.15)
    assert all(weight.requires_grad for weight in policy._policy.network.parameters())
    assert checkpoint()["policy"]["optimiser._extra_state"]["steps"] == 0


def test_a_run_resumes_with_its_original_command_and_its_reminders_after_the_teacher_is_gone(few_updates):
    teacher(Lock, steps=2)
    del (cfg := student(Lock, "dqn", 144, 96))["policy"]["random_collect_size"]
    serial_pipeline(cfg)
    before, saved = checkpoint()["policy"], dict(np.load("run/ckpt/replay_buffer.npz"))
    began_with = checkpoint()["config"]["policy"]
    assert (began_with["other"]["eps"]["start"], began_with["random_collect_size"]) == (0.1, 0)
    shutil.rmtree("teacher")
    serial_pipeline(cfg, resume=True)
    assert same(before, checkpoint()["policy"]) and saved["reminders/span"].tolist() == [96, 384]
    serial_pipeline(cfg, max_env_step=240, resume=True)
    assert np.array_equal(np.load("run/ckpt/replay_buffer.npz")["reminders/obs/obs"], saved["reminders/obs/obs"])
    assert checkpoint()["policy"]["optimiser._extra_state"]["steps"] > 1.2 * result()["train_iter"]
    serial_pipeline(cfg, max_env_step=408, resume=True)
    assert "reminders/span" not in np.load("run/ckpt/replay_buffer.npz")


def test_the_users_encoder_is_copied_and_is_asked_for_if_it_is_missing(capsys, with_compiling):
    def encoder():
        return nn.Sequential(nn.Linear(13, 16), nn.ReLU(), nn.Linear(16, 16))

    teacher(Lock, encoder=(taught := encoder()))
    cfg = student(Lock, "ppo", 400, 400) | dict(log_level="info")
    with pytest.raises(CheckpointError, match=r"Pass a new one as encoder=.*must serve both"):
        serial_pipeline(cfg)
    (fresh := encoder())[0].requires_grad_(False)
    serial_pipeline(cfg, encoder=fresh)
    assert torch.equal(fresh[0].weight, taught[0].weight) and not fresh[0].weight.requires_grad
    assert "Copied as they are: your encoder." in capsys.readouterr().out and scores() == [1]


def test_the_command_line_resumes_with_its_load_path_and_keeps_the_smaller_deviation(few_updates):
    teacher(Aim, steps=10)
    Path("c.py").write_text(
        "from tests.running import config\nfrom tests.toy_envs import Aim\nmain_config = config(Aim, 'ppo', 200)"
    )
    assert main(command := ["-c", "c.py", "--load-path", "teacher"]) == 0
    assert main([*command, "--resume", "--env-step", "300"]) == 0 and result()["env_step"] == 300
    assert checkpoint()["config"]["policy"]["model"]["init_log_sigma"] == -1.2
    assert checkpoint()["policy"]["network.log_std"].item() == pytest.approx(-1.2, abs=0.05)


def test_weights_that_fit_another_algorithm_are_loaded_whole(capsys):
    serial_pipeline(config(Guess, "a2c", 200, exp_name="teacher", policy_keys=dict(compile=False)))
    serial_pipeline(student(Guess, "ppo", 100, 50, compile=False))
    assert "handover_steps changes nothing" in capsys.readouterr().err
    assert metrics()[0]["env_step"] == 0 and scores()[0] == result("teacher")["best_eval_value"]


@slow
@pytest.mark.parametrize(("name", "learners"), [("ppo", 1), ("dqn", 2)])
@pytest.mark.usefixtures("with_forked_roles")
def test_a_parallel_run_hands_over_before_its_workers_start(name, learners, lock_teacher):
    parallel_pipeline(student(Lock, name, 1500) | dict(parallel=dict(collectors=1, learners=learners)))
    assert set(scores()) == {1} and result()["train_iter"]


@slow
@pytest.mark.parametrize(
    "env", [dict(manager=dict(type="async_subprocess", context=QUICKEST)), dict(evaluator_env_num=0)]
)
def test_the_training_envs_go_on_to_the_run_however_they_are_managed(env, lock_teacher):
    serial_pipeline(merged(student(Lock, "dqn", 1000), dict(env=env)))
    assert set(scores()) == {1} and result()["env_step"] >= 1000


def test_what_cannot_be_handed_over_is_refused_with_advice_that_can_be_followed():
    teacher(Lock, steps=1)
    hook = dict(learner=dict(hook=dict(load_ckpt_before_run="teacher")))
    for cfg, message in [
        (student(Lock, "r2d2", 100), "does not work with a recurrent network. Start a run of bc from it"),
        (offline(Lock, "iql", 1, learn=hook), "takes no env steps. Record the policy with -m collect"),
        (student(Guess, "ppo", 100), "was trained on an env with"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            serial_pipeline(cfg)
    shutil.rmtree("teacher")
    team = dict(multi_agent=True, compile=False)
    serial_pipeline(config(Seats, "ppo", 16, exp_name="teacher", policy_keys=team))
    with pytest.raises(CheckpointError, match="does not work for a team"):
        serial_pipeline(student(Seats, "discrete_sac", 100, **team))


def test_a_handover_is_long_enough_to_fit_the_values(capsys, few_updates):
    teacher(Lock, steps=2)
    keys = dict(compile=False, learn=dict(batch_size=32))
    with pytest.raises(ConfigError, match="handover_steps is 8, but the values are fitted in batches of 32"):
        serial_pipeline(student(Lock, "dqn", 40, handover=8, **keys))
    serial_pipeline(student(Lock, "dqn", 40, **keys) | dict(log_level="info"))
    assert "its values were fitted in 3 gradient steps" in "".join(capsys.readouterr())
