"""What only a real GPU can show. These are collected only with `--gpu`."""

import copy
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

from ding_lite import Callback, load_policy, serial_pipeline
from ding_lite.config.nesting import merged
from ding_lite.engine.optimiser import Optimiser
from ding_lite.entry import eval, parallel_pipeline
from ding_lite.lm.scorer import RewardModelScore
from tests.engine.test_agreement import assert_replayed, both_ways, with_random_options
from tests.lm import tiny
from tests.policy.algorithms import ALL, CONTINUOUS_ONLY, quick
from tests.policy.seeded_updates import CASES
from tests.running import checkpoint, config, metrics, result, same
from tests.toy_envs import Aim, Guess

pytestmark = pytest.mark.usefixtures("gpu")
CUDA = dict(device="cuda", compile=True)


@pytest.mark.parametrize("case", CASES)
def test_under_random_options_cuda_graphs_learn_and_act_as_eager_torch_does(case):
    (policy, losses, actions), (eager, *expected) = both_ways(case, lambda keys: with_random_options(keys, 0) | CUDA)
    assert_replayed(policy)
    torch.testing.assert_close([losses, actions], expected, rtol=1e-3, atol=1e-4)
    torch.testing.assert_close(dict(policy.named_parameters()), dict(eager.named_parameters()), rtol=0, atol=2e-5)


@pytest.mark.parametrize("name", ALL)
def test_it_learns(name):
    env, goal = (Aim, 4.3) if name in CONTINUOUS_ONLY else (Guess, 5)
    keys = merged(quick(name), dict(eval=dict(evaluator=dict(eval_freq=50))) | CUDA)
    serial_pipeline(config(env, name, 30_000, env_keys=dict(stop_value=goal, n_evaluator_episode=20), policy_keys=keys))
    assert result()["eval_value"] >= goal


@pytest.mark.parametrize("compile", [True, False])
def test_a_seed_fixes_the_dropout_and_a_resumed_run_continues_it_and_the_callers_generator_is_left_alone(compile):
    rng = np.random.default_rng(0)
    np.savez("data.npz", obs=rng.random((200, 4), np.float32), action=rng.integers(2, size=200))
    keys = dict(model=dict(dropout=0.5), collect=dict(data_path="data.npz"), learn=dict(batch_size=20), compile=compile)
    cfg = partial(config, "CartPole-v1", "bc", None, policy_keys=CUDA | keys)
    torch.cuda.manual_seed(1)
    before = torch.cuda.get_rng_state()
    serial_pipeline(cfg(exp_name="whole"), max_train_iter=20)
    assert torch.equal(torch.cuda.get_rng_state(), before)
    torch.cuda.manual_seed(2)
    for updates in (10, 20):
        serial_pipeline(cfg(), max_train_iter=updates, resume=updates > 10)
    assert same(checkpoint("whole")["policy"], checkpoint()["policy"])


class Through(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.linear, self.function, self.on_cpu = nn.Linear(4, 8), function, torch.tensor(2.0)

    def forward(self, x):
        return self.function(self, self.linear(x))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda self, x: x * x.abs().max().item(), "reads a tensor's value"),
        (lambda self, x: x + x[x > 0].sum() / 1000, "waits for the GPU"),
        (lambda self, x: x * torch.tensor([2.0], device=x.device), "waits for the GPU"),
        (lambda self, x: x + torch.randn(8).to(x.device), "waits for the GPU"),
        (lambda self, x: x * self.on_cpu, "a tensor on the CPU"),
        (lambda self, x: torch.cuda.synchronize() or x, "waits for the GPU"),
    ],
)
def test_what_a_graph_cannot_capture_runs_eagerly_and_later_graphs_still_work(function, words):
    keys = CUDA | dict(compile=True, model=dict(dropout=0.1))
    trained = serial_pipeline(config(policy_keys=keys), encoder=Through(function))
    assert trained.train_iter > 20 and words in trained._policy.compiler.obstacles["updates"]
    assert not serial_pipeline(config(policy_keys=keys))._policy.compiler.obstacles


class Reader(nn.Module):
    """Takes the observation's numbers for a sequence."""

    def __init__(self, kind):
        super().__init__()
        attention = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.kind, self.embed = kind, nn.Linear(1, 8)
        self.core = attention if kind == "attention" else nn.LSTM(8, 8, 2, batch_first=True)

    def forward(self, x):
        if self.kind == "flattened":
            self.core.flatten_parameters()
        y = self.core(self.embed(x[:, :, None]))
        return (y if self.kind == "attention" else y[0]).flatten(1)


@pytest.mark.filterwarnings("error:RNN module weights")
@pytest.mark.parametrize("compile", [None, True])
@pytest.mark.parametrize("name", ["dqn", "ppo"])
@pytest.mark.parametrize("kind", ["lstm", "flattened", "attention"])
def test_a_users_lstm_or_transformer_learns_in_every_weight(kind, name, compile):
    first = copy.deepcopy(encoder := Reader(kind))
    keys = CUDA | dict(compile=compile, eval=dict(evaluator=dict(eval_freq=50)))
    serial_pipeline(config(Guess, name, 20_000, env_keys=dict(stop_value=5), policy_keys=keys), encoder=encoder)
    load_policy("run", encoder=(last := Reader(kind)))
    assert result()["eval_value"] == 5
    assert not any(torch.equal(*pair) for pair in zip(first.parameters(), last.parameters()))


