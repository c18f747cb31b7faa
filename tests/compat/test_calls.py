import pstats
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium
import pytest
import torch

from ding_lite.cli.main import main
from ding_lite.config import ConfigError, compile_config, read_config
from ding_lite.entry import collect_demo_data, eval, serial_pipeline, serial_pipeline_bc, serial_pipeline_offline
from ding_lite.envs import BaseEnvManager, SyncSubprocessEnvManager, create_env_manager, get_vec_env_setting
from ding_lite.policy import TrainedPolicy, create_policy
from ding_lite.utils import ENV_REGISTRY
from ding_lite.worker import Collector, Evaluator, Learner
from tests.compat.di_engine_style import Signal, pair
from tests.envs.managers import QUICKEST
from tests.running import ENVIRON, result

pytestmark = pytest.mark.filterwarnings("ignore:These keys")


def saved(cfg):
    Path("their_config.py").write_text(f"main_config, create_config = {cfg!r}")
    return "their_config.py"


@pytest.mark.slow
def test_their_calls_train_evaluate_record_and_clone(capsys):
    best = "run/ckpt/ckpt_best.pth.tar"
    keys = dict(discount_factor=0.1, collect=dict(save_path="expert.pkl"), learn=dict(learner=dict(load_path=best)))
    cfg = list(read_config(saved(pair("dqn", dict(replay_path="replay.txt", stop_value=8), **keys))))
    serial_pipeline(input_cfg=cfg, seed=0, max_train_iter=1e10, max_env_step=int(1e10))
    assert result()["stop"] and not Path("replay.txt").exists()
    assert eval(cfg, seed=0) == eval(cfg, state_dict=torch.load(best)) == 8 and Path("replay.txt").exists()
    collect_demo_data(cfg, 0, collect_count=200, state_dict_path=best)
    assert "not a pickle" in capsys.readouterr().err
    policy, stop = serial_pipeline_bc(pair("bc", dict(stop_value=8), learn=dict(train_epoch=30)), 0, "expert.pkl")
    assert stop is True and policy.predict([-1, 1]) == [0]
    cfg = pair("cql", dict(stop_value=9), collect=dict(data_path="expert.pkl", data_type="naive"))
    assert serial_pipeline_offline(cfg, max_train_iter=2)[1] is False


@pytest.mark.slow
def test_their_script_builds_its_managers():
    main_config, create_config = pair("dqn", dict(manager=dict(context=QUICKEST)))
    cfg = compile_config(
        main_config, SyncSubprocessEnvManager, seed=3, auto=True, create_cfg=create_config, save_cfg=True
    )
    assert (cfg.seed, cfg.env.manager.type, cfg.policy.discount_factor) == (3, "subprocess", 0.97)
    env_fn, collectors, evaluators = setting = get_vec_env_setting(cfg.env)
    assert (env_fn, len(collectors), len(evaluators), get_vec_env_setting(cfg.env, eval_=False)[2]) == (
        Signal,
        4,
        2,
        None,
    )
    factories = [partial(env_fn, cfg=env_cfg) for env_cfg in evaluators]
    for manager in (
        create_env_manager(cfg.env.manager, factories),
        BaseEnvManager(factories, BaseEnvManager.default_config()),
    ):
        with manager:
            manager.launch()
            assert list(manager.ready_obs) == [0, 1]
            with pytest.raises(ValueError, match="no arguments"):
                manager.reset({0: {"level": 2}})
    assert serial_pipeline(cfg, env_setting=setting, max_train_iter=2).train_iter == 2


