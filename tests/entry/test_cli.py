import subprocess
from pathlib import Path

import numpy as np
import pytest

from ding_lite.cli.main import main
from ding_lite.experiment.comparison import bootstrap_interval, interquartile_mean
from tests.running import CLI, ENVIRON, checkpoint, config, result, short_config

USER_ENV = """
import numpy as np
from gymnasium import spaces
from ding_lite.envs import BaseEnv, BaseEnvTimestep

class Mine(BaseEnv):
    action_space = spaces.Discrete(2)
    def reset(self):
        return np.zeros(2)
    def step(self, action):
        return BaseEnvTimestep(np.zeros(2), self._cfg.reward, True, {})
"""


def write_config(cfg=None):
    Path("c.py").write_text(f"main_config = {cfg or short_config()}")
    return ["-c", "c.py"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Give a config with -c"),
        (["-c", "c.yaml"], "There is no config file c.yaml. Did you mean c.py?"),
        (["-c", "c.py", "-p", "ppo"], "either -c, or -e"),
        (["-c", "c.py", "-s", "-1"], "seed is -1"),
        (["-c", "c.py", "--resume"], "no run to resume"),
        (["-c", "c.py", "--exp-name", "c.py/run"], "cannot be made"),
        (["-e", "Pendulum-v1", "-p", "dqn"], "These algorithms would work"),
        (["-m", "eval"], "needs --load-path"),
        (["-m", "compare", "absent"], "absent is neither a run folder"),
    ],
)
def test_bad_input_exits_with_2_and_a_few_lines(arguments, words, capsys):
    write_config()
    assert main(arguments) == 2
    error = capsys.readouterr().err
    assert words in error and len(error.splitlines()) <= 3


@pytest.mark.parametrize("arguments", [["--env-step", "1.5"], ["-m", "export", "--resume"], ["stray"]])
def test_a_flag_that_makes_no_sense_is_refused(arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)


@pytest.mark.slow
def test_a_config_finds_the_env_beside_it_and_its_fault_exits_with_1():
    Path("project").mkdir()
    Path("project/my_env.py").write_text(USER_ENV)
    env = "dict(type=Mine, reward=None, manager=dict(type='subprocess', num_workers=1))"
    Path("project/c.py").write_text(f"from my_env import Mine\nmain_config = dict(env={env}, policy=dict(type='ppo'))")
    done = subprocess.run([*CLI, "-c", "project/c.py"], capture_output=True, text=True, env=ENVIRON)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    # The first call is the trial step that looks for an action mask.
    assert "(Mine), step() call 2: reward is None" in done.stderr.splitlines()[-1]


def test_check_env_mode_and_an_env_defined_in_the_config_itself(capsys):
    Path("c.py").write_text(
        f"{USER_ENV}\nmain_config = {config(steps=120)}\nmain_config['env'].update(type=Mine, env_id=None, reward=1)"
    )
    assert main(["-m", "check_env", "-c", "c.py", "--set", "env.reward=text"]) == 1
    assert "Mine has 1 problem:" in capsys.readouterr().err
    assert main(["-m", "check_env", "-c", "c.py"]) == 0
    assert main(["-c", "c.py", "--set", "env.manager=dict(type=subprocess, num_workers=1)"]) == 0
    assert main(["-m", "eval", "--load-path", "run"]) == 2
    assert "Give the config with -c" in capsys.readouterr().err


def test_e_and_p_pick_the_tuned_config_and_flags_win(capsys):
    assert main(["-e", "CartPole-v1", "-p", "ppo", "--env-step", "3e2", "--exp-name", "run", "-s", "7"]) == 0
    assert "configs/cartpole_ppo.py" in capsys.readouterr().out
    assert (result()["env_step"], checkpoint()["config"]["seed"], checkpoint()["config"]["env"]["stop_value"]) == (
        304,
        7,
        500,
    )


