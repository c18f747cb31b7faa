"""What must work on a GPU. These run on the pretend one, or with `--gpu` on a real one."""

from collections import deque

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from ding_lite import load_policy, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.data.dataset import as_columns
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.policy import create_policy
from ding_lite.utils import TrainingError
from ding_lite.worker import Collector, Learner
from tests.envs.managers import launched
from tests.parallel.starting import fork_roles
from tests.policy.algorithms import ALL, FAMILIES, OFFLINE, slow_except, small_keys
from tests.policy.seeded_updates import CASES, LANGUAGE_CASES, env_of, language_updated, recorded, updated
from tests.running import checkpoint, config, result
from tests.toy_envs import Aim, Guess

slow, CUDA = pytest.mark.slow, dict(device="cuda")
ONE_OF_EACH = [*{name: case for case, (name, *_) in reversed(CASES.items())}.values(), "ppo-hybrid", "ppo-recurrent"]
EACH_FAMILY = [case for case in ONE_OF_EACH if CASES[case][0] in [*FAMILIES, "rainbow", "iqn", "xqc", "bc", "qmix"]]
ONLINE = [case for case in EACH_FAMILY if CASES[case][0] not in OFFLINE]


def mostly_slow(cases):
    return slow_except(["dqn-discrete"], cases)


@pytest.fixture(scope="module")
def records():
    return recorded()


def keys_of(case):
    """Those of an offline algorithm come with their data file."""
    name, _, keys = CASES[case]
    if name in OFFLINE:
        with launched("base", [env_of(case)] * 4) as manager:
            player = create_policy(dict(type="ppo", compile=False), manager)
            rollout = Collector(manager, player).collect(64)
            rollout.action = player.outputs.decode(rollout.action)
            np.savez("data.npz", **as_columns(rollout, manager.spec))
    on_policy = dict(collect=dict(n_sample=48)) if name in ("a2c", "ppo") else {}
    return merged(merged(small_keys(name), on_policy), keys | CUDA)


def short_run(case, updates):
    return config(lambda: env_of(case)(), CASES[case][0], None, policy_keys=keys_of(case), max_train_iter=updates)


def observations(case):
    with launched("base", [env_of(case)] * 4) as manager:
        rows = Collector(manager, create_policy(dict(keys_of(case), device="cpu"), manager)).collect(8).obs
        return manager.spec.obs.nest(rows)


def test_these_tests_cover_every_algorithm():
    assert {CASES[case][0] for case in ONE_OF_EACH} == {*ALL, *OFFLINE, "qmix"}


@pytest.mark.parametrize("case", mostly_slow(CASES))
def test_the_same_data_and_noise_give_the_cpus_weights(case, records, gpu):
    """A step moves a weight by about 1e-3."""
    now = updated(case, records[case], **CUDA)["last"]
    assert not any(weight.is_cpu for weight in now.values())
    torch.testing.assert_close({name: x.cpu() for name, x in now.items()}, records[case]["last"], rtol=1e-5, atol=5e-5)


@slow
@pytest.mark.parametrize("name", LANGUAGE_CASES)
def test_a_language_model_gets_the_cpus_weights(name, records, gpu):
    torch.testing.assert_close(language_updated(name, **CUDA)["last"], records[name]["last"], rtol=1e-5, atol=5e-5)


@pytest.mark.parametrize("case", mostly_slow(EACH_FAMILY))
def test_a_run_resumes_and_its_checkpoint_acts_alike_on_the_cpu(case, gpu):
    serial_pipeline(short_run(case, 4))
    first = result()["train_iter"]
    trained = serial_pipeline(short_run(case, first + 4), resume=True)
    assert result()["train_iter"] >= first + 4 and not next(trained._policy.parameters()).is_cpu
    assert all(leaf.is_cpu for leaf in tree_leaves(checkpoint()) if torch.is_tensor(leaf))
    loaded, obs = load_policy("run"), observations(case)
    torch.testing.assert_close(trained.inspect(obs), loaded.inspect(obs), rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(trained.predict(obs), loaded.predict(obs), rtol=1e-3, atol=1e-4)


@slow
@pytest.mark.parametrize("case", ["c51-discrete", "ppo-recurrent"])
def test_it_exports_and_stays_on_the_gpu(case, gpu):
    trained, obs = serial_pipeline(short_run(case, 2)), observations(case)
    before = trained.inspect(obs)
    assert "outputs: action" in trained.export("policy.onnx")
    assert not next(trained._policy.parameters()).is_cpu
    torch.testing.assert_close(trained.inspect(obs), before)


@pytest.mark.parametrize("case", mostly_slow(case for case in ONLINE if not case.startswith(("rainbow", "r2d2"))))
def test_a_round_of_updates_waits_for_the_gpu_once(case, gpu):
    """Two are left out because their priorities are read after each update, to draw the next batch."""
    with launched("base", [env_of(case)] * 4) as manager:
        policy = create_policy(keys_of(case), manager)
        learner, collector = Learner(policy, manager), Collector(manager, policy)
        for _ in range(4):  # the first calls of a recording are checked
            learner.store(collector.collect(64))
            updates = learner.updates()
            next(updates)  # an on-policy round begins by reading the values, for its advantages
            reads = gpu(lambda: deque(updates))  # noqa: B023
    assert reads == 1


@slow
@pytest.mark.parametrize("case", ["dqn-priorities", "ppo-recurrent", "qmix-team"])
def test_a_learner_on_the_gpu_trains_with_collectors_on_the_cpu(case, gpu, monkeypatch):
    fork_roles(monkeypatch)
    trained = parallel_pipeline(short_run(case, 8) | dict(parallel=dict(collectors=1)))
    assert result()["train_iter"] >= 8 and not next(trained._policy.parameters()).is_cpu


@slow
@pytest.mark.parametrize(("name", "env"), [("dqn", Guess), ("ppo", Aim)])
def test_curiosity_an_encoder_and_a_handover_work_there(name, env, gpu, monkeypatch):
    monkeypatch.setattr("ding_lite.worker.handover._FEWEST_LESSONS", 3)
    monkeypatch.setattr("ding_lite.worker.handover._REPLAYED_UPDATES", 3)
    start = dict(learner=dict(hook=dict(load_ckpt_before_run="first")))
    serial_pipeline(config(env, "a2c", 200, exp_name="first", policy_keys=CUDA))
    serial_pipeline(config(env, name, 300, policy_keys=CUDA | dict(curiosity={}, learn=start)))
    encoder = nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Dropout())
    assert serial_pipeline(config(env, name, 300, exp_name="own", policy_keys=CUDA), encoder=encoder).train_iter


def test_a_loss_that_is_not_finite_is_named_and_not_applied(gpu):
    with launched("base", [Guess] * 4) as manager:
        policy = create_policy(small_keys("dqn") | CUDA, manager)
        learner, collector = Learner(policy, manager), Collector(manager, policy)
        learner.store(collector.collect(64))
        learner.learn()
        before = policy.optimiser.flat.cpu()
        learner.store(collector.collect(64))
        learner.source.rescale_rewards(np.nan)
        with pytest.raises(TrainingError, match="is nan"):
            learner.learn()
    assert torch.equal(policy.optimiser.flat.cpu(), before)


def test_a_checkpoint_is_scored_on_a_machine_that_lacks_its_gpu(gpu, monkeypatch):
    serial_pipeline(config("CartPole-v1", steps=116, policy_keys=dict(device="cuda:0")))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert eval(load_path="run") == result()["policy"]["score"]