@pytest.mark.parametrize("kind", ["dqn", "ppo"])
def test_a_hand_written_loop_learns(kind):
    with BaseEnvManager([lambda: Signal({})] * 4) as training, BaseEnvManager([lambda: Signal({})] * 2) as judging:
        for manager in training, judging:
            manager.seed(0)
            manager.launch()
        policy = create_policy(dict(type=kind), training)
        collector, learner = Collector(training, policy), Learner(policy, training)
        for _ in range(8):
            learner.store(collector.collect(128))
            learner.store(collector.collect(128))
            losses = learner.learn()
        assert losses and learner.learn() == {} and Evaluator(judging, policy, range(5)).evaluate().scores == [8] * 5
    assert policy.clock.train_iter == {"ppo": 8 * 10 * 2, "dqn": (2048 - 1024) // 4}[kind]
    assert TrainedPolicy(policy).predict([1, 1]) == [1]


def test_di_engines_modes_and_flags_work():
    config = saved(pair("ppo", collect=dict(n_sample=64), load_path="a/ckpt/ckpt_best.pth.tar"))
    assert (
        main(["-m", "serial_onpolicy", "-c", config, "--train-iter", "2e0", "--exp-name", "a", "--profile", "p"]) == 0
    )
    assert result("a")["train_iter"] == 2
    assert any(name == "minibatches" for _, _, name in pstats.Stats("p/profile.pstats").stats)
    assert main(["-m", "eval", "-c", config]) == main(["-m", "check_env", "-c", config]) == 0
    assert main(["-m", "serial", "-e", "cartpole", "-p", "dqn", "--env-step", "16", "--quiet"]) == 0
    assert result("runs/cartpole_dqn")["env_step"] == 16


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("worker.BaseLearner", "Collector, Learner and Evaluator"),
        ("worker.AdvancedReplayBuffer", "Collector, Learner and Evaluator"),
        ("policy.DQNPolicy", "create_policy"),
        ("model.VAC", "policy.model"),
        ("entry.serial_pipeline_gail", "Only serial_pipeline"),
        ("entry.serial_pipeline_dqfd", "policy.collect.demo_path"),
        ("envs.WarpFrameWrapper", "gymnasium.wrappers"),
    ],
)
def test_an_absent_name_says_what_takes_its_place(path, words):
    package, name = path.split(".")
    with pytest.raises(ImportError, match=words):
        exec(f"from ding_lite.{package} import {name}")


@pytest.mark.parametrize(
    "package",
    ["", ".config", ".entry", ".envs", ".envs.common", ".experiment", ".policy", ".torch_utils", ".utils", ".worker"],
)
def test_every_public_name_exists(package):
    module = import_module(f"ding_lite{package}")
    assert module.__all__ and all(getattr(module, name) is not None for name in module.__all__)


def test_what_envs_import_loads_no_torch():
    code = (
        "from ding_lite.torch_utils import *; from ding_lite.utils import *; from ding_lite.envs.common import *;"
        "from ding_lite.envs import DingEnvWrapper, FrameStackWrapper; import sys; sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], env=ENVIRON).returncode == 0


def test_a_users_env_may_take_a_built_in_name_and_is_not_mistaken_for_it_later(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ENV_REGISTRY, "_entries", dict(ENV_REGISTRY._entries))
        ENV_REGISTRY.register("cartpole", Signal)
        policy = serial_pipeline(pair("dqn", dict(env_id="mine"), "cartpole"), max_train_iter=1)
        assert (
            policy.predict([1, 1]).shape == (1,)
            and compile_config(pair("dqn", dict(env_id="mine"), "cartpole")).env.env_id == "mine"
        )
    with pytest.raises(ConfigError, match="Give the config with -c"):
        eval(load_path="run")


@pytest.mark.slow
def test_another_dizoo_is_named():
    Path("dizoo").mkdir()
    Path("dizoo/__init__.py").touch()
    command = [sys.executable, "-m", "ding_lite.entry", "-e", "trading", "-p", "dqn"]
    done = subprocess.run(command, env=ENVIRON, capture_output=True, text=True)
    assert done.returncode == 2 and f"Python finds another, {Path('dizoo').resolve()}" in done.stderr


def test_an_evaluator_refuses_a_manager_that_cannot_seed_episodes():
    manager = create_env_manager(dict(type="async_subprocess"), [partial(gymnasium.make, "CartPole-v1")])
    with pytest.raises(ConfigError, match="seeds each episode"):
        Evaluator(manager, None)
