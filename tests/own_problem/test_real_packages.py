"""Envs that nobody here wrote, with no wrapper of ours. How well they are learnt is measured in benchmarks/."""

import gymnasium
import pytest

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from tests.policy.algorithms import quick
from tests.running import config, metrics, result

pytestmark = pytest.mark.slow


def test_minigrid_trains_from_the_command_line_without_its_mission(capsys):
    command = ["-e", "minigrid:MiniGrid-DoorKey-5x5-v0", "-p", "ppo", "--exp-name", "run", "--env-step", "1024"]
    assert main([*command, "--set", "env.max_episode_steps=20"]) == 0
    assert result()["train_iter"] and capsys.readouterr().err.count("obs['mission']") == 1


def test_taxi_takes_only_the_actions_that_the_mask_in_its_info_allows():
    class Strict(gymnasium.Wrapper):
        def step(self, action):
            assert self.unwrapped.action_mask(self.unwrapped.s)[action]
            return super().step(action)

    serial_pipeline(config("Taxi-v4", env_keys=dict(wrappers=[Strict], max_episode_steps=30)))
    assert result()["train_iter"] and result()["eval_value"] == -30  # an illegal pick-up would cost 10, not 1


def test_highway_env_takes_its_config_and_a_held_out_one():
    manager = dict(type="subprocess", num_workers=1)
    keys = dict(config=dict(vehicles_count=5, duration=2), manager=manager)
    evaluation = dict(env=dict(config=dict(duration=4)), baselines=dict(slower=lambda obs: 4))
    serial_pipeline(config("highway_env:highway-fast-v0", "ppo", 128, env_keys=keys, evaluation=evaluation))
    last = metrics()[-1]
    assert last["collect/length_mean"] <= 2 < last["eval/length_mean"] and last["eval/baseline/slower"] > 2


def test_a_point_maze_trains_with_hindsight_and_reports_success():
    keys = quick("sac") | dict(other=dict(replay_buffer=dict(her={})))
    env = dict(continuing_task=False, max_episode_steps=30)
    serial_pipeline(config("gymnasium_robotics:PointMaze_Open-v3", "sac", 400, env_keys=env, policy_keys=keys))
    assert result()["train_iter"] and "eval/success_rate" in metrics()[-1]


@pytest.mark.parametrize(
    ("env", "name"), [(dict(env_id="HalfCheetah-v4"), "ppo"), (dict(type="atari", env_id="ALE/Pong-v5"), "dqn")]
)
def test_env_pool_steps_mujoco_and_atari(env, name):
    cfg = config(policy=name, steps=300, env_keys=env | dict(n_evaluator_episode=1, manager=dict(type="env_pool")))
    serial_pipeline(cfg | dict(policy=cfg["policy"] | dict(eval=dict(evaluator=dict(max_episode_steps=50)))))
    assert result()["env_step"] >= 300 and result()["train_iter"]