@pytest.mark.slow
def test_eval_mode_gives_exactly_the_logged_score(capsys):
    keys = write_config(config("Pendulum-v1", "ppo", policy_keys=dict(eval=dict(evaluator=dict(eval_freq=4)))))
    assert main([*keys, "-s", "3"]) == 0
    for extra in ([], keys, [*keys, "--set", "env.manager.type=subprocess"], ["-s", "4"]):
        assert main(["-m", "eval", "--quiet", "--load-path", "run/ckpt/ckpt_best.pth.tar", *extra]) == 0
    *logged, other = map(float, capsys.readouterr().out.split())
    assert logged == [result()["best_eval_value"]] * 3 and other != logged[0]
    assert main(["-m", "eval", "--load-path", "run", "-e", "CartPole-v1", "-p", "ppo"]) == 2
    assert "was trained on an env with" in capsys.readouterr().err


@pytest.mark.slow
def test_replay_path_records_each_episode():
    import imageio.v2 as imageio

    assert main(write_config(config())) == 0
    assert main(["-m", "eval", "--load-path", "run", "--replay-path", "videos"]) == 0
    frames = [imageio.get_reader(path).count_frames() for path in Path("videos").glob("*.mp4")]
    assert (len(frames), np.mean(frames)) == (result()["policy"]["episodes"], result()["policy"]["score"])


@pytest.mark.posix
def test_several_seeds_get_a_folder_each_a_comparison_and_one_resume(capsys):
    keys = [*write_config(), "--exp-name", "<b>"]
    assert main([*keys, "-s", "0", "-s", "1"]) == 0
    assert main([*keys, "-s", "0", "-s", "1", "-s", "2", "--resume", "--env-step", "160"]) == 0
    assert [result(f"<b>/seed{seed}")["env_step"] for seed in range(3)] == [160] * 3
    assert main(["-m", "compare", "<b>", "<b>/seed0", "-o", "both.html"]) == 0
    assert "needs 2 runs" in capsys.readouterr().out and "<b>" not in Path("both.html").read_text()


def test_the_interquartile_mean_and_its_interval_by_hand():
    assert interquartile_mean(np.array([100, 1, 2, -50.0])) == 1.5
    assert interquartile_mean(np.array([0, 6, 60.0])) == pytest.approx(0 / 6 + 6 * 4 / 6 + 60 / 6)
    # Of two runs it is the mean, whose standard error is 1 here. Student's t for one degree of freedom is 12.706.
    assert bootstrap_interval(np.array([2.0, 4.0])) - 3 == pytest.approx([-12.706, 12.706], rel=0.03)


@pytest.mark.parametrize("runs", [2, 3, 5, 10])
def test_the_interval_over_runs_holds_the_truth_about_19_times_in_20(runs):
    low, high = bootstrap_interval(np.random.default_rng(0).normal(size=(600, runs)))
    assert 0.92 < np.mean((low < 0) & (high > 0)) < 0.985


def test_a_folder_of_seeds_is_not_resumed_as_one_run(capsys):
    assert main([*write_config(), "-s", "0", "-s", "3"]) == 0
    assert main(["-c", "c.py", "--resume"]) == 2
    assert "-s 0 -s 3 --resume" in capsys.readouterr().err and not Path("run/ckpt").exists()


def test_weights_are_not_poured_into_a_network_that_would_act_differently(capsys):
    assert main(write_config()) == 0
    assert main(["-c", "c.py", "--load-path", "run", "--set", "policy.model.activation=tanh"]) == 2
    assert "policy.model.activation: 'relu' in the checkpoint, 'tanh' now" in capsys.readouterr().err


def test_eval_mentions_a_newer_run_and_needs_the_config_where_its_copy_is_inexact(capsys):
    assert main(write_config()) == main(["-c", "c.py"]) == main(["-m", "eval", "--load-path", "run"]) == 0
    assert "A newer run of that name" in capsys.readouterr().err
    assert main(["-c", "c.py", "--exp-name", "odd", "--set", "env.sutton_barto_reward=(0,)"]) == 0
    assert main(["-m", "eval", "--load-path", "odd"]) == 2
