"""Whole studies, with real training. The first two have real workers too."""

import json
import signal
import sqlite3
import subprocess
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import pytest
from gymnasium import spaces

from ding_lite import serial_pipeline
from ding_lite.cli.main import main
from ding_lite.entry import collect_demo_data, tune
from ding_lite.tuning.search import Search
from ding_lite.utils.errors import CheckpointError, ConfigError, TrainingError
from tests.own_problem.envs import Pay
from tests.running import CLI, ENVIRON, config, is_running, result, wait_until
from tests.toy_envs import Aim

pytestmark = pytest.mark.slow
ONLY = {"policy.learn": None, "policy.collect": None}
CONFIG = """
from ding_lite.utils import ENV_REGISTRY
from tests.running import config
from tests.toy_envs import Aim

@ENV_REGISTRY.register("mine")
class Mine(Aim):
    def step(self, action):
        print("chatter")
        return super().step(action)

    @classmethod
    def after_run(cls, cfg, policy, run_dir):
        open("after_run", "w").close()

slow = dict(compile=False, learn=dict(learning_rate=1e-7), eval=dict(evaluator=dict(eval_freq=4)))
env = dict(type="mine", n_evaluator_episode=30, evaluator_env_num=30)
main_config = config(Mine, "ppo", 1280, env_keys=env, policy_keys=slow)
main_config |= dict(log_level="info", tune=dict(workers=1, space={
    "policy.learn": None, "policy.collect": None,
    "policy.learn.learning_rate": (1e-6, 1e-1), "policy.learn.eps": [1e-8, 1e-7],
}))
"""


def study():
    return json.loads(Path("run/tuning.json").read_text())


def test_a_study_mends_a_bad_config_and_its_best_yaml_runs(capfd):
    Path("mine.py").write_text(CONFIG)
    assert main(["-m", "tune", "-c", "mine.py", "--trials", "16"]) == 0
    (printed, warned), found = capfd.readouterr(), study()
    assert found["helped"] and found["verdict"] in printed and found["best"]["interval"][0] > 0 and not warned
    assert found["trials"][0]["values"] == {} and len(found["trials"]) == 16 and found["seeds"] == [1, 2, 3, 4, 5]
    assert found["trials"][0]["search_score"] == result("run/trials/0")["policy"]["score"]
    assert next(iter(found["importances"])) == "policy.learn.learning_rate"
    pruned = [trial["trial"] for trial in found["trials"] if trial["state"] == "pruned"]
    assert pruned and not any(
        f"Trial {number} " in printed or Path(f"run/trials/{number}/ckpt").exists() for number in pruned
    )
    assert "chatter" not in printed and not Path("after_run").exists()
    assert "Which options mattered" in Path("run/report.html").read_text()
    assert main(["-c", "run/best.yaml", "--quiet"]) == 0 and result("run/best")["policy"]["score"] > 4


