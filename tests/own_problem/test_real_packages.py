"""Envs that nobody here wrote, with no wrapper of ours."""

import pytest

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from tests.running import config, metrics, result

pytestmark = pytest.mark.slow


def test_minigrid_learns_from_the_command_line(capsys):
    command = ["-e", "minigrid:MiniGrid-DoorKey-5x5-v0", "-p", "ppo", "--exp-name", "run"]
    assert main([*command, "--env-step", "300000", "--set", "env.stop_value=0.9"]) == 0
    assert result()["stop"] and capsys.readouterr().err.count("obs['mission']") == 1


def test_taxi_learns_with_the_mask_in_its_info():
    env = dict(env_id="Taxi-v4", stop_value=5)
    serial_pipeline(dict(exp_name="run", max_env_step=200_000, env=env, policy=dict(type="dqn")))
    assert result()["stop"]


def test_highway_env_takes_its_config_and_a_held_out_one():
    keys = dict(config=dict(vehicles_count=5, duration=10), manager=dict(type="subprocess"), n_evaluator_episode=6)
    evaluation = dict(env=dict(config=dict(duration=12)), baselines=dict(slower=lambda obs: 4))
    serial_pipeline(config("highway_env:highway-fast-v0", "ppo", 1000, env_keys=keys, evaluation=evaluation))
    last = metrics()[-1]
    assert last["collect/length_mean"] <= 10 < last["eval/length_mean"] and last["eval/lead/random"] > 0


def test_a_point_maze_trains_with_hindsight_and_reports_success():
    small = dict(actor_head_hidden_size=64, critic_head_hidden_size=64)
    keys = dict(random_collect_size=600, model=small, other=dict(replay_buffer=dict(her={})))
    keys["learn"] = dict(discount_factor=0.95, batch_size=128)
    env = dict(continuing_task=False, max_episode_steps=100, n_evaluator_episode=50)
    serial_pipeline(config("gymnasium_robotics:PointMaze_Open-v3", "sac", 20_000, env_keys=env, policy_keys=keys))
    assert metrics()[-1]["eval/success_rate"] >= 0.7


@pytest.mark.parametrize(
    ("env", "name"), [(dict(env_id="HalfCheetah-v4"), "ppo"), (dict(type="atari", env_id="ALE/Pong-v5"), "dqn")]
)
def test_env_pool_steps_mujoco_and_atari(env, name):
    cfg = config(policy=name, steps=300, env_keys=env | dict(n_evaluator_episode=1, manager=dict(type="env_pool")))
    serial_pipeline(cfg | dict(policy=cfg["policy"] | dict(eval=dict(evaluator=dict(max_episode_steps=50)))))
    assert result()["env_step"] >= 300 and result()["train_iter"]
