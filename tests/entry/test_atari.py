import json
import shlex
from pathlib import Path

import numpy as np
import pytest

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from ding_lite.envs import BaseEnvTimestep
from dizoo.atari import AtariEnv
from tests.running import checkpoint, config, metrics
from tests.toy_envs import Counter

SHORT = shlex.split(
    "--quiet --env-step 8 --set env.collector_env_num=1 --set env.evaluator_env_num=1 --set env.n_evaluator_episode=1 "
    "--set env.manager.type=base --set policy.eval.evaluator.max_episode_steps=2 "
    "--set policy.other.replay_buffer.replay_buffer_size=400"
)


def test_the_parts_of_a_game_are_logged_as_one_episode():
    class Lives(Counter):
        lives = 0

        def step(self, action):
            obs, _, done, _ = super().step(action)
            self.lives += done
            over = self.lives % 3 == 0
            return BaseEnvTimestep(
                obs, 1.0, done, {"eval_episode_return": 15 if over else 5, "partial_episode": not over}
            )

    serial_pipeline(config(Lives, steps=120))
    assert (metrics()[-1]["collect/return_mean"], metrics()[-1]["collect/length_mean"]) == (15, 15)


@pytest.mark.slow
@pytest.mark.parametrize("for_evaluation", [False, True])
def test_breakout_ends_though_the_policy_never_fires_and_only_its_end_is_scored(for_evaluation):
    cfg = dict(env_id="ALE/Breakout-v5", evaluator_env_num=1)
    env, endings = AtariEnv(AtariEnv.create_evaluator_env_cfg(cfg)[0] if for_evaluation else cfg), []
    env.seed(0)
    env.reset()
    for _ in range(1000):
        if (step := env.step(np.zeros(1, int))).done:
            endings.append(step.info.get("partial_episode", False))
            if not endings[-1]:
                break
            env.reset()
    assert endings == ([False] if for_evaluation else [True, True, True, True, False])


@pytest.mark.slow
def test_an_atari_id_on_the_command_line_gets_atari_settings():
    assert main(["-e", "ALE/Breakout-v5", "-p", "dqn", *SHORT]) == 0
    saved = checkpoint("runs/breakout_dqn")
    assert saved["spec"]["obs"]["fields"]["obs"]["shape"] == (4, 84, 84)
    assert saved["config"]["policy"]["other"]["eps"]["decay"] == 10**6 and saved["config"]["env"]["stop_value"] is None


@pytest.mark.slow
def test_a_run_on_raw_frames_is_warned_of_them_and_resumes_only_on_raw_frames(capsys):
    Path("raw.json").write_text(
        json.dumps(dict(exp_name="runs/breakout_dqn", env=dict(env_id="ALE/Breakout-v5"), policy=dict(type="dqn")))
    )
    assert main(["-c", "raw.json", *SHORT]) == 0 and "env.type='atari'" in capsys.readouterr().err
    assert main(["-e", "ALE/Breakout-v5", "-p", "dqn", *SHORT, "--env-step", "16", "--resume"]) == 2
    assert "env.type: None in the checkpoint, 'atari' now" in capsys.readouterr().err
    assert main(["--resume", "runs/breakout_dqn", "--env-step", "16"]) == 0
    assert checkpoint("runs/breakout_dqn")["clock"]["env_step"] == 16