def test_an_interrupted_study_keeps_its_trials_and_leaves_no_process(request):
    def ended():
        with closing(sqlite3.connect("run/study.db")) as store:
            rows = store.execute("select trial_id, value_json from trial_user_attributes where key = 'outcome'")
            return dict(rows.fetchall())

    Path("mine.py").write_text(CONFIG)
    command = ["-m", "tune", "-c", "mine.py", "--env-step", "128", "--set", "tune.seeds=2", "--set", "tune.workers=2"]
    pipes = dict(stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
    run = subprocess.Popen([*CLI, *command, "--trials", "999"], env=ENVIRON, **pipes)
    wait_until(lambda: Path("run/trials/4").exists(), 120)
    workers = psutil.Process(run.pid).children()
    run.send_signal(signal.SIGINT)
    assert "-m tune -c mine.py --env-step 128 --trials 999" in run.communicate()[1] and run.returncode == 130
    wait_until(lambda: not any(is_running(worker.pid) for worker in workers))
    before = ended()
    assert len(list(Path("run/trials").iterdir())) == len(before)
    request.getfixturevalue("in_this_process")
    assert main([*command, "--resume", "--set", "env.n_evaluator_episode=3"]) == 2
    assert main([*command, "--resume", "--trials", str(len(before) + 1)]) == 0
    assert 3 <= len(before) == len(study()["trials"]) - 1 and before.items() <= ended().items()


class Fragile(Pay):
    def __init__(self, fault=""):
        super().__init__()
        self.fault = fault

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, {"diverges": 3e38, "raises": None}.get(self.fault, reward), *rest


@pytest.mark.parametrize(
    ("fault", "state", "words"),
    [("diverges", "diverged", "inf"), ("raises", "failed", "reward is None")],
)
def test_a_trial_that_breaks_counts_as_poor(in_this_process, fault, state, words):
    space = ONLY | {"env.fault": [fault]}
    keys = dict(compile=False, learn=dict(value_norm=False, adv_norm=False))
    cfg = config(
        Fragile,
        "ppo",
        policy_keys=keys,
        evaluation=dict(env=dict(fault="")),
        tune=dict(space=space, seeds=2, workers=1),
    )
    tuning = tune(cfg, trials=2)
    given, broken = tuning.result["trials"]
    assert (given["state"], broken["state"]) == ("finished", state) and words in broken["error"]
    assert not tuning.result["helped"]
    assert serial_pipeline(tuning.config).run_dir == tuning.run_dir / "best"


def test_a_study_on_recorded_data_is_pruned_by_its_epochs_and_resumes_only_on_the_same_inputs(in_this_process):
    teacher_cfg = config(Aim, "ppo", 128, exp_name="teacher", policy_keys=dict(compile=False))
    teacher = serial_pipeline(teacher_cfg).run_dir
    record = partial(collect_demo_data, teacher_cfg, collect_count=200, expert_data_path="data.npz")
    record(seed=0, state_dict_path=teacher)
    policy = dict(type="bc", compile=False, collect=dict(data_path="data.npz"), eval=dict(evaluator=dict(eval_freq=5)))
    space = {"policy.learn": None, "policy.learn.learning_rate": [1e-9, 1e-8]}
    cfg = dict(exp_name="run", env=teacher_cfg["env"], tune=dict(workers=1, seeds=2, space=space))
    cfg["policy"] = policy | dict(learn=dict(train_epoch=100, batch_size=64, learning_rate=1e-2))
    tune(cfg, trials=2)
    with closing(Search(Path("run"), {}, 0)) as search:
        assert len(set(search.trials()[0].outcome.rungs)) == 3
    record(seed=1, state_dict_path=teacher, expert_data_path="other.npz")
    Path("other.npz").replace("data.npz")
    with pytest.raises(CheckpointError, match="recorded data"):
        tune(cfg, trials=3, resume=True)


def small_study(env, space, trials=2, **keys):
    options = dict(space=ONLY | space, trials=trials, seeds=2, workers=1) | keys.pop("tune", {})
    return config(env, "ppo", 128, policy_keys=dict(compile=False), tune=options, **keys)


class Gift(Pay):
    """Pays `rate` whatever is done."""

    def __init__(self, rate=1.0, width=2, api_key=""):
        super().__init__(rate)
        self.observation_space = spaces.Box(-np.inf, np.inf, (width,))
        if api_key.startswith("wrong"):
            raise PermissionError(f"{api_key} was refused")

    def obs(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def step(self, action):
        return super().step(1)


def test_a_trial_in_a_richer_env_is_scored_in_the_configs_own(in_this_process):
    tuning = tune(small_study(Gift, {"env.rate": [5.0]}))
    assert [trial["search_score"] for trial in tuning.result["trials"]] == [4, 4]
    assert tuning.result["finalists"][0]["scores"] == [4, 4] and not tuning.result["helped"]


def test_trials_are_scored_by_their_runs_policy_and_by_the_metric_that_chose_it(in_this_process):
    found = tune(small_study(Gift, {"policy.learn.eps": [1e-8]}, evaluation=dict(best_by="-length_mean"))).result
    chosen = result("run/trials/1")["policy"]
    assert found["trials"][1]["policy"] == {key: chosen[key] for key in ("checkpoint", "train_iter")}
    assert (found["scored_by"], found["trials"][1]["search_score"]) == ("-eval/length_mean", -4)


def test_a_key_that_changes_the_observations_is_refused_until_it_is_called_the_agents(in_this_process):
    with pytest.raises(ConfigError, match=r"tune\.agent_keys=\['env\.width'\]"):
        tune(small_study(Gift, {"env.width": [3]}))
    tuning = tune(small_study(Gift, {"env.width": [3]}, tune=dict(agent_keys=["env.width"])))
    assert [trial["state"] for trial in tuning.result["trials"]] == ["finished"] * 2


def test_no_file_of_a_study_holds_a_secret(in_this_process):
    space = {"env.api_key": ["wrong-73f1c0a9e2", "other-73f1c0a9e2"]}
    cfg = small_study(Gift, space, 5, env_keys=dict(api_key="first-73f1c0a9e2"), log_level="info")
    assert {trial["state"] for trial in tune(cfg).result["trials"]} == {"finished", "failed"}
    assert [path for path in Path("run").rglob("*") if path.is_file() and b"73f1c0a9e2" in path.read_bytes()] == []


def test_a_config_that_fails_as_given_ends_the_study(in_this_process):
    with pytest.raises(TrainingError, match=r"The config as given fails: env 0 \(Fragile\)"):
        tune(config(Fragile, env_keys=dict(fault="raises"), tune=dict(workers=1)))