@pytest.mark.parametrize("name", ["dqn", "ppo"])
def test_convolutions_are_replayed_too(name):
    keys, env_keys = CUDA | dict(eval=dict(evaluator=dict(eval_freq=50))), dict(view="image", stop_value=5)
    trained = serial_pipeline(config(Guess, name, 20_000, env_keys=env_keys, policy_keys=keys))
    assert result()["eval_value"] == 5 and not trained._policy.compiler.obstacles


def test_a_run_moves_between_the_gpu_and_the_cpu():
    for steps, device in [(200, "cuda"), (400, "cpu"), (600, "cuda:0")]:
        serial_pipeline(config(steps=steps, policy_keys=dict(device=device)), resume=steps > 200)
    assert result()["env_step"] >= 600 and eval(load_path="run") == result()["policy"]["score"]


class Reporting(Guess):
    def uses_cuda(self):
        return torch.cuda.is_initialized()


@pytest.mark.parametrize("gpus", [0, 1])
def test_collectors_use_the_gpu_only_if_they_are_given_it(gpus):
    class Ask(Callback):
        def after_collect(self, run, line):
            answers.update(run.envs.call("uses_cuda"))

    answers, parallel = set(), dict(collectors=2, collector=dict(gpus=gpus), evaluator=dict(gpus=gpus))
    parallel_pipeline(config(Reporting, "ppo", 3000, policy_keys=CUDA, parallel=parallel), callbacks=[Ask()])
    assert answers == {bool(gpus)} and result()["eval_value"] > metrics()[0].get("eval/return_mean", 0)


def test_envs_in_subprocesses_start_after_cuda_has():
    torch.cuda.init()
    assert serial_pipeline(config(env_keys=dict(manager=dict(type="subprocess")), policy_keys=CUDA)).train_iter


class BatchedOnTheGpu(gymnasium.vector.VectorEnv):
    """Pays for naming the sign of a number that CUDA's generator draws."""

    single_observation_space, single_action_space = gymnasium.spaces.Box(-9, 9, (1,)), gymnasium.spaces.Discrete(2)
    metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP}

    def __init__(self, num_envs):
        self.num_envs = num_envs

    def reset(self, *, seed=None, options=None):
        self.obs, self.steps = torch.randn(self.num_envs, 1, device="cuda"), 0
        return self.obs, {}

    def step(self, action):
        reward, self.steps = (action == (self.obs[:, 0] > 0)).float(), (self.steps + 1) % 11
        self.obs = torch.randn_like(self.obs)
        return self.obs, reward, torch.full_like(reward, self.steps == 10).bool(), torch.zeros_like(reward).bool(), {}


def test_a_batched_env_of_gpu_tensors_is_learnt_and_seeded():
    for name in ("run", "again"):
        cfg = config(BatchedOnTheGpu, "ppo", 4000, exp_name=name, policy_keys=CUDA)
        del cfg["env"]["manager"]
        serial_pipeline(cfg)
    assert result()["eval_value"] > 8.5 and same(checkpoint()["policy"], checkpoint("again")["policy"])


@pytest.mark.parametrize(
    ("name", "lora", "dtype"),
    [("grpo", {}, "bfloat16"), ("dapo", None, "float32"), ("rloo", {}, "float32"), ("lm_ppo", None, "float32")],
)
def test_a_language_model_learns_resumes_and_is_saved_for_the_cpu(name, lora, dtype):
    cfg = tiny.config(
        name, "llama", 150, lora, model=dict(dtype=dtype), eval=dict(evaluator=dict(eval_freq=50)), **CUDA
    )
    serial_pipeline(cfg, max_train_iter=4)
    trained = serial_pipeline(cfg, resume=True)
    sampled = [line["rewards/says_it_first"] for line in metrics()[1:]]
    assert np.mean(sampled[-10:]) > np.mean(sampled[:4]) + 0.3
    assert trained.predict("x say b")[:1] == load_policy("run").predict("x say b")[:1]
    assert Path("run/model/config.json").is_file()


def test_a_language_model_samples_in_a_collector_on_the_gpu():
    parallel_pipeline(tiny.config(steps=3, **CUDA) | dict(parallel=dict(collectors=1, collector=dict(gpus=1))))
    assert result()["train_iter"] >= 3


def test_a_reward_model_trains_there_and_scores_as_on_the_cpu():
    rows = [dict(prompt=f"{first} say {word}", chosen=" a", rejected=f" {first}") for first in "xyz" for word in "abc"]
    policy = dict(type="reward_model", model=dict(name=tiny.tiny("gpt2")), learn=dict(batch_size=2), **CUDA)
    serial_pipeline(dict(exp_name="run", env=dict(data=rows), policy=policy, max_train_iter=4, log_level="error"))
    on_gpu, on_cpu = (RewardModelScore()(["x say", "y"], [" a", " b c"], "run", cuda) for cuda in (True, False))
    assert on_gpu == pytest.approx(on_cpu, abs=1e-4)


def test_more_weights_than_32_bits_can_count_take_a_step():
    if torch.cuda.mem_get_info()[0] < 60e9:
        pytest.skip("it needs 60 GB on the GPU")
    count = 2**31 + 2**20
    optimiser = Optimiser([weight := nn.Parameter(torch.zeros(count, device="cuda"))], 0.5, None)
    optimiser.step(weight.sum() * 2.0**-8)
    norm, ends = float(optimiser.gradient_norm), weight[[0, -1]].tolist()
    del optimiser, weight
    torch.cuda.empty_cache()
    assert norm == pytest.approx(count**0.5 / 256, rel=1e-2) and ends == pytest.approx([-0.5, -0.5], rel=1e-3)
